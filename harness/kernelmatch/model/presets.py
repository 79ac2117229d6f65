"""The sizes, the scopes and the time that each preset spends."""

import math
from collections.abc import Callable, Sequence

from kernelmatch.bench.loop import Budget
from kernelmatch.model.names import SCOPES
from kernelmatch.model.selection import Size

BUDGETS = {"quick": Budget(0.1), "reference": Budget(0.1), "sweep": Budget(0.02, patience=1.0)}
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


def preset_scopes(
    preset: str, is_whole_suite: bool, size: Size, sizes: Sequence[Size]
) -> list[str]:
    """A sweep leaves out what says nothing about the break-even, or measures it at one size."""
    left_out = set()
    if is_whole_suite and preset != "reference":
        left_out.add("first_call")
    if preset == "sweep":
        left_out.add("roundtrip_fresh")
        if size != min(sizes, key=math.prod):
            left_out.add("first_call")
        if size != max(sizes, key=math.prod):
            left_out |= {"upload", "download"}
    return [scope for scope in SCOPES if scope not in left_out]
