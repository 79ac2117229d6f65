"""Inputs together with the answer that they must give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kernelmatch.base.arrays import Array
from kernelmatch.base.parallel import map_slices
from kernelmatch.model.definitions import Inputs, Operation
from kernelmatch.model.layout import Layout
from kernelmatch.operations.compare import Expectation
from kernelmatch.operations.evaluate import call_with, parameters_for, reference_result

_BAND_BYTES = 4 << 20
_PIECE = 1 << 19

Compute = Callable[[Sequence[Array]], Array]


@dataclass(frozen=True)
class Problem:
    label: str
    """Completes "on ..." in a message."""
    names: tuple[str, ...]
    arrays: tuple[Array, ...]
    parameters: Mapping[str, Any]
    expectation: Expectation

    @property
    def form(self) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        """Problems of one form fit the same buffers."""
        return [(array.shape, array.dtype) for array in (*self.arrays, self.expectation.wanted)]


def solve(
    operation: Operation,
    label: str,
    inputs: Inputs,
    settings: Mapping[str, Any] | None = None,
    layout: Layout | None = None,
) -> Problem:
    """Run the reference. Given a layout, an operation that works by rows runs on all cores."""
    parameters = parameters_for(operation, inputs, settings)
    bands = layout if operation.by_rows else None
    reference = partial(reference_result, operation, parameters=parameters)
    wanted = _in_bands(reference, inputs.arrays, bands)
    flushed = None
    if any(map(_has_subnormals, inputs.arrays)):
        flushed = _in_bands(lambda band: reference([*map(_flushed, band)]), inputs.arrays, bands)
        flushed = flushed if flushed.shape == wanted.shape else None
    atol: float | Array
    if callable(bound := operation.atol):
        with np.errstate(all="ignore"):
            each = np.asarray(call_with(bound, inputs.arrays, parameters))
        each = np.nan_to_num(each, nan=0.0, posinf=0.0)
        atol = float(each) if each.ndim == 0 else np.broadcast_to(each, wanted.shape).copy()
    else:
        atol = bound
    expectation = Expectation(
        wanted, atol, operation.rtol, operation.ulps, flushed, operation.nodata
    )
    return Problem(label, operation.input_names, inputs.arrays, parameters, expectation)


def describe_tolerance(operation: Operation, dtype: np.dtype[Any]) -> str:
    terms = []
    if callable(operation.atol):
        terms.append("a bound for each element")
    elif operation.atol:
        terms.append(f"{operation.atol:g}")
    if operation.rtol:
        terms.append(f"{operation.rtol:g} of the value")
    if operation.ulps and dtype.kind in "fc":
        terms.append(f"{operation.ulps:g} ULP")
    return " + ".join(terms) or "exact"


def _in_bands(compute: Compute, arrays: Sequence[Array], layout: Layout | None) -> Array:
    if layout is None or layout.output.row_axis is None:
        return compute(arrays)
    height = layout.size_of(tuple(arrays))[0]

    def band(rows: slice) -> Array:
        return compute([part.rows(a, rows) for part, a in zip(layout.inputs, arrays, strict=True)])

    step = max(1, height * _BAND_BYTES // sum(array.nbytes for array in arrays))
    return np.concatenate(map_slices(band, height, step), axis=layout.output.row_axis)


def _subnormal(array: Array) -> Array:
    return np.asarray((np.abs(array) < np.finfo(np.float32).tiny) & (array != 0))


def _has_subnormals(array: Array) -> bool:
    flat = array.reshape(-1)
    return array.dtype == np.float32 and any(
        map_slices(lambda piece: _subnormal(flat[piece]).any(), flat.size, _PIECE)
    )


def _flushed(array: Array) -> Array:
    if array.dtype != np.float32:
        return array
    return np.where(_subnormal(array), np.copysign(np.float32(0), array), array)
