"""The tolerance that a user states for plain functions, in place of the measured one."""

import math
from dataclasses import dataclass
from numbers import Real

from kernelmatch.core.errors import KernelmatchError


@dataclass(frozen=True)
class StatedTolerance:
    """An element passes within `atol + rtol * abs(wanted)`."""

    rtol: float
    atol: float


def parse_tolerance(rtol: object, atol: object, has_functions: bool) -> StatedTolerance | None:
    """Return the tolerance that `rtol` and `atol` state, or None if neither is given."""
    if rtol is None and atol is None:
        return None
    if not has_functions:
        raise KernelmatchError(
            "rtol and atol are for plain functions; an operation states its own in @km.operation"
        )
    return StatedTolerance(_validate_bound("rtol", rtol), _validate_bound("atol", atol))


def _validate_bound(name: str, value: object) -> float:
    if value is None:
        return 0.0
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise KernelmatchError(f"{name}={value} is not a tolerance; give a finite number from 0 up")
    return float(value)
