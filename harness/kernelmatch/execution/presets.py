"""The sizes and the time that each preset spends."""

import math

from kernelmatch.execution.selection import Size
from kernelmatch.timing.loop import Budget

BUDGETS = {"quick": Budget(0.1), "reference": Budget(0.2), "sweep": Budget(0.025, patience=1.0)}
_SMALLEST_SIDE = 64


def preset_sizes(preset: str, reference: Size) -> list[Size]:
    if preset == "reference":
        return [reference]
    if preset == "quick":
        return [(math.ceil(reference[0] / 4), math.ceil(reference[1] / 4))]
    sides = [_SMALLEST_SIDE]
    while sides[-1] ** 2 < math.prod(reference):
        sides.append(2 * sides[-1])
    return [(side, side) for side in sides]
