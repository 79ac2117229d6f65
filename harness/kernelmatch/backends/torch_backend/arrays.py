"""Inspects, views and borrows PyTorch's tensors."""

import math
from functools import cache
from typing import Any

import numpy as np

from kernelmatch.backends.abilities import BackendCore, DeviceArray
from kernelmatch.backends.abilities.arrays import ArrayInspector, ArrayLayout, ArrayViews
from kernelmatch.backends.cuda.with_cpu_fallback import OwnCudaArrayInterop
from kernelmatch.core.errors import Unsupported


class TorchArrays(ArrayInspector):
    """Inspects the dense tensors on one device."""

    def __init__(self, backend: BackendCore, device: Any) -> None:
        import torch

        super().__init__(backend)
        self._torch, self._device = torch, device

    def is_array(self, value: Any) -> bool:
        is_tensor = type(value) is self._torch.Tensor
        return is_tensor and value.device == self._device and value.layout == self._torch.strided

    def layout_of(self, array: DeviceArray) -> ArrayLayout:
        itemsize = array.element_size()
        matches = (dtype for dtype, own in _torch_dtypes().items() if own == array.dtype)
        dtype = next(matches, np.dtype((np.void, itemsize)))  # NumPy has no bfloat16, for one.
        strides = tuple(itemsize * stride for stride in array.stride())
        return ArrayLayout(tuple(array.shape), strides, dtype)

    def starts_in(self, array: DeviceArray, other: DeviceArray) -> bool:
        return bool(0 <= array.data_ptr() - other.data_ptr() < other.nbytes)

    def as_contiguous(self, array: DeviceArray) -> DeviceArray | None:
        return None if is_lazy(array) else array.contiguous()

    def cast(self, array: DeviceArray, dtype: np.dtype[Any]) -> DeviceArray:
        return array.to(torch_dtype(dtype))


class TorchViews(ArrayViews):
    """Makes views of device memory as PyTorch's tensors."""

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        from torch.utils import dlpack

        region = as_bytes(block)[offset : offset + math.prod(shape) * dtype.itemsize]
        # DLPack gives it a storage of its own, because torch.compile treats a view differently.
        return dlpack.from_dlpack(dlpack.to_dlpack(region.view(torch_dtype(dtype)).view(shape)))

    def alias(self, array: DeviceArray) -> DeviceArray:
        return array.detach()


class TorchInterop(OwnCudaArrayInterop):
    """Takes a caller's tensors, and gives the caller tensors back."""

    library = "torch"

    @classmethod
    def from_other_library(cls, array: Any) -> Any:
        import torch

        return torch.from_dlpack(array)

    def borrow(self, array: Any) -> DeviceArray | None:
        tensor = array.detach()
        return tensor if self._backend.arrays.is_array(tensor) and not is_lazy(tensor) else None


def is_lazy(tensor: DeviceArray) -> bool:
    """Return whether a conjugation or negation is pending, so that the memory has other values."""
    return bool(tensor.is_conj() or tensor.is_neg())


def as_bytes(tensor: DeviceArray) -> DeviceArray:
    """Return a flat view of a contiguous tensor's bytes."""
    flat = tensor.detach().as_strided((tensor.numel(),), (1,))
    return flat.view(torch_dtype(np.dtype(np.uint8)))


def torch_dtype(dtype: np.dtype[Any]) -> Any:
    """Return PyTorch's dtype for NumPy's, or raise Unsupported."""
    if dtype not in _torch_dtypes():
        raise Unsupported(f"PyTorch has no {dtype}")
    return _torch_dtypes()[dtype]


@cache
def _torch_dtypes() -> dict[np.dtype[Any], Any]:
    import torch

    dtypes = [np.dtype(code) for code in "?bBhHiIqQefdFD"]
    return {dtype: getattr(torch, dtype.name) for dtype in dtypes}
