"""What every backend does: allocate, copy, wait and read a clock. It knows no operation."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kernelmatch.backends.abilities.transfers import (
    CodeCache,
    CopyStreams,
    DeviceArray,
    DeviceTimer,
)
from kernelmatch.backends.numpy_adapter import with_parameters_by_name
from kernelmatch.core.arrays import Array, is_c_ordered
from kernelmatch.core.definitions import Device, Kernel
from kernelmatch.core.errors import UnavailableError, Unsupported
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.tracebacks import without_paths
from kernelmatch.results.records import BackendRecord, Flag


class Obstacle(NamedTuple):
    """Why a backend does not work, and the command that mends it."""

    cause: str
    fix: str


class ArrayLayout(NamedTuple):
    """How an array of any library lies in memory, in NumPy's terms."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


class GlobalSetting(NamedTuple):
    """A setting of the whole process."""

    read: Callable[[], Any]
    write: Callable[[Any], object]
    default: Any = None
    """Its value in a library that has just loaded."""


__all__ = ["ArrayLayout", "Backend", "DeviceArray", "GlobalSetting", "Obstacle"]


class Backend(ABC):
    """Copies and fills are queued in order with kernels; only `download` and the waits block."""

    name: ClassVar[str] = ""
    modules: ClassVar[tuple[str, ...]] = ()
    """Those that may be absent. A plug-in that imports one at its top still loads."""
    install: ClassVar[str] = ""
    """How to get them."""
    symptoms: ClassVar[Mapping[str, Obstacle]] = {}
    """By a pattern in the library's error message."""
    cold_cache_variables: ClassVar[Mapping[str, str | None]] = {}
    """Variables that make its compilers' disk caches cold. None stands for an empty folder."""
    thread_variables: ClassVar[tuple[str, ...]] = ()
    """Those that limit its own threads on a CPU, besides OpenMP's and BLAS's."""
    usual_rank: ClassVar[int] = 20
    as_is_name: ClassVar[str] = ""
    """The name of the implementation that `take` makes; empty if it takes no NumPy code."""
    serial_name: ClassVar[str] = ""
    """The name of the implementation that `take_serial` makes; empty if there is none."""
    has_mutable_arrays: ClassVar[bool] = True
    """If not, nothing can write to its arrays or near them, and kernels return what they update."""
    has_lanes: ClassVar[bool] = False
    """Whether it has `bridge` and `widen`."""
    can_compare: ClassVar[bool] = False
    widens_on_host: ClassVar[bool] = False
    """Whether it has `widen` for NumPy arrays, because other threads would hold up its own."""
    has_parallel_copy = False
    """Whether `stream` may beat that of other libraries on the same device."""
    flushes_subnormals = False
    """Whether the kernels that `take` makes may treat a subnormal float as zero."""
    is_measuring = False
    """Whether `start_measuring` has been called."""

    device: Device
    record: BackendRecord
    pci_address = ""
    """Of an NVIDIA card, as NVML spells it."""

    @abstractmethod
    def __init__(self, device: str | None) -> None:
        """Import the library, and open the device that `--device` names."""

    diagnosis: ClassVar[Any]
    interop_class: ClassVar[Any]
    is_always_on_device: ClassVar[bool] = False
    runs_custom_kernels: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        cls.diagnosis = cls.interop_class = cls
        cls.is_always_on_device = cls.name == "pyopencl"
        cls.runs_custom_kernels = cls.name not in ("numpy", "opencv")

    arrays: Any = property(lambda self: self)
    views = settings = memory = interop = numpy_compiler = code_cache = arrays
    staging: Any = property(lambda self: self if self.has_lanes else None)
    compare_on_device: Any = property(lambda self: self.compare if self.can_compare else None)
    widen_on_host: Any = property(lambda self: self.widen if self.widens_on_host else None)
    applied: Any = property(lambda self: self.own_settings)
    discarded_on_error = nullcontext

    def wrap(self, kernel: Kernel) -> Kernel:
        return self.new_code_cache().around(kernel)

    def is_aligned(self, array: DeviceArray) -> bool:
        told = getattr(array, "__cuda_array_interface__", None)
        return not (told["data"][0] % 16 if told else getattr(array, "offset", 0))

    def compile(
        self, function: Any, dtypes: Any, adapt: Any = None, serial: bool = False
    ) -> Kernel:
        if serial:
            adapt = adapt or partial(with_parameters_by_name, function)
            return self.take_serial(function, adapt, dtypes)
        return self.take_adapted(function, adapt, dtypes) if adapt else self.take(function, dtypes)

    @classmethod  # noqa: B027
    def start_opening(cls, device: str | None) -> None:
        """Begin, on another thread, what is slow and needs no Python. Errors are left for later."""

    @classmethod
    def default_rank(cls, nbytes: int, eight_bit: bool) -> int:
        """`apply` takes the lowest, for so much input, if nothing was measured or asked for."""
        return cls.usual_rank

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        """The settings that a kernel of any backend may change, if this library is loaded."""
        return {}

    @classmethod
    def obstacles(cls) -> Iterator[Obstacle]:
        """Those that show without importing the library."""
        if cls.modules and not find_spec(cls.modules[0]):
            yield Obstacle(f"{cls.modules[0]} is not installed", cls.install)

    @classmethod
    def require_prerequisites(cls) -> None:
        if found := list(cls.obstacles()):
            causes, fixes = zip(*found, strict=True)
            raise UnavailableError(", and ".join(causes), "; then ".join(dict.fromkeys(fixes)))

    @classmethod
    def obstacle_in(cls, message: str) -> Obstacle | None:
        known = (each for pattern, each in cls.symptoms.items() if re.search(pattern, message))
        return next(known, None)

    @classmethod
    def explain_error(cls, message: str) -> UnavailableError:
        """For an import, a compile or a launch that went wrong although the prerequisites hold."""
        if obstacle := cls.obstacle_in(message):
            return UnavailableError(*obstacle)
        words = " ".join(without_paths(message).split())[:300]
        return UnavailableError(
            f"{cls.name} does not work: {words}", "reinstall it in a new environment"
        )

    @abstractmethod
    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        """Compile and launch a kernel that doubles 64 float32 values."""

    def take(self, function: Callable[..., Any], dtypes: Sequence[np.dtype[Any]]) -> Kernel:
        """Hand a NumPy function, as it is, to this library. `dtypes` are those of its outputs.

        The kernel is for `returns=True`: it updates what the function updates, and returns new
        arrays or numbers. It takes the inputs in order, and the parameters by name.
        """
        raise Unsupported(f"{self.name} takes no NumPy code")

    def take_adapted(
        self,
        function: Callable[..., Any],
        adapt: Callable[[Callable[..., Any]], Kernel],
        dtypes: Sequence[np.dtype[Any]],
    ) -> Kernel:
        """As `take`, for a function that needs `adapt` to order its arguments and its results."""
        return self.take(adapt(function), dtypes)

    def take_serial(
        self,
        function: Callable[..., Any],
        adapt: Callable[[Callable[..., Any]], Kernel],
        dtypes: Sequence[np.dtype[Any]],
    ) -> Kernel:
        """As `take_adapted`, with the library's automatic parallelisation turned off."""
        raise Unsupported(f"{self.name} has no serial route")

    def start_measuring(self) -> None:
        """Declare that this process is the harness's own, and exists to time this backend.

        No timed call then pays for `own_settings`, which hold from here on, or for checks of its
        indices, since NumPy has run on the same inputs.
        """
        self.is_measuring = True

    def own_settings(self) -> AbstractContextManager[None]:
        """Inside, the library has the settings that kernels need, whatever the caller's are."""
        return nullcontext()

    def in_own_settings(self, call: Callable[[], object]) -> Callable[[], object]:
        def call_inside() -> object:
            with self.own_settings():
                return call()

        return call if self.is_measuring else call_inside

    def new_code_cache(self) -> CodeCache:
        """For `apply` alone: a measured first call must compile."""
        return CodeCache()

    def leaving_cores_for_readers(self) -> AbstractContextManager[None]:
        """For calls that are made while other threads read and decode."""
        return nullcontext()

    def probing(self) -> AbstractContextManager[None]:
        """Calls inside are never timed, so `take`'s kernel may compile once for all shapes."""
        return nullcontext()

    def bind_arguments(
        self, kernel: Kernel, arguments: Sequence[Any], parameters: Mapping[str, Any]
    ) -> Callable[[], object]:
        """A call whose work `wait` will wait for."""
        return partial(kernel, *arguments, **parameters)

    def rewrap(self, array: DeviceArray) -> None:  # noqa: B027
        """Where arrays are immutable, give kernels another object for the same values.

        New values always come in a new object, so no check could show a cache that is keyed by it.
        """

    def self_test(self) -> None:
        """An import proves nothing. This raises UnavailableError, or crashes: use a worker."""
        values = np.arange(64, dtype=np.float32)
        try:
            out = self.to_device(np.zeros_like(values))
            self.run_test_kernel(out, self.to_device(values))
            self.synchronize()
            doubled = self.to_host(out)
        except Exception as error:
            raise self.explain_error(f"{type(error).__name__}: {error}") from error
        if not np.array_equal(doubled, 2 * values):
            raise self.explain_error("a test kernel gave a wrong result")

    @cached_property
    def shares_host_memory(self) -> bool:
        return BACKENDS[self.name].is_host

    def silence_small_input_warnings(self) -> None:  # noqa: B027
        """Silence the library's warnings about them. The probes are small on purpose."""

    def activate(self) -> None:  # noqa: B027
        """Make the device current on the calling thread."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        """A new array, from the library's ordinary allocator."""

    def allocate_block(self, nbytes: int) -> DeviceArray:
        """Bytes for `view` to divide up."""
        return self.empty((nbytes,), np.dtype(np.uint8))

    @abstractmethod
    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        """An array inside a block of bytes. OpenCL needs `offset` to be a multiple of 4096."""

    def alias(self, array: DeviceArray) -> DeviceArray:
        """Another object for the same memory, which a kernel may reshape without harm."""
        return self.view(array, 0, array.shape, array.dtype)

    def is_array(self, value: object) -> bool:
        """Exactly the library's type, since a subclass could put off its work."""
        return type(value) is self._array_type

    @cached_property
    def _array_type(self) -> type:
        return type(self.empty((1,), np.dtype(np.uint8)))

    def layout_of(self, array: DeviceArray) -> ArrayLayout:
        return ArrayLayout(tuple(array.shape), array.strides, array.dtype)

    @abstractmethod
    def starts_in(self, array: DeviceArray, other: DeviceArray) -> bool:
        """Whether an array begins in the other's memory."""

    def as_contiguous(self, array: DeviceArray) -> DeviceArray | None:
        """In a form that can be downloaded, or None if the library cannot make one."""
        return array if is_c_ordered(array) else None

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
    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """A new page-locked host array."""

    def copy_streams(self) -> CopyStreams:
        raise NotImplementedError

    def compare(self, flag: DeviceArray, first: DeviceArray, second: DeviceArray) -> None:
        """Set the flag's one byte if the arrays differ in any bit."""
        raise NotImplementedError

    def widen(self, target: DeviceArray, source: DeviceArray) -> None:
        """From int16 or uint16 to float32."""
        raise NotImplementedError

    @classmethod
    def can_borrow(cls, foreign: Any) -> bool:
        """Whether its kernels can take this kind of device array."""
        return False

    @classmethod
    def device_of(cls, foreign: Any) -> str | None:
        """As `--device` would name it; None for the default."""
        return None

    def backend_for(self, foreign: Any) -> "Backend":
        """Its like, in the context that a caller's array belongs to."""
        return self

    def borrow(self, foreign: Any) -> DeviceArray | None:
        """The library's array for the same memory; None if that is on another device."""
        return None

    def export(self, array: DeviceArray) -> Any:
        """One of this backend's arrays, as the object that a user of the library expects."""
        return array

    def frame_view(self, stack: DeviceArray, index: int) -> DeviceArray | None:
        """A view, or None where it would not be aligned as kernels expect of a new array."""
        return None

    def write_frame(self, stack: DeviceArray, index: int, source: DeviceArray) -> None:
        stack[index] = source

    @abstractmethod
    def fill(self, target: DeviceArray, byte: int) -> None:
        """Set every byte."""

    @abstractmethod
    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None:
        """Fill `target` with the bytes of `source` from `offset` on, within the device."""

    def copy_at_peak_bandwidth(self, target: DeviceArray, source: DeviceArray) -> None:
        """Copy between blocks of a multiple of 4096 bytes as fast as a kernel could.

        A driver's own copy costs about 2 microseconds more, so small kernels would beat it.
        """
        self.copy(target, source)

    @abstractmethod
    def synchronize(self) -> None:
        """Return when the device has finished its work."""

    @abstractmethod
    def free_memory(self) -> int:
        """Bytes that could be allocated now."""

    def max_allocation_bytes(self) -> int:
        """Bytes in the largest single allocation."""
        return self.free_memory()

    def device_timer(self) -> DeviceTimer | None:
        """The device's own clock and queue; None where calls run on the host as they are made."""
        return None

    def disturbances(self, own_processes: int) -> tuple[Flag, ...]:
        """What may be slowing the device now."""
        if not self.pci_address:
            return ()
        from kernelmatch.backends.cuda.nvml import disturbances

        return disturbances(self.pci_address, own_processes)

    def release_unused(self) -> None:  # noqa: B027
        """Give back memory that the library keeps in a pool or frees late."""

    def retained_bytes(self) -> int:
        """Bytes of a GPU that hold no array, and that only the end of the process gives back."""
        return 0
