"""Index arrays that stand for a mask, such as `np.where(mask)`, so that they need no gather."""

from functools import partial
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.values import BOOL, Value
from kernelmatch.compiler.numpy_ops.creation import as_shape, diagonal_offsets
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.host_steps import record_host_step
from kernelmatch.compiler.tracing.registry import NoKernelError, handles


class MaskPositions(tuple[Any, ...]):
    """The positions of a mask's true elements. Their host step is dropped if they are not read."""

    mask: Value
    values: list[Value]

    def mask_for(self, array: TracedArray) -> TracedArray | None:
        """Return a mask that selects the same elements of the array, if there is one."""
        is_unchanged = [positions.read() for positions in self] == self.values
        fits = not array.selection and array.lengths[: len(self)] == self.mask.shape
        return TracedArray(self.mask) if is_unchanged and fits else None


def _with_mask(mask: Any, function: Any, *args: Any) -> MaskPositions:
    positions = MaskPositions(record_host_step(function, *args))
    positions.mask, positions.values = mask.read(), [array.read() for array in positions]
    return positions


@handles(np.nonzero, np.ndarray.nonzero)
def _nonzero(a: Any) -> Any:
    if as_array(a).selection:
        raise NoKernelError
    return _with_mask(as_array(a).astype(BOOL), np.nonzero, a)


@handles(np.diag_indices)
def _diag_indices(n: Any) -> Any:
    return _with_mask(diagonal_offsets(*as_shape((n, n))) == 0, np.diag_indices, n)


def _triangle_indices(function: Any, compare: np.ufunc, n: Any, k: Any = 0, m: Any = None) -> Any:
    offsets = diagonal_offsets(*as_shape((n, n if m is None else m)))
    return _with_mask(compare(offsets, k), function, n, k, m)


_upper = handles(np.triu_indices)(partial(_triangle_indices, np.triu_indices, np.greater_equal))
_lower = handles(np.tril_indices)(partial(_triangle_indices, np.tril_indices, np.less_equal))
handles(np.triu_indices_from)(lambda arr, k=0: _upper(arr.shape[0], k, arr.shape[1]))
handles(np.tril_indices_from)(lambda arr, k=0: _lower(arr.shape[0], k, arr.shape[1]))


@handles(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> Any:
    if arr.ndim != 2 or arr.shape[0] != arr.shape[1]:
        raise NoKernelError
    return _diag_indices(arr.shape[0])
