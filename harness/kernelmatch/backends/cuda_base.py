"""What the CUDA backends do alike. Allocation and transfer are left to each library."""

from __future__ import annotations

from ctypes import c_size_t, c_ubyte, c_uint64
from functools import cached_property

import numpy as np

from kernelmatch.backends import cuda_driver
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.backends.choice import choose_device
from kernelmatch.backends.cuda_timeline import CudaTimeline
from kernelmatch.backends.nvml import driver_version
from kernelmatch.model.definitions import Device
from kernelmatch.runs.records import BackendRecord, DeviceRecord


def address_of(array: DeviceArray) -> int:
    return int(array.__cuda_array_interface__["data"][0])


class CudaBackend(Backend):
    def __init__(self, name: str, device: str | None, versions: dict[str, str]) -> None:
        ordinal = choose_device(cuda_driver.device_names(), device, "CUDA")
        self.card = card = cuda_driver.Card(ordinal)
        self.activate()
        self.pci_address = card.pci_address
        self.device = Device(
            card.name, True, card.multiprocessors, card.shared_memory, card.max_threads_per_block
        )
        cuda = "CUDA {}.{}".format(*cuda_driver.supported_version())
        driver = f"{version}, {cuda}" if (version := driver_version()) else cuda
        record = DeviceRecord(card.name, True, driver, card.memory()[1], card.multiprocessors)
        self.record = BackendRecord(name, record, None, {"numpy": np.__version__, **versions})

    def activate(self) -> None:
        self.card.make_current()

    def fill(self, target: DeviceArray, byte: int) -> None:
        address = c_uint64(address_of(target))
        cuda_driver.call("cuMemsetD8Async", address, c_ubyte(byte), c_size_t(target.nbytes), None)

    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None:
        to, of = c_uint64(address_of(target)), c_uint64(address_of(source) + offset)
        cuda_driver.call("cuMemcpyDtoDAsync_v2", to, of, c_size_t(target.nbytes), None)

    def stream(self, target: DeviceArray, source: DeviceArray) -> None:
        self._timeline.stream(address_of(target), address_of(source), target.nbytes)

    def wait(self) -> None:
        cuda_driver.call("cuCtxSynchronize")

    def free_memory(self) -> int:
        return self.card.memory()[0]

    def timeline(self) -> CudaTimeline:
        return self._timeline

    @cached_property
    def _timeline(self) -> CudaTimeline:
        return CudaTimeline(self.card)
