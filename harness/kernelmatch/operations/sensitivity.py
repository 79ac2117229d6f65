"""`tolerance="measured"`: how far the reference itself moves when its numbers are rounded.

The reference runs again in float64, and on inputs nudged up and down by the same random amounts.
A smooth result moves in opposite directions, which gives its bound. One on a threshold or a tie
jumps on one side only, and may take either value. One that jumps the same way on both sides tests
for an exact value, such as a code for missing data, and gets no allowance.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kernelmatch.base.arrays import Array
from kernelmatch.base.parallel import map_slices
from kernelmatch.model.definitions import DEFAULT_ULPS
from kernelmatch.operations.compare import Alternatives, Expectation, agrees, error_of, widened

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
_EXPONENTS = 1100


def measured(
    compute: Compute, arrays: Sequence[Array], parameters: Mapping[str, Any], wanted: Results
) -> list[Expectation]:
    floats: list[np.dtype[Any]] = [
        each.dtype for each in (*arrays, *wanted) if each.dtype.kind in "fc"
    ]
    precision = min([*floats, np.dtype(float)], key=lambda each: np.finfo(each).nmant)
    nudge = min(_NUDGE_EPSILONS * float(np.finfo(precision).eps), _LARGEST_NUDGE)

    def attempt(inputs: Sequence[Array], values: Mapping[str, Any]) -> Results | None:
        with suppress(Exception):  # These are no valid inputs, so they tell nothing.
            results = compute(inputs, values)
            if [each.shape for each in results] == [each.shape for each in wanted]:
                return results
        return None

    is_whole = not any(each.dtype.kind in "fc" for each in arrays)
    if is_whole and floats and attempt(cast := [a.astype(precision) for a in arrays], parameters):
        arrays = cast  # Counts that the reference turns into floats; indices would have raised.
    wide = [widened(each) if each.dtype.kind in "fc" else each for each in arrays]
    is_wider = any(a.dtype != b.dtype for a, b in zip(arrays, wide, strict=True))
    precise = attempt(wide, parameters) if is_wider else None
    del wide
    pairs = []
    for noise in _noises(arrays):
        up, down = (
            attempt(*_nudged(arrays, parameters if is_whole else {}, noise, n, parameters))
            for n in (nudge, -nudge)
        )
        if up and down:
            pairs.append((up, down))
    share = min(0.25, max(1 / 512, 32 / max(1, sum(each.size for each in arrays))))
    jolted = attempt(_jolted(arrays, share), parameters)
    return [
        _expectation(
            result,
            [(up[place], down[place]) for up, down in pairs],
            precise[place] if precise else result,
            _terms(arrays, result, jolted[place] if jolted else None, share),
            nudge,
        )
        for place, result in enumerate(wanted)
    ]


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


def _expectation(
    wanted: Array, pairs: list[tuple[Array, Array]], precise: Array, terms: float, nudge: float
) -> Expectation:
    if not wanted.size:
        return Expectation(wanted)
    # A kernel may add its terms in any order, and its error grows as the root of their number.
    margin = min(max(math.sqrt(terms) / 2, _LEAST_MARGIN), _MOST_MARGIN)
    flat, is_float = wanted.reshape(-1), wanted.dtype.kind in "fc"
    with np.errstate(all="ignore"):
        precise = precise.reshape(-1).astype(wanted.dtype)
        runs = [[each.reshape(-1).astype(wanted.dtype, copy=False) for each in p] for p in pairs]
    bound = np.zeros(flat.size, flat.real.dtype if is_float and flat.itemsize > 2 else np.float32)
    levels = _levels(flat, runs, precise, margin, nudge) if is_float else np.zeros(2 * _EXPONENTS)
    wander = 0.0 if is_float or terms < _FEW_TERMS else _wander_of_counts(flat, runs)

    def usual_bound(values: Array) -> Array:
        """Even a result that does not move, such as a ratio of 1, is rounded on the way."""
        sizes = np.nan_to_num(np.abs(widened(values)), posinf=0)
        if not is_float:
            return np.where(sizes >= 100 * wander, wander, 0)
        return np.asarray(np.maximum(levels[_exponents(values)], margin * nudge / 4 * sizes))

    def study(piece: slice) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            here = flat[piece]
            bound[piece] = allowed = usual_bound(here)
            if is_float:
                bound[piece] = np.maximum(allowed, margin * _smooth(flat, runs, piece))
                allowed = bound[piece] + DEFAULT_ULPS * widened(np.spacing(np.abs(here)))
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


def _wander_of_counts(flat: Array, runs: list[list[Array]]) -> float:
    """Large counts, as in a histogram, gain and lose so many borderline items that none is sure."""
    moved = np.max(
        [np.zeros(flat.size), *(error_of(each, flat) for p in runs for each in p)], axis=0
    )
    slightly = (moved > 0) & (moved <= np.abs(widened(flat)) / 100)
    return float(moved[slightly].max()) if slightly.mean() > 0.1 else 0.0


def _opposed(up: Array, down: Array, wanted: Array) -> Array:
    base = widened(wanted)
    rise, fall = widened(up) - base, widened(down) - base
    return np.asarray((np.sign(rise) * np.conj(np.sign(fall))).real < 0)


def _smooth(flat: Array, runs: list[list[Array]], where: slice) -> Array:
    here = flat[where]
    moved = np.zeros(here.size)
    for up, down in ((a[where], b[where]) for a, b in runs):
        least = np.minimum(error_of(up, here), error_of(down, here))
        moved = np.maximum(moved, np.where(_opposed(up, down, here) & np.isfinite(least), least, 0))
    return moved


def _exponents(values: Array) -> Array:
    """Zero has a place of its own."""
    exponents = np.frexp(np.abs(widened(values)))[1].clip(2 - _EXPONENTS, _EXPONENTS - 1)
    return np.asarray(np.where(values == 0, 0, _EXPONENTS + exponents))


def _levels(
    flat: Array, runs: list[list[Array]], precise: Array, margin: float, nudge: float
) -> Array:
    """The bound for results of each magnitude. One element's movement may be small by chance."""
    some = slice(None, None, max(1, flat.size // _SMALL) | 1)
    with np.errstate(all="ignore"):
        own_error = np.nan_to_num(error_of(precise[some], flat[some]), posinf=0)
        smooth, exponents = _smooth(flat, runs, some), _exponents(flat[some])
    is_finite = np.isfinite(flat[some])
    if not (found := np.unique(exponents[is_finite])).size:
        return np.zeros(2 * _EXPONENTS)
    if (
        all(np.array_equal(each[some], flat[some], equal_nan=True) for p in runs for each in p)
        and not own_error.any()
    ):
        # Nothing could be nudged, as with no input. A typical result's rounding has to serve.
        return np.full(
            2 * _EXPONENTS, margin * nudge / 4 * np.median(np.abs(flat[some][is_finite]))
        )
    spreads = margin * smooth, max(margin, _OWN_ERRORS) * own_error
    typical = [max(np.median(each[exponents == e]) for each in spreads) for e in found]
    if found[0] == 0 and len(found) > 1:  # Exact zeros say nothing about small values.
        return np.array([typical[0], *np.interp(range(1, 2 * _EXPONENTS), found[1:], typical[1:])])
    return np.asarray(np.interp(range(2 * _EXPONENTS), found, typical))


def _slack(values: Array) -> Array:
    """None between two clusters, and all of the range where the values spread over it."""
    with np.errstate(all="ignore"):
        numbers = np.abs(widened(values)) if values.dtype.kind == "c" else widened(values)
        ordered = np.sort(np.where(np.isfinite(numbers), numbers, np.nan), axis=0)
        gaps = np.nan_to_num(np.diff(ordered, axis=0))
        spread = gaps.sum(axis=0)
        if values.dtype.kind in "fc":
            return np.asarray(2 * (spread - gaps.max(axis=0)))
        # A count may lie between two that were seen. The place of a maximum may not.
        is_count = (spread <= np.abs(numbers[0]) / 100) & ((gaps > 0).sum(axis=0) > 1)
        return np.asarray(np.where(is_count, gaps.max(axis=0), 0))
