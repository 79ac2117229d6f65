"""Compiles CUDA C for CuPy with NVRTC, without flushing subnormal numbers to zero."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any


def cupy_module(source: str, options: Sequence[str] = ()) -> Any:
    """Return a module on the current device. Its `get_function(name)` works as a RawKernel.

    RawKernel, RawModule and ElementwiseKernel all add -ftz=true after the caller's options, so in
    them a float32 below 1.2e-38 counts as zero. The code is kept in CuPy's own cache folder. Only
    `source` is watched for changes, and not the headers that it includes.
    """
    import cupy

    target = cupy.cuda.nvrtc.getVersion(), cupy.cuda.Device().compute_capability
    key = hashlib.sha256(repr((source, tuple(options), target)).encode()).hexdigest()
    file = Path(os.environ.get("CUPY_CACHE_DIR") or "~/.cupy/kernel_cache").expanduser() / key
    stored = b""
    with suppress(OSError):  # A missing or read-only cache only costs time.
        stored = file.read_bytes()
    # The checksum shows a file that is damaged, or that another process is still writing.
    checksum, binary = stored[:32], stored[32:]
    if checksum != hashlib.sha256(binary).digest():
        binary, _ = cupy.cuda.compiler.compile_using_nvrtc(source, tuple(options))
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(hashlib.sha256(binary).digest() + binary)
    module = cupy.cuda.Module()
    module.load(binary)
    return module
