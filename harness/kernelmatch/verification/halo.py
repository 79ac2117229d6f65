"""How far a row's result reaches into other rows, and the test of an operation's claim about it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.sizes import Size
from kernelmatch.verification.evaluate import (
    first_accepted,
    generate,
    kernel_parameters,
    reference_result,
)

_SHAPES = ((61, 67), (64, 96), (257, 263), (256, 320))
_SQUARES = (64, 256)
_ROUNDING = 1e-6
"""Of the largest value. A running sum rounds otherwise when it starts at another row."""


def window_for(band: slice, halo: int, height: int) -> slice:
    """The input rows for a band of output. At an edge it moves inward, and keeps its length."""
    length = min(height, band.stop - band.start + 2 * halo)
    start = min(max(0, band.start - halo), height - length)
    return slice(start, start + length)


def band_in_window(band: slice, window: slice) -> slice:
    """Where a band lies in the result for its window."""
    return slice(band.start - window.start, band.stop - window.start)


def require_true_halo(operation: Operation, layout: ShapeRule, settings: Mapping[str, Any]) -> None:
    """A false `by_rows` or `halo` would leave seams between bands, or get the kernels blamed."""
    halo = operation.halo_rows
    if halo is None or not layout.can_split_rows or (axis := layout.output.row_axis) is None:
        return

    def sample(shape: Size) -> tuple[Inputs, dict[str, Any], Any]:
        inputs = generate(operation, operation.inputs, shape)
        parameters = kernel_parameters(operation, inputs, settings)
        return inputs, parameters, reference_result(operation, inputs.arrays, parameters)

    shapes = [(rows + 4 * halo, columns) for rows, columns in _SHAPES]
    shapes += [(side + 4 * halo,) * 2 for side in _SQUARES]
    shapes += [_SHAPES[-1], (_SQUARES[-1],) * 2]  # For a generator that needs whole tiles.
    inputs, parameters, whole = first_accepted(sample, shapes)
    height = whole.shape[axis]
    exact = whole.dtype.kind not in "fc" or not halo
    slack = 1e-8 if exact else _ROUNDING * np.abs(whole[np.isfinite(whole)]).max(initial=0)
    cuts = [0, height // 3, height // 2, height] if halo else [0, 1, height]
    for band in map(slice, cuts, cuts[1:]):
        window = window_for(band, halo, height)
        parts = [
            each.take_rows(a, window) for each, a in zip(layout.inputs, inputs.arrays, strict=True)
        ]
        result = reference_result(operation, parts, parameters)
        got, wanted = (
            layout.output.take_rows(result, band_in_window(band, window)),
            layout.output.take_rows(whole, band),
        )
        if got.shape != wanted.shape or not np.allclose(got, wanted, atol=slack, equal_nan=True):
            raise KernelmatchError(
                f"{operation.name} has by_rows=True, but a row's result depends on other rows; "
                "remove it"
                if operation.by_rows
                else f"{operation.name} has halo={halo}, but with these parameters a row's result "
                "depends on rows further away, or on its place in the image; raise or remove it"
            )
