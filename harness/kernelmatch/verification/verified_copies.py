"""Copies, on the device, of inputs and results that have passed on the host.

Most configurations of a kernel give the same bits. Comparing there takes a fraction of a
millisecond, and downloading and judging them would take most of a search's time.
"""

from collections.abc import Sequence

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray


class VerifiedCopies:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._flag = backend.empty((1,), np.dtype(np.uint8))
        self._copies: dict[str, list[DeviceArray]] = {}

    def keep(self, role: str, arrays: Sequence[DeviceArray]) -> None:
        """Only what has just passed."""
        if role not in self._copies:
            self._copies[role] = [self._backend.empty(each.shape, each.dtype) for each in arrays]
        for copy, array in zip(self._copies[role], arrays, strict=True):
            self._backend.copy(copy, array)

    def matches(self, role: str, arrays: Sequence[DeviceArray]) -> bool:
        """Bit for bit. If not, they may still be right."""
        if role not in self._copies:
            return False
        assert self._backend.compare_on_device is not None
        self._backend.synchronize()
        self._backend.fill(self._flag, 0)
        for copy, array in zip(self._copies[role], arrays, strict=True):
            self._backend.compare_on_device(self._flag, copy, array)
        return not self._backend.to_host(self._flag)[0]
