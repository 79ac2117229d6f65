"""Makes the shorter and smaller problems that go with a long or slow one.

The full problem's tolerance may be wide, or only an estimate. Theirs are tight, so they catch the
faults that depend on the real size, and those that take many steps to show.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from kernelmatch.core.definitions import Operation
from kernelmatch.core.text import join_names
from kernelmatch.core.units import format_size
from kernelmatch.verification import problem as problems
from kernelmatch.verification.cheap_calls import STEP_FACTOR, Resizer, cheap_calls
from kernelmatch.verification.problem import MAX_UNCHECKED_SHARE, Problem, solve_with_parameters
from kernelmatch.verification.step_counts import (
    describe_steps,
    label_with_steps,
    most_steps,
    with_at_most,
)

_SHORT_STEP_LIMITS = (1, 2, 5)
_MAX_REPEATED_SECONDS = 0.03
"""A longer call gets an estimated tolerance, since there are several of these problems."""


class RelatedProblems(NamedTuple):
    """The problems that go with a workload, and what its report must say of the checks."""

    problems: tuple[Problem, ...]
    notes: tuple[str, ...]
    unchecked: str
    """It says what could not be checked and what was, or is empty if all of the result was."""


def related_problems(
    operation: Operation, full: Problem, resizer: Resizer | None = None
) -> RelatedProblems:
    shorter = [*_short_problems(operation, full, resizer)]
    smaller: list[Problem] = []
    notes = []
    if not full.is_slow:
        shorter += _longest_checked(operation, full, full.label)
    elif calls := cheap_calls(
        operation, full.arrays, full.parameters, full.reference_seconds, resizer
    ):
        call = calls[-1]
        label = f"inputs of size {format_size(call.size)}" if call.size else full.label
        with_steps = label_with_steps(label, operation, call.parameters)
        small = solve_with_parameters(operation, with_steps, call.arrays, call.parameters)
        checked = [small, *_longest_checked(operation, small, label)]
        (smaller if call.size else shorter).extend(checked)
        basis = f"calls of size {format_size(call.size)}" if call.size else "shorter calls"
        notes.append(f"the reference is slow, so the tolerance was estimated from {basis}")
    else:
        notes.append(
            "the reference is slow and takes no smaller input, so the tolerance was not measured: "
            "floats must keep two thirds of their digits, and integers must be exact"
        )
    return RelatedProblems(
        (*shorter, *smaller),
        tuple(notes) if operation.has_measured_tolerance else (),
        _describe_unchecked(operation, full, shorter, smaller),
    )


def _short_problems(
    operation: Operation, full: Problem, resizer: Resizer | None
) -> Iterator[Problem]:
    """Yield the real data with a few steps, as long as such a call is not slow itself."""
    full_steps = most_steps(operation, full.parameters)
    seconds_per_step = full.reference_seconds / max(1, full_steps)
    slow_seconds = math.inf if operation.known_shape_rule else _MAX_REPEATED_SECONDS
    for steps in _SHORT_STEP_LIMITS:
        is_slow = steps * seconds_per_step > problems.SLOW_CALL_SECONDS
        if steps >= full_steps or (full.is_slow and is_slow):
            return
        if problem := _with_steps(operation, full, full.label, steps, resizer, slow_seconds):
            yield problem
            if problem.reference_seconds > problems.SLOW_CALL_SECONDS:  # Its time is not in steps.
                return


def _longest_checked(operation: Operation, problem: Problem, label: str) -> list[Problem]:
    """If rounding hides much of the result, return the problem with too few steps for that."""
    steps = most_steps(operation, problem.parameters)
    if problem.unchecked_share > MAX_UNCHECKED_SHARE:
        while (steps := steps // STEP_FACTOR) > max(_SHORT_STEP_LIMITS):
            shorter = _with_steps(operation, problem, label, steps)
            if shorter and shorter.unchecked_share <= MAX_UNCHECKED_SHARE:
                return [shorter]
    return []


def _with_steps(
    operation: Operation,
    problem: Problem,
    label: str,
    steps: int,
    resizer: Resizer | None = None,
    slow_seconds: float = math.inf,
) -> Problem | None:
    """Return the problem with at most this many steps, or None if the reference refuses them."""
    parameters = with_at_most(operation, problem.parameters, steps)
    with suppress(Exception):
        shorter = solve_with_parameters(
            operation,
            label_with_steps(label, operation, parameters),
            problem.arrays,
            parameters,
            resizer=resizer,
            slow_seconds=slow_seconds,
        )
        return None if shorter.is_empty else shorter
    return None


def _describe_unchecked(
    operation: Operation, full: Problem, shorter: list[Problem], smaller: list[Problem]
) -> str:
    if full.unchecked_share <= MAX_UNCHECKED_SHARE:
        return ""
    shorter, smaller = (
        [problem for problem in group if problem.unchecked_share <= MAX_UNCHECKED_SHARE]
        for group in (shorter, smaller)
    )
    checked = [problem.label for problem in smaller]
    if counts := [describe_steps(operation, problem.parameters) for problem in shorter]:
        checked.insert(0, f"this data with {join_names(counts, 9)}")
    if not operation.known_shape_rule:
        checked.append("the probes")
    steps = describe_steps(operation, full.parameters)
    subject = f"The full count, {steps}," if steps else "The full size"
    instead = (
        f"Results were checked on {'; on '.join(checked)}." if checked else "Nothing else was."
    )
    shares = [expectation.unchecked_share for expectation in full.expectations]
    name = full.signature.results[shares.index(max(shares))].name
    extent = "" if max(shares) > 0.5 else " in every element"
    return (
        f"{subject} could not be checked{extent}: rounding grows until {max(shares):.0%} of "
        f"{name if len(shares) > 1 else 'the result'} would pass with any likely value. {instead}"
    )
