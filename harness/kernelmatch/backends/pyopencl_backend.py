"""PyOpenCL, on a GPU if there is one."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.backends.choice import choose_device
from kernelmatch.backends.diagnosis import NO_OPENCL, require_linker
from kernelmatch.backends.opencl_timeline import OpenCLTimeline
from kernelmatch.base.errors import UnavailableError
from kernelmatch.model.definitions import Array, Device
from kernelmatch.runs.records import BackendRecord, DeviceRecord

# NVIDIA's own fill keeps only 32 bits of a length, and faults on a large offset.
_LARGEST_FILL = 1 << 30
_FILL = """__kernel void fill(__global uchar *bytes, ulong count, uchar value) {
    for (ulong i = get_global_id(0); i < count; i += get_global_size(0))
        bytes[i] = value;
}"""


def describe(device: Any) -> DeviceRecord:
    # A simulator such as Oclgrind claims every type at once.
    is_gpu = bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU
    return DeviceRecord(
        device.name.strip(),
        is_gpu,
        device.driver_version,
        device.global_mem_size,
        device.max_compute_units,
    )


def devices() -> list[Any]:
    """Cards first, then integrated GPUs, then CPUs."""
    try:
        # A platform can be listed twice.
        platforms = {(each.name, each.version): each for each in cl.get_platforms()}.values()
    except cl.Error:
        raise UnavailableError(*NO_OPENCL) from None
    found = []
    for platform in platforms:
        try:
            found += platform.get_devices()
        except cl.Error:  # A driver whose hardware is absent.
            continue
    if not found:
        raise UnavailableError(*NO_OPENCL)
    return sorted(found, key=lambda d: (not describe(d).is_gpu, bool(d.host_unified_memory)))


class OpenCLBackend(Backend):
    def __init__(self, device: str | None) -> None:
        found = devices()
        self._device = chosen = found[
            choose_device([describe(each).label for each in found], device, "OpenCL")
        ]
        record = describe(chosen)
        if "PoCL" in chosen.platform.version and not record.is_gpu:
            require_linker(chosen.platform.version)
        self.context = cl.Context([chosen])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(self.context, properties=profiling)
        self.device = Device(
            record.name,
            record.is_gpu,
            chosen.max_compute_units,
            chosen.local_mem_size,
            chosen.max_work_group_size,
            self.context,
            self.queue,
        )
        if "cl_nv_device_attribute_query" in chosen.extensions:
            place = chosen.pci_domain_id_nv, chosen.pci_bus_id_nv, chosen.pci_slot_id_nv >> 3
            self.pci_address = "{:04x}:{:02x}:{:02x}.0".format(*place)
        versions = {
            "numpy": np.__version__,
            "pyopencl": cl.VERSION_TEXT,
            "platform": " ".join(chosen.platform.version.split()[:5]).removesuffix(" Linux,"),
        }
        threads = None if record.is_gpu else chosen.max_compute_units
        self.record = BackendRecord("pyopencl", record, threads, versions)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return cl_array.empty(self.queue, shape, dtype)

    def block(self, nbytes: int) -> DeviceArray:
        # On NVIDIA, a sub-buffer shares its parent's memory only once the parent is on the device.
        block = super().block(nbytes)
        self.fill(block, 0)
        self.wait()
        return block

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        region = block.data.get_sub_region(offset, math.prod(shape) * dtype.itemsize)
        return cl_array.Array(self.queue, shape, dtype, data=region)

    def write_bytes(self, block: DeviceArray, offset: int, source: Array) -> None:
        cl.enqueue_copy(self.queue, block.data, source, dst_offset=offset)

    def read_bytes(self, target: Array, block: DeviceArray, offset: int) -> None:
        cl.enqueue_copy(self.queue, target, block.data, src_offset=offset)

    def upload(self, target: DeviceArray, source: Array) -> None:
        cl.enqueue_copy(self.queue, target.data, source)

    def download(self, target: Array, source: DeviceArray) -> None:
        cl.enqueue_copy(self.queue, target, source.data)

    def to_device(self, source: Array) -> DeviceArray:
        return cl_array.to_device(self.queue, source)

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.get())

    def pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        count = math.prod(shape)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        buffer = cl.Buffer(self.context, flags, count * dtype.itemsize)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        mapped, _ = cl.enqueue_map_buffer(self.queue, buffer, access, 0, (count,), dtype)
        return np.asarray(mapped).reshape(shape)

    def fill(self, target: DeviceArray, byte: int) -> None:
        if target.nbytes <= _LARGEST_FILL:
            cl.enqueue_fill_buffer(self.queue, target.data, np.uint8(byte), 0, target.nbytes)
        else:
            arguments = target.data, np.uint64(target.nbytes), np.uint8(byte)
            self._large_fill(self.queue, (1 << 20,), None, *arguments)

    @cached_property
    def _large_fill(self) -> Any:
        return cl.Program(self.context, _FILL).build().fill

    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None:
        cl.enqueue_copy(
            self.queue, target.data, source.data, byte_count=target.nbytes, src_offset=offset
        )

    def stream(self, target: DeviceArray, source: DeviceArray) -> None:
        self._timeline.stream(target.data, source.data)

    def wait(self) -> None:
        self.queue.finish()

    def free_memory(self) -> int:
        """All of it: OpenCL does not tell how much is in use."""
        return int(self._device.global_mem_size)

    def largest_array(self) -> int:
        return int(self._device.max_mem_alloc_size)

    def timeline(self) -> OpenCLTimeline:
        return self._timeline

    @cached_property
    def _timeline(self) -> OpenCLTimeline:
        return OpenCLTimeline(self.queue)
