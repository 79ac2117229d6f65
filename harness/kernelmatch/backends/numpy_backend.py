"""NumPy."""

import numpy as np

from kernelmatch.backends.host_base import HostBackend
from kernelmatch.base.arrays import Array


class NumpyBackend(HostBackend):
    name, usual_rank = "numpy", 2

    def __init__(self, device: str | None) -> None:
        self.describe(1, {})

    def double(self, out: Array, x: Array) -> None:
        np.add(x, x, out=out)
