"""The table of backends. All else about one is in backends/NAME_backend.py.

Only what definitions and reports need is here, because neither may load a backend.
"""

from typing import NamedTuple


class InstallCost(NamedTuple):
    """What must be installed. Between libraries that tie in all else, the lighter is named."""

    rank: int
    text: str


_CUDA_WHEELS, _FRAMEWORK = InstallCost(3, "CUDA's wheels"), InstallCost(4, "gigabytes of wheels")


class Library(NamedTuple):
    colour: str
    """In charts: from Okabe and Ito's set and Tol's muted one, for colour-blind readers."""
    is_host: bool = False
    """Whether its arrays are NumPy's, so that nothing has to move."""
    install_cost: InstallCost = InstallCost(9, "a backend of its own")
    has_ports: bool = False


BACKENDS = {
    "numpy": Library("#737373", is_host=True, install_cost=InstallCost(0, "nothing")),
    "numba-cpu": Library(
        "#e69f00", is_host=True, install_cost=InstallCost(1, "a wheel"), has_ports=True
    ),
    "opencv": Library("#cc79a7", is_host=True, install_cost=InstallCost(1, "a wheel")),
    "pycuda": Library(
        "#009e73", install_cost=InstallCost(5, "nvcc and a C++ compiler"), has_ports=True
    ),
    "pyopencl": Library("#d55e00", install_cost=InstallCost(2, "an OpenCL driver"), has_ports=True),
    "cupy": Library("#0072b2", install_cost=_CUDA_WHEELS, has_ports=True),
    "numba-cuda": Library("#56b4e9", install_cost=_CUDA_WHEELS, has_ports=True),
    "torch": Library("#882255", install_cost=_FRAMEWORK),
    "jax": Library("#332288", install_cost=_FRAMEWORK),
}
PORTED_BACKENDS = tuple(name for name, library in BACKENDS.items() if library.has_ports)
BASELINE_BACKEND = "numpy"
"""The backend that speed-ups are over."""


def library_named(name: str) -> Library:
    """A run file may name one that this release lacks."""
    return BACKENDS.get(name, Library("#000000"))


def display_order(name: str) -> int:
    """In tables and charts."""
    return [*BACKENDS, name].index(name)
