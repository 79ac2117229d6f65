"""Detects when a kernel that does nothing would pass, through a loose tolerance or weak data."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.verification.compare import Expectation, at_least_float64, would_pass
from kernelmatch.verification.problem import (
    MAX_UNCHECKED_SHARE,
    Problem,
    describe_tolerance,
    solve_with_parameters,
)
from kernelmatch.verification.step_counts import most_steps, step_counts_in

# There is a caution if more elements than both of these sit on a threshold or a tie.
_MAX_THRESHOLD_SHARE = 0.01
_MAX_THRESHOLD_COUNT = 10


class LooseToleranceError(KernelmatchError):
    """An operation's tolerance is so loose that a kernel that does nothing would pass."""


def refuse_loose_tolerance(operation: Operation, problem: Problem) -> None:
    """Raise LooseToleranceError if zeros or an unchanged input pass without being the answer."""
    if not (passing := _passing_if_too_loose(operation, problem)):
        return
    # A few short steps may change less than the tolerance, and all of them far more.
    full_counts = step_counts_in(operation, operation.defaults)
    if most_steps(operation, full_counts) > most_steps(operation, problem.parameters):
        parameters = {**problem.parameters, **full_counts}
        longer = solve_with_parameters(operation, problem.label, problem.arrays, parameters)
        if not _passing_if_too_loose(operation, longer):
            return
    index = next(index for index, description in enumerate(passing) if description)
    where = f" as {problem.signature.results[index].name}" if len(passing) > 1 else ""
    advice = _advice(operation, problem, problem.expectations[index])
    raise LooseToleranceError(
        f"the tolerance of {operation.name} ({describe_tolerance(operation, problem)}) is so loose "
        f"that {passing[index]} would pass{where} on {problem.label}; {advice}"
    )


def _passing_if_too_loose(operation: Operation, problem: Problem) -> list[str | None]:
    """Return the trivial result that passes for each result, or nothing if too few of them do."""
    passing = [
        _passing_trivial_result(operation, problem, expectation)
        for expectation in problem.expectations
    ]
    # One of several numbers may well be near zero, and a measured bound cannot be tightened.
    is_lenient = problem.signature.returns_scalars or operation.has_measured_tolerance
    return passing if (all(passing) if is_lenient else any(passing)) else []


def weak_data_cautions(problem: Problem) -> Iterator[str]:
    """Yield what a reader must know before trusting an `ok` on this data."""
    if problem.unchecked_share > MAX_UNCHECKED_SHARE:  # That has a caution of its own.
        return
    if problem.signature.returns_scalars:
        zeros = [np.zeros_like(expectation.wanted) for expectation in problem.expectations]
        if not problem.accepts(zeros):
            return
    for spec, expectation in zip(problem.signature.results, problem.expectations, strict=True):
        subject = f"the result {spec.name}" if len(problem.expectations) > 1 else "the result"
        wanted = expectation.wanted
        for description, result in _trivial_results(problem, wanted):
            if would_pass(result, expectation):
                is_equal = would_pass(result, Expectation(wanted))
                relation = "equals" if is_equal else "is within the tolerance of"
                yield (
                    f"On this data {subject} {relation} {description}, so it cannot tell a kernel "
                    "from one that does nothing. Use inputs that the operation changes."
                )
                break
        on_threshold = expectation.alternatives.indices.size if expectation.alternatives else 0
        if on_threshold > max(_MAX_THRESHOLD_COUNT, _MAX_THRESHOLD_SHARE * wanted.size):
            caution = (
                f"{on_threshold / wanted.size:.0%} of {subject} sits on a "
                "threshold or a tie, where either value passes. State a tolerance to test those."
            )
            # Chaos in a loop that has no step count looks like this too.
            if wanted.dtype.kind in "fc" and on_threshold > wanted.size / 2:
                caution += " If a loop is chaotic, make its count a parameter."
            yield caution


def _trivial_results(problem: Problem, wanted: Array) -> Iterator[tuple[str, Array]]:
    """Yield each result that takes no work to make, after its description."""
    yield "all zeros", np.zeros(wanted.shape, wanted.dtype)
    for spec, array in zip(problem.signature.inputs, problem.arrays, strict=True):
        if array.shape == wanted.shape and (array.dtype.kind != "c" or wanted.dtype.kind == "c"):
            with np.errstate(all="ignore"):
                converted = array.astype(wanted.dtype, copy=False)
            yield f"the unchanged input {spec.name}", converted


def _passing_trivial_result(
    operation: Operation, problem: Problem, expectation: Expectation
) -> str | None:
    """Return the description of a trivial result that passes without being the answer."""
    wanted = expectation.wanted
    is_data = _is_data(operation, wanted)
    stated = replace(expectation, nodata=None)
    exact = Expectation(wanted, wanted_if_flushed=expectation.wanted_if_flushed)
    for description, result in _trivial_results(problem, wanted):
        # NaN at a border would fail any tolerance, and so hide that the numbers go unchecked.
        result = np.where(is_data, result, wanted)
        if would_pass(result, stated) and not would_pass(result, exact):
            return description
    return None


def _is_data(operation: Operation, wanted: Array) -> Array:
    """Return a mask of the elements that are finite, and are not the nodata value."""
    is_valid = operation.nodata is None or wanted != operation.nodata
    return np.asarray(np.isfinite(wanted) & is_valid)


def _advice(operation: Operation, problem: Problem, expectation: Expectation) -> str:
    if operation.has_measured_tolerance:
        return "rounding decides the result, so use calmer inputs or state a tolerance"
    if not operation.stages:
        if not _passing_trivial_result(operation, problem, replace(expectation, atol=0.0)):
            wanted = expectation.wanted
            largest = np.abs(at_least_float64(wanted[_is_data(operation, wanted)])).max()
            return f"lower atol, since the result is at most {largest:.2g} in size"
        if operation.rtol:
            return "lower rtol, or use inputs that the operation changes more"
    return "tighten it, or generate inputs whose results are larger"
