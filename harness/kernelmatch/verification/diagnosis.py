"""Naming what is wrong with a result."""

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
    describe_elements,
    differing_bits,
    identical,
)
from kernelmatch.verification.guarded_buffers import GuardedArray, GuardedBuffers
from kernelmatch.verification.previews import difference_png, preview_png
from kernelmatch.verification.problem import Problem
from kernelmatch.verification.subnormals import flush_subnormals, has_subnormals

_ROUNDING_EPSILONS = 64
_SINGLE = float(np.finfo(np.float32).eps)


class WrongResultError(Exception):
    """An implementation ran, and did something wrong."""

    def __init__(
        self,
        fault: str,
        problem: Problem,
        evidence: Mismatch | str,
        got: Sequence[Array] | None = None,
        advice: str = "",
    ) -> None:
        found = evidence if isinstance(evidence, Mismatch) else None
        place = found.result if found else 0
        if got is not None and len(got) > 1:
            evidence = f"in {problem.signature.results[place].name}, {evidence}"
        message = f"{fault}, on {problem.label}: {evidence}"
        super().__init__(f"{message}. {advice}" if advice else message)
        self.fault, self.wanted = fault, problem.expectations[place].wanted
        self.got = None if got is None else got[place]
        self.mask = found.mask if found else None


def require_no_stray_writes(rig: GuardedBuffers) -> None:
    """Raise if the kernel wrote anywhere but in its results."""
    for guarded in reversed(rig.guarded_arrays):
        _require_guards(guarded, rig.problem)
    for place, now in rig.read_inputs():
        if not identical(now, before := rig.problem.arrays[place]):
            changed = np.flatnonzero(differing_bits(now, before))
            evidence = describe_elements(now, Expectation(before), changed)
            fault = f"changed input {rig.signature.inputs[place].name}"
            advice = "A kernel may write only to the inputs that the operation `updates`"
            raise WrongResultError(fault, rig.problem, evidence, advice=advice)


def _require_guards(guarded: GuardedArray, problem: Problem) -> None:
    found = guarded.guards()
    for side, place in ((1, "past the end of"), (0, "before the start of")):
        if np.array_equal(found[side], guarded.pattern[side]):
            continue
        now, before = (band[side].view(guarded.dtype) for band in (found, guarded.pattern))
        hit = np.flatnonzero(differing_bits(now, before))
        furthest = hit[-1] if side else hit[0]
        distance = furthest + 1 if side else now.size - furthest
        raise WrongResultError(
            f"wrote {place} {guarded.name}",
            problem,
            f"{hit.size} elements; worst {distance} out of bounds: got {now[furthest]!s}, "
            f"wanted the guard's {before[furthest]!s}, bound 0",
            advice="Check the index against the size",
        )


def wrong_values_error(
    problem: Problem, mismatch: Mismatch, got: Sequence[Array], when: str = ""
) -> WrongResultError:
    """Named from the kind of error and where it lies."""
    wanted = problem.expectations[mismatch.result].wanted[mismatch.mask]
    if np.array_equal(got[mismatch.result][mismatch.mask], flush_subnormals(wanted)):
        fault = f"subnormal results flushed to zero{when}"
        advice = f"If zero will do for them, atol={2 * np.abs(wanted).max():.1g} would pass here"
        return WrongResultError(fault, problem, mismatch, got, advice)
    advice = "" if mismatch.misplaced else _tolerance_for(problem, got, mismatch.result)
    if mismatch.misplaced:
        kind = "NaN or infinity misplaced"
    elif advice:
        is_measured = problem.expectations[mismatch.result].is_measured
        kind = f"precision below the {'measured' if is_measured else 'stated'} tolerance"
        advice += "" if is_measured else '; or try tolerance="measured"'
    else:
        kind = "one wrong element" if mismatch.count == 1 else "wrong values"
    if not advice and any(map(has_subnormals, problem.arrays)):
        advice = "The inputs hold subnormal numbers, which some libraries take for zero"
    return WrongResultError(
        kind + describe_location(mismatch.mask) + when, problem, mismatch, got, advice
    )


def _tolerance_for(problem: Problem, results: Sequence[Array], place: int) -> str:
    """Empty unless rounding could explain the errors, in the result's precision or in float32."""
    got, wanted = results[place], problem.expectations[place].wanted
    if got.dtype.kind not in "fc":
        return ""
    finite = np.isfinite(got) & np.isfinite(wanted)
    errors, sizes = (
        absolute_error(got[finite], wanted[finite]),
        np.abs(at_least_float64(wanted[finite])),
    )
    typical = float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
    # A sum's error grows as the root of the number of its terms.
    terms = max([1, *(each.size // got.size for each in problem.arrays)])
    epsilon = max(float(np.finfo(got.dtype).eps), _SINGLE)
    limit = min(epsilon * max(_ROUNDING_EPSILONS, 4 * math.sqrt(terms)), 0.01)
    with np.errstate(all="ignore"):
        relative = np.where(errors > 0, errors / sizes, 0).max()
        mixed = np.where(errors > 0, errors / (sizes + typical), 0).max()
    if mixed > limit:
        return ""
    terms_text = f"rtol={2 * relative:.1g}"
    if relative > limit:
        terms_text = f"rtol={2 * mixed:.1g}, atol={2 * mixed * typical:.1g}"
    return f"If rounding explains that, {terms_text} would pass here"


def describe_location(mask: Array) -> str:
    flat, count = mask.reshape(-1), int(np.count_nonzero(mask))
    if count > flat.size // 2:
        return ""
    on_border = mask.ndim >= 2 and min(mask.shape[-2:]) > 4 and not mask[..., 1:-1, 1:-1].any()
    if flat[-count:].all():
        return " in the tail" + (", on the border" if on_border else "")
    return " on the border" if on_border else ""


@contextmanager
def wrong_results_as_failures() -> Iterator[None]:
    """Turn a wrong result into plain data, with its pictures."""
    try:
        yield
    except WrongResultError as wrong:
        result = "" if wrong.got is None else preview_png(wrong.got, wrong.wanted)
        difference = "" if wrong.mask is None else difference_png(wrong.mask)
        failure = Failure("wrong", str(wrong), "", "", wrong.fault, result, difference)
        raise WorkerError(failure) from None
