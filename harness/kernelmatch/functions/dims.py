"""Which lengths of the examples make up a size, and which of them must agree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.sizes import Size
from kernelmatch.functions.arguments import BoundArguments

_NEAR = 4
"""Lengths this close may be one length and its border. No longer axis counts channels."""
_ALWAYS_FREE = 16

Shape = tuple[int, ...]
_Groups = tuple[tuple[int, int] | None, ...]
"""For each axis that follows the size: its group's shortest length, and which such group it is."""


class Dim(NamedTuple):
    size_axis: int
    """Among the size's lengths."""
    offset: int = 0

    def length_at(self, size: Size) -> int:
        return size[self.size_axis] + self.offset


@dataclass(frozen=True)
class DimMap:
    example_size: Size
    """Of the examples."""
    input_dims: tuple[tuple[Dim | None, ...], ...]
    """For each axis of each input; None where it keeps its length."""
    length_arguments: Mapping[str, Dim]
    """The arguments that follow the size."""

    @property
    def is_image(self) -> bool:
        free = ([tie for tie in axes if tie] for axes in self.input_dims)
        return (
            len(self.example_size) == 2 and not self.length_arguments and [Dim(0), Dim(1)] in free
        )

    @property
    def axis_names(self) -> tuple[str, ...]:
        """As an operation's `axes`."""
        if self.is_image:
            return ()
        given = {
            tie.size_axis: name
            for name, tie in reversed([*self.length_arguments.items()])
            if not tie.offset
        }
        rank = len(self.example_size)
        return tuple(given.get(n, f"n{n + 1}" if rank > 1 else "n") for n in range(rank))

    def resized(
        self, arrays: Sequence[Array], size: Size, rng: np.random.Generator | None = None
    ) -> list[Array]:
        """Cropped or tiled, from a random place if there is an `rng`.

        Equal lengths start at the same place, which keeps a matrix positive definite.
        """
        starts = {n: int(rng.integers(n)) if rng else 0 for n in self.example_size}
        found = []
        for array, ties in zip(arrays, self.input_dims, strict=True):
            for axis, tie in enumerate(ties):
                start = starts[self.example_size[tie.size_axis]] if tie else 0
                if tie and (start or tie.length_at(size) != array.shape[axis]):
                    array = np.take(
                        array, start + np.arange(tie.length_at(size)), axis, mode="wrap"
                    )
            found.append(array)
        return found


def candidate_dim_maps(arguments: BoundArguments, result_shapes: Sequence[Shape]) -> list[DimMap]:
    """Loosest first: a square is two lengths, then one, and then near lengths are one too."""
    shapes = [each.shape for each in arguments.arrays.values()]
    numbers = {name: int(arguments.values[name]) for name in arguments.length_candidates}
    # With no array, the numbers that give a result's shape are the size.
    told = shapes or [tuple(n for n in shape if n in numbers.values()) for shape in result_shapes]
    free = _free_lengths(told)
    groupings = [
        (_by_length(told, free, splits, near), near)
        for near in (0, _NEAR)
        for splits in (True, False)
    ]
    found: list[DimMap] = []
    for groups, near in (*groupings, (_by_axis(told, free), _NEAR)):
        ties = _ties(told, groups, {k: n for k, n in numbers.items() if n in free}, near)
        ties = ties if shapes else DimMap(ties.example_size, (), ties.length_arguments)
        if ties not in found:
            found.append(ties)
    return found


def _free_lengths(shapes: Sequence[Shape]) -> set[int]:
    longest = max((n for shape in shapes for n in shape), default=0)
    free = {n for s in shapes for n in s if n > _NEAR and (n >= _ALWAYS_FREE or 8 * n >= longest)}
    # Nor is a stack's number of frames a part of its size.
    return free - {s[0] for s in shapes if len(s) == 3 and 4 * s[0] <= min(s[1:])}


def _bases(lengths: Iterable[int], near: int) -> dict[int, int]:
    """For each length, the shortest that it goes with."""
    bases: dict[int, int] = {}
    for length in sorted(lengths):
        bases[length] = next((b for b in bases.values() if length - b <= near), length)
    return bases


def _by_length(shapes: Sequence[Shape], free: set[int], splits: bool, near: int) -> list[_Groups]:
    bases = _bases(free, near)

    def groups(shape: Shape) -> Iterator[tuple[int, int] | None]:
        """Counted from the last axis, as broadcasting does."""
        for axis, length in enumerate(shape):
            later = sum(bases.get(each) == bases.get(length) for each in shape[axis + 1 :])
            yield (bases[length], later * splits) if length in free else None

    return [tuple(groups(shape)) for shape in shapes]


def _by_axis(shapes: Sequence[Shape], free: set[int]) -> list[_Groups]:
    """For a field with a border, where the length of another axis is near by chance."""

    def group(length: int, from_last: int) -> tuple[int, int] | None:
        alongside = {shape[-from_last] for shape in shapes if len(shape) >= from_last}
        return (_bases(alongside & free, _NEAR)[length], from_last) if length in free else None

    return [tuple(group(n, len(shape) - axis) for axis, n in enumerate(shape)) for shape in shapes]


def _ties(
    shapes: Sequence[Shape], groups: Sequence[_Groups], numbers: Mapping[str, int], near: int
) -> DimMap:
    widest_first = sorted(groups, key=lambda keys: -sum(map(bool, keys)))
    order = list(dict.fromkeys(key for keys in widest_first for key in keys if key))
    axes = tuple(
        tuple(
            key and Dim(order.index(key), length - key[0])
            for key, length in zip(keys, shape, strict=True)
        )
        for keys, shape in zip(groups, shapes, strict=True)
    )
    size = tuple(base for base, _ in order)
    lengths: dict[str, Dim] = {}
    for name, value in numbers.items():
        places = [place for place, base in enumerate(size) if 0 <= value - base <= near]
        place = min(places, key=[tie.size_axis for tie in lengths.values()].count)
        lengths[name] = Dim(place, value - size[place])
    return DimMap(size or (max([1, *(n for shape in shapes for n in shape)]),), axes, lengths)
