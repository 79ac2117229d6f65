"""The base of PyCUDA, CuPy and Numba CUDA. Allocation and transfers are left to each library."""

import sys
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from ctypes import c_size_t, c_ubyte, c_uint64
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.arrays import ArrayInspector, ArrayViews
from kernelmatch.backends.abilities.interop import ArrayInterop
from kernelmatch.backends.abilities.memory import DeviceMemory
from kernelmatch.backends.abilities.timer import DeviceTimer
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.backends.cuda import driver, nvml
from kernelmatch.backends.cuda.driver import address_of
from kernelmatch.backends.cuda.kernels import CudaKernels
from kernelmatch.backends.cuda.timer import CudaTimer, checked_timer
from kernelmatch.backends.cuda.transfers import CudaStagingSupport
from kernelmatch.backends.device_selection import choose_device
from kernelmatch.core.definitions import Device
from kernelmatch.core.errors import UnavailableError
from kernelmatch.results.records import BackendRecord, DeviceRecord

_ALLOCATION_ALIGNMENT = 256


class CudaBackend(Backend):
    """A backend that works in a card's primary context, on the default stream."""

    cold_cache_variables: ClassVar = {"CUDA_CACHE_PATH": None}

    @classmethod
    def start_opening(cls, device: str | None) -> None:
        def start_driver() -> None:
            with suppress(UnavailableError, driver.CudaError):
                driver.Card(choose_device(driver.device_names(), device, "CUDA"))

        # The thread is no daemon, because a process may crash if it exits while the driver starts.
        threading.Thread(target=start_driver).start()

    def open_card(self, device: str | None, versions: dict[str, str]) -> None:
        """Open the card that `--device` names and set up the shared abilities, from `open`."""
        self.card = driver.Card(choose_device(driver.device_names(), device, "CUDA"))
        self.activate()
        self.pci_address = self.card.pci_address
        self.device, self.record = describe_card(self.name, self.card, versions)
        kernels = CudaKernels()
        self.arrays = CudaArrays(self)
        self.memory = CudaMemory(self)
        self.staging = CudaStagingSupport(kernels)
        self.compare_on_device = kernels.compare

    def fill(self, target: DeviceArray, byte: int) -> None:
        address = c_uint64(address_of(target))
        driver.call("cuMemsetD8Async", address, c_ubyte(byte), c_size_t(target.nbytes), None)

    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None:
        addresses = c_uint64(address_of(target)), c_uint64(address_of(source) + offset)
        driver.call("cuMemcpyDtoDAsync_v2", *addresses, c_size_t(target.nbytes), None)

    def synchronize(self) -> None:
        driver.call("cuCtxSynchronize")

    def free_memory(self) -> int:
        return self.card.memory()[0]

    def activate(self) -> None:
        self.card.make_current()

    def device_timer(self) -> DeviceTimer:
        return self._timer

    @cached_property
    def _timer(self) -> DeviceTimer:
        return checked_timer(self, CudaTimer(self.card))


class CudaArrays(ArrayInspector):
    """Inspects arrays that have the CUDA array interface."""

    def starts_in(self, array: DeviceArray, other: DeviceArray) -> bool:
        return bool(0 <= address_of(array) - address_of(other) < other.nbytes)


class CudaViews(ArrayViews):
    """Reaches a stack's frames by their byte offsets. Each library adds its own `view`."""

    def frame_view(self, stack: DeviceArray, index: int) -> DeviceArray | None:
        offset = index * (stack.nbytes // stack.shape[0])
        if offset % _ALLOCATION_ALIGNMENT:
            return None
        return self.view(stack, offset, stack.shape[1:], stack.dtype)

    def write_frame(self, stack: DeviceArray, index: int, source: DeviceArray) -> None:
        frame = self.view(stack, index * source.nbytes, source.shape, source.dtype)
        self._backend.copy(frame, source)


class CudaMemory(DeviceMemory):
    """A card's memory, whose peak bandwidth is that of our own copy kernel."""

    def release_unused(self) -> None:
        """Any backend's ports may borrow CuPy's routines, whose work space stays in its pool."""
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()

    def copy_at_peak_bandwidth(self, target: DeviceArray, source: DeviceArray) -> None:
        self._kernels.copy(address_of(target), address_of(source), target.nbytes)

    @cached_property
    def _kernels(self) -> CudaKernels:
        return CudaKernels()


class CudaInterop(ArrayInterop, ABC):
    """Borrows any library's array that is on the backend's card."""

    @classmethod
    def can_borrow(cls, array: Any) -> bool:
        return driver.is_cuda_array(array) and hasattr(array, "__cuda_array_interface__")

    @classmethod
    def device_of(cls, array: Any) -> str | None:
        return device_option_for(array)

    def borrow(self, array: Any) -> DeviceArray | None:
        is_on_our_card = driver.ordinal_of(array) == self._backend.card.ordinal
        return self._as_own_array(array) if is_on_our_card else None

    @abstractmethod
    def _as_own_array(self, array: Any) -> DeviceArray:
        """Return an array of the backend's library for the same memory."""


def device_option_for(array: Any) -> str | None:
    """Return the `--device` that names the array's card, or None for the first card."""
    ordinal = driver.ordinal_of(array)
    return str(ordinal) if ordinal else None


def describe_card(
    backend_name: str, card: driver.Card, versions: dict[str, str]
) -> tuple[Device, BackendRecord]:
    """Return the card as kernels see it, and as the run file records it."""
    device = Device(
        card.name, True, card.multiprocessors, card.shared_memory, card.max_threads_per_block
    )
    driver_text = "CUDA {}.{}".format(*driver.supported_version())
    if version := nvml.driver_version():
        driver_text = f"{version}, {driver_text}"
    record = DeviceRecord(card.name, True, driver_text, card.memory()[1], card.multiprocessors)
    return device, BackendRecord(backend_name, record, None, {"numpy": np.__version__, **versions})
