"""Which lengths of the examples make up a size, and which of them must agree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelmatch.adopting.arguments import Arguments
from kernelmatch.base.arrays import Array
from kernelmatch.model.sizes import Size

_NEAR = 4
"""Lengths this close may be one length and its border. No longer axis counts channels."""
_ALWAYS_FREE = 16


class Tie(NamedTuple):
    place: int
    """Among the size's lengths."""
    extra: int = 0

    def at(self, size: Size) -> int:
        return size[self.place] + self.extra


@dataclass(frozen=True)
class Ties:
    size: Size
    """Of the examples."""
    axes: tuple[tuple[Tie | None, ...], ...]
    """For each axis of each input; None where it keeps its length."""
    lengths: Mapping[str, Tie]
    """The arguments that follow the size."""

    @property
    def is_image(self) -> bool:
        free = ([tie for tie in axes if tie] for axes in self.axes)
        return len(self.size) == 2 and not self.lengths and [Tie(0), Tie(1)] in free

    @property
    def names(self) -> tuple[str, ...]:
        """As an operation's `axes`."""
        if self.is_image:
            return ()
        given = {
            tie.place: name for name, tie in reversed([*self.lengths.items()]) if not tie.extra
        }
        rank = len(self.size)
        return tuple(given.get(n, f"n{n + 1}" if rank > 1 else "n") for n in range(rank))

    def resized(
        self, arrays: Sequence[Array], size: Size, rng: np.random.Generator | None = None
    ) -> list[Array]:
        """Cropped or tiled, from a random place if there is an `rng`.

        Equal lengths start at the same place, which keeps a matrix positive definite.
        """
        starts = {n: int(rng.integers(n)) if rng else 0 for n in self.size}
        found = []
        for array, ties in zip(arrays, self.axes, strict=True):
            for axis, tie in enumerate(ties):
                start = starts[self.size[tie.place]] if tie else 0
                if tie and (start or tie.at(size) != array.shape[axis]):
                    array = np.take(array, start + np.arange(tie.at(size)), axis, mode="wrap")
            found.append(array)
        return found


def possible_ties(arguments: Arguments, result_shapes: Sequence[tuple[int, ...]]) -> list[Ties]:
    """Loosest first: a square is two lengths, then one, and then near lengths are one too."""
    shapes = [each.shape for each in arguments.arrays.values()]
    numbers = {name: int(arguments.values[name]) for name in arguments.may_be_lengths}
    # With no array, the numbers that give a result's shape are the size.
    told = shapes or [tuple(n for n in shape if n in numbers.values()) for shape in result_shapes]
    found: list[Ties] = []
    for splits, near in ((True, 0), (False, 0), (True, _NEAR), (False, _NEAR)):
        ties = _ties(told, numbers, splits, near)
        ties = ties if shapes else Ties(ties.size, (), ties.lengths)
        if ties not in found:
            found.append(ties)
    return found


def _ties(
    shapes: Sequence[tuple[int, ...]], numbers: Mapping[str, int], splits: bool, near: int
) -> Ties:
    longest = max((n for shape in shapes for n in shape), default=0)
    free = {n for s in shapes for n in s if n > _NEAR and (n >= _ALWAYS_FREE or 8 * n >= longest)}
    # Nor is a stack's number of frames a part of its size.
    free -= {s[0] for s in shapes if len(s) == 3 and 4 * s[0] <= min(s[1:])}
    bases: dict[int, int] = {}
    for length in sorted(free):
        bases[length] = next((b for b in bases.values() if length - b <= near), length)

    def keys(shape: tuple[int, ...]) -> Iterator[tuple[int, int] | None]:
        """Counted from the last axis, as broadcasting does."""
        for axis, length in enumerate(shape):
            later = sum(bases.get(each) == bases.get(length) for each in shape[axis + 1 :])
            yield (bases[length], later * splits) if length in free else None

    widest_first = sorted(shapes, key=lambda shape: -sum(n in free for n in shape))
    order = list(dict.fromkeys(key for shape in widest_first for key in keys(shape) if key))
    axes = tuple(
        tuple(
            key and Tie(order.index(key), length - key[0])
            for key, length in zip(keys(shape), shape, strict=True)
        )
        for shape in shapes
    )
    lengths: dict[str, Tie] = {}
    for name, value in numbers.items():
        if value in free:
            places = [place for place, (base, _) in enumerate(order) if base == bases[value]]
            taken = [tie.place for tie in lengths.values()]
            lengths[name] = Tie(min(places, key=taken.count), value - bases[value])
    return Ties(tuple(base for base, _ in order) or (max(1, longest),), axes, lengths)
