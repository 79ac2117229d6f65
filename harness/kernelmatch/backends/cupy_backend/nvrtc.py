"""Compiles CUDA C for CuPy with NVRTC, without flushing subnormal numbers to zero."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

from kernelmatch.core import disk_cache


def cupy_module(source: str, options: Sequence[str] = ()) -> Any:
    """Return a module on the current device. Its `get_function(name)` works as a RawKernel.

    RawKernel, RawModule and ElementwiseKernel all add -ftz=true after the caller's options, so in
    them a float32 below 1.2e-38 counts as zero. Only `source` is watched for changes, and not the
    headers that it includes.
    """
    import cupy

    target = cupy.cuda.nvrtc.getVersion(), cupy.cuda.Device().compute_capability
    # A new CUPY_CACHE_DIR is how `first_call` asks for a cold compile.
    recipe = source, tuple(options), target, os.environ.get("CUPY_CACHE_DIR")
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()
    binary = disk_cache.read_entry(key)
    if binary is None:
        binary, _ = cupy.cuda.compiler.compile_using_nvrtc(source, tuple(options))
        disk_cache.write_entry(key, binary)
    module = cupy.cuda.Module()
    module.load(binary)
    return module
