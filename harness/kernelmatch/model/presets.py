"""The sizes, the scopes and the time that each preset spends."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelmatch.model.scopes import FIRST_CALL, SCOPES
from kernelmatch.model.sizes import Size, elements_in


@dataclass(frozen=True)
class Budget:
    seconds: float
    """For one scope of one case, once it has three samples."""
    rounds: int = 12
    patience: float = 3.0
    """Seconds after which fewer than three will do."""


PRESETS = {"quick": Budget(0.1), "reference": Budget(0.1), "sweep": Budget(0.02, 4, 1.0)}
_SMALLEST_SIDE = 64
# By this much input, no cache holds it and the cost of a launch is lost in the work.
_LEVELS_OFF_AT_BYTES = 64 << 20


def preset_sizes(preset: str, reference: Size, input_bytes: Callable[[Size], int]) -> list[Size]:
    if preset == "reference":
        return [reference]
    if preset == "quick":
        return [(math.ceil(reference[0] / 4), math.ceil(reference[1] / 4))]
    sizes = [(_SMALLEST_SIDE, _SMALLEST_SIDE)]
    while math.prod(sizes[-1]) < math.prod(reference):
        if input_bytes(sizes[-1]) >= _LEVELS_OFF_AT_BYTES:
            break
        sizes.append((2 * sizes[-1][0], 2 * sizes[-1][1]))
    return sizes


def preset_scopes(preset: str, is_whole_suite: bool, size: str, sizes: Sequence[str]) -> list[str]:
    """A sweep leaves out what says nothing about the break-even, or measures it at one size."""
    ends = {"smallest": min(sizes, key=elements_in), "largest": max(sizes, key=elements_in)}
    return [
        name
        for name, scope in SCOPES.items()
        if (preset != "sweep" or scope.in_sweep == "all" or ends.get(scope.in_sweep) == size)
        and (name != FIRST_CALL or preset == "reference" or not is_whole_suite)
    ]
