"""Element-wise work on `x[mask]`, which is done at full size so that nothing has to be packed."""

from collections.abc import Sequence
from typing import Any

from kernelmatch.compiler.ir.index import ONE
from kernelmatch.compiler.ir.values import Value
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import MaskSelection, TracedArray, as_array, value_of
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber


def fits_selection(operand: Any, selection: MaskSelection) -> bool:
    """Return whether the operand has the same selection, or broadcasts along the selected axis."""
    if isinstance(operand, (HostNumber, *NUMBERS)):
        return True
    array = as_array(operand)
    if array.selection:
        return array.selection == selection
    return array.ndim <= selection.trailing or array.lengths[-selection.trailing - 1] == ONE


def common_selection(operands: Sequence[Any]) -> MaskSelection | None:
    """Return the selection that all operands fit. Without one, reading them packs them."""
    selections = (operand.selection for operand in operands if isinstance(operand, TracedArray))
    selection = next(filter(None, selections), None)
    return selection if selection and all(fits_selection(a, selection) for a in operands) else None


def full_size_value(operand: Any, dtype: Any, selection: MaskSelection | None) -> Value:
    """Return an operand in this dtype, with the mask's axes in place of the selected one."""
    if selection is None:
        return value_of(operand, dtype)
    if isinstance(operand, TracedArray) and operand.selection:
        return build.cast(operand.read_full_size(), dtype)
    value = value_of(operand, dtype)
    axis = len(value.shape) - selection.trailing - 1
    if axis <= 0:
        return value
    added = (ONE,) * (len(selection.mask.shape) - 1)
    return build.reshape(value, value.shape[:axis] + added + value.shape[axis:])
