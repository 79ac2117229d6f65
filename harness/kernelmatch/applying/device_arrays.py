"""Recognise a caller's arrays that are already on a device, and let a backend use them in place."""

from contextlib import suppress
from typing import Any

import numpy as np

from kernelmatch.backends import backend_class, backend_class_of, open_backend
from kernelmatch.backends.abilities.interop import library_of
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import is_c_ordered
from kernelmatch.core.errors import KernelmatchError, UnavailableError
from kernelmatch.core.libraries import BACKENDS

_DLPACK_HOST_TYPES = (1, 3, 11)
"""These are DLPack's numbers for the CPU, and for host memory that CUDA or ROCm has pinned."""


def is_on_device(value: object) -> bool:
    """Return whether the value is an array on any vendor's device, even one that we cannot use."""
    if isinstance(value, np.ndarray | type):
        return False
    backend = backend_class_of(value)
    if backend and backend.interop_class.is_always_on_device:
        return True
    if not hasattr(value, "__dlpack_device__"):
        return hasattr(value, "__cuda_array_interface__")
    try:
        return value.__dlpack_device__()[0] not in _DLPACK_HOST_TYPES
    except (BufferError, ValueError):  # DLPack cannot name a TPU, or an array on several GPUs.
        return True


def cuda_array_interface(array: object) -> dict[str, Any]:
    """Return the array's CUDA array interface, or an empty dict if it has none."""
    try:
        return dict(getattr(array, "__cuda_array_interface__", {}))
    except (RuntimeError, KeyError) as error:
        raise KernelmatchError(
            f"this array of {library_of(array)} cannot be used on its device ({error}); give a "
            "plain numeric one"
        ) from None


def host_placeholder(value: Any) -> Any:
    """Replace a device array by a NumPy array of its shape and dtype that takes no memory."""
    if isinstance(value, list | tuple) and any(map(is_on_device, value)):
        raise KernelmatchError("these frames are on a device; give the stack as one array")
    if not is_on_device(value):
        return value
    # The fallback turns a name such as "torch.float32" into "float32".
    dtype = cuda_array_interface(value).get("typestr") or str(value.dtype).rpartition(".")[2]
    try:
        return np.broadcast_to(np.zeros((), dtype), tuple(value.shape))
    except TypeError:
        raise KernelmatchError(f"NumPy has no dtype {dtype}; cast the array to float32") from None


def download_if_on_device(value: Any) -> Any:
    if not is_on_device(value):
        return value
    for name in backends_that_can_borrow(value):
        with suppress(UnavailableError):
            device = backend_class(name).interop_class.device_of(value)
            backend = open_backend(name, device).interop.backend_for(value)
            backend.activate()
            return backend.to_host(borrow(backend, "an input", value))
    raise KernelmatchError(
        f"no library here can use this array of {library_of(value)}; give a NumPy array"
    )


def backends_that_can_borrow(array: Any) -> list[str]:
    """Return the backends that can use the array in place, with its own library's first."""
    able = [name for name in BACKENDS if backend_class(name).interop_class.can_borrow(array)]
    library = library_of(array)
    return sorted(able, key=lambda n: (not n.startswith(library), backend_class(n).usual_rank))


def borrow(backend: Backend, name: str, array: Any) -> DeviceArray:
    """Return the caller's array as one of the backend's, without a copy. Errors call it `name`."""
    interop = backend.interop
    borrowed = interop.borrow(array) if interop.can_borrow(array) else None
    if borrowed is None:
        raise KernelmatchError(
            f"{name} is not on {backend.device.name} with {backend.name}, as the others are; "
            "keep them all on one device, in one context"
        )
    if not interop.is_aligned(borrowed) or not is_c_ordered(backend.arrays.layout_of(borrowed)):
        raise KernelmatchError(f"{name} is a slice or a strided view on the device; give a copy")
    backend.synchronize()  # The caller's work on any stream may still be writing the array.
    return borrowed
