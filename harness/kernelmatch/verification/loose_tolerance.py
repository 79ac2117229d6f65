"""Whether a kernel that does nothing could pass: by the tolerance's fault, or by the data's."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.verification.compare import Expectation, at_least_float64, would_pass
from kernelmatch.verification.problem import Problem, describe_tolerance

_MANY_RESTLESS, _FEW_RESTLESS = 0.01, 10


class LooseToleranceError(KernelmatchError):
    """A kernel that does nothing would pass."""


def _idle_results(problem: Problem, wanted: Array) -> Iterator[tuple[str, Array]]:
    yield "all zeros", np.zeros(wanted.shape, wanted.dtype)
    for spec, array in zip(problem.signature.inputs, problem.arrays, strict=True):
        if array.shape == wanted.shape and (array.dtype.kind != "c" or wanted.dtype.kind == "c"):
            with np.errstate(all="ignore"):
                yield f"the unchanged input {spec.name}", array.astype(wanted.dtype, copy=False)


def refuse_loose_tolerance(operation: Operation, problem: Problem) -> None:
    """A test that doing nothing would pass says nothing."""
    found = [_idle_pass(operation, problem, each) for each in problem.expectations]
    # One of several numbers may well be near zero, and a measured bound cannot be tightened.
    is_lenient = problem.signature.returns_scalars or operation.has_measured_tolerance
    if not (all(found) if is_lenient else any(found)):
        return
    place = next(number for number, each in enumerate(found) if each)
    where = f" as {problem.signature.results[place].name}" if len(found) > 1 else ""
    fix = "tighten it, or generate inputs whose results are larger"
    if operation.has_measured_tolerance:
        fix = "rounding decides the result, so use calmer inputs or state a tolerance"
    elif not operation.stages:
        without_atol = dataclasses.replace(problem.expectations[place], atol=0.0)
        if not _idle_pass(operation, problem, without_atol):
            wanted = without_atol.wanted
            largest = np.abs(at_least_float64(wanted[_valid(operation, wanted)])).max()
            fix = f"lower atol, since the result is at most {largest:.2g} in size"
        elif operation.rtol:
            fix = "lower rtol, or use inputs that the operation changes more"
    raise LooseToleranceError(
        f"the tolerance of {operation.name} ({describe_tolerance(operation, problem)}) is so loose "
        f"that {found[place]} would pass{where} on {problem.label}; {fix}"
    )


def _idle_pass(operation: Operation, problem: Problem, expectation: Expectation) -> str | None:
    """What passes without being the answer."""
    wanted = expectation.wanted
    valid = _valid(operation, wanted)
    stated = dataclasses.replace(expectation, nodata=None)
    exact = Expectation(wanted, wanted_if_flushed=expectation.wanted_if_flushed)
    for description, result in _idle_results(problem, wanted):
        numbers: Array = np.where(valid, result, wanted)
        if would_pass(numbers, stated) and not would_pass(numbers, exact):
            return description
    return None


def _valid(operation: Operation, wanted: Array) -> Array:
    """NaN at a border would fail any tolerance, and hide that the numbers go unchecked."""
    is_data = operation.nodata is None or wanted != operation.nodata
    return np.asarray(np.isfinite(wanted) & is_data)


def _all_zeros_pass(problem: Problem) -> bool:
    return problem.accepts([np.zeros_like(each.wanted) for each in problem.expectations])


def weak_data_cautions(problem: Problem) -> Iterator[str]:
    """What a reader must know before trusting `ok` on this data."""
    if problem.signature.returns_scalars and not _all_zeros_pass(problem):
        return
    several = len(problem.expectations) > 1
    for spec, expectation in zip(problem.signature.results, problem.expectations, strict=True):
        subject = f"the result {spec.name}" if several else "the result"
        idle = _idle_results(problem, expectation.wanted)
        if passing := next((pair for pair in idle if would_pass(pair[1], expectation)), None):
            description, result = passing
            is_equal = would_pass(result, Expectation(expectation.wanted))
            relation = "equals" if is_equal else "is within the tolerance of"
            yield (
                f"On this data {subject} {relation} {description}, so it cannot tell a kernel "
                "from one that does nothing. Use inputs that the operation changes."
            )
        others = expectation.alternatives
        if others and others.indices.size > max(
            _FEW_RESTLESS, _MANY_RESTLESS * expectation.wanted.size
        ):
            yield (
                f"{others.indices.size / expectation.wanted.size:.0%} of {subject} sits on a "
                "threshold or a tie, where either value passes. State a tolerance to test those."
            )
