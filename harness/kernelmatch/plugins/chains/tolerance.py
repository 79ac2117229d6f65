"""Works out a chain's tolerance by carrying each stage's error bound through the later stages.

A stage may hand on any result within its bound. So the next stage's reference runs again on inputs
perturbed by that much, and each element is allowed as far as it moved, on top of that stage's own
bound. An exact stage therefore adds nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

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

_MIN_RANDOM_DRAWS, _MAX_RANDOM_DRAWS = 3, 24
_DRAWS_WITHOUT_CHANGE = 6
_SAFETY_FACTOR = 2
"""The bound is widened, since the random draws may all miss the worst case."""
_BAND_BYTES = 16 << 20
_ANY_FLOAT = (0.0, np.nan, np.inf, -np.inf)


class _BoundedResults(NamedTuple):
    """Results with an error bound for each element. An infinite bound allows even NaN."""

    results: tuple[Array, ...]
    bounds: tuple[Array, ...]


def chain_expectations(
    stages: Sequence[ChainStage],
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    band_rule: ShapeRule | None,
) -> list[Expectation]:
    """Return the chain's results with their bounds.

    With a `band_rule`, the work is split into bands of rows and uses all cores.
    """
    if band_rule is None:
        results, bounds = _solve_chain(stages, arrays, parameters)
        return list(map(_expectation, results, bounds))

    def solve_band(rows: slice) -> _BoundedResults:
        rules_and_arrays = zip(band_rule.inputs, arrays, strict=True)
        band = [rule.take_rows(array, rows) for rule, array in rules_and_arrays]
        return _solve_chain(stages, band, parameters)

    height = band_rule.size_of(arrays)[0]
    band_height = max(1, height * _BAND_BYTES // sum(array.nbytes for array in arrays))
    bands = list(map_slices(solve_band, height, band_height))
    result = np.concatenate([band.results[0] for band in bands], band_rule.output.row_axis)
    bound = np.concatenate([band.bounds[0] for band in bands], band_rule.output.row_axis)
    return [_expectation(result, bound)]


def _solve_chain(
    stages: Sequence[ChainStage], inputs: Sequence[Array], parameters: Mapping[str, Any]
) -> _BoundedResults:
    previous = _BoundedResults((), ())
    rng = np.random.default_rng(0)
    for stage in stages:
        arrays = stage_arguments(stage, previous.results, inputs)
        solved = _solve_stage(stage, arrays, parameters)
        inherited = _inherited_errors(stage, arrays, parameters, previous, solved, rng)
        bounds = tuple(
            np.asarray(bound + _SAFETY_FACTOR * error)
            for bound, error in zip(solved.bounds, inherited, strict=True)
        )
        previous = _BoundedResults(solved.results, bounds)
    return previous


def _solve_stage(
    stage: ChainStage, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> _BoundedResults:
    """Return the stage's results, with the bounds that it would have on exact inputs."""
    calls = map_stage_calls(
        stage,
        arrays,
        parameters,
        lambda args, kwargs: expected_results(stage.operation, args, kwargs),
    )
    signature = calls[0][0]
    results = [[expected.wanted for expected in expectations] for _, expectations in calls]
    bounds = [[total_bound(expected) for expected in expectations] for _, expectations in calls]
    return _BoundedResults(
        gather_results(stage, signature, results), gather_results(stage, signature, bounds)
    )


def _inherited_errors(
    stage: ChainStage,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    previous: _BoundedResults,
    solved: _BoundedResults,
    rng: np.random.Generator,
) -> list[Array]:
    """Return how far each element of the results moves when the piped inputs are perturbed."""
    piped = inputs_from_previous(stage, previous.results)
    piped_bounds = inputs_from_previous(stage, previous.bounds)
    errors = [np.zeros_like(bound) for bound in solved.bounds]
    exact_but_moved, draws_without_change = 0, 0
    for draw, steps in enumerate(_perturbations(piped, piped_bounds, rng)):
        for sign in (1, -1):
            perturbed = [
                _perturb(array, sign * step, stage.piped_nodata)
                for array, step in zip(piped, steps, strict=True)
            ]
            with suppress(Exception):  # Inputs that the stage refuses say nothing of its error.
                args = [stage.convert_piped(index, array) for index, array in enumerate(perturbed)]
                moved = run_stage(stage, [*args, *arrays[len(args) :]], parameters).results
                for error, other, result in zip(errors, moved, solved.results, strict=True):
                    np.maximum(error, distance(other, result), out=error, casting="unsafe")
        # An exact result such as a rank or an index moves in only a few draws, so drawing goes on
        # for as long as it finds new elements that move.
        count = sum(
            np.count_nonzero((error > 0) & (bound == 0))
            for error, bound in zip(errors, solved.bounds, strict=True)
        )
        draws_without_change = draws_without_change + 1 if count == exact_but_moved else 0
        exact_but_moved = int(count)
        is_settled = not exact_but_moved or draws_without_change >= _DRAWS_WITHOUT_CHANGE
        if draw >= _MIN_RANDOM_DRAWS and is_settled:
            break
    return errors


def _perturbations(
    arrays: Sequence[Array], bounds: Sequence[Array], rng: np.random.Generator
) -> Iterator[list[Array]]:
    """Yield steps that take every element of the arrays to one end of its bound."""
    whole_steps = [
        bound if array.dtype.kind in "fc" else np.floor(bound)  # Integers move by whole numbers.
        for array, bound in zip(arrays, bounds, strict=True)
    ]
    if not any(step.any() for step in whole_steps):
        return
    yield whole_steps  # These all point one way, since random signs cancel out in a long sum.
    for _ in range(_MAX_RANDOM_DRAWS):
        yield [step * (2 * rng.integers(0, 2, step.shape, np.int8) - 1) for step in whole_steps]


def _perturb(array: Array, step: Array, nodata: float | None) -> Array:
    with np.errstate(all="ignore"):
        if array.dtype.kind in "fc":
            moved = np.asarray(array + step, array.dtype)
            if (is_unbounded := np.isinf(step)).any():
                moved[is_unbounded] = np.where(step[is_unbounded] > 0, np.inf, np.nan)
            return moved
        if array.dtype == bool:
            low, high = 0, 1
        else:
            low, high = np.iinfo(array.dtype).min, np.iinfo(array.dtype).max
        moved = np.clip(array + step.astype(float), low, high).astype(array.dtype)
    stays = (step == 0) | (array == nodata) | (moved == nodata)
    return np.where(stays, array, moved)


def _expectation(result: Array, bound: Array) -> Expectation:
    unbounded = np.flatnonzero(np.isinf(bound))
    if not unbounded.size:
        return Expectation(result, bound if bound.any() else 0.0)
    any_value = np.array(_ANY_FLOAT if result.dtype.kind in "fc" else [0], result.dtype)
    values = np.repeat(any_value[:, None], unbounded.size, axis=1)
    alternatives = Alternatives(unbounded, values, np.full(unbounded.size, np.inf))
    return Expectation(result, np.where(np.isinf(bound), 0, bound), alternatives=alternatives)
