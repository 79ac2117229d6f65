"""The shapes of the outputs for the user's inputs. They come from the reference, never a guess.

Small samples cannot show them: a parameter, a limit or the values themselves may change one.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from kernelmatch.base.arrays import Array, native
from kernelmatch.model.definitions import Operation
from kernelmatch.model.form import Form
from kernelmatch.operations.evaluate import evaluate
from kernelmatch.operations.layout import cached_layout
from kernelmatch.operations.probes import probes_for

_MOST_KEPT = 64
_known: dict[object, Form] = {}


def form_for(operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]) -> Form:
    """It costs a call of the reference for each new shape, or only a few rows of one."""
    if _follows_the_values(operation):
        return evaluate(operation, [*map(native, arrays)], parameters).form
    settable = repr([parameters.get(name) for name in operation.defaults])
    key = operation, tuple(each.shape for each in arrays), settable
    if key not in _known:
        if len(_known) >= _MOST_KEPT:
            _known.clear()
        from_rows = _from_a_few_rows(operation, arrays, parameters)
        _known[key] = from_rows or evaluate(operation, [*map(native, arrays)], parameters).form
    return _known[key]


@lru_cache(maxsize=64)
def _follows_the_values(operation: Operation) -> bool:
    is_plain = all("?" not in each.axes for each in cached_layout(operation).results)
    return not is_plain and probes_for(operation).reseeded_form_differs


def _from_a_few_rows(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> Form | None:
    """`by_rows` and `halo` declare the height, so a band of full width tells the rest."""
    layout = cached_layout(operation)
    if (
        operation.reach is None
        or not layout.is_divisible
        or (axis := layout.output.row_axis) is None
    ):
        return None
    height = layout.size_of(arrays)[0]
    rows = min(height, 2 * operation.reach + 1)
    band = [
        native(part.rows(a, slice(rows))) for part, a in zip(layout.inputs, arrays, strict=True)
    ]
    with suppress(Exception):  # It needs more rows, so it will get them all.
        form, (result,) = evaluate(operation, band, parameters)
        if result.shape[axis] == rows:
            shape = (*result.shape[:axis], height, *result.shape[axis + 1 :])
            return form.with_shapes([each.shape for each in arrays], [shape])
    return None
