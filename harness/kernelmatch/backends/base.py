"""The interface between the harness and one array library. It knows nothing of operations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities import DeviceArray
from kernelmatch.backends.abilities.arrays import ArrayInspector, ArrayViews
from kernelmatch.backends.abilities.code_cache import CodeCache
from kernelmatch.backends.abilities.comparison import CompareOnDevice
from kernelmatch.backends.abilities.diagnosis import Diagnosis
from kernelmatch.backends.abilities.interop import ArrayInterop
from kernelmatch.backends.abilities.memory import DeviceMemory
from kernelmatch.backends.abilities.numpy_compiler import NumpyCompiler
from kernelmatch.backends.abilities.settings import GlobalSetting, KernelSettings
from kernelmatch.backends.abilities.timer import DeviceTimer
from kernelmatch.backends.abilities.transfers import StagingSupport, WidenOnHost
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Device, Kernel
from kernelmatch.core.libraries import library_named
from kernelmatch.results.records import BackendRecord

__all__ = ["Backend", "DeviceArray", "GlobalSetting"]


class Backend(ABC):
    """One library on one device, which allocates arrays, copies them and waits for kernels.

    A subclass implements the twelve abstract methods. Everything else is optional: each ability
    is a small interface in abilities/, which `open` may put in the place of the default.

    Copies and fills are queued in order with kernels. Only downloads and `synchronize` block.
    """

    name: ClassVar[str] = ""
    modules: ClassVar[tuple[str, ...]] = ()
    """The library's modules. A plug-in that imports one at its top still loads if it is absent."""
    cold_cache_variables: ClassVar[Mapping[str, str | None]] = {}
    """Variables that make its compilers' disk caches cold. None stands for an empty folder."""
    thread_variables: ClassVar[tuple[str, ...]] = ()
    """Variables that limit its threads on a CPU, besides those of OpenMP and BLAS."""
    variable_prefixes: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the variables that can change what its kernels compute."""
    usual_rank: ClassVar[int] = 20
    """Its `default_rank`, unless that depends on the input."""
    as_is_name: ClassVar[str] = ""
    """The name of the implementation that `numpy_compiler` makes, if it has a compiler."""
    serial_name: ClassVar[str] = ""
    """The name of the implementation that it makes with `serial=True`, if it offers that."""
    has_mutable_arrays: ClassVar[bool] = True
    """If not, nothing can write to its arrays or near them, and kernels return what they update."""
    runs_custom_kernels: ClassVar[bool] = True
    """If not, its threads run only library code, such as BLAS, and no implementation can race."""
    compiles_for_shapes: ClassVar[bool] = True
    """Whether a kernel that has run may have to compile again for other shapes or step counts."""
    compile_seconds_per_step: ClassVar[float] = 0.0
    """The least that `numpy_compiler` takes for each step of a loop, if it is slow to unroll it."""
    has_parallel_copy: ClassVar[bool] = False
    """Whether its peak copy may beat that of other libraries on the same device."""

    diagnosis: ClassVar[Diagnosis]
    interop_class: ClassVar[type[ArrayInterop]] = ArrayInterop

    device: Device
    record: BackendRecord

    def __init_subclass__(cls) -> None:
        if "diagnosis" not in vars(cls):
            cls.diagnosis = Diagnosis(cls.name)

    def __init__(self, device: str | None) -> None:
        self.shares_host_memory = library_named(self.name).is_host
        self.flushes_subnormals = False
        """Whether the kernels of `numpy_compiler` may treat a subnormal float as zero."""
        self.pci_address = ""
        """The address of its NVIDIA card as NVML spells it, or empty on any other device."""

        # These abilities have a default that suits most libraries.
        self.arrays = ArrayInspector(self)
        self.views = ArrayViews(self)
        self.memory = DeviceMemory(self)
        self.settings = KernelSettings()
        self.interop = self.interop_class(self)
        self.code_cache = CodeCache()

        # These are None unless the library offers them.
        self.numpy_compiler: NumpyCompiler | None = None
        self.staging: StagingSupport | None = None
        self.compare_on_device: CompareOnDevice | None = None
        self.widen_on_host: WidenOnHost | None = None

        self.open(device)

    # What every backend implements.

    @abstractmethod
    def open(self, device: str | None) -> None:
        """Import the library, open the device that `--device` names, and set up the abilities.

        This must set `device` and `record`.
        """

    @abstractmethod
    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        """Compile and launch a kernel that doubles 64 float32 values."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        """Return a new array from the library's ordinary allocator."""

    @abstractmethod
    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Return a new page-locked host array."""

    @abstractmethod
    def upload(self, target: DeviceArray, source: Array) -> None:
        """Copy into an existing array. A pinned `source` is in use until the next `synchronize`."""

    @abstractmethod
    def download(self, target: Array, source: DeviceArray) -> None:
        """Copy into an existing host array, and wait for the copy."""

    @abstractmethod
    def to_device(self, source: Array) -> DeviceArray:
        """Allocate and upload, as the library's tutorial does."""

    @abstractmethod
    def to_host(self, source: DeviceArray) -> Array:
        """Allocate and download, as the library's tutorial does."""

    @abstractmethod
    def fill(self, target: DeviceArray, byte: int) -> None:
        """Set every byte of the array."""

    @abstractmethod
    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None:
        """Fill `target` with the bytes of `source` from `offset` on, within the device."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until the device has finished its work."""

    @abstractmethod
    def free_memory(self) -> int:
        """Return the number of bytes that could be allocated now."""

    # Hooks that a backend may override.

    @classmethod  # noqa: B027
    def start_opening(cls, device: str | None) -> None:
        """Start the slow part of `open` on another thread. Errors are left for `open` to raise."""

    @classmethod
    def default_rank(cls, nbytes: int, eight_bit: bool) -> int:
        """Rank the backend for such an input. With nothing to go by, `apply` takes the lowest."""
        return cls.usual_rank

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        """Return the settings that any backend's kernel could change, if this library is loaded."""
        return {}

    def activate(self) -> None:  # noqa: B027
        """Make the device current on the calling thread."""

    def device_timer(self) -> DeviceTimer | None:
        """Return the device's timer, or None if calls run on the host as they are made."""
        return None

    def bind_arguments(
        self, kernel: Kernel, args: Sequence[Any], parameters: Mapping[str, Any]
    ) -> Callable[[], object]:
        """Return a call of the kernel, whose work `synchronize` will wait for."""
        return self.settings.wrap(partial(kernel, *args, **parameters))

    # What is the same for all backends.

    def self_test(self) -> None:
        """Run the test kernel and check a GPU's timer, since a successful import proves nothing.

        A broken library raises UnavailableError or crashes the process, so call this in a worker.
        """
        values = np.arange(64, dtype=np.float32)
        try:
            out = self.to_device(np.zeros_like(values))
            self.run_test_kernel(out, self.to_device(values))
            self.synchronize()
            doubled = self.to_host(out)
        except Exception as error:
            raise self.diagnosis.explain_error(f"{type(error).__name__}: {error}") from error
        if not np.array_equal(doubled, 2 * values):
            raise self.diagnosis.explain_error("a test kernel gave a wrong result")
        if self.device.is_gpu:
            self.device_timer()

    def add_note(self, note: str) -> None:
        """Record something that a reader of this backend's times must know."""
        self.record = replace(self.record, notes=(*self.record.notes, f"{self.name}: {note}"))
