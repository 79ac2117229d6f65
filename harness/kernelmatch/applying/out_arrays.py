"""Check and fill the arrays that a caller passes to `km.apply` as `out=`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmatch.applying.device_arrays import cuda_array_interface, is_on_device
from kernelmatch.backends import backend_class_of
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.units import format_size


def require_writable(target: object) -> None:
    if is_on_device(target):
        backend = backend_class_of(target)
        _, is_read_only = cuda_array_interface(target).get("data", (0, False))
        is_writable = not is_read_only and (backend is None or backend.has_mutable_arrays)
    else:
        is_writable = isinstance(target, np.ndarray) and target.flags.writeable
    if not is_writable:
        raise KernelmatchError(
            "out must be an array that can be written to, or a tuple of them; leave it out to get "
            "a new array"
        )


def require_matching_out(operation: str, results: Sequence[Any], out: Sequence[Any]) -> None:
    """Raise unless `out` has exactly the shapes and dtypes of the results."""

    def describe(arrays: Sequence[Any]) -> str:
        return " and ".join(f"{format_size(a.shape) or 'one'} {np.dtype(a.dtype)}" for a in arrays)

    if describe(out) != describe(results):
        raise KernelmatchError(
            f"out is {describe(out)}, but {operation} gives {describe(results)}; "
            "make it the same, or leave it out"
        )


def copy_into_out(operation: str, results: Sequence[Array], out: Sequence[Any]) -> Sequence[Array]:
    """Return `out` filled with these host results, or the results themselves if it is empty."""
    if not out:
        return results
    require_matching_out(operation, results, out)
    for target, result in zip(out, results, strict=True):
        if target is not result:
            target[...] = result
    return out
