"""Reading at positions that arrays give. One that is out of range fails the call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import Index, Shape
from kernelmatch.compiler.ir.values import INT64, Value, gathered, placeholders
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.selections import common_selection, full_size_value
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import MaskSelection, TracedArray
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING

OUT_OF_BOUNDS = "IndexError: an index is out of bounds"


def checked(array: Any, condition: Any, message: str, is_unsupported: bool = False) -> Any:
    """Return the array, and have the call fail unless the condition holds wherever that is used."""
    return TracedArray(build.checked(array.read(), condition.read(), message, is_unsupported))


def take_within(value: Value, positions: Sequence[Value], axis: int = 0) -> Value:
    """Index neighbouring axes, starting at this one, with int64 arrays that are in range."""
    middle = build.broadcast_shapes(*(array.shape for array in positions))
    after = value.shape[axis + len(positions) :]
    shape = (*value.shape[:axis], *middle, *after)
    index = placeholders(shape)
    own = (*index[:axis], *map(gathered, range(len(positions))), *index[axis + len(middle) :])
    return build.gather(
        value, shape, own, [with_trailing_axes(array, len(after)) for array in positions]
    )


def with_trailing_axes(value: Value, axes: int) -> Value:
    shape: Shape = value.shape + (Index.of(1),) * axes
    return build.move(value, shape, placeholders(value.shape))


def gather(array: TracedArray, positions: Sequence[TracedArray], axis: int = 0) -> TracedArray:
    """Index neighbouring axes as NumPy does. Positions that are a selection give a selection."""
    if any(own.dtype.kind not in "iu" for own in positions):
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    selection, valid = common_selection(positions), []
    for own, length in zip(positions, array.lengths[axis:], strict=False):
        RECORDING.get().require(length - 1)
        wanted: Any = TracedArray(full_size_value(own, INT64, selection))
        if selection:
            wanted = where(TracedArray(selection.spread()), wanted, 0)
        count = HostNumber.of_index(length)
        if own.dtype.kind == "i":
            wanted = where(wanted < 0, wanted + count, wanted)
        valid.append(checked(wanted, wanted.astype(np.uint64) < count, OUT_OF_BOUNDS).read())
    value = take_within(array.read(), valid, axis)
    if selection:
        trailing = selection.trailing + array.ndim - axis - len(positions)
        selection = MaskSelection(selection.mask, trailing)
    return TracedArray(value, None, selection)
