"""The sizes, the scopes and the time that each preset spends."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kernelmatch.core.scopes import FIRST_CALL, SCOPES
from kernelmatch.core.sizes import Size, count_elements


@dataclass(frozen=True)
class SamplingBudget:
    seconds: float
    """For one scope of one case, once it has three samples."""
    rounds: int = 12
    slow_limit_seconds: float = 3.0
    """Seconds after which fewer than three will do."""

    def for_scope(self, scope: str) -> "SamplingBudget":
        """Copies take most of a run's time, and are ranked no finer than to a tenth."""
        if SCOPES[scope].kind == "work":
            return self
        return replace(self, seconds=self.seconds / 2, rounds=self.rounds // 2)


PRESETS = {
    "quick": SamplingBudget(0.1),
    "reference": SamplingBudget(0.1),
    "sweep": SamplingBudget(0.02, 4, 1.0),
}
_SMALLEST_SIDE = 64
# By this much input, no cache holds it and the cost of a launch is lost in the work.
_LEVELS_OFF_AT_BYTES = 64 << 20


def preset_sizes(
    preset: str, reference: Size, is_image: bool, input_bytes: Callable[[Size], int]
) -> list[Size]:
    def shrunk(steps: int) -> Size:
        factor = (4 if len(reference) == 1 else 2) ** steps
        return tuple(math.ceil(each / factor) for each in reference)

    if preset != "sweep":
        return [reference if preset == "reference" else shrunk(2)]
    if is_image:
        sizes: list[Size] = [(_SMALLEST_SIDE << step,) * 2 for step in range(32)]
    else:
        steps = [n for n in range(64) if n < 4 or math.prod(shrunk(n)) >= _SMALLEST_SIDE**2]
        sizes = list(dict.fromkeys(map(shrunk, reversed(steps))))
    last = next(
        number
        for number, size in enumerate(sizes)
        if math.prod(size) >= math.prod(reference) or input_bytes(size) >= _LEVELS_OFF_AT_BYTES
    )
    return sizes[: last + 1]


def preset_scopes(preset: str, is_whole_suite: bool, size: str, sizes: Sequence[str]) -> list[str]:
    """A sweep leaves out what says nothing about the break-even, or measures it at one size."""
    ends = {"smallest": min(sizes, key=count_elements), "largest": max(sizes, key=count_elements)}
    return [
        name
        for name, scope in SCOPES.items()
        if (preset != "sweep" or scope.sweep_sizes == "all" or ends.get(scope.sweep_sizes) == size)
        and (name != FIRST_CALL or preset == "reference" or not is_whole_suite)
    ]
