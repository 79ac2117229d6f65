"""What the CUDA backends do alike. Allocation and transfer are left to each library."""

import struct
import threading
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from ctypes import c_size_t, c_ubyte, c_uint64, c_void_p
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.timer import HostClockTimer, clock_fault, host_clock_note
from kernelmatch.backends.abilities.transfers import CopyStreams, DeviceArray, DeviceTimer
from kernelmatch.backends.base import Backend, Obstacle
from kernelmatch.backends.cuda import driver as cuda_driver
from kernelmatch.backends.cuda.driver import address_of
from kernelmatch.backends.cuda.timer import CudaTimer
from kernelmatch.backends.cuda.transfers import CudaCopyStreams, Widener
from kernelmatch.backends.device_selection import choose_device
from kernelmatch.core.definitions import Device
from kernelmatch.core.errors import UnavailableError, install_hint
from kernelmatch.results.records import BackendRecord, DeviceRecord

_UPDATE_DRIVER = "update the NVIDIA driver"
_ALIGNMENT = 256
_THREADS, _MOST_BLOCKS = 256, 16384
_TURING = (7, 5)
"""The least compute capability that CUDA 13 compiles for."""


class CudaBackend(Backend):
    has_lanes = True
    can_compare = True
    cold_cache_variables: ClassVar = {"CUDA_CACHE_PATH": None}
    symptoms: ClassVar[Mapping[str, Obstacle]] = {
        r"InsufficientDriver|INSUFFICIENT_DRIVER|UNSUPPORTED_PTX_VERSION|unsupported toolchain": (
            Obstacle("the NVIDIA driver is too old for this CUDA runtime", _UPDATE_DRIVER)
        ),
        r"invalid value for --gpu-architecture|Unsupported gpu architecture|NO_BINARY_FOR_GPU": (
            Obstacle(
                "this CUDA version does not support the card",
                "use CUDA 12 (the cuda12 extra) for a card older than Turing, or else a newer CUDA",
            )
        ),
    }

    @classmethod
    def obstacles(cls) -> Iterator[Obstacle]:
        if struct.calcsize("P") == 4:
            yield Obstacle(
                "this Python is 32-bit, and CUDA is 64-bit only", "install a 64-bit Python"
            )
            return
        try:
            cuda_driver.device_names()
        except UnavailableError as error:
            yield Obstacle(error.cause, error.fix)

    @classmethod
    def start_opening(cls, device: str | None) -> None:
        def start_driver() -> None:
            with suppress(UnavailableError, cuda_driver.CudaError):
                cuda_driver.Card(choose_device(cuda_driver.device_names(), device, "CUDA"))

        # No daemon: a process that exits while the driver is starting may crash.
        threading.Thread(target=start_driver).start()

    def open_card(self, device: str | None, versions: dict[str, str]) -> None:
        ordinal = choose_device(cuda_driver.device_names(), device, "CUDA")
        self.card = card = cuda_driver.Card(ordinal)
        self.activate()
        self.pci_address = card.pci_address
        self.device, self.record = describe_card(self.name, card, versions)

    def self_test(self) -> None:
        super().self_test()
        self.device_timer()

    def activate(self) -> None:
        self.card.make_current()

    def starts_in(self, array: DeviceArray, other: DeviceArray) -> bool:
        return bool(0 <= address_of(array) - address_of(other) < other.nbytes)

    def copy_streams(self) -> CopyStreams:
        return CudaCopyStreams()

    def compare(self, flag: DeviceArray, first: DeviceArray, second: DeviceArray) -> None:
        blocks = min(-(-first.nbytes // _THREADS), _MOST_BLOCKS)
        addresses = map(address_of, (flag, first, second))
        cuda_driver.launch(self._compare, blocks, _THREADS, *addresses, first.nbytes)

    @cached_property
    def _compare(self) -> c_void_p:
        return cuda_driver.load_kernels(Path(__file__).with_name("cuda_compare.ptx"), "compare")[0]

    def widen(self, target: DeviceArray, source: DeviceArray) -> None:
        self._widener(target, source)

    @cached_property
    def _widener(self) -> Widener:
        return Widener()

    @classmethod
    def can_borrow(cls, foreign: Any) -> bool:
        return cuda_driver.is_cuda_array(foreign) and hasattr(foreign, "__cuda_array_interface__")

    @classmethod
    def device_of(cls, foreign: Any) -> str | None:
        return str(ordinal) if (ordinal := cuda_driver.ordinal_of(foreign)) else None

    def borrow(self, foreign: Any) -> DeviceArray | None:
        is_here = cuda_driver.ordinal_of(foreign) == self.card.ordinal
        return self.wrapped(foreign) if is_here else None

    @abstractmethod
    def wrapped(self, foreign: Any) -> DeviceArray:
        """For an array that it can borrow."""

    def frame_view(self, stack: DeviceArray, index: int) -> DeviceArray | None:
        offset = index * (stack.nbytes // stack.shape[0])
        if offset % _ALIGNMENT:
            return None
        return self.view(stack, offset, stack.shape[1:], stack.dtype)

    def write_frame(self, stack: DeviceArray, index: int, source: DeviceArray) -> None:
        self.copy(self.view(stack, index * source.nbytes, source.shape, source.dtype), source)

    def fill(self, target: DeviceArray, byte: int) -> None:
        address = c_uint64(address_of(target))
        cuda_driver.call("cuMemsetD8Async", address, c_ubyte(byte), c_size_t(target.nbytes), None)

    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None:
        to, of = c_uint64(address_of(target)), c_uint64(address_of(source) + offset)
        cuda_driver.call("cuMemcpyDtoDAsync_v2", to, of, c_size_t(target.nbytes), None)

    def copy_at_peak_bandwidth(self, target: DeviceArray, source: DeviceArray) -> None:
        self._timeline.stream(address_of(target), address_of(source), target.nbytes)

    def synchronize(self) -> None:
        cuda_driver.call("cuCtxSynchronize")

    def free_memory(self) -> int:
        return self.card.memory()[0]

    def device_timer(self) -> DeviceTimer:
        return self._proved_timeline

    @cached_property
    def _proved_timeline(self) -> DeviceTimer:
        return proved_timeline(self, self._timeline)

    @cached_property
    def _timeline(self) -> CudaTimer:
        return CudaTimer(self.card)


def describe_card(
    backend: str, card: cuda_driver.Card, versions: dict[str, str]
) -> tuple[Device, BackendRecord]:
    from kernelmatch.backends.cuda.nvml import driver_version

    device = Device(
        card.name, True, card.multiprocessors, card.shared_memory, card.max_threads_per_block
    )
    cuda = "CUDA {}.{}".format(*cuda_driver.supported_version())
    driver = f"{version}, {cuda}" if (version := driver_version()) else cuda
    record = DeviceRecord(card.name, True, driver, card.memory()[1], card.multiprocessors)
    return device, BackendRecord(backend, record, None, {"numpy": np.__version__, **versions})


def proved_timeline(backend: Backend, timeline: CudaTimer) -> DeviceTimer:
    """Or the host's in its place, with a note in the backend's record."""
    if not (
        fault := clock_fault(
            timeline, timeline.block_stream, backend.synchronize, time.perf_counter
        )
    ):
        return timeline
    note = host_clock_note(backend.name, backend.device.name, f"its events {fault}")
    backend.record = replace(backend.record, notes=(*backend.record.notes, note))
    return HostClockTimer(timeline, backend.synchronize)


def suitable_cuda() -> int:
    """The newest CUDA, of those with an extra, that suits the driver and every card."""
    has_old_card = any(each < _TURING for each in _capabilities())
    return 12 if has_old_card or (_driver_major() or 13) < 13 else 13


def cuda_hint() -> str:
    return install_hint(f"cuda{suitable_cuda()}")


def too_new(what: str, major: int, alternative: str) -> Iterator[Obstacle]:
    """For the driver, or for every card: beside a newer card, an old one is no obstacle."""
    newest = max(_capabilities(), default=_TURING)
    if major >= 13 and newest < _TURING:
        yield Obstacle(
            f"{what} is for CUDA {major}, which cannot compile for a card older than Turing "
            f"(this one has compute capability {newest[0]}.{newest[1]})",
            alternative
            if (_driver_major() or 12) >= 12
            else f"{_UPDATE_DRIVER}, then {alternative}",
        )
        return
    driver = _driver_major()
    if driver is not None and driver < major:
        yield Obstacle(
            f"the NVIDIA driver is too old: it runs CUDA {driver}, and {what} is for CUDA {major}",
            # No extra is for a CUDA before 12.
            f"{_UPDATE_DRIVER}, or {alternative}" if driver >= 12 else _UPDATE_DRIVER,
        )


def _capabilities() -> list[tuple[int, int]]:
    try:
        return cuda_driver.capabilities()
    except (UnavailableError, cuda_driver.CudaError):  # `obstacles` tells of these.
        return []


def _driver_major() -> int | None:
    try:
        return cuda_driver.supported_version()[0]
    except (UnavailableError, cuda_driver.CudaError):
        return None
