"""The shapes of the outputs for the user's inputs. They come from the reference, never a guess.

Small samples cannot show them: a parameter, a limit or the values themselves may change one.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, Held
from kernelmatch.core.call_signature import Form, Spec
from kernelmatch.core.definitions import Operation
from kernelmatch.verification.evaluate import evaluate
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.shape_inference import cached_layout

_MOST_KEPT = 64
_known: dict[object, Form] = {}


def form_for(
    operation: Operation,
    specs: Sequence[Spec],
    values: Callable[[], Sequence[Held]],
    parameters: Mapping[str, Any],
) -> Form:
    """It costs a call of the reference for each new shape, or only a few rows of one."""
    if follows_the_values(operation):
        return evaluate(operation, conformed(values(), specs), parameters).form
    settable = repr([parameters.get(name) for name in operation.defaults])
    key = operation, tuple(specs), settable
    if key not in _known:
        if len(_known) >= _MOST_KEPT:
            _known.clear()
        arrays = values()
        from_rows = _from_a_few_rows(operation, specs, arrays, parameters)
        _known[key] = from_rows or evaluate(operation, conformed(arrays, specs), parameters).form
    return _known[key]


def conformed(arrays: Sequence[Held], specs: Sequence[Spec]) -> list[Array]:
    """As a reference takes them."""
    return [np.asarray(a, spec.dtype, order="C") for a, spec in zip(arrays, specs, strict=True)]


@lru_cache(maxsize=64)
def follows_the_values(operation: Operation) -> bool:
    is_plain = all("?" not in each.axes for each in cached_layout(operation).results)
    return not is_plain and probes_for(operation).reseeded_form_differs


def _from_a_few_rows(
    operation: Operation,
    specs: Sequence[Spec],
    arrays: Sequence[Held],
    parameters: Mapping[str, Any],
) -> Form | None:
    """`by_rows` and `halo` declare the height, so a band of full width tells the rest."""
    layout = cached_layout(operation)
    if operation.reach is None or not layout.is_divisible:
        return None
    height = layout.size_of(arrays)[0]
    rows = min(height, 2 * operation.reach + 1)
    band = [part.rows(a, slice(rows)) for part, a in zip(layout.inputs, arrays, strict=True)]
    with suppress(Exception):  # It needs more rows, so it will get them all.
        form, (result,) = evaluate(operation, conformed(band, specs), parameters)
        if result.shape[layout.output.row_axis or 0] == rows:
            return layout.with_height(form, height)
    return None
