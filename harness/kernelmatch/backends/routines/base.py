"""Runs a routine on the device where a backend can, and otherwise as a named host step."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.backends.abilities import DeviceArray
from kernelmatch.backends.routines.in_numpy import IN_NUMPY
from kernelmatch.core.arrays import Array
from kernelmatch.core.call_log import borrowed, host_step
from kernelmatch.core.definitions import Device

WithShape = tuple[DeviceArray, tuple[int, ...]]


class RoutineArray(NamedTuple):
    """The start of a contiguous device array, which may have another shape or more elements."""

    buffer: DeviceArray
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        found: np.dtype[Any] = self.buffer.dtype
        return found

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class NeedsNumpyError(Exception):
    """Only NumPy can give NumPy's answer for these values. The message is such as "with ties"."""


class Routines(ABC):
    """One backend's way to run the routines that `IN_NUMPY` defines."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def call(
        self, routine: str, label: str, out: WithShape, *arrays: WithShape, **options: Any
    ) -> None:
        """Fill `out`. `label` says what the user called and where, as "np.dot, mine.py line 3"."""
        result, operands = RoutineArray(*out), [RoutineArray(*array) for array in arrays]
        if not result.size:
            return
        try:
            if lacking := self.lacking_library(routine):
                raise NeedsNumpyError(f"without {lacking}")
            if library := self._run(routine, result, *operands, **options):
                borrowed(f"{library} for {label}")
            return
        except NeedsNumpyError as reason:
            called, comma, place = label.partition(",")
            label = f"{called} {reason}{comma}{place}"
        self._wait()
        with host_step(label):
            answer = IN_NUMPY[routine](*map(self._download, operands), **options)
            self._upload(result, np.ascontiguousarray(answer, result.dtype))

    def require(self, *routines: str) -> None:
        """Raise if one of these would run on the host for want of a library."""
        for routine in routines:
            if lacking := self.lacking_library(routine):
                raise ImportError(f"the port needs {lacking} for its {routine}; install that")

    @abstractmethod
    def lacking_library(self, routine: str) -> str:
        """Return the library for want of which the routine runs on the host, or else ""."""

    @abstractmethod
    def _run(self, routine: str, out: RoutineArray, *arrays: RoutineArray, **options: Any) -> str:
        """Run it on the device, and return the library that was borrowed, if any."""

    @abstractmethod
    def _wait(self) -> None: ...

    @abstractmethod
    def _download(self, source: RoutineArray) -> Array: ...

    @abstractmethod
    def _upload(self, target: RoutineArray, source: Array) -> None: ...
