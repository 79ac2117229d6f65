"""A chain's tolerance: each stage's own, carried through the stages after it.

A stage may hand on any result within its bound. So the next one's reference runs again on results
moved by that much, and each element is allowed how far it moved, on top of that stage's own bound.
An exact stage therefore adds nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import starmap
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import ChainStage
from kernelmatch.core.parallel import map_slices
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.verification.chain_stages import (
    gather_results,
    inputs_from_previous,
    map_stage_calls,
    run_stage,
    stage_arguments,
)
from kernelmatch.verification.compare import Alternatives, Expectation, distance, total_bound
from kernelmatch.verification.problem import expected_results

_LEAST_RANDOM_PAIRS, _MOST_RANDOM_PAIRS, _QUIET_PAIRS = 3, 24, 6
_MARGIN = 2
"""For the random draws, of which none need be the worst."""
_BAND_BYTES = 16 << 20
_ANYTHING = (0.0, np.nan, np.inf, -np.inf)

_Bounded = tuple[tuple[Array, ...], tuple[Array, ...]]
"""Results, and each one's bounds. An infinite one stands for any value, NaN included."""


def chain_expectations(
    links: Sequence[ChainStage],
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    bands: ShapeRule | None,
) -> list[Expectation]:
    """Given a layout, it goes in bands of rows, on all cores."""
    if bands is None:
        return [*map(_expectation, *_carried(links, arrays, parameters))]

    def band(rows: slice) -> _Bounded:
        parts = [part.take_rows(a, rows) for part, a in zip(bands.inputs, arrays, strict=True)]
        return _carried(links, parts, parameters)

    height = bands.size_of(arrays)[0]
    step = max(1, height * _BAND_BYTES // sum(array.nbytes for array in arrays))
    sides = zip(*map_slices(band, height, step), strict=True)
    joined = (np.concatenate([each[0] for each in side], bands.output.row_axis) for side in sides)
    return [_expectation(*joined)]


def _carried(
    links: Sequence[ChainStage], inputs: Sequence[Array], parameters: Mapping[str, Any]
) -> _Bounded:
    results: tuple[Array, ...] = ()
    bounds: tuple[Array, ...] = ()
    rng = np.random.default_rng(0)
    for link in links:
        arrays = stage_arguments(link, results, inputs)
        given, allowed = inputs_from_previous(link, results), inputs_from_previous(link, bounds)
        results, own = _solved(link, arrays, parameters)
        moved = [np.zeros_like(each) for each in own]
        touched, quiet = 0, 0
        for pair, variants in enumerate(_variants(given, allowed, link.piped_nodata, rng)):
            for variant in variants:
                with suppress(Exception):  # These are no valid inputs, so they tell nothing.
                    others = [
                        *starmap(link.convert_piped, enumerate(variant)),
                        *arrays[len(variant) :],
                    ]
                    others = [*run_stage(link, others, parameters).results]
                    for most, other, result in zip(moved, others, results, strict=True):
                        np.maximum(most, distance(other, result), out=most, casting="unsafe")
            # A rank or a place moves in few draws, so they go on while they find new ones.
            found = sum(int(np.sum((m > 0) & (b == 0))) for m, b in zip(moved, own, strict=True))
            touched, quiet = found, (quiet + 1) * (found == touched)
            if pair >= _LEAST_RANDOM_PAIRS and (not found or quiet >= _QUIET_PAIRS):
                break
        bounds = tuple(np.asarray(a + _MARGIN * b) for a, b in zip(own, moved, strict=True))
    return results, bounds


def _solved(link: ChainStage, arrays: Sequence[Array], parameters: Mapping[str, Any]) -> _Bounded:
    calls = map_stage_calls(
        link, arrays, parameters, lambda a, own: expected_results(link.operation, a, own)
    )
    form = calls[0][0]
    results = [[each.wanted for each in expectations] for _, expectations in calls]
    bounds = [[total_bound(each) for each in expectations] for _, expectations in calls]
    return gather_results(link, form, results), gather_results(link, form, bounds)


def _variants(
    results: Sequence[Array],
    bounds: Sequence[Array],
    nodata: float | None,
    rng: np.random.Generator,
) -> Iterator[Iterator[list[Array]]]:
    """In opposite pairs. First all one way, since random moves cancel out in a long sum."""
    # Whole numbers move by whole steps.
    pairs = zip(results, bounds, strict=True)
    bounds = [bound if each.dtype.kind in "fc" else np.floor(bound) for each, bound in pairs]
    if not any(each.any() for each in bounds):
        return

    def both_ways(steps: Sequence[Array]) -> Iterator[list[Array]]:
        for sign in (1, -1):
            yield [_moved(each, sign * s, nodata) for each, s in zip(results, steps, strict=True)]

    for pair in range(1 + _MOST_RANDOM_PAIRS):
        steps = [
            bound * (2 * rng.integers(0, 2, bound.shape, np.int8) - 1) if pair else bound
            for bound in bounds
        ]
        yield both_ways(steps)


def _moved(result: Array, step: Array, nodata: float | None) -> Array:
    with np.errstate(all="ignore"):
        if result.dtype.kind in "fc":
            moved = np.asarray(result + step, result.dtype)
            if (is_free := np.isinf(step)).any():
                moved[is_free] = np.where(step[is_free] > 0, np.inf, np.nan)
            return moved
        limits = (
            (0, 1)
            if result.dtype == bool
            else (np.iinfo(result.dtype).min, np.iinfo(result.dtype).max)
        )
        moved = np.clip(result + step.astype(float), *limits).astype(result.dtype)
    stays = (step == 0) | (result == nodata) | (moved == nodata)
    return np.where(stays, result, moved)


def _expectation(wanted: Array, bound: Array) -> Expectation:
    free = np.flatnonzero(np.isinf(bound))
    if not free.size:
        return Expectation(wanted, bound if bound.any() else 0.0)
    anything = _ANYTHING if wanted.dtype.kind in "fc" else _ANYTHING[:1]
    values = np.repeat(np.array(anything, wanted.dtype)[:, None], free.size, axis=1)
    others = Alternatives(free, values, np.full(free.size, np.inf))
    return Expectation(wanted, np.where(np.isinf(bound), 0, bound), alternatives=others)
