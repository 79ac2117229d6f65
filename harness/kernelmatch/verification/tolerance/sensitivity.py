"""`tolerance="measured"`: how far the reference itself moves when its numbers are rounded.

The reference runs again in more precision, and on inputs nudged up and down by the same amounts.
A smooth result moves in opposite directions, which gives its bound. One on a threshold or a tie
jumps on one side only, and may take either value. One that jumps the same way on both sides tests
for an exact value, such as a code for missing data, and gets no allowance.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import DEFAULT_ULPS
from kernelmatch.core.parallel import map_slices
from kernelmatch.verification.compare import (
    Alternatives,
    Expectation,
    absolute_error,
    agrees,
    at_least_float64,
)
from kernelmatch.verification.tolerance.rounding_noise import (
    EXPONENTS,
    STEP,
    Pair,
    exponents_of,
    nudge_noise,
    pooled,
    rounding_error,
    step_noise,
)

Results = tuple[Array, ...]
Compute = Callable[[Sequence[Array], Mapping[str, Any]], Results]

_NUDGE_EPSILONS = 8
"""Well above a kernel's own rounding, so that whatever that could flip does flip."""
_LARGEST_NUDGE = 2e-3
_PAIRS_IF_SMALL, _PAIRS, _SMALL = 8, 3, 1 << 18
_LEAST_MARGIN, _MOST_MARGIN = 1.5, 32
_OWN_ERRORS = 8
_FEW_TERMS = 100
_PIECE = 1 << 17
_STEPPED_PAIRS = 2
_DOUBLES = (np.float64, np.complex128)
_PLAUSIBLE_ERROR = 1e-3
"""Of a typical result. More than this comes from thresholds, and not from rounding alone."""


class _Reruns(NamedTuple):
    """One result of the reference's other runs, flat and in the result's dtype."""

    nudged: Sequence[Pair]
    stepped: Sequence[Pair]
    precise: Array

    def at(self, where: Array | slice) -> "_Reruns":
        nudged, stepped = (
            [(up[where], down[where]) for up, down in pairs]
            for pairs in (self.nudged, self.stepped)
        )
        return _Reruns(nudged, stepped, self.precise[where])


def measured(
    compute: Compute,
    compute_long: Compute,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    wanted: Results,
) -> list[Expectation]:
    """`compute_long` is as `compute`, but does not round long doubles to float64 on the way."""
    floats: list[np.dtype[Any]] = [
        each.dtype for each in (*arrays, *wanted) if each.dtype.kind in "fc"
    ]
    precision = min([*floats, np.dtype(float)], key=lambda each: np.finfo(each).nmant)
    nudge = min(_NUDGE_EPSILONS * float(np.finfo(precision).eps), _LARGEST_NUDGE)

    def attempt(
        inputs: Sequence[Array], values: Mapping[str, Any], run: Compute = compute
    ) -> Results | None:
        with suppress(Exception):  # These are no valid inputs, so they tell nothing.
            results = run(inputs, values)
            if [each.shape for each in results] == [each.shape for each in wanted]:
                return results
        return None

    is_whole = not any(each.dtype.kind in "fc" for each in arrays)
    if is_whole and floats and attempt(cast := [a.astype(precision) for a in arrays], parameters):
        arrays = cast  # Counts that the reference turns into floats; indices would have raised.

    def moved_by(amount: float, most_pairs: int | None = None) -> list[tuple[Results, Results]]:
        movable, pairs = parameters if is_whole else {}, []
        for noise in islice(_noises(arrays), most_pairs):
            up, down = (
                attempt(*_nudged(arrays, movable, noise, signed, parameters))
                for signed in (amount, -amount)
            )
            if up and down:
                pairs.append((up, down))
        return pairs

    share = min(0.25, max(1 / 512, 32 / max(1, sum(each.size for each in arrays))))
    jolted = attempt(_jolted(arrays, share), parameters)
    terms = [
        _terms(arrays, result, jolted[place] if jolted else None, share)
        for place, result in enumerate(wanted)
    ]
    del jolted
    is_double = precision.type in _DOUBLES
    # Narrower inputs may be cast to float64 before the arithmetic that cancels.
    gives_doubles = any(result.dtype.type in _DOUBLES for result in wanted)
    precise = None
    if (
        gives_doubles
        and _can_afford_long_double(wanted, terms)
        and (wide := _widened(arrays, np.longdouble))
    ):
        # A reference that checks the types of its arrays may refuse the stand-ins.
        precise = attempt(wide, parameters, compute_long) or attempt(wide, parameters)
        precise = _if_plausible(precise, wanted)
    if not (precise or is_double) and (wide := _widened(arrays, np.float64)):
        precise = attempt(wide, parameters)
    wide = None
    nudged = moved_by(nudge)
    has_floats = any(result.dtype.kind in "fc" for result in wanted)
    stepped = moved_by(STEP, _STEPPED_PAIRS) if is_double and has_floats else []

    def reruns(place: int) -> _Reruns:
        def flat(results: Results) -> Array:
            with np.errstate(all="ignore"):
                return results[place].reshape(-1).astype(wanted[place].dtype, copy=False)

        near, far = ([(flat(up), flat(down)) for up, down in pairs] for pairs in (nudged, stepped))
        return _Reruns(near, far, flat(precise or wanted))

    return [
        _expectation(result, reruns(place), terms[place], nudge)
        for place, result in enumerate(wanted)
    ]


def _widened(arrays: Sequence[Array], least: type[np.floating[Any]]) -> list[Array] | None:
    """None if no array would gain precision, as where a long double is a double."""
    dtypes = [np.result_type(a, least) if a.dtype.kind in "fc" else a.dtype for a in arrays]
    pairs = list(zip(arrays, dtypes, strict=True))
    if all(array.itemsize == dtype.itemsize for array, dtype in pairs):
        return None
    return [array.astype(dtype, copy=False) for array, dtype in pairs]


def _can_afford_long_double(wanted: Results, terms: Sequence[float]) -> bool:
    """Long doubles get no BLAS, so a matrix product would take a thousand times as long.

    Whole numbers, as from `sign(a @ b)`, change too seldom to tell how many terms they have.
    """
    floats = (result for result in wanted if result.dtype.kind in "fc")
    return max(terms) < _FEW_TERMS and any((np.abs(r - np.rint(r)) > 0).any() for r in floats)


@np.errstate(all="ignore")
def _if_plausible(precise: Results | None, wanted: Results) -> Results | None:
    """Compiled code that expects doubles may read long doubles as nonsense, and raise nothing."""
    if precise is None:
        return None
    rounded = tuple(rerun.astype(r.dtype) for rerun, r in zip(precise, wanted, strict=True))
    for rerun, result in zip(rounded, wanted, strict=True):
        if result.dtype.kind in "fc" and (is_finite := np.isfinite(result)).any():
            values = result[is_finite]
            is_near = np.abs(rerun[is_finite] - values) <= _PLAUSIBLE_ERROR * np.abs(values).max()
            if is_near.mean() < 0.5:
                return None
    return rounded


def _noises(arrays: Sequence[Array]) -> Iterator[list[Array | float]]:
    """First all one way, since random nudges cancel out in a long sum."""
    yield [1.0] * len(arrays)
    rng, elements = np.random.default_rng(0), sum(each.size for each in arrays)
    for _ in range(0 if not elements else _PAIRS_IF_SMALL if elements <= _SMALL else _PAIRS):
        draws = (rng.random(each.shape, np.float32) - np.float32(0.5) for each in arrays)
        yield [each + np.copysign(np.float32(0.5), each) for each in draws]


def _nudged(
    arrays: Sequence[Array],
    movable: Mapping[str, Any],
    noise: Sequence[Array | float],
    nudge: float,
    parameters: Mapping[str, Any],
) -> tuple[list[Array], dict[str, Any]]:
    with np.errstate(all="ignore"):
        moved = [
            np.asarray(np.where(np.isfinite(a), a + a * (nudge * n), a), a.dtype)
            if a.dtype.kind in "fc"
            else a
            for a, n in zip(arrays, noise, strict=True)
        ]
    values = {k: v * (1 + nudge) for k, v in movable.items() if isinstance(v, float)}
    return moved, {**parameters, **values}


def _jolted(arrays: Sequence[Array], share: float) -> list[Array]:
    """With a share of the values made half as large again."""
    rng = np.random.default_rng(1)
    with np.errstate(all="ignore"):
        return [
            np.where(rng.random(a.shape, np.float32) < share, 1.5 * a, a)
            if a.dtype.kind in "fc"
            else a
            for a in arrays
        ]


def _terms(arrays: Sequence[Array], result: Array, jolted: Array | None, share: float) -> float:
    """About how many inputs go into an element, from how many elements a few inputs change."""
    lengths = [length for each in arrays for length in each.shape] or [_SMALL]
    most = max([1, *lengths, *(each.size // max(1, result.size) for each in arrays)])
    changed = 0.0 if jolted is None or not result.size else float(np.mean(jolted != result))
    return min(most, -math.log1p(-changed) / share) if 0 < changed < 0.9 else most


def _expectation(wanted: Array, reruns: _Reruns, terms: float, nudge: float) -> Expectation:
    if not wanted.size:
        return Expectation(wanted)
    # A kernel may add its terms in any order, and its error grows as the root of their number.
    margin = min(max(math.sqrt(terms) / 2, _LEAST_MARGIN), _MOST_MARGIN)
    flat, is_float = wanted.reshape(-1), wanted.dtype.kind in "fc"
    runs, precise = reruns.nudged, reruns.precise
    bound = np.zeros(flat.size, flat.real.dtype if is_float and flat.itemsize > 2 else np.float32)
    levels, typical = np.zeros(2 * EXPONENTS), 0.0
    if is_float and (sample := _sample(flat)).size:
        typical = float(np.sum(np.abs(at_least_float64(flat[sample])) / sample.size))
        levels = _levels(flat[sample], reruns.at(sample), margin, nudge, typical)
    wander = 0.0 if is_float or terms < _FEW_TERMS else _wander_of_counts(flat, runs)

    def usual_bound(values: Array) -> Array:
        """Even a result that does not move, such as a ratio of 1, is rounded on the way."""
        sizes = np.nan_to_num(np.abs(at_least_float64(values)), posinf=0)
        if not is_float:
            return np.where(sizes >= 100 * wander, wander, 0)
        return np.asarray(np.maximum(levels[exponents_of(values)], margin * nudge / 4 * sizes))

    def study(piece: slice) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            here = flat[piece]
            bound[piece] = allowed = usual_bound(here)
            if is_float:
                nearby = reruns.at(piece)
                smooth = margin * _smooth(here, nearby.nudged)
                bound[piece] = np.max([allowed, smooth, _noise(here, nearby, margin, typical)], 0)
                allowed = bound[piece] + DEFAULT_ULPS * at_least_float64(np.spacing(np.abs(here)))
            others = [here, precise[piece]]
            for up, down in ((a[piece], b[piece]) for a, b in runs):
                both = ~agrees(up, here, allowed, None) & ~agrees(down, here, allowed, None)
                is_exact_test = both & ~_opposed(up, down, here)
                others += [np.where(is_exact_test, here, each) for each in (up, down)]
            restless = ~np.all([agrees(each, here, allowed, None) for each in others], axis=0)
            return piece.start + np.flatnonzero(restless), np.stack([o[restless] for o in others])

    places, columns = zip(*map_slices(study, flat.size, _PIECE), strict=True)
    values, others = np.concatenate(columns, axis=1), None
    if values.size:
        # The other value was seen on nudged inputs, so it has moved as any of its size would.
        moved = (
            np.nan_to_num(np.abs(values), posinf=0) * nudge + usual_bound(values)
            if is_float
            else 0 * values
        )
        others = Alternatives(np.concatenate(places), values, _slack(values) + moved.max(axis=0))
    atol = bound.reshape(wanted.shape) if is_float or wander else 0.0
    return Expectation(wanted, atol, ulps=DEFAULT_ULPS, alternatives=others, is_measured=True)


def _wander_of_counts(flat: Array, runs: Sequence[Pair]) -> float:
    """Large counts, as in a histogram, gain and lose so many borderline items that none is sure."""
    moved = np.max(
        [np.zeros(flat.size), *(absolute_error(each, flat) for p in runs for each in p)], axis=0
    )
    slightly = (moved > 0) & (moved <= np.abs(at_least_float64(flat)) / 100)
    return float(moved[slightly].max()) if slightly.mean() > 0.1 else 0.0


def _opposed(up: Array, down: Array, wanted: Array) -> Array:
    base = at_least_float64(wanted)
    rise, fall = at_least_float64(up) - base, at_least_float64(down) - base
    return np.asarray((np.sign(rise) * np.conj(np.sign(fall))).real < 0)


def _smooth(wanted: Array, runs: Sequence[Pair]) -> Array:
    moved = np.zeros(wanted.size)
    for up, down in runs:
        least = np.minimum(absolute_error(up, wanted), absolute_error(down, wanted))
        is_smooth = _opposed(up, down, wanted) & np.isfinite(least)
        moved = np.maximum(moved, np.where(is_smooth, least, 0))
    return moved


def _noise(wanted: Array, reruns: _Reruns, margin: float, typical: float) -> Array:
    """The bound that the reference's own rounding errors call for."""
    nudged, stepped, precise = reruns
    bound = np.zeros(wanted.size)
    for factor, error in (
        (max(margin, _OWN_ERRORS), nudge_noise(wanted, nudged)),
        (max(margin, _OWN_ERRORS), step_noise(wanted, stepped)),
        (_OWN_ERRORS, rounding_error(wanted, precise, nudged)),
    ):
        bound = np.maximum(bound, np.where(error <= _PLAUSIBLE_ERROR * typical, factor * error, 0))
    return bound


def _sample(flat: Array) -> Array:
    """The indices of some finite elements, among which is every magnitude that occurs."""
    spaced = np.arange(0, flat.size, max(1, flat.size // _SMALL) | 1)
    if spaced.size < flat.size:
        is_missing = np.bincount(exponents_of(flat[spaced]), minlength=2 * EXPONENTS) == 0

        def missing(piece: slice) -> Array:
            return np.asarray(piece.start + np.flatnonzero(is_missing[exponents_of(flat[piece])]))

        spaced = np.concatenate([spaced, *map_slices(missing, flat.size, _PIECE)])
    return np.asarray(spaced[np.isfinite(flat[spaced])])


@np.errstate(all="ignore")
def _levels(values: Array, reruns: _Reruns, margin: float, nudge: float, typical: float) -> Array:
    """The bound for results of each magnitude. One element's movement may be small by chance."""
    own_error = np.nan_to_num(absolute_error(reruns.precise, values), posinf=0)
    if not own_error.any() and all(np.array_equal(r, values) for p in reruns.nudged for r in p):
        # Nothing could be nudged, as with no input. A typical result's rounding has to serve.
        return np.full(2 * EXPONENTS, margin * nudge / 4 * np.median(np.abs(values)))
    exponents = exponents_of(values)
    order = np.argsort(exponents, kind="stable")
    found, starts = np.unique(exponents[order], return_index=True)
    groups = np.split(order, starts[1:])
    spreads = margin * _smooth(values, reruns.nudged), max(margin, _OWN_ERRORS) * own_error
    medians = [max(np.median(spread[group]) for spread in spreads) for group in groups]
    noise, usual = _noise(values, reruns, margin, typical), _OWN_ERRORS * nudge / _NUDGE_EPSILONS
    levels = np.maximum(medians, pooled(noise, groups, found, usual))
    if found[0] == 0 and len(found) > 1:  # Exact zeros say nothing about small values.
        return np.array([levels[0], *np.interp(range(1, 2 * EXPONENTS), found[1:], levels[1:])])
    return np.asarray(np.interp(range(2 * EXPONENTS), found, levels))


def _slack(values: Array) -> Array:
    """None between two clusters, and all of the range where the values spread over it."""
    with np.errstate(all="ignore"):
        numbers = (
            np.abs(at_least_float64(values))
            if values.dtype.kind == "c"
            else at_least_float64(values)
        )
        ordered = np.sort(np.where(np.isfinite(numbers), numbers, np.nan), axis=0)
        gaps = np.nan_to_num(np.diff(ordered, axis=0))
        spread = gaps.sum(axis=0)
        if values.dtype.kind in "fc":
            return np.asarray(2 * (spread - gaps.max(axis=0)))
        # A count may lie between two that were seen. The place of a maximum may not.
        is_count = (spread <= np.abs(numbers[0]) / 100) & ((gaps > 0).sum(axis=0) > 1)
        return np.asarray(np.where(is_count, gaps.max(axis=0), 0))
