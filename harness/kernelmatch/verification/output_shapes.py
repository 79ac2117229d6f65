"""The shapes of the outputs for the user's inputs. They come from the reference, never a guess.

Small samples cannot show them: a parameter, a limit or the values themselves may change one.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, HostInput
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import Operation
from kernelmatch.verification.evaluate import evaluate
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.shape_inference import shape_rule_of

_MOST_KEPT = 64
_known: dict[object, CallSignature] = {}


def signature_for(
    operation: Operation,
    specs: Sequence[ArraySpec],
    values: Callable[[], Sequence[HostInput]],
    parameters: Mapping[str, Any],
) -> CallSignature:
    """It costs a call of the reference for each new shape, or only a few rows of one."""
    if shapes_depend_on_values(operation):
        return evaluate(operation, as_reference_inputs(values(), specs), parameters).signature
    settable = repr([parameters.get(name) for name in operation.defaults])
    key = operation, tuple(specs), settable
    if key not in _known:
        if len(_known) >= _MOST_KEPT:
            _known.clear()
        arrays = values()
        from_rows = _from_a_few_rows(operation, specs, arrays, parameters)
        _known[key] = (
            from_rows
            or evaluate(operation, as_reference_inputs(arrays, specs), parameters).signature
        )
    return _known[key]


def as_reference_inputs(arrays: Sequence[HostInput], specs: Sequence[ArraySpec]) -> list[Array]:
    """As a reference takes them."""
    return [np.asarray(a, spec.dtype, order="C") for a, spec in zip(arrays, specs, strict=True)]


@lru_cache(maxsize=64)
def shapes_depend_on_values(operation: Operation) -> bool:
    is_plain = all("?" not in each.axes for each in shape_rule_of(operation).results)
    return not is_plain and probes_for(operation).reseeded_form_differs


def _from_a_few_rows(
    operation: Operation,
    specs: Sequence[ArraySpec],
    arrays: Sequence[HostInput],
    parameters: Mapping[str, Any],
) -> CallSignature | None:
    """`by_rows` and `halo` declare the height, so a band of full width tells the rest."""
    layout = shape_rule_of(operation)
    if operation.halo_rows is None or not layout.can_split_rows:
        return None
    height = layout.size_of(arrays)[0]
    rows = min(height, 2 * operation.halo_rows + 1)
    band = [part.take_rows(a, slice(rows)) for part, a in zip(layout.inputs, arrays, strict=True)]
    with suppress(Exception):  # It needs more rows, so it will get them all.
        form, (result,) = evaluate(operation, as_reference_inputs(band, specs), parameters)
        if result.shape[layout.output.row_axis or 0] == rows:
            return layout.with_height(form, height)
    return None
