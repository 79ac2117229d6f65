"""JAX. Its arrays never change, and its work goes on streams that no event of ours can enter."""

import ctypes
import gc
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.timer import HostClockTimer
from kernelmatch.backends.abilities.transfers import DeviceArray, DeviceTimer
from kernelmatch.backends.base import ArrayLayout, GlobalSetting, Obstacle
from kernelmatch.backends.cuda import driver as cuda_driver
from kernelmatch.backends.cuda.timer import CudaTimer
from kernelmatch.backends.cuda_or_cpu_base import CudaOrCpuBackend
from kernelmatch.backends.jax_jitting import JittedFunction
from kernelmatch.backends.numpy_adapter import Dtypes
from kernelmatch.core.arrays import Array, byte_view
from kernelmatch.core.definitions import Kernel
from kernelmatch.core.errors import Unsupported, install_hint
from kernelmatch.core.machine import core_count, installed_versions

_SETTINGS = {
    "jax_enable_x64": False,
    "jax_default_matmul_precision": None,
    "jax_default_device": None,
    "jax_disable_jit": False,
}
"""With their values in a JAX that has just loaded."""
_NO_PLUG_IN = Obstacle("JAX has no CUDA plug-in", 'pip install "jax[cuda13]" or "jax[cuda12]"')
_ALIGNMENT = 64
"""On a CPU, JAX takes memory so aligned as it is, and copies any other."""


@dataclass(eq=False)
class Slot:
    """Stands for a buffer: writing to it puts another array in it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    array: Any = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _array(each: DeviceArray) -> Any:
    return each.array if type(each) is Slot else each


class JaxBackend(CudaOrCpuBackend):
    name, modules, install = "jax", ("jax", "jaxlib"), install_hint("jax")
    usual_rank, as_is_name, has_mutable_arrays = 31, "jit", False
    flushes_subnormals = True  # XLA always does on a CPU, and promises nothing on a GPU.
    cold_cache_variables: ClassVar = {
        "CUDA_CACHE_PATH": None,
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    thread_variables = ("PJRT_NPROC",)
    symptoms: ClassVar = {
        r"jaxlib (is )?version|requires jaxlib": Obstacle(
            "jax and jaxlib do not match", "pip install --upgrade jax jaxlib"
        ),
    }

    def __init__(self, device: str | None) -> None:
        # Or it would take three quarters of the card from its rivals.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        self._jax = jax
        versions = installed_versions("jax", "jaxlib")
        self.open_device(device, core_count(), versions, self._card_obstacle, self._other_gpu)
        self._place = self._cards()[self.card.ordinal] if self.card else jax.devices("cpu")[0]
        if self.card:
            self.add_note(
                "it works on streams of its own, so kernel times are the host's, and include "
                "the launch and the wait"
            )

    def _cards(self) -> dict[int, Any]:
        return {card.local_hardware_id: card for card in self._jax.devices("cuda")}

    def _card_obstacle(self, ordinal: int) -> Obstacle | None:
        if not find_spec("jax_plugins"):
            return _NO_PLUG_IN
        try:
            cause = "" if ordinal in self._cards() else "JAX does not see that card"
        except RuntimeError as error:
            cause = f"JAX's CUDA plug-in does not start ({self.explain_error(str(error)).cause})"
        return Obstacle(cause, "check the driver and JAX's CUDA plug-in") if cause else None

    def _other_gpu(self) -> str | None:
        first = self._jax.devices()[0]
        return None if first.platform == "cpu" else str(first.device_kind)

    def start_measuring(self) -> None:
        super().start_measuring()
        self._jax.config.update("jax_enable_x64", True)
        self._jax.config.update("jax_default_matmul_precision", "highest")
        self._jax.config.update("jax_default_device", self._place)

    @contextmanager
    def _changed_settings(self) -> Iterator[None]:
        jax, place = self._jax, self._place
        with (
            jax.enable_x64(True),
            jax.default_matmul_precision("highest"),
            jax.default_device(place),
        ):
            yield

    def own_settings(self) -> AbstractContextManager[None]:
        return nullcontext() if self.is_measuring else self._changed_settings()

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        if not (jax := sys.modules.get("jax")):
            return {}
        return {
            name: GlobalSetting(
                partial(getattr, jax.config, name), partial(jax.config.update, name), usual
            )
            for name, usual in _SETTINGS.items()
        }

    def run_test_kernel(self, out: Slot, x: DeviceArray) -> None:
        out.array = self._jax.jit(lambda x: x + x)(_array(x)).block_until_ready()

    def self_test(self) -> None:
        super().self_test()
        self.device_timer()

    def take(self, function: Callable[..., Any], dtypes: Dtypes) -> Kernel:
        with self.own_settings():
            return JittedFunction(function, dtypes, self._place, not self.is_measuring)

    def bind_arguments(
        self, kernel: Kernel, arguments: Sequence[Any], parameters: Mapping[str, Any]
    ) -> Callable[[], object]:
        # Only its results tell when work has finished: JAX may not even have queued it yet.
        finish = self._jax.block_until_ready
        return self.in_own_settings(lambda: finish(kernel(*map(_array, arguments), **parameters)))

    def rewrap(self, array: Slot) -> None:
        if not (old := array.array).is_deleted():
            remade = self._jax.make_array_from_single_device_arrays
            with self.own_settings():
                array.array = remade(old.shape, old.sharding, [old])

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Slot:
        return Slot(tuple(shape), dtype)

    def view(self, block: Slot, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Slot:
        raise Unsupported("JAX has no views")

    def alias(self, array: Slot) -> Slot:
        return array

    def is_array(self, value: Any) -> bool:
        return super().is_array(value) and value.devices() == {self._place}

    @cached_property
    def _array_type(self) -> type:
        return type(self._put(np.zeros(1, np.uint8)))

    def layout_of(self, array: DeviceArray) -> ArrayLayout:
        shape, size = array.shape, array.dtype.itemsize
        strides = tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return ArrayLayout(shape, strides, array.dtype)

    def starts_in(self, array: DeviceArray, other: DeviceArray) -> bool:
        one, another = _array(array), _array(other)
        if one.is_deleted() or another.is_deleted():  # It was donated.
            return False
        return bool(one.unsafe_buffer_pointer() == another.unsafe_buffer_pointer())

    def as_contiguous(self, array: DeviceArray) -> DeviceArray:
        return array

    def _put(self, source: Array) -> Any:
        if not self.card:  # Memory of its own, since the caller may change `source`.
            memory = np.empty(source.nbytes + _ALIGNMENT, np.uint8)
            own = memory[-memory.ctypes.data % _ALIGNMENT :][: source.nbytes]
            own = own.view(source.dtype).reshape(source.shape)
            own[...], source = source, own
        with self.own_settings():
            return self._jax.device_put(source, self._place).block_until_ready()

    def upload(self, target: Slot, source: Array) -> None:
        target.array = None
        target.array = self._put(source.reshape(target.shape))

    def download(self, target: Array, source: DeviceArray) -> None:
        array = _array(source).block_until_ready()
        if not self.card:
            np.copyto(target, np.asarray(array))
            return
        # JAX keeps what it has downloaded, so a second download of its own would take no time.
        to, of = ctypes.c_void_p(target.ctypes.data), ctypes.c_uint64(array.unsafe_buffer_pointer())
        assert target.flags.c_contiguous and target.nbytes == array.nbytes
        self.activate()
        cuda_driver.call("cuMemcpyDtoH_v2", to, of, ctypes.c_size_t(target.nbytes))

    def read_bytes(self, target: Array, block: DeviceArray, offset: int) -> None:
        with self.own_settings():
            target[...] = _array(block)[offset : offset + target.nbytes]

    def to_device(self, source: Array) -> Slot:
        return Slot(source.shape, source.dtype, self._put(source))

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(_array(source))

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if not self.card:
            return np.empty(shape, dtype)
        address, nbytes = ctypes.c_void_p(), math.prod(shape) * dtype.itemsize
        cuda_driver.call("cuMemAllocHost_v2", ctypes.byref(address), ctypes.c_size_t(nbytes))
        memory = (ctypes.c_ubyte * nbytes).from_address(address.value or 0)
        weakref.finalize(memory, cuda_driver.call, "cuMemFreeHost", address).atexit = False
        return np.asarray(memory).view(dtype).reshape(shape)

    def borrow(self, foreign: Any) -> Slot | None:
        if not self.is_array(foreign):
            return None
        if foreign.weak_type:  # It would be promoted as a Python number is, unlike NumPy's array.
            with self.own_settings():
                foreign = foreign.astype(foreign.dtype)
        return Slot(foreign.shape, foreign.dtype, foreign.block_until_ready())

    def export(self, array: DeviceArray) -> Any:
        return _array(array)

    def fill(self, target: Slot, byte: int) -> None:
        values = np.empty(target.shape, target.dtype)
        byte_view(values).fill(byte)
        self.upload(target, values)

    def copy(self, target: Slot, source: DeviceArray, offset: int = 0) -> None:
        array = _array(source)
        with self.own_settings():
            if offset or (array.shape, array.dtype) != (target.shape, target.dtype):
                part = array.reshape(-1).view(np.uint8)[offset : offset + target.nbytes]
                array = part.view(target.dtype).reshape(target.shape)
            target.array = None
            target.array = self._copy(array).block_until_ready()

    @cached_property
    def _copy(self) -> Any:
        return self._jax.jit(self._jax.numpy.copy)

    def release_unused(self) -> None:
        gc.collect()  # An array is freed only with its last reference, which may be in a cycle.

    def retained_bytes(self) -> int:
        """JAX's pool only grows. Its one allocator that frees is too slow to time fairly."""
        stats = (self._place.memory_stats() if self.card else None) or {}
        pool = stats.get("pool_bytes") or stats.get("peak_bytes_in_use", 0)
        return int(pool - stats.get("bytes_in_use", 0))

    def free_memory(self) -> int:
        return super().free_memory() + self.retained_bytes()

    def device_timer(self) -> DeviceTimer | None:
        return self._host_timeline

    @cached_property
    def _host_timeline(self) -> DeviceTimer | None:
        """Events on the default stream would miss the work. That stream only evicts the cache."""
        return HostClockTimer(CudaTimer(self.card), self.synchronize) if self.card else None
