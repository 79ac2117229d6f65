"""The products, transforms, sorts and linear algebra that a port calls between its kernels."""

from collections.abc import Sequence

from kernelmatch.backends.routines.base import Routines
from kernelmatch.backends.routines.cpu import CpuRoutines
from kernelmatch.backends.routines.cuda import CudaRoutines
from kernelmatch.backends.routines.opencl import OpenCLRoutines
from kernelmatch.core.definitions import Device
from kernelmatch.core.errors import Unsupported
from kernelmatch.core.text import require_among

ROUTINE_CLASSES: dict[str, type[Routines]] = {
    "pycuda": CudaRoutines,
    "pyopencl": OpenCLRoutines,
    "cupy": CudaRoutines,
    "numba-cuda": CudaRoutines,
    "numba-cpu": CpuRoutines,
}


def library_routines(backend: str, device: Device, only_work: Sequence[str] = ()) -> Routines:
    """Return the object whose `call` runs a port's library calls on this backend.

    A port that has no kernels names its routines in `only_work`. It is declined if all of those
    would run on the host.
    """
    require_among("backend", [backend], ROUTINE_CLASSES)
    routines = ROUTINE_CLASSES[backend](device)
    lacking = [*map(routines.lacking_library, only_work)]
    if lacking and all(lacking):
        raise Unsupported(f"the port needs {lacking[0]}, as nothing else is left for a kernel")
    return routines
