"""Reads and lowers the parameters that limit an operation's loops."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from kernelmatch.core.definitions import Operation
from kernelmatch.core.parameter_values import describe_settings

FEW_STEPS = 2
"""Up to this many steps, rounding has had no time to build up."""
ORDINARY_STEP_LIMITS = (FEW_STEPS, 16, 128)
"""Small problems take the first of these that the reference accepts, or else the full count."""


def step_counts_in(operation: Operation, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return their values by name. One that follows the size has no default, and is left out."""

    def is_limit(name: str) -> bool:
        value = parameters.get(name)
        if name in operation.step_lengths:
            return isinstance(value, numbers.Real) and math.isfinite(value)
        return isinstance(value, numbers.Integral)

    names = (name for name in operation.step_counts if name in operation.defaults)
    return {name: parameters[name] for name in names if is_limit(name)}


def _steps_in(operation: Operation, name: str, limit: Any) -> int:
    return int(limit // operation.step_lengths.get(name, 1))


def _limit_for(operation: Operation, name: str, steps: int) -> float:
    """A duration ends in the middle of a step, so that rounding cannot decide the count."""
    length = operation.step_lengths.get(name)
    return float(f"{(steps + 0.5) * length:.6g}") if length else steps


def most_steps(operation: Operation, parameters: Mapping[str, Any]) -> int:
    """Return the largest step count, or 0 if the operation has none."""
    limits = step_counts_in(operation, parameters).items()
    return max((_steps_in(operation, name, limit) for name, limit in limits), default=0)


def with_at_most(operation: Operation, parameters: Mapping[str, Any], steps: int) -> dict[str, Any]:
    """Return the parameters with no step count above `steps`, each in its own type."""
    lowered = {
        name: type(limit)(_limit_for(operation, name, steps))
        for name, limit in step_counts_in(operation, parameters).items()
        if _steps_in(operation, name, limit) > steps
    }
    return {**parameters, **lowered}


def shortened_parameters(
    operation: Operation, parameters: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Return the parameters to try for a small problem, with the fewest steps first."""
    limits = [limit for limit in ORDINARY_STEP_LIMITS if limit < most_steps(operation, parameters)]
    return [*(with_at_most(operation, parameters, limit) for limit in limits), dict(parameters)]


def describe_steps(operation: Operation, parameters: Mapping[str, Any]) -> str:
    """Return text such as "steps=200", or "" if the operation has no step count."""
    return describe_settings(step_counts_in(operation, parameters))


def label_with_steps(label: str, operation: Operation, parameters: Mapping[str, Any]) -> str:
    steps = describe_steps(operation, parameters)
    return f"{label} with {steps}" if steps else label
