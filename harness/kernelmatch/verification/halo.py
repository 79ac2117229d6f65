"""Finds the input rows that a band of output rows needs, and tests an operation's declared halo."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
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
_SQUARE_SIDES = (64, 256)
_ROUNDING = 1e-6
"""A running sum rounds differently when it starts at another row, by this share of its maximum."""


def window_for(band: slice, halo: int, height: int) -> slice:
    """Return the input rows for a band. At an edge they move inward, and keep their number."""
    length = min(height, band.stop - band.start + 2 * halo)
    start = min(max(0, band.start - halo), height - length)
    return slice(start, start + length)


def band_in_window(band: slice, window: slice) -> slice:
    """Return where a band lies in the result that was computed from its window."""
    return slice(band.start - window.start, band.stop - window.start)


def require_true_halo(operation: Operation, rule: ShapeRule, settings: Mapping[str, Any]) -> None:
    """Raise if the reference gives another result in bands, so that `by_rows` or `halo` is false.

    A false claim would leave seams between bands, or get the kernels blamed.
    """
    halo, row_axis = operation.halo_rows, rule.output.row_axis
    if halo is None or row_axis is None or not rule.can_split_rows:
        return

    def sample(shape: Size) -> tuple[Inputs, dict[str, Any], Array]:
        inputs = generate(operation, operation.inputs, shape)
        parameters = kernel_parameters(operation, inputs, settings)
        return inputs, parameters, reference_result(operation, inputs.arrays, parameters)

    shapes = [(rows + 4 * halo, columns) for rows, columns in _SHAPES]
    shapes += [(side + 4 * halo, side + 4 * halo) for side in _SQUARE_SIDES]
    shapes += [(256, 320), (256, 256)]  # These suit a generator that needs whole tiles.
    inputs, parameters, whole = first_accepted(sample, shapes)
    height = whole.shape[row_axis]
    is_exact = whole.dtype.kind not in "fc" or not halo
    atol = 1e-8 if is_exact else _ROUNDING * np.abs(whole[np.isfinite(whole)]).max(initial=0)
    cuts = [0, height // 3, height // 2, height] if halo else [0, 1, height]
    for start, stop in pairwise(cuts):
        band = slice(start, stop)
        window = window_for(band, halo, height)
        pairs = zip(rule.inputs, inputs.arrays, strict=True)
        rows = [input_rule.take_rows(array, window) for input_rule, array in pairs]
        result = reference_result(operation, rows, parameters)
        got = rule.output.take_rows(result, band_in_window(band, window))
        wanted = rule.output.take_rows(whole, band)
        if got.shape == wanted.shape and np.allclose(got, wanted, atol=atol, equal_nan=True):
            continue
        if operation.by_rows:
            raise KernelmatchError(
                f"{operation.name} has by_rows=True, but a row's result depends on other rows; "
                "remove it"
            )
        raise KernelmatchError(
            f"{operation.name} has halo={halo}, but with these parameters a row's result "
            "depends on rows further away, or on its place in the image; raise or remove it"
        )
