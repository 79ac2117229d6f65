"""The table of backends, with what definitions and reports need to know about each.

Neither of those may import backends/, which has everything else about a library.
"""

from typing import NamedTuple


class InstallCost(NamedTuple):
    """What a library needs installed. Of two that tie in all else, a verdict names the lighter."""

    rank: int
    text: str


class Library(NamedTuple):
    """One row of the table."""

    colour: str
    """Its colour in charts, from Okabe and Ito's or Tol's palettes for colour-blind readers."""
    is_host: bool = False
    """Whether its arrays are NumPy's, so that nothing has to be transferred."""
    install_cost: InstallCost = InstallCost(9, "a backend of its own")
    has_ports: bool = False
    """Whether the compiler generates kernels for it."""


_NOTHING = InstallCost(0, "nothing")
_WHEEL = InstallCost(1, "a wheel")
_OPENCL_DRIVER = InstallCost(2, "an OpenCL driver")
_CUDA_WHEELS = InstallCost(3, "CUDA's wheels")
_FRAMEWORK = InstallCost(4, "gigabytes of wheels")
_COMPILERS = InstallCost(5, "nvcc and a C++ compiler")

BACKENDS = {
    "numpy": Library("#737373", is_host=True, install_cost=_NOTHING),
    "numba-cpu": Library("#e69f00", is_host=True, install_cost=_WHEEL, has_ports=True),
    "opencv": Library("#cc79a7", is_host=True, install_cost=_WHEEL),
    "pycuda": Library("#009e73", install_cost=_COMPILERS, has_ports=True),
    "pyopencl": Library("#d55e00", install_cost=_OPENCL_DRIVER, has_ports=True),
    "cupy": Library("#0072b2", install_cost=_CUDA_WHEELS, has_ports=True),
    "numba-cuda": Library("#56b4e9", install_cost=_CUDA_WHEELS, has_ports=True),
    "torch": Library("#882255", install_cost=_FRAMEWORK),
    "jax": Library("#332288", install_cost=_FRAMEWORK),
}
PORTED_BACKENDS = tuple(name for name, library in BACKENDS.items() if library.has_ports)
BASELINE_BACKEND = "numpy"
"""The backend that speed-ups are measured against."""


def library_named(name: str) -> Library:
    """Return a backend's row, or a default one, as a run file may name a backend that we lack."""
    return BACKENDS.get(name, Library("#000000"))


def display_order(name: str) -> int:
    """Return a backend's position in tables and charts. An unknown one comes last."""
    return [*BACKENDS, name].index(name)
