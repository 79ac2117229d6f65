"""The positions of a mask's true elements, whose number is only known at run time."""

from functools import partial
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import Index, unravelled
from kernelmatch.compiler.ir.values import BOOL, INT64, Value, gathered, placeholders
from kernelmatch.compiler.numpy_ops.creation import as_shape, diagonal_offsets, positions_along
from kernelmatch.compiler.numpy_ops.element_loops import leave_small_constants, read_index
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.gathers import with_trailing_axes
from kernelmatch.compiler.numpy_ops.scans import scan
from kernelmatch.compiler.numpy_ops.scatters import flat, last_numbers
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import COMPACT, COUNT, TracedArray, as_array
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles
from kernelmatch.core.arrays import Array


class MaskPositions(tuple[Any, ...]):
    """The positions of a mask's true elements. Indexing by all of them needs only the mask."""

    mask: Value
    values: list[Value]

    def mask_for(self, array: TracedArray) -> TracedArray | None:
        """Return a mask that selects the same elements of the array, if there is one."""
        is_unchanged = [positions.read() for positions in self] == self.values
        fits = not array.selection and array.lengths[: len(self)] == self.mask.shape
        return TracedArray(self.mask) if is_unchanged and fits else None


def _example_offsets(mask: Value) -> Array:
    """A length whose example is 1 would be taken to broadcast, so there are at least two."""
    offsets = np.flatnonzero(build.example_array(mask))
    return offsets if offsets.size > 1 else np.zeros(2, INT64)


@handles(COUNT)
def _count(mask: Value) -> Index:
    known = RECORDING.get().scope.known_items
    if ("count", mask) not in known:
        total = build.reduce("add", build.cast(flat(mask), INT64), (0,))
        known["count", mask] = read_index(total, "selected", _example_offsets(mask).size)
    count: Index = known["count", mask]
    return count


def _true_offsets(mask: Value) -> Value:
    known = RECORDING.get().scope.known_items
    if ("true offsets", mask) not in known:
        count, flags, example = _count(mask), flat(mask), _example_offsets(mask)
        ranks = TracedArray(scan("add", build.cast(flags, INT64), 0))
        offsets = last_numbers(count, where(TracedArray(flags), ranks - 1, -1).read())
        build.set_example(offsets, lambda: example)
        known["true offsets", mask] = offsets
    found: Value = known["true offsets", mask]
    return found


@handles(COMPACT)
def compacted(value: Value, mask: Value, trailing: int = 0) -> Value:
    """Return `value[..., mask, :]`, where so many axes follow the mask's."""
    offsets, axis = _true_offsets(mask), len(value.shape) - trailing - len(mask.shape)
    shape = (*value.shape[:axis], *offsets.shape, *value.shape[axis + len(mask.shape) :])
    index = placeholders(shape)
    own = (*index[:axis], *unravelled(gathered(0), mask.shape), *index[axis + 1 :])
    return build.gather(value, shape, own, [with_trailing_axes(offsets, trailing)])


def _positions_of(array: Any) -> MaskPositions:
    mask = as_array(array).astype(BOOL).read()
    grids = (positions_along(mask.shape, axis).read() for axis in range(len(mask.shape)))
    values = [compacted(grid, mask) for grid in grids]
    positions = MaskPositions(map(TracedArray, values))
    positions.mask, positions.values = mask, values
    return positions


@handles(np.nonzero, np.ndarray.nonzero)
def _nonzero(a: Any) -> Any:
    leave_small_constants(a)
    if not as_array(a).ndim:
        raise NoKernelError
    return _positions_of(a)


handles(np.flatnonzero)(lambda a: _nonzero(np.ravel(a))[0])
handles(np.argwhere)(lambda a: np.stack(_nonzero(a), axis=1))
handles(np.extract)(lambda condition, arr: np.ravel(arr)[np.flatnonzero(condition)])
handles(np.compress)(lambda condition, a, axis=None: np.take(a, np.flatnonzero(condition), axis))
handles(np.ndarray.compress)(lambda a, condition, axis=None: np.compress(condition, a, axis))


@handles(np.diag_indices)
def _diag_indices(n: Any) -> Any:
    mask = diagonal_offsets(*as_shape((n, n))) == 0
    positions = MaskPositions(positions_along(as_shape(n), 0) for _ in range(2))
    positions.mask, positions.values = mask.read(), [array.read() for array in positions]
    return positions


def _triangle_indices(compare: np.ufunc, n: Any, k: Any = 0, m: Any = None) -> Any:
    return _positions_of(compare(diagonal_offsets(*as_shape((n, n if m is None else m))), k))


_upper = handles(np.triu_indices)(partial(_triangle_indices, np.greater_equal))
_lower = handles(np.tril_indices)(partial(_triangle_indices, np.less_equal))
handles(np.triu_indices_from)(lambda arr, k=0: _upper(arr.shape[0], k, arr.shape[1]))
handles(np.tril_indices_from)(lambda arr, k=0: _lower(arr.shape[0], k, arr.shape[1]))


@handles(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> Any:
    if arr.ndim != 2 or arr.shape[0] != arr.shape[1]:
        raise NoKernelError
    return _diag_indices(arr.shape[0])
