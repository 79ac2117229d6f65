"""Numba on the CPU."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import ClassVar

import numpy as np

from kernelmatch.backends.base import Knob
from kernelmatch.backends.host_base import HostBackend
from kernelmatch.base.arrays import Array

WORTH_COMPILING = 8_000_000_000
"""Bytes of input, from which Numba is likely to win back the seconds that it spends compiling."""


class NumbaCpuBackend(HostBackend):
    name, modules, install = "numba-cpu", ("numba",), "pip install numba"
    caches: ClassVar = {"NUMBA_CACHE_DIR": None}
    copies_in_parallel = True

    def __init__(self, device: str | None) -> None:
        import numba

        self._numba = numba
        self.describe(numba.get_num_threads(), {"numba": numba.__version__})

    @classmethod
    def rank(cls, nbytes: int, eight_bit: bool) -> int:
        return 1 if nbytes >= WORTH_COMPILING else 3

    @classmethod
    def knobs(cls) -> dict[str, Knob]:
        with suppress(KeyError, ValueError):  # It is not loaded, or has started no threads.
            numba = sys.modules["numba"]
            numba.threading_layer()
            most = numba.config.NUMBA_NUM_THREADS
            return {"numba": Knob(numba.get_num_threads, numba.set_num_threads, most)}
        return {}

    def double(self, out: Array, x: Array) -> None:
        def double(out: Array, x: Array) -> None:
            for i in range(x.size):
                out[i] = x[i] + x[i]

        self._numba.njit(double)(out, x)

    def stream(self, target: Array, source: Array) -> None:
        self._parallel_copy(target.view(np.uint64), source.view(np.uint64))

    @cached_property
    def _parallel_copy(self) -> Callable[[Array, Array], None]:
        """Numba's threads start in microseconds; Python's take too long to set a ceiling."""
        numba = self._numba

        def copy(target: Array, source: Array) -> None:
            for i in numba.prange(target.size):
                target[i] = source[i]

        compiled: Callable[[Array, Array], None] = numba.njit(parallel=True)(copy)
        return compiled
