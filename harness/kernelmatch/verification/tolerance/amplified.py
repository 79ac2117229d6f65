"""Derives a tolerance for a long loop, from how far noise in every operation moves each element.

A loop may amplify rounding by any factor, and by a different one in each element. The noise is far
larger than a kernel's rounding, so whatever a kernel could move or flip does move or flip.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import DEFAULT_ULPS, Operation
from kernelmatch.core.randomness.converted_draws import converting_draws
from kernelmatch.verification.compare import Alternatives, Expectation, at_least_float64, distance
from kernelmatch.verification.evaluate import evaluate
from kernelmatch.verification.step_counts import most_steps
from kernelmatch.verification.tolerance.noisy_arithmetic import (
    Noise,
    adding,
    as_noisy,
    with_noisy_reference,
)
from kernelmatch.verification.tolerance.reruns import Results

NOISE_EPSILONS = 32
MARGIN = 8
"""A kernel may differ by this many times the furthest that the noise moved an element."""
_INTEGER_MARGIN = 2
_ANY_FLOAT = (0.0, np.nan, np.inf, -np.inf)
_RANDOM_PAIRS = 4
_POOLED_QUANTILE = 0.99
_MAX_USEFUL_BOUND = 0.1
"""An element whose bound is above this share of its scale counts as unchecked."""


def amplified_expectations(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any], wanted: Results
) -> list[Expectation]:
    """Return an expectation for each of `wanted`, which the reference gave for these inputs."""
    reruns = NoisyReruns(operation, arrays, parameters, wanted)
    movements = reruns.movements()
    if reruns.noisy_results < most_steps(operation, parameters):
        movements = [*map(_pooled, wanted, movements)]
    return [*map(_expectation, wanted, movements)]


class NoisyReruns:
    """Runs a reference on one problem's inputs, with noise in them and in its arithmetic."""

    def __init__(
        self,
        operation: Operation,
        arrays: Sequence[Array],
        parameters: Mapping[str, Any],
        wanted: Results,
    ) -> None:
        self._operation, self._arrays, self._parameters = operation, arrays, parameters
        self._wanted = wanted
        self._noisy_operation: Operation | None = with_noisy_reference(operation)
        self.noisy_results = 0
        """How many of the reference's operations the noise reaches. It misses those on scalars."""

    def movements(self, gain: float = 1.0, random_pairs: int = _RANDOM_PAIRS) -> list[Array]:
        """Return how far each element of each result moved. It is infinite for a move to NaN."""
        movements = [np.zeros(result.shape) for result in self._wanted]
        for results in self._reruns(gain * NOISE_EPSILONS, random_pairs):
            for movement, result, wanted in zip(movements, results, self._wanted, strict=True):
                np.maximum(movement, distance(result, wanted), out=movement)
        return movements

    def _reruns(self, epsilons: float, random_pairs: int) -> Iterator[Results]:
        # The first pair only moves all inputs one way, since random errors cancel in a long sum.
        # It also counts the reference's operations.
        for seed in range(1 + random_pairs):
            max_results = self.noisy_results if seed else 0
            pair = [Noise(sign * epsilons, seed, max_results) for sign in (1, -1)]
            for noise in pair:
                if results := self._rerun(noise, is_coherent=seed == 0):
                    yield results
            if seed == 0:
                self.noisy_results = pair[0].result_count

    @np.errstate(all="ignore")
    def _rerun(self, noise: Noise, is_coherent: bool) -> Results | None:
        """Return None if it raises or gives other shapes, since such a run tells nothing."""
        arrays, parameters = [array.copy() for array in self._arrays], dict(self._parameters)
        for array in arrays:
            noise.add_to(array, is_coherent)
        if not any(array.dtype.kind in "fc" for array in arrays):
            for name, value in parameters.items():
                if isinstance(value, float):
                    noise.add_to(moved := np.array(value), is_coherent)
                    parameters[name] = type(value)(moved)
        if self._noisy_operation:
            with adding(noise), converting_draws(as_noisy):
                if results := self._try(self._noisy_operation, as_noisy(arrays), parameters):
                    return results
        results = self._try(self._operation, arrays, parameters)
        if results and is_coherent:  # The reference takes only ordinary arrays.
            self._noisy_operation = None
        return results

    def _try(
        self, operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
    ) -> Results | None:
        with suppress(Exception):
            results = evaluate(operation, arrays, parameters).results
            if [(r.shape, r.dtype) for r in results] == [(w.shape, w.dtype) for w in self._wanted]:
                return results
        return None


def scales_of(wanted: Array) -> Array:
    """Return each element's size plus the mean size, which is what its error is judged against."""
    sizes = np.nan_to_num(np.abs(at_least_float64(wanted)), posinf=0)
    return np.asarray(sizes + np.sum(sizes / max(1, sizes.size)))


def unchecked_share(wanted: Array, bounds: Array) -> float:
    """Return the share of the elements whose bounds are too wide to tell right from wrong."""
    return float(np.mean(bounds > _MAX_USEFUL_BOUND * scales_of(wanted)))


@np.errstate(all="ignore")
def _pooled(wanted: Array, movement: Array) -> Array:
    """Give each float at least the movement of the more sensitive ones, relative to its scale.

    Where only the inputs have noise, an early step may round it away in some elements.
    """
    if wanted.dtype.kind not in "fc" or not wanted.size:
        return movement
    scales = scales_of(wanted)
    relative = np.nan_to_num(movement / scales, posinf=0)
    return np.asarray(np.maximum(movement, np.quantile(relative, _POOLED_QUANTILE) * scales))


@np.errstate(all="ignore")
def _expectation(wanted: Array, movement: Array) -> Expectation:
    if not wanted.size:
        return Expectation(wanted)
    flat, movement = wanted.reshape(-1), movement.reshape(-1)
    atol: float | Array = 0.0
    if wanted.dtype.kind in "fc":
        bounds = _float_bounds(flat, movement)
        jumps = np.flatnonzero(np.isinf(bounds))
        values = np.repeat(np.array(_ANY_FLOAT, flat.dtype)[:, None], jumps.size, axis=1)
        atol = np.nan_to_num(bounds, posinf=0).reshape(wanted.shape)
    else:
        # A count or an index that has jumped at all may land anywhere among the others.
        span = float(flat.max()) - float(flat.min())
        bounds = np.where(movement > 0, np.maximum(_INTEGER_MARGIN * movement, span), 0)
        jumps = np.flatnonzero(bounds)
        values = flat[None, jumps]
    return Expectation(
        wanted,
        atol,
        ulps=DEFAULT_ULPS,
        alternatives=Alternatives(jumps, values, bounds[jumps]) if jumps.size else None,
        is_measured=True,
        unchecked_share=unchecked_share(flat, bounds),
    )


def _float_bounds(wanted: Array, movement: Array) -> Array:
    """The bound is infinite where noise decides whether the element is finite."""
    # An element that the noise cannot reach is still rounded on the way.
    sizes = np.nan_to_num(np.abs(at_least_float64(wanted)), posinf=0)
    least = NOISE_EPSILONS * float(np.finfo(wanted.dtype).eps) * sizes
    bounds = np.maximum(MARGIN * movement, least)
    # Once an element has moved this far, its next move may be as large as any that was seen.
    is_lost = np.isfinite(bounds) & (bounds > _MAX_USEFUL_BOUND * scales_of(wanted))
    bounds[is_lost] = bounds[is_lost].max(initial=0)
    return np.asarray(bounds)
