"""The JAX backend. JAX's arrays never change, and it works on streams that our events miss."""

import ctypes
import gc
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.diagnosis import Diagnosis, Obstacle
from kernelmatch.backends.abilities.memory import DeviceMemory
from kernelmatch.backends.abilities.settings import GlobalSetting, KernelSettings
from kernelmatch.backends.abilities.timer import DeviceTimer, HostClockTimer
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.backends.cuda import driver
from kernelmatch.backends.cuda.timer import CudaTimer
from kernelmatch.backends.cuda.with_cpu_fallback import CudaOrCpuBackend
from kernelmatch.backends.jax_backend.arrays import (
    JaxArrays,
    JaxBuffer,
    JaxInterop,
    JaxViews,
    array_in,
)
from kernelmatch.backends.jax_backend.compiler import JaxCompiler
from kernelmatch.core.arrays import Array, byte_view
from kernelmatch.core.definitions import Kernel
from kernelmatch.core.errors import install_hint
from kernelmatch.core.machine import core_count, installed_versions

_DEFAULT_CONFIG = {
    "jax_enable_x64": False,
    "jax_default_matmul_precision": None,
    "jax_default_device": None,
    "jax_disable_jit": False,
}
_SYMPTOMS = {
    r"jaxlib (is )?version|requires jaxlib": Obstacle(
        "jax and jaxlib do not match", "pip install --upgrade jax jaxlib"
    ),
}
_CPU_ALIGNMENT = 64
"""On a CPU, JAX uses memory with this alignment as it is, and copies any other."""


class JaxBackend(CudaOrCpuBackend):
    """Runs JAX functions on an NVIDIA card or on the CPU. Its device arrays are JaxBuffers."""

    name = "jax"
    modules = ("jax", "jaxlib")
    cold_cache_variables: ClassVar = {
        "CUDA_CACHE_PATH": None,
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    thread_variables = ("PJRT_NPROC",)
    variable_prefixes = ("JAX_", "XLA_")
    usual_rank = 31
    as_is_name = "jit"
    has_mutable_arrays = False
    diagnosis = Diagnosis(name, "jax", install_hint("jax"), _SYMPTOMS)
    interop_class = JaxInterop

    def open(self, device: str | None) -> None:
        # Otherwise JAX would take three quarters of the card from the other libraries.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        self._jax = jax
        self.open_device(device, core_count(), installed_versions("jax", "jaxlib"))
        self._device = self._cards()[self.card.ordinal] if self.card else jax.devices("cpu")[0]
        self.flushes_subnormals = True  # XLA always does on a CPU, and promises nothing on a GPU.
        self.settings = _JaxSettings(jax, self._device)
        self.arrays = JaxArrays(self, self._device)
        self.views = JaxViews(self)
        self.memory = _JaxMemory(self, self._device)
        self.numpy_compiler = JaxCompiler(self.settings, self._device)
        if self.card:
            self.add_note(
                "it works on streams of its own, so kernel times are the host's, and include "
                "the launch and the wait"
            )

    def _cards(self) -> dict[int, Any]:
        return {card.local_hardware_id: card for card in self._jax.devices("cuda")}

    def _card_obstacle(self, ordinal: int) -> Obstacle | None:
        if not find_spec("jax_plugins"):
            return Obstacle("JAX has no CUDA plug-in", 'pip install "jax[cuda13]" or "jax[cuda12]"')
        fix = "check the driver and JAX's CUDA plug-in"
        try:
            cards = self._cards()
        except RuntimeError as error:
            cause = self.diagnosis.explain_error(str(error)).cause
            return Obstacle(f"JAX's CUDA plug-in does not start ({cause})", fix)
        return None if ordinal in cards else Obstacle("JAX does not see that card", fix)

    def _other_vendors_gpu(self) -> str | None:
        default = self._jax.devices()[0]
        return None if default.platform == "cpu" else str(default.device_kind)

    def run_test_kernel(self, out: JaxBuffer, x: DeviceArray) -> None:
        out.array = self._jax.jit(lambda x: x + x)(array_in(x)).block_until_ready()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> JaxBuffer:
        return JaxBuffer(tuple(shape), dtype)

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if not self.card:
            return np.empty(shape, dtype)
        address, nbytes = ctypes.c_void_p(), math.prod(shape) * dtype.itemsize
        driver.call("cuMemAllocHost_v2", ctypes.byref(address), ctypes.c_size_t(nbytes))
        memory = (ctypes.c_ubyte * nbytes).from_address(address.value or 0)
        weakref.finalize(memory, driver.call, "cuMemFreeHost", address).atexit = False
        return np.asarray(memory).view(dtype).reshape(shape)

    def upload(self, target: JaxBuffer, source: Array) -> None:
        target.array = None  # This frees the old array before the new one is made.
        target.array = self._device_put(source.reshape(target.shape))

    def download(self, target: Array, source: DeviceArray) -> None:
        array = array_in(source).block_until_ready()
        if not self.card:
            np.copyto(target, np.asarray(array))
            return
        # JAX keeps what it has downloaded, so a second download of its own would take no time.
        host_address = ctypes.c_void_p(target.ctypes.data)
        device_address = ctypes.c_uint64(array.unsafe_buffer_pointer())
        assert target.flags.c_contiguous and target.nbytes == array.nbytes
        self.activate()
        driver.call("cuMemcpyDtoH_v2", host_address, device_address, ctypes.c_size_t(target.nbytes))

    def to_device(self, source: Array) -> JaxBuffer:
        return JaxBuffer(source.shape, source.dtype, self._device_put(source))

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(array_in(source))

    def fill(self, target: JaxBuffer, byte: int) -> None:
        values = np.empty(target.shape, target.dtype)
        byte_view(values).fill(byte)
        self.upload(target, values)

    def copy(self, target: JaxBuffer, source: DeviceArray, offset: int = 0) -> None:
        array = array_in(source)
        with self.settings.applied():
            if offset or (array.shape, array.dtype) != (target.shape, target.dtype):
                region = array.reshape(-1).view(np.uint8)[offset : offset + target.nbytes]
                array = region.view(target.dtype).reshape(target.shape)
            target.array = None
            target.array = self._jitted_copy(array).block_until_ready()

    def free_memory(self) -> int:
        return super().free_memory() + self.memory.retained_bytes()

    def bind_arguments(
        self, kernel: Kernel, args: Sequence[Any], parameters: Mapping[str, Any]
    ) -> Callable[[], object]:
        # Only its results tell when work has finished, since JAX may not even have queued it yet.
        wait_for = self._jax.block_until_ready
        return self.settings.wrap(lambda: wait_for(kernel(*map(array_in, args), **parameters)))

    def device_timer(self) -> DeviceTimer | None:
        return self._timer

    @cached_property
    def _timer(self) -> DeviceTimer | None:
        """Events on the default stream would miss the work. That stream only flushes the cache."""
        return HostClockTimer(CudaTimer(self.card), self.synchronize) if self.card else None

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        if not (jax := sys.modules.get("jax")):
            return {}
        return {
            name: GlobalSetting(
                partial(getattr, jax.config, name), partial(jax.config.update, name), default
            )
            for name, default in _DEFAULT_CONFIG.items()
        }

    @cached_property
    def _jitted_copy(self) -> Any:
        return self._jax.jit(self._jax.numpy.copy)

    def _device_put(self, source: Array) -> Any:
        if not self.card:  # JAX could share the memory of `source`, which the caller may change.
            source = _aligned_copy(source)
        with self.settings.applied():
            return self._jax.device_put(source, self._device).block_until_ready()


class _JaxSettings(KernelSettings):
    """Turns float64 and full-precision products on, and makes the backend's device the default."""

    def __init__(self, jax: Any, device: Any) -> None:
        super().__init__()
        self._jax, self._device = jax, device

    def start_measuring(self) -> None:
        super().start_measuring()
        self._jax.config.update("jax_enable_x64", True)
        self._jax.config.update("jax_default_matmul_precision", "highest")
        self._jax.config.update("jax_default_device", self._device)

    @contextmanager
    def _override(self) -> Iterator[None]:
        with (
            self._jax.enable_x64(True),
            self._jax.default_matmul_precision("highest"),
            self._jax.default_device(self._device),
        ):
            yield


class _JaxMemory(DeviceMemory):
    """JAX's pool, which only grows. Its one allocator that frees is too slow to time fairly."""

    def __init__(self, backend: Backend, device: Any) -> None:
        super().__init__(backend)
        self._device = device

    def release_unused(self) -> None:
        gc.collect()  # An array is freed only with its last reference, which may be in a cycle.

    def retained_bytes(self) -> int:
        if self._device.platform == "cpu":
            return 0
        stats = self._device.memory_stats() or {}
        pool_bytes = stats.get("pool_bytes") or stats.get("peak_bytes_in_use", 0)
        return int(pool_bytes - stats.get("bytes_in_use", 0))


def _aligned_copy(source: Array) -> Array:
    memory = np.empty(source.nbytes + _CPU_ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _CPU_ALIGNMENT
    copy = memory[start : start + source.nbytes].view(source.dtype).reshape(source.shape)
    copy[...] = source
    return copy
