"""Finds the shapes of the outputs for the user's inputs, by running the reference.

A shape rule is not enough, because it comes from small samples. A parameter, a limit or the values
themselves may change a shape.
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

_MAX_CACHED_SIGNATURES = 64
_cached_signatures: dict[object, CallSignature] = {}


def signature_for(
    operation: Operation,
    specs: Sequence[ArraySpec],
    get_inputs: Callable[[], Sequence[HostInput]],
    parameters: Mapping[str, Any],
) -> CallSignature:
    """Return a call's signature. Each new shape costs a call of the reference, or a few rows."""
    if shapes_depend_on_values(operation):
        return evaluate(operation, as_reference_inputs(get_inputs(), specs), parameters).signature
    settable_values = repr([parameters.get(name) for name in operation.defaults])
    key = operation, tuple(specs), settable_values
    if key not in _cached_signatures:
        if len(_cached_signatures) >= _MAX_CACHED_SIGNATURES:
            _cached_signatures.clear()
        arrays = get_inputs()
        signature = _signature_from_few_rows(operation, specs, arrays, parameters)
        if signature is None:
            signature, _ = evaluate(operation, as_reference_inputs(arrays, specs), parameters)
        _cached_signatures[key] = signature
    return _cached_signatures[key]


def as_reference_inputs(arrays: Sequence[HostInput], specs: Sequence[ArraySpec]) -> list[Array]:
    """Return the arrays in C order, and in the dtypes of their specs."""
    pairs = zip(arrays, specs, strict=True)
    return [np.asarray(array, spec.dtype, order="C") for array, spec in pairs]


@lru_cache(maxsize=64)
def shapes_depend_on_values(operation: Operation) -> bool:
    if any(
        part.has_computed_lengths for part in (operation, *(s.operation for s in operation.stages))
    ):
        return True
    has_unknown_axis = any("?" in rule.axes for rule in shape_rule_of(operation).results)
    return has_unknown_axis and probes_for(operation).signature_depends_on_seed


def _signature_from_few_rows(
    operation: Operation,
    specs: Sequence[ArraySpec],
    arrays: Sequence[HostInput],
    parameters: Mapping[str, Any],
) -> CallSignature | None:
    """With `by_rows` or `halo` the height is known, so a thin band shows the rest of the shape."""
    rule = shape_rule_of(operation)
    if operation.halo_rows is None or not rule.can_split_rows:
        return None
    height = rule.size_of(arrays)[0]
    rows = min(height, 2 * operation.halo_rows + 1)
    pairs = zip(rule.inputs, arrays, strict=True)
    band = [input_rule.take_rows(array, slice(rows)) for input_rule, array in pairs]
    with suppress(Exception):  # The reference needs more rows, so the caller will give it all.
        signature, (result,) = evaluate(operation, as_reference_inputs(band, specs), parameters)
        if result.shape[rule.output.row_axis or 0] == rows:
            return rule.with_height(signature, height)
    return None
