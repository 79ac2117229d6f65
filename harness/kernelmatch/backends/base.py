"""What every backend does: allocate, copy, wait and read a clock. It knows no operation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from kernelmatch.bench.clocks import DeviceTimeline
from kernelmatch.model.definitions import Array, Device
from kernelmatch.runs.records import BackendRecord

DeviceArray = Any
"""The library's own array type."""


class Backend(ABC):
    """Copies and fills are queued in order with kernels; only `download` and the waits block."""

    device: Device
    record: BackendRecord
    shares_host_memory = False
    """Whether its arrays are NumPy's, so that nothing has to move."""
    pci_address = ""
    """Of an NVIDIA card, as NVML spells it."""

    def activate(self) -> None:  # noqa: B027
        """Make the device current on the calling thread."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        """A new array, from the library's ordinary allocator."""

    def block(self, nbytes: int) -> DeviceArray:
        """Bytes for `view` to divide up."""
        return self.empty((nbytes,), np.dtype(np.uint8))

    @abstractmethod
    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        """An array inside a block of bytes. OpenCL needs `offset` to be a multiple of 4096."""

    def write_bytes(self, block: DeviceArray, offset: int, source: Array) -> None:
        """Upload bytes to any offset in a block."""
        self.upload(self.view(block, offset, source.shape, source.dtype), source)

    def read_bytes(self, target: Array, block: DeviceArray, offset: int) -> None:
        """Download bytes from any offset in a block."""
        self.download(target, self.view(block, offset, target.shape, target.dtype))

    @abstractmethod
    def upload(self, target: DeviceArray, source: Array) -> None:
        """Copy into an existing array. A pinned `source` is in use until the next wait."""

    @abstractmethod
    def download(self, target: Array, source: DeviceArray) -> None:
        """Copy into an existing array, and wait."""

    @abstractmethod
    def to_device(self, source: Array) -> DeviceArray:
        """Allocate and upload, as the library's tutorial does."""

    @abstractmethod
    def to_host(self, source: DeviceArray) -> Array:
        """Allocate and download, as the library's tutorial does."""

    @abstractmethod
    def pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """A new page-locked host array."""

    @abstractmethod
    def fill(self, target: DeviceArray, byte: int) -> None:
        """Set every byte."""

    @abstractmethod
    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None:
        """Fill `target` with the bytes of `source` from `offset` on, within the device."""

    def stream(self, target: DeviceArray, source: DeviceArray) -> None:
        """Copy between blocks of a multiple of 4096 bytes as fast as a kernel could.

        A driver's own copy costs about 2 microseconds more, so small kernels would beat it.
        """
        self.copy(target, source)

    @abstractmethod
    def wait(self) -> None:
        """Return when the device has finished its work."""

    @abstractmethod
    def free_memory(self) -> int:
        """Bytes that could be allocated now."""

    def largest_array(self) -> int:
        """Bytes in the largest single allocation."""
        return self.free_memory()

    def timeline(self) -> DeviceTimeline | None:
        """The device's own clock and queue; None where calls run on the host as they are made."""
        return None

    def release(self) -> None:  # noqa: B027
        """Give back memory that the library keeps in a pool or frees late."""
