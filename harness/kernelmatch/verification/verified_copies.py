"""Keeps device copies of the inputs and results that have passed, to compare later calls with.

Most calls and configurations of a kernel give the same bits. Comparing on the device takes a
fraction of a millisecond, while downloading and judging them would take most of a search's time.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray

Role = Literal["inputs", "results"]


class VerifiedCopies:
    """Device copies of the arrays of the last call that passed on the host."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._differs_flag = backend.empty((1,), np.dtype(np.uint8))
        self._copies: dict[Role, list[DeviceArray]] = {}

    def keep(self, role: Role, arrays: Sequence[DeviceArray]) -> None:
        """Copy arrays that have just passed."""
        if role not in self._copies:
            self._copies[role] = [self._backend.empty(array.shape, array.dtype) for array in arrays]
        for copy, array in zip(self._copies[role], arrays, strict=True):
            self._backend.copy(copy, array)

    def matches(self, role: Role, arrays: Sequence[DeviceArray]) -> bool:
        """Return whether they equal the copies bit for bit. If not, they may still be right."""
        if role not in self._copies:
            return False
        assert self._backend.compare_on_device is not None
        self._backend.synchronize()
        self._backend.fill(self._differs_flag, 0)
        for copy, array in zip(self._copies[role], arrays, strict=True):
            self._backend.compare_on_device(self._differs_flag, copy, array)
        return not self._backend.to_host(self._differs_flag)[0]
