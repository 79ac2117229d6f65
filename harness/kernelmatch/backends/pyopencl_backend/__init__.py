"""The PyOpenCL backend opens one OpenCL device, and allocates and transfers arrays on it."""

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.diagnosis import Diagnosis, Obstacle
from kernelmatch.backends.abilities.memory import DeviceMemory
from kernelmatch.backends.abilities.timer import DeviceTimer
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.backends.device_selection import choose_device
from kernelmatch.backends.pyopencl_backend.arrays import OpenCLArrays, OpenCLInterop, OpenCLViews
from kernelmatch.backends.pyopencl_backend.devices import (
    NO_OPENCL,
    describe_device,
    list_devices,
    nvidia_pci_address,
    require_linker,
)
from kernelmatch.backends.pyopencl_backend.kernels import OpenCLKernels
from kernelmatch.backends.pyopencl_backend.timer import OpenCLTimer, checked_opencl_timer
from kernelmatch.backends.pyopencl_backend.transfers import OpenCLStagingSupport
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Device
from kernelmatch.results.records import BackendRecord

# NVIDIA's own fill keeps only 32 bits of a length, and faults on a large offset.
_MAX_DRIVER_FILL_BYTES = 1 << 30
_TEST_KERNEL = """__kernel void twice(__global float *o, __global float *x)
{ o[get_global_id(0)] = 2 * x[get_global_id(0)]; }"""
UNKNOWN_CPU = Obstacle(
    "PoCL does not know this CPU",
    "apt install pocl-opencl-icd (or conda install -c conda-forge pyopencl pocl)",
)
_SYMPTOMS = {
    r"unknown target CPU|not a recognized processor": UNKNOWN_CPU,
    r"Final linking of kernel": Obstacle(
        "PoCL cannot link kernels", "apt install binutils libc6-dev"
    ),
    r"PLATFORM_NOT_FOUND": NO_OPENCL,
}


class OpenCLBackend(Backend):
    """Runs OpenCL kernels on a GPU of any vendor if there is one, and otherwise on the CPU."""

    name = "pyopencl"
    modules = ("pyopencl",)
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
    variable_prefixes = ("PYOPENCL_", "POCL_")
    usual_rank = 13
    diagnosis = Diagnosis(name, "pyopencl", "pip install pyopencl", _SYMPTOMS)
    interop_class = OpenCLInterop

    def __init__(self, device: str | None, callers_queue: Any = None) -> None:
        """With `callers_queue`, the backend works on that queue's device and in its context."""
        self._callers_queue = callers_queue
        super().__init__(device)

    def open(self, device: str | None) -> None:
        import pyopencl as cl
        import pyopencl.array

        self._cl = pyopencl
        candidates = [self._callers_queue.device] if self._callers_queue else list_devices()
        labels = [describe_device(candidate).label for candidate in candidates]
        chosen = candidates[choose_device(labels, device, "OpenCL")]
        require_linker(chosen)
        self.context = self._callers_queue.context if self._callers_queue else cl.Context([chosen])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(self.context, chosen, properties=profiling)
        self._describe(chosen)

        self._kernels = OpenCLKernels(self.queue)
        self.arrays = OpenCLArrays(self, self.queue)
        self.views = OpenCLViews(self, self.queue)
        self.memory = _OpenCLMemory(self, self._kernels)
        self.staging = OpenCLStagingSupport(self.queue, self._kernels)
        self.compare_on_device = self._kernels.compare

    def _describe(self, device: Any) -> None:
        record = describe_device(device)
        self.device = Device(
            record.name,
            record.is_gpu,
            device.max_compute_units,
            device.local_mem_size,
            device.max_work_group_size,
            self.context,
            self.queue,
        )
        self.pci_address = nvidia_pci_address(device)
        versions = {
            "numpy": np.__version__,
            "pyopencl": self._cl.VERSION_TEXT,
            "platform": " ".join(device.platform.version.split()[:5]).removesuffix(" Linux,"),
        }
        threads = None if record.is_gpu else device.max_compute_units
        self.record = BackendRecord(self.name, record, threads, versions)

    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        program = self._cl.Program(self.context, _TEST_KERNEL).build()
        program.twice(self.queue, x.shape, None, out.data, x.data)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return self._cl.array.empty(self.queue, shape, dtype)

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        count = math.prod(shape)
        flags = self._cl.mem_flags.READ_WRITE | self._cl.mem_flags.ALLOC_HOST_PTR
        buffer = self._cl.Buffer(self.context, flags, count * dtype.itemsize)
        access = self._cl.map_flags.READ | self._cl.map_flags.WRITE
        mapped, _ = self._cl.enqueue_map_buffer(self.queue, buffer, access, 0, (count,), dtype)
        return np.asarray(mapped).reshape(shape)

    def upload(self, target: DeviceArray, source: Array) -> None:
        self._cl.enqueue_copy(self.queue, target.data, source)

    def download(self, target: Array, source: DeviceArray) -> None:
        self._cl.enqueue_copy(self.queue, target, source.data)

    def to_device(self, source: Array) -> DeviceArray:
        return self._cl.array.to_device(self.queue, source)

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.get())

    def fill(self, target: DeviceArray, byte: int) -> None:
        if target.nbytes <= _MAX_DRIVER_FILL_BYTES:
            self._cl.enqueue_fill_buffer(self.queue, target.data, np.uint8(byte), 0, target.nbytes)
        else:
            self._kernels.fill(target, byte)

    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None:
        self._cl.enqueue_copy(
            self.queue, target.data, source.data, byte_count=target.nbytes, src_offset=offset
        )

    def synchronize(self) -> None:
        self.queue.finish()

    def free_memory(self) -> int:
        """Return all of the device's memory, because OpenCL does not tell how much is in use."""
        return int(self.queue.device.global_mem_size)

    def device_timer(self) -> DeviceTimer:
        return self._timer

    @cached_property
    def _timer(self) -> DeviceTimer:
        return checked_opencl_timer(self, OpenCLTimer(self._cl, self.queue))


class _OpenCLMemory(DeviceMemory):
    """An OpenCL device's memory, of which one buffer may take only a part."""

    def __init__(self, backend: OpenCLBackend, kernels: OpenCLKernels) -> None:
        super().__init__(backend)
        self._device, self._kernels = backend.queue.device, kernels

    def max_allocation_bytes(self) -> int:
        return int(self._device.max_mem_alloc_size)

    def copy_at_peak_bandwidth(self, target: DeviceArray, source: DeviceArray) -> None:
        self._kernels.copy(target, source)
