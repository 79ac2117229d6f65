"""The presets `quick`, `reference` and `sweep`: their sizes, their scopes and their time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kernelmatch.core.scopes import FIRST_CALL, SCOPES
from kernelmatch.core.sizes import Size, count_elements


@dataclass(frozen=True)
class SamplingBudget:
    """How long to sample one scope of one case."""

    seconds: float
    """Sampling stops after this long, provided that there are three samples."""
    rounds: int = 12
    slow_limit_seconds: float = 3.0
    """After this long, fewer than three samples will do."""

    def for_scope(self, scope: str) -> "SamplingBudget":
        """Halve it for scopes with copies, which are slow and are ranked only to within a tenth."""
        if SCOPES[scope].kind == "work":
            return self
        return replace(self, seconds=self.seconds / 2, rounds=self.rounds // 2)


PRESETS = {
    "quick": SamplingBudget(seconds=0.1),
    "reference": SamplingBudget(seconds=0.1),
    "sweep": SamplingBudget(seconds=0.02, rounds=4, slow_limit_seconds=1.0),
}
_MIN_SWEEP_SIDE = 64
# No cache holds this much input, and the cost of a launch is lost in the work, so rates level off.
_MAX_SWEEP_INPUT_BYTES = 64 << 20


def preset_sizes(
    preset: str, reference: Size, is_image: bool, input_bytes: Callable[[Size], int]
) -> list[Size]:
    """Return the sizes at which a preset runs an operation with this reference size."""
    if preset == "reference":
        return [reference]
    if preset != "sweep":
        return [_shrink(reference, steps=2)]
    sizes = []
    for size in _sweep_candidates(reference, is_image):
        sizes.append(size)
        if math.prod(size) >= math.prod(reference) or input_bytes(size) >= _MAX_SWEEP_INPUT_BYTES:
            break
    return sizes


def _shrink(size: Size, steps: int) -> Size:
    factor = (4 if len(size) == 1 else 2) ** steps
    return tuple(math.ceil(length / factor) for length in size)


def _sweep_candidates(reference: Size, is_image: bool) -> list[Size]:
    """Return growing sizes: squares for an image, or else at least four shrunken references."""
    if is_image:
        return [(_MIN_SWEEP_SIDE << step,) * 2 for step in range(32)]
    shrunken = [_shrink(reference, steps) for steps in range(64)]
    sizes = shrunken[:4] + [size for size in shrunken[4:] if math.prod(size) >= _MIN_SWEEP_SIDE**2]
    return list(dict.fromkeys(reversed(sizes)))


def preset_scopes(preset: str, is_whole_suite: bool, size: str, sizes: Sequence[str]) -> list[str]:
    """Return the scopes that a preset measures at `size`, which is one of `sizes`."""
    names = list(SCOPES)
    if preset == "sweep":
        # A scope that says nothing about the break-even is measured at one size or not at all.
        applicable = {"all"}
        if size == min(sizes, key=count_elements):
            applicable.add("smallest")
        if size == max(sizes, key=count_elements):
            applicable.add("largest")
        names = [name for name in names if SCOPES[name].sweep_sizes in applicable]
    if is_whole_suite and preset != "reference":
        names = [name for name in names if name != FIRST_CALL]
    return names
