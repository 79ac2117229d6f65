"""Naming what is wrong with a result."""

import numpy as np

from kernelmatch.base.arrays import Array
from kernelmatch.bench.rig import Guarded, Rig
from kernelmatch.operations.compare import (
    Expectation,
    Mismatch,
    describe_elements,
    differing_bits,
    identical,
)
from kernelmatch.operations.problem import Problem

_IMPRECISE = 0.01
"""Errors below this share of the values look like lost digits rather than a wrong formula."""


class WrongResultError(Exception):
    """An implementation ran, and did something wrong."""

    def __init__(
        self,
        fault: str,
        problem: Problem,
        evidence: Mismatch | str,
        got: Array | None = None,
        advice: str = "",
    ) -> None:
        message = f"{fault}, on {problem.label}: {evidence}"
        super().__init__(f"{message}. {advice}" if advice else message)
        self.fault, self.problem = fault, problem
        self.got = got
        self.mask = evidence.mask if isinstance(evidence, Mismatch) else None


def require_intact(rig: Rig) -> None:
    """Raise if the kernel wrote anywhere but in its output."""
    for guarded in rig.guarded:
        _require_guards(guarded, rig.problem)
    inputs = zip(rig.guarded[1:], rig.read_inputs(), rig.problem.arrays, strict=True)
    for guarded, now, before in inputs:
        if not identical(now, before):
            changed = np.flatnonzero(differing_bits(now, before))
            evidence = describe_elements(now, Expectation(before), changed)
            raise WrongResultError(f"changed {guarded.name}", rig.problem, evidence)


def _require_guards(guarded: Guarded, problem: Problem) -> None:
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


def name_wrong_values(mismatch: Mismatch) -> str:
    """From the kind of error and where it lies."""
    if mismatch.misplaced:
        kind = "NaN or infinity misplaced"
    elif np.asarray(mismatch.got).dtype.kind in "fc" and (
        mismatch.largest_relative_error < _IMPRECISE
    ):
        kind = "precision below the stated tolerance"
    else:
        kind = "one wrong element" if mismatch.count == 1 else "wrong values"
    return kind + locate(mismatch.mask)


def locate(mask: Array) -> str:
    flat, count = mask.reshape(-1), int(np.count_nonzero(mask))
    if count > flat.size // 2:
        return ""
    on_border = mask.ndim >= 2 and min(mask.shape[-2:]) > 4 and not mask[..., 1:-1, 1:-1].any()
    if flat[-count:].all():
        return " in the tail" + (", on the border" if on_border else "")
    return " on the border" if on_border else ""
