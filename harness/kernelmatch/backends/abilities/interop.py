"""Takes arrays that a caller of `km.apply` has on a device already, and hands results back."""

from typing import Any, ClassVar

from kernelmatch.backends.abilities import DeviceArray

_WIDEST_LOAD_BYTES = 16


def library_of(value: object) -> str:
    """Return the package of a value's type, with jaxlib as jax and numba_cuda as numba."""
    return type(value).__module__.partition(".")[0].removesuffix("lib").removesuffix("_cuda")


class ArrayInterop:
    """Exchanges device arrays with a caller, without copying them. The default takes none.

    The class methods answer before the backend is opened, so that they can help to choose one.
    """

    is_always_on_device: ClassVar[bool] = False
    """True if its arrays are on a device, but have no DLPack or CUDA interface to say so."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    @classmethod
    def can_borrow(cls, array: Any) -> bool:
        """Return whether the backend's kernels can take this kind of device array."""
        return False

    @classmethod
    def device_of(cls, array: Any) -> str | None:
        """Return the array's device as `--device` would name it, or None for the default one."""
        return None

    @classmethod
    def from_other_library(cls, array: Any) -> Any:
        """Return another library's result as this library's users expect it, through DLPack."""
        return array

    def backend_for(self, array: Any) -> Any:
        """Return the backend that works in the context which the caller's array belongs to."""
        return self._backend

    def borrow(self, array: Any) -> DeviceArray | None:
        """Return the library's array for the same memory, or None if it is on another device."""
        return None

    def is_aligned(self, array: DeviceArray) -> bool:
        """Return whether a borrowed array starts where a kernel's widest load may start."""
        interface = getattr(array, "__cuda_array_interface__", None)
        return not interface or interface["data"][0] % _WIDEST_LOAD_BYTES == 0

    def export(self, array: DeviceArray) -> Any:
        """Return one of the backend's arrays as the object that a user of the library expects."""
        return array
