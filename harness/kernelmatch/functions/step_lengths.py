"""Find how much of a float parameter, such as an end time, one step of a loop takes."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from kernelmatch.core.definitions import Operation
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.timeout import TooSlowError, limited_lines
from kernelmatch.verification.evaluate import evaluate

_SHORTEST_SHARE = 2.0**-32
_LONGEST_SHARE = 1 / 4
_BISECTIONS = 12
_MIN_SECONDS, _MAX_SECONDS = 0.05, 1.0
"""Lowering a time step makes a call all but endless, so each has a limit between these."""


def find_step_lengths(
    info: FunctionInfo, operation: Operation, limits: Iterable[str]
) -> dict[str, float]:
    """Return the length of a step for each of these loop limits that is a duration.

    The others, such as the time step or a tolerance, do not shorten the loop when they are lowered.
    """
    lengths = {}
    for name in limits:
        value = info.arguments.values[name]
        if 0 < value < math.inf and (share := _share_of_one_step(info, operation, name)):
            lengths[name] = float(f"{share * value:.2g}")
    return lengths


def _share_of_one_step(info: FunctionInfo, operation: Operation, name: str) -> float | None:
    """Find the least share of the value at which more lines run than at almost none of it.

    A call is stopped as soon as that is known, so none takes much more than a step.
    """
    arrays, parameters = [*info.arguments.arrays.values()], info.arguments.parameters
    seconds = min(_MAX_SECONDS, _MIN_SECONDS + _LONGEST_SHARE * info.behaviour.cpu_seconds_per_call)

    def lines_at(share: float, most: float) -> float:
        value = parameters[name]
        lowered: Mapping[str, Any] = {**parameters, name: type(value)(share * value)}
        try:
            # The function may raise after too few steps, and its lines still tell how many it took.
            with limited_lines(most, seconds) as lines, suppress(Exception):
                evaluate(operation, arrays, lowered)
        except TooSlowError:
            return math.inf
        return lines.count

    fewest = lines_at(_SHORTEST_SHARE, math.inf)
    low, high = _SHORTEST_SHARE, _LONGEST_SHARE
    if math.isinf(fewest) or lines_at(high, fewest) <= fewest:
        return None
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if lines_at(middle, fewest) > fewest else (middle, high)
    return high
