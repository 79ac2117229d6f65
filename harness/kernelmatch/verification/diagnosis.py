"""Turns a wrong result into a message that names the fault, the evidence and the likely fix."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.verification.compare import (
    Expectation,
    Mismatch,
    absolute_error,
    at_least_float64,
    differing_bits,
    identical,
    mismatch_at,
)
from kernelmatch.verification.guarded_buffers import GuardedArray, GuardedBuffers
from kernelmatch.verification.previews import difference_png, preview_png
from kernelmatch.verification.problem import Problem
from kernelmatch.verification.subnormals import flush_subnormals, has_subnormals

_ROUNDING_EPSILONS = 64
_MAX_ROUNDING_ERROR = 0.01
_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


class WrongResultError(Exception):
    """An implementation ran, but failed a check."""

    def __init__(
        self,
        fault: str,
        problem: Problem,
        evidence: Mismatch | str,
        got: Sequence[Array] | None = None,
        advice: str = "",
    ) -> None:
        mismatch = evidence if isinstance(evidence, Mismatch) else None
        index = mismatch.result_index if mismatch else 0
        if got is not None and len(got) > 1:
            evidence = f"in {problem.signature.results[index].name}, {evidence}"
        message = f"{fault}, on {problem.label}: {evidence}"
        super().__init__(f"{message}. {advice}" if advice else message)
        self.fault = fault
        self.wanted = problem.expectations[index].wanted
        self.got = None if got is None else got[index]
        self.mask = mismatch.mask if mismatch else None


@contextmanager
def wrong_results_as_failures() -> Iterator[None]:
    """Turn a WrongResultError into a failure with pictures, which a worker can send back."""
    try:
        yield
    except WrongResultError as wrong:
        result = "" if wrong.got is None else preview_png(wrong.got, wrong.wanted)
        difference = "" if wrong.mask is None else difference_png(wrong.mask)
        failure = Failure("wrong", str(wrong), "", "", wrong.fault, result, difference)
        raise WorkerError(failure) from None


def require_no_stray_writes(buffers: GuardedBuffers) -> None:
    """Raise if the kernel wrote to a guard band, or to an input that it may not update."""
    for guarded in reversed(buffers.guarded_arrays):
        _require_intact_guard_bands(guarded, buffers.problem)
    for index, current in buffers.read_inputs():
        original = buffers.problem.arrays[index]
        if not identical(current, original):
            changed = np.flatnonzero(differing_bits(current, original))
            evidence = mismatch_at(current, Expectation(original), changed)
            fault = f"changed input {buffers.signature.inputs[index].name}"
            advice = "Work on a copy: it may write only to the inputs that the reference `updates`"
            raise WrongResultError(fault, buffers.problem, evidence, advice=advice)


def _require_intact_guard_bands(guarded: GuardedArray, problem: Problem) -> None:
    bands = guarded.read_guard_bands()
    for side, where in ((1, "past the end of"), (0, "before the start of")):
        if np.array_equal(bands[side], guarded.pattern[side]):
            continue
        current = bands[side].view(guarded.dtype)
        original = guarded.pattern[side].view(guarded.dtype)
        changed = np.flatnonzero(differing_bits(current, original))
        furthest = changed[-1] if side else changed[0]
        distance = furthest + 1 if side else current.size - furthest
        raise WrongResultError(
            f"wrote {where} {guarded.name}",
            problem,
            f"{changed.size} elements; worst {distance} out of bounds: got {current[furthest]!s}, "
            f"wanted the guard's {original[furthest]!s}, bound 0",
            advice="Check the index against the size",
        )


def wrong_values_error(
    problem: Problem, mismatch: Mismatch, got: Sequence[Array], when: str = ""
) -> WrongResultError:
    """Return an error that names the fault from the size and position of the wrong values."""
    index = mismatch.result_index
    expectation = problem.expectations[index]
    wanted = expectation.wanted[mismatch.mask]
    if np.array_equal(got[index][mismatch.mask], flush_subnormals(wanted)):
        fault = f"subnormal results flushed to zero{when}"
        advice = f"If zero will do for them, atol={2 * np.abs(wanted).max():.1g} would pass here"
        return WrongResultError(fault, problem, mismatch, got, advice)
    advice = ""
    if mismatch.non_finite_count:
        kind = "NaN or infinity misplaced"
    elif tolerance := _tolerance_that_passes(problem, got[index], expectation.wanted):
        advice = f"If rounding explains that, {tolerance} would pass here"
        if expectation.is_measured:
            kind = "precision below the measured tolerance"
        else:
            kind = "precision below the stated tolerance"
            advice += '; or try tolerance="measured"'
    else:
        kind = "one wrong element" if mismatch.count == 1 else "wrong values"
    if not advice and any(map(has_subnormals, problem.arrays)):
        advice = "The inputs hold subnormal numbers, which some libraries take for zero"
    if expectation.is_estimated and not advice:
        advice = "The tolerance is an estimate from smaller calls; if it is too tight, state one"
    fault = kind + describe_location(mismatch.mask) + when
    return WrongResultError(fault, problem, mismatch, got, advice)


def _tolerance_that_passes(problem: Problem, got: Array, wanted: Array) -> str:
    """Return a tolerance such as "rtol=2e-06", or "" if rounding cannot explain the errors.

    The rounding may have been in the result's own precision, or in float32.
    """
    if got.dtype.kind not in "fc":
        return ""
    is_finite = np.isfinite(got) & np.isfinite(wanted)
    errors = absolute_error(got[is_finite], wanted[is_finite])
    magnitudes = np.abs(at_least_float64(wanted[is_finite]))
    typical = float(np.median(magnitudes[magnitudes > 0])) if magnitudes.any() else 0.0
    # A sum's error grows as the square root of the number of its terms.
    terms = max([1, *(array.size // got.size for array in problem.arrays)])
    epsilon = max(float(np.finfo(got.dtype).eps), _FLOAT32_EPSILON)
    limit = min(epsilon * max(_ROUNDING_EPSILONS, 4 * math.sqrt(terms)), _MAX_ROUNDING_ERROR)
    with np.errstate(all="ignore"):
        rtol_alone = np.where(errors > 0, errors / magnitudes, 0).max()
        rtol_with_atol = np.where(errors > 0, errors / (magnitudes + typical), 0).max()
    if rtol_with_atol > limit:
        return ""
    if rtol_alone > limit:
        return f"rtol={2 * rtol_with_atol:.1g}, atol={2 * rtol_with_atol * typical:.1g}"
    return f"rtol={2 * rtol_alone:.1g}"


def describe_location(mask: Array) -> str:
    """Return a phrase such as " in the tail" for where the wrong elements are, or else ""."""
    flat, count = mask.reshape(-1), int(np.count_nonzero(mask))
    if count > flat.size // 2:
        return ""
    on_border = mask.ndim >= 2 and min(mask.shape[-2:]) > 4 and not mask[..., 1:-1, 1:-1].any()
    if flat[-count:].all():
        return " in the tail, on the border" if on_border else " in the tail"
    return " on the border" if on_border else ""
