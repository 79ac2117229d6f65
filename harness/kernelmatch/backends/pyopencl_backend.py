"""PyOpenCL, on a GPU if there is one."""

import math
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.timer import HostClockTimer, host_clock_note
from kernelmatch.backends.abilities.transfers import CopyStreams, DeviceArray, DeviceTimer
from kernelmatch.backends.base import Backend, Obstacle
from kernelmatch.backends.device_selection import choose_device
from kernelmatch.backends.opencl_timer import OpenCLTimer
from kernelmatch.backends.opencl_transfers import OpenCLCopyStreams
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Device
from kernelmatch.core.errors import UnavailableError, install_hint
from kernelmatch.core.machine import installed_versions
from kernelmatch.results.records import BackendRecord, DeviceRecord

# NVIDIA's own fill keeps only 32 bits of a length, and faults on a large offset.
_LARGEST_FILL = 1 << 30
_FILL = """__kernel void fill(__global uchar *bytes, ulong count, uchar value) {
    for (ulong i = get_global_id(0); i < count; i += get_global_size(0))
        bytes[i] = value;
}"""
_MOST_COMPARED = 1 << 26
_COMPARE = """__kernel void compare(__global uchar *flag, __global const uchar *first,
                      __global const uchar *second, ulong count) {
    for (ulong i = get_global_id(0); i < count; i += get_global_size(0))
        if (first[i] != second[i])
            *flag = 1;
}"""


_TWICE = """__kernel void twice(__global float *o, __global float *x)
{ o[get_global_id(0)] = 2 * x[get_global_id(0)]; }"""
NO_OPENCL = Obstacle(
    "no OpenCL platform",
    f"install your GPU's OpenCL driver, or for the CPU, {install_hint('pocl')}",
)
UNKNOWN_CPU = Obstacle(
    "PoCL does not know this CPU",
    "apt install pocl-opencl-icd (or conda install -c conda-forge pyopencl pocl)",
)


def _name(device: Any) -> str:
    """AMD's own is the architecture's, such as gfx1030. It stays, for `--device` to match."""
    import pyopencl as cl

    name: str = device.name.strip()
    if "cl_amd_device_attribute_query" in device.extensions:
        with suppress(cl.Error):  # Older drivers have the extension without this query.
            if (board := device.board_name_amd.strip()) and board != name:
                return f"{board} ({name})"
    return name


def describe(device: Any) -> DeviceRecord:
    import pyopencl as cl

    # A simulator such as Oclgrind claims every type at once.
    is_gpu = bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU
    return DeviceRecord(
        _name(device),
        is_gpu,
        device.driver_version,
        device.global_mem_size,
        device.max_compute_units,
    )


def devices() -> list[Any]:
    """Cards first, then integrated GPUs, then CPUs."""
    import pyopencl as cl

    try:
        platforms = cl.get_platforms()
    except cl.Error:
        raise UnavailableError(*NO_OPENCL) from None
    distinct = {}
    for platform in platforms:
        try:
            own = platform.get_devices()
        except cl.Error:  # A driver whose hardware is absent.
            continue
        # A platform can be listed twice, but Intel's for different GPUs differ only in devices.
        hardware = tuple((d.name, d.max_compute_units, d.host_unified_memory) for d in own)
        distinct[platform.name, platform.version, hardware] = own
    found = [device for own in distinct.values() for device in own]
    if not found:
        raise UnavailableError(*NO_OPENCL)
    return sorted(found, key=lambda d: (not describe(d).is_gpu, bool(d.host_unified_memory)))


class OpenCLBackend(Backend):
    name, modules, install, usual_rank = "pyopencl", ("pyopencl",), "pip install pyopencl", 13
    has_lanes = True
    can_compare = True
    cold_cache_variables: ClassVar = {
        "PYOPENCL_NO_CACHE": "1",
        "POCL_CACHE_DIR": None,
        "CUDA_CACHE_PATH": None,
        "NEO_CACHE_DIR": None,  # Intel
        "cl_cache_dir": None,  # Intel's older drivers
        "AMD_COMGR_CACHE_DIR": None,
        "MESA_SHADER_CACHE_DIR": None,  # Rusticl
    }
    thread_variables = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")
    symptoms: ClassVar[Mapping[str, Obstacle]] = {
        r"unknown target CPU|not a recognized processor": UNKNOWN_CPU,
        r"Final linking of kernel": Obstacle(
            "PoCL cannot link kernels", "apt install binutils libc6-dev"
        ),
        r"PLATFORM_NOT_FOUND": NO_OPENCL,
    }

    def __init__(self, device: str | None, queue: Any = None) -> None:
        """A caller's `queue` tells the device and the context."""
        import pyopencl as cl
        import pyopencl.array

        self._cl = pyopencl
        found = [queue.device] if queue else devices()
        self._device = chosen = found[
            choose_device([describe(each).label for each in found], device, "OpenCL")
        ]
        record = describe(chosen)
        # PoCL's wheel runs `ld` for each kernel, and aborts the process if there is none.
        is_wheel = not record.is_gpu and re.search("PoCL.*RELOC", chosen.platform.version)
        if is_wheel and installed_versions("pocl-binary-distribution") and not shutil.which("ld"):
            raise UnavailableError("PoCL has no linker (ld)", "apt install binutils")
        self.context = queue.context if queue else cl.Context([chosen])
        self._others: dict[tuple[Any, Any], OpenCLBackend] = {(self.context, chosen): self}
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(self.context, chosen, properties=profiling)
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
            place = chosen.pci_domain_id_nv, chosen.pci_bus_id_nv, chosen.pci_slot_id_nv
            self.pci_address = "{:04x}:{:02x}:{:02x}.0".format(*place)
        versions = {
            "numpy": np.__version__,
            "pyopencl": cl.VERSION_TEXT,
            "platform": " ".join(chosen.platform.version.split()[:5]).removesuffix(" Linux,"),
        }
        threads = None if record.is_gpu else chosen.max_compute_units
        self.record = BackendRecord(self.name, record, threads, versions)

    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        program = self._cl.Program(self.context, _TWICE).build()
        program.twice(self.queue, x.shape, None, out.data, x.data)

    def self_test(self) -> None:
        super().self_test()
        if self.device.is_gpu:
            self.device_timer()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return self._cl.array.empty(self.queue, shape, dtype)

    def allocate_block(self, nbytes: int) -> DeviceArray:
        # On NVIDIA, a sub-buffer shares its parent's memory only once the parent is on the device.
        block = super().allocate_block(nbytes)
        self.fill(block, 0)
        self.synchronize()
        return block

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        region = block.data.get_sub_region(offset, math.prod(shape) * dtype.itemsize)
        return self._cl.array.Array(self.queue, shape, dtype, data=region)

    def alias(self, array: DeviceArray) -> DeviceArray:
        return self._cl.array.Array(self.queue, array.shape, array.dtype, data=array.data)

    def starts_in(self, array: DeviceArray, other: DeviceArray) -> bool:
        return bool(array.base_data == other.base_data)

    def as_contiguous(self, array: DeviceArray) -> DeviceArray | None:
        whole = super().as_contiguous(array)
        return whole.copy(self.queue) if whole is not None and whole.offset else whole

    def write_bytes(self, block: DeviceArray, offset: int, source: Array) -> None:
        self._cl.enqueue_copy(self.queue, block.data, source, dst_offset=offset)

    def read_bytes(self, target: Array, block: DeviceArray, offset: int) -> None:
        self._cl.enqueue_copy(self.queue, target, block.data, src_offset=offset)

    def upload(self, target: DeviceArray, source: Array) -> None:
        self._cl.enqueue_copy(self.queue, target.data, source)

    def download(self, target: Array, source: DeviceArray) -> None:
        self._cl.enqueue_copy(self.queue, target, source.data)

    def to_device(self, source: Array) -> DeviceArray:
        return self._cl.array.to_device(self.queue, source)

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.get())

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        count = math.prod(shape)
        flags = self._cl.mem_flags.READ_WRITE | self._cl.mem_flags.ALLOC_HOST_PTR
        buffer = self._cl.Buffer(self.context, flags, count * dtype.itemsize)
        access = self._cl.map_flags.READ | self._cl.map_flags.WRITE
        mapped, _ = self._cl.enqueue_map_buffer(self.queue, buffer, access, 0, (count,), dtype)
        return np.asarray(mapped).reshape(shape)

    def copy_streams(self) -> CopyStreams:
        return self._bridge

    def compare(self, flag: DeviceArray, first: DeviceArray, second: DeviceArray) -> None:
        items, count = min(-(-first.nbytes // 256) * 256, _MOST_COMPARED), np.uint64(first.nbytes)
        self._compare(self.queue, (items,), None, flag.data, first.data, second.data, count)

    @cached_property
    def _compare(self) -> Any:
        return self._cl.Program(self.context, _COMPARE).build().compare

    def widen(self, target: DeviceArray, source: DeviceArray) -> None:
        self._bridge.widen(target, source)

    @cached_property
    def _bridge(self) -> OpenCLCopyStreams:
        return OpenCLCopyStreams(self._cl, self.queue)

    @classmethod
    def can_borrow(cls, foreign: Any) -> bool:
        return type(foreign).__module__ == "pyopencl.array"

    def backend_for(self, foreign: Any) -> Backend:
        # A context may have several devices, and only the array's queue tells which is its own.
        queue = foreign.queue or self._cl.CommandQueue(foreign.context)
        if (place := (foreign.context, queue.device)) not in self._others:
            self._others[place] = OpenCLBackend(None, queue)
        return self._others[place]

    def borrow(self, foreign: Any) -> DeviceArray | None:
        if not self.is_array(foreign) or foreign.context != self.context:
            return None
        if foreign.queue is not None:
            foreign.queue.finish()
        return foreign.with_queue(self.queue)

    def frame_view(self, stack: DeviceArray, index: int) -> DeviceArray | None:
        nbytes, info = stack.nbytes // stack.shape[0], self._cl.mem_info
        if 8 * index * nbytes % self._device.mem_base_addr_align:
            return None
        # A sub-buffer cannot have one of its own.
        parent = stack.data.get_info(info.ASSOCIATED_MEMOBJECT) or stack.data
        region = parent.get_sub_region(stack.data.get_info(info.OFFSET) + index * nbytes, nbytes)
        return self._cl.array.Array(self.queue, stack.shape[1:], stack.dtype, data=region)

    def write_frame(self, stack: DeviceArray, index: int, source: DeviceArray) -> None:
        count = source.nbytes
        self._cl.enqueue_copy(
            self.queue, stack.data, source.data, byte_count=count, dst_offset=index * count
        )

    def fill(self, target: DeviceArray, byte: int) -> None:
        if target.nbytes <= _LARGEST_FILL:
            self._cl.enqueue_fill_buffer(self.queue, target.data, np.uint8(byte), 0, target.nbytes)
        else:
            arguments = target.data, np.uint64(target.nbytes), np.uint8(byte)
            self._large_fill(self.queue, (1 << 20,), None, *arguments)

    @cached_property
    def _large_fill(self) -> Any:
        return self._cl.Program(self.context, _FILL).build().fill

    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None:
        self._cl.enqueue_copy(
            self.queue, target.data, source.data, byte_count=target.nbytes, src_offset=offset
        )

    def copy_at_peak_bandwidth(self, target: DeviceArray, source: DeviceArray) -> None:
        self._timeline.stream(target.data, source.data)

    def synchronize(self) -> None:
        self.queue.finish()

    def free_memory(self) -> int:
        """All of it: OpenCL does not tell how much is in use."""
        return int(self._device.global_mem_size)

    def max_allocation_bytes(self) -> int:
        return int(self._device.max_mem_alloc_size)

    def device_timer(self) -> DeviceTimer:
        return self._proved_timeline

    @cached_property
    def _proved_timeline(self) -> DeviceTimer:
        on_host = HostClockTimer(self._timeline, self.synchronize)
        if not self.device.is_gpu:  # Only its hold is used.
            return on_host
        holds, fault = self._timeline.prove()
        if fault:
            mended = (
                f"{self.name}: {self.device.name} is timed between small buffer fills, "
                f"because {fault}"
            )
            note = mended if holds else host_clock_note(self.name, self.device.name, fault)
            self.record = replace(self.record, notes=(*self.record.notes, note))
        return self._timeline if holds else on_host

    @cached_property
    def _timeline(self) -> OpenCLTimer:
        return OpenCLTimer(self._cl, self.queue)
