"""Runs a reference again on slightly moved inputs and in more precision, to see how it responds."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.parallel import map_slices
from kernelmatch.core.randomness.converted_draws import converting_draws

Results = tuple[Array, ...]
Reference = Callable[[Sequence[Array], Mapping[str, Any]], Results]
UpAndDown = tuple[Array, Array]
"""A result for inputs that were moved up, and for inputs moved down by the same amounts."""

NUDGE_EPSILONS = 8
"""This is well above a kernel's own rounding, so whatever that could flip does flip."""
LONG_SUM_TERMS = 100
"""An element with this many inputs or more counts as a long sum."""
MAX_PLAUSIBLE_ERROR = 1e-3
"""An error above this share of a typical result comes from a threshold, and not from rounding."""

_MAX_NUDGE = 2e-3
_STEP = 2.0**-30
"""This moves float64 intermediates by many ULPs, while its square is too small to show."""
_STEPPED_PAIRS = 2
_CHUNK_ELEMENTS = 1 << 17
_SMALL_ELEMENTS = 1 << 18
_RANDOM_PAIRS_IF_SMALL = 8
_RANDOM_PAIRS_IF_LARGE = 3
_DOUBLES = (np.float64, np.complex128)


class Reruns(NamedTuple):
    """What the reruns gave for one result. Each array is flat, and in that result's dtype."""

    nudged: Sequence[UpAndDown]
    """These come from inputs that were moved by a few epsilons."""
    stepped: Sequence[UpAndDown]
    """These come from inputs that were moved by about 1e-9. Only float64 problems have them."""
    precise: Array
    """This comes from a run in more precision, or else it is the result itself."""
    nudge: float
    """The relative size of the largest nudge."""
    terms: float
    """About how many input elements go into one element of the result."""

    def at(self, where: Array | slice) -> "Reruns":
        return self.map(lambda result: result[where])

    def map(self, convert: Callable[[Array], Array]) -> "Reruns":
        return self._replace(
            nudged=[(convert(up), convert(down)) for up, down in self.nudged],
            stepped=[(convert(up), convert(down)) for up, down in self.stepped],
            precise=convert(self.precise),
        )


def rerun_reference(
    reference: Reference,
    long_reference: Reference,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    wanted: Results,
    draws: bool = False,
    is_dear: bool = False,
) -> Iterator[Reruns]:
    """Yield the reruns of each result in `wanted`. If a call `is_dear`, there are fewer."""
    runner = _Rerunner(reference, arrays, parameters, wanted)
    nudge = min(NUDGE_EPSILONS * float(np.finfo(runner.precision).eps), _MAX_NUDGE)
    terms = runner.estimate_terms()
    precise = runner.in_more_precision(long_reference, terms, draws) or wanted
    nudged = runner.moved_by(nudge, max_pairs=1 + _RANDOM_PAIRS_IF_LARGE if is_dear else None)
    needs_steps = runner.precision.type in _DOUBLES and any(map(_is_float, wanted))
    stepped = runner.moved_by(_STEP, max_pairs=_STEPPED_PAIRS) if needs_steps else []

    def flat(results: Results, index: int) -> Array:
        # Integers that were nudged as floats and came through would be truncated, as 0.99 is to 0.
        if _is_float(results[index]) and not _is_float(wanted[index]):
            results = wanted
        with np.errstate(all="ignore"):
            return results[index].reshape(-1).astype(wanted[index].dtype, copy=False)

    for index in range(len(wanted)):
        yield Reruns(
            nudged=[(flat(up, index), flat(down, index)) for up, down in nudged],
            stepped=[(flat(up, index), flat(down, index)) for up, down in stepped],
            precise=flat(precise, index),
            nudge=nudge,
            terms=terms[index],
        )


class _Rerunner:
    """Runs a reference on changed copies of one problem's inputs."""

    def __init__(
        self,
        reference: Reference,
        arrays: Sequence[Array],
        parameters: Mapping[str, Any],
        wanted: Results,
    ) -> None:
        self._reference = reference
        self._arrays = arrays
        self._parameters = parameters
        self._wanted = wanted
        float_dtypes = [array.dtype for array in (*arrays, *wanted) if _is_float(array)]
        self.precision: np.dtype[Any] = min(
            [*float_dtypes, np.dtype(float)], key=lambda dtype: np.finfo(dtype).nmant
        )
        """The least precise float dtype among the inputs and results."""
        self._has_float_inputs = any(map(_is_float, arrays))
        if float_dtypes and not self._has_float_inputs:
            # Counts that the reference turns into floats can be nudged. Indices make it raise.
            as_floats = [array.astype(self.precision) for array in arrays]
            if self._try(reference, as_floats, parameters):
                self._arrays = as_floats

    def _try(
        self, reference: Reference, arrays: Sequence[Array], parameters: Mapping[str, Any]
    ) -> Results | None:
        """Return None if it raises or gives other shapes, since such a run tells nothing."""
        with suppress(Exception):
            results = reference(arrays, parameters)
            if [result.shape for result in results] == [result.shape for result in self._wanted]:
                return results
        return None

    def estimate_terms(self) -> list[float]:
        """Return each result's `terms`, from how much of it a few changed inputs affect."""
        elements = sum(array.size for array in self._arrays)
        share = min(0.25, max(1 / 512, 32 / max(1, elements)))
        # If there are no inputs, any random draws stand in for them.
        enlarged = _with_some_enlarged(self._arrays, share)
        with converting_draws(lambda d: d if enlarged else _with_some_enlarged([d], share)[0]):
            changed = self._try(self._reference, enlarged, self._parameters)
        lengths = [length for array in self._arrays for length in array.shape] or [_SMALL_ELEMENTS]
        estimates: list[float] = []
        for index, result in enumerate(self._wanted):
            size_ratios = (array.size // max(1, result.size) for array in self._arrays)
            max_terms = max([1, *lengths, *size_ratios])
            affected = float(np.mean(changed[index] != result)) if changed and result.size else 0.0
            if 0 < affected < 0.9:
                estimates.append(min(max_terms, -math.log1p(-affected) / share))
            else:
                estimates.append(max_terms)
        return estimates

    def in_more_precision(
        self, long_reference: Reference, terms: Sequence[float], draws: bool
    ) -> Results | None:
        """Return the results in long double or else in float64, or None if neither gains any."""
        # The results decide, since narrower inputs may be cast to float64 before they cancel.
        gives_doubles = any(result.dtype.type in _DOUBLES for result in self._wanted)
        use_long_double = gives_doubles and _can_afford_long_double(self._wanted, terms)
        if use_long_double and (precise := self._in_long_double(long_reference, draws)):
            return precise
        wide = None if self.precision.type in _DOUBLES else _widened(self._arrays, np.float64)
        if not (wide or (draws and self.precision.type not in _DOUBLES)):
            return None
        with converting_draws(lambda drawn: (_widened([drawn], np.float64) or [drawn])[0]):
            return self._try(self._reference, wide or self._arrays, self._parameters)

    def _in_long_double(self, long_reference: Reference, draws: bool) -> Results | None:
        if not ((wide := _widened(self._arrays, np.longdouble)) or draws):
            return None
        # A reference that checks the types of its arrays may refuse those of `long_reference`.
        for reference in (long_reference, self._reference):
            if precise := self._try(reference, wide or self._arrays, self._parameters):
                return _rounded_if_plausible(precise, self._wanted)
        return None

    def moved_by(
        self, amount: float, max_pairs: int | None = None
    ) -> list[tuple[Results, Results]]:
        """Return pairs of results, for inputs moved up and down by at most this share."""
        pairs = []
        for pair, directions in enumerate(islice(_directions(self._arrays), max_pairs)):
            with converting_draws(_nudging(amount, pair)):
                up = self._moved(directions, amount)
            with converting_draws(_nudging(-amount, pair)):
                down = self._moved(directions, -amount)
            if up and down:
                pairs.append((up, down))
        return pairs

    def _moved(self, directions: Sequence[Array | float], amount: float) -> Results | None:
        arrays = [
            _moved_array(array, direction, amount) if _is_float(array) else array
            for array, direction in zip(self._arrays, directions, strict=True)
        ]
        parameters = dict(self._parameters)
        if not self._has_float_inputs:
            parameters |= {
                k: v * (1 + amount) for k, v in parameters.items() if isinstance(v, float)
            }
        return self._try(self._reference, arrays, parameters)


def _moved_array(array: Array, direction: Array | float, amount: float) -> Array:
    """Work in chunks, so that the temporary arrays are small."""
    moved, values = np.empty(array.shape, array.dtype), array.reshape(-1)

    @np.errstate(all="ignore")
    def move(chunk: slice) -> None:
        old = values[chunk]
        factor = direction if isinstance(direction, float) else direction.reshape(-1)[chunk]
        moved.reshape(-1)[chunk] = np.where(np.isfinite(old), old + old * (amount * factor), old)

    map_slices(move, array.size, _CHUNK_ELEMENTS)
    return moved


def _nudging(amount: float, pair: int) -> Callable[[Array], Array]:
    """Return what moves each random draw of a rerun, as `_directions` does the inputs."""
    rng = np.random.default_rng(pair)

    def nudge(drawn: Array) -> Array:
        if not _is_float(drawn):
            return drawn
        offsets = rng.random(drawn.shape, np.float32) - 0.5
        direction = offsets + np.copysign(0.5, offsets) if pair else 1.0
        return np.asarray(drawn + drawn * (amount * direction), drawn.dtype)

    return nudge


def _is_float(array: Array) -> bool:
    return array.dtype.kind in "fc"


def _directions(arrays: Sequence[Array]) -> Iterator[list[Array | float]]:
    """Yield, for each pair of reruns, the factors by which each input's elements are moved.

    The first moves all of them the same way, because random nudges cancel out in a long sum. The
    others have a random sign, and a size from 0.5 to 1.
    """
    yield [1.0] * len(arrays)
    elements = sum(array.size for array in arrays)
    if not elements:
        return
    rng, half = np.random.default_rng(0), np.float32(0.5)
    for _ in range(
        _RANDOM_PAIRS_IF_SMALL if elements <= _SMALL_ELEMENTS else _RANDOM_PAIRS_IF_LARGE
    ):
        draws = (rng.random(array.shape, np.float32) - half for array in arrays)
        yield [draw + np.copysign(half, draw) for draw in draws]


def _with_some_enlarged(arrays: Sequence[Array], share: float) -> list[Array]:
    """Return the arrays with a random share of their floats multiplied by 1.5."""
    rng = np.random.default_rng(1)

    def enlarge_some(array: Array) -> Array:
        return np.where(rng.random(array.shape, np.float32) < share, 1.5 * array, array)

    with np.errstate(all="ignore"):
        return [enlarge_some(array) if _is_float(array) else array for array in arrays]


def _widened(arrays: Sequence[Array], min_dtype: type[np.floating[Any]]) -> list[Array] | None:
    """Return None if no array would gain precision, as where a long double is a float64."""
    dtypes = [np.result_type(a, min_dtype) if _is_float(a) else a.dtype for a in arrays]
    pairs = list(zip(arrays, dtypes, strict=True))
    if all(array.itemsize == dtype.itemsize for array, dtype in pairs):
        return None
    return [array.astype(dtype, copy=False) for array, dtype in pairs]


def _can_afford_long_double(wanted: Results, terms: Sequence[float]) -> bool:
    """Long doubles get no BLAS, so a matrix product would take a thousand times as long.

    Whole numbers, as from `sign(a @ b)`, change too seldom to tell how many terms they have.
    """
    return max(terms) < LONG_SUM_TERMS and any(
        (np.abs(result - np.rint(result)) > 0).any() for result in wanted if _is_float(result)
    )


@np.errstate(all="ignore")
def _rounded_if_plausible(precise: Results, wanted: Results) -> Results | None:
    """Compiled code that expects float64 may read long doubles as nonsense, and raise nothing."""
    pairs = zip(precise, wanted, strict=True)
    rounded = tuple(rerun.astype(result.dtype) for rerun, result in pairs)
    for rerun, result in zip(rounded, wanted, strict=True):
        if _is_float(result) and (is_finite := np.isfinite(result)).any():
            values = result[is_finite]
            errors = np.abs(rerun[is_finite] - values)
            if np.mean(errors <= MAX_PLAUSIBLE_ERROR * np.abs(values).max()) < 0.5:
                return None
    return rounded
