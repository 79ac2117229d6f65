"""The table of backends. All else about one is in backends/NAME_backend.py.

Only what definitions and reports need is here, because neither may load a backend.
"""

from typing import NamedTuple


class Library(NamedTuple):
    colour: str
    """In charts: from Okabe and Ito's set and Tol's muted one, for colour-blind readers."""
    is_host: bool = False
    """Whether its arrays are NumPy's, so that nothing has to move."""


BACKENDS = {
    "numpy": Library("#737373", is_host=True),
    "numba-cpu": Library("#e69f00", is_host=True),
    "opencv": Library("#cc79a7", is_host=True),
    "pycuda": Library("#009e73"),
    "pyopencl": Library("#d55e00"),
    "cupy": Library("#0072b2"),
    "numba-cuda": Library("#56b4e9"),
    "torch": Library("#882255"),
    "jax": Library("#332288"),
}
BASELINE = "numpy"
"""The backend that speed-ups are over."""


def library(name: str) -> Library:
    """A run file may name one that this release lacks."""
    return BACKENDS.get(name, Library("#000000"))


def place_of(name: str) -> int:
    """In tables and charts."""
    return [*BACKENDS, name].index(name)
