"""kernelmatch tells whether NumPy code should go on a GPU, with which library, from what size.

The names in `__all__` are the public interface. Submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernelmatch.core import __version__ as __version__
from kernelmatch.core.errors import KernelmatchError, Unsupported
from kernelmatch.core.forks import watch_forks

if TYPE_CHECKING:
    from kernelmatch.api import Run, load, port, run, tune, verify
    from kernelmatch.applying.apply_arrays import apply
    from kernelmatch.backends.cuda.graphs import CudaGraphs
    from kernelmatch.backends.cupy_backend.nvrtc import cupy_module
    from kernelmatch.backends.routines import library_routines
    from kernelmatch.core.call_log import borrowed, host_step, serial_loop
    from kernelmatch.core.chain import chain
    from kernelmatch.core.decorators import dataset, implementation, operation
    from kernelmatch.core.definitions import Device, FileInfo, Inputs, Kernel

__all__ = [
    "CudaGraphs",
    "Device",
    "FileInfo",
    "Inputs",
    "Kernel",
    "KernelmatchError",
    "Run",
    "Unsupported",
    "apply",
    "borrowed",
    "chain",
    "cupy_module",
    "dataset",
    "host_step",
    "implementation",
    "library_routines",
    "load",
    "operation",
    "port",
    "run",
    "serial_loop",
    "tune",
    "verify",
]

watch_forks()

# Names load on first use, so that `kernelmatch --help` and the pytest plug-in do not pay for NumPy.
_LAZY_MODULES = {
    **dict.fromkeys(("run", "port", "tune", "verify", "load", "Run"), "api"),
    "apply": "applying.apply_arrays",
    "chain": "core.chain",
    **dict.fromkeys(("borrowed", "host_step", "serial_loop"), "core.call_log"),
    "library_routines": "backends.routines",
    "CudaGraphs": "backends.cuda.graphs",
    "cupy_module": "backends.cupy_backend.nvrtc",
    **dict.fromkeys(("Device", "FileInfo", "Inputs", "Kernel"), "core.definitions"),
    **dict.fromkeys(("dataset", "implementation", "operation"), "core.decorators"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'kernelmatch' has no attribute {name!r}")
    return getattr(import_module(f"kernelmatch.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
