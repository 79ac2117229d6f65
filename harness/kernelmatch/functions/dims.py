"""Guess how the axes of a function's examples follow one problem size, so they can be resized.

For `c += a @ b` with shapes (30, 40), (30, 50) and (50, 40), the size is (30, 40, 50), and each
axis follows one of those three lengths. Shapes alone cannot prove that two axes belong together,
so there are several candidates, and `analysis.py` tries them on the function.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.sizes import Size
from kernelmatch.functions.arguments import BoundArguments

_MAX_BORDER = 4
"""Two lengths this close may be the same length, with and without a border."""
_MAX_CHANNELS = 4
"""An axis this short holds channels or coordinates, and is never resized."""
_ALWAYS_RESIZABLE_LENGTH = 16

Shape = tuple[int, ...]


class Dim(NamedTuple):
    """A length that is one of the size's lengths plus a constant."""

    size_axis: int
    offset: int = 0

    def length_at(self, size: Size) -> int:
        return size[self.size_axis] + self.offset


@dataclass(frozen=True)
class DimMap:
    """How a function's input axes and integer arguments follow the problem size."""

    example_size: Size
    input_dims: tuple[tuple[Dim | None, ...], ...]
    """There is an entry for each axis of each input. None means that the axis keeps its length."""
    length_arguments: Mapping[str, Dim]

    @property
    def is_image(self) -> bool:
        """Whether the size is just the height and width of one of the inputs."""
        resizable_dims = [[dim for dim in dims if dim] for dims in self.input_dims]
        is_two_lengths = len(self.example_size) == 2 and not self.length_arguments
        return is_two_lengths and [Dim(0), Dim(1)] in resizable_dims

    @property
    def has_resizable_lengths(self) -> bool:
        return bool(self.length_arguments) or any(dim for dims in self.input_dims for dim in dims)

    @property
    def axis_names(self) -> tuple[str, ...]:
        """The operation's `axes`: the name of an argument that equals each length, or n1, n2..."""
        if self.is_image:
            return ()
        names: dict[int, str] = {}
        for name, dim in self.length_arguments.items():
            if dim.offset == 0:
                names.setdefault(dim.size_axis, name)
        rank = len(self.example_size)
        return tuple(names.get(n, f"n{n + 1}" if rank > 1 else "n") for n in range(rank))

    def resized(
        self,
        arrays: Sequence[Array],
        size: Size,
        rng: np.random.Generator | None = None,
        sorted_inputs: Collection[int] = (),
    ) -> list[Array]:
        """Crop or tile the arrays to the size, starting at a random index if there is an `rng`.

        Axes of equal length start at the same index, which keeps a matrix positive definite.
        The arrays with the indices `sorted_inputs` are stretched or thinned instead.
        """
        starts = {length: int(rng.integers(length)) if rng else 0 for length in self.example_size}
        resized = []
        for index, (array, dims) in enumerate(zip(arrays, self.input_dims, strict=True)):
            for axis, dim in enumerate(dims):
                if dim is None:
                    continue
                start, length = starts[self.example_size[dim.size_axis]], dim.length_at(size)
                if index in sorted_inputs:
                    array = _resampled(array, length)
                elif start or length != array.shape[axis]:
                    array = np.take(array, start + np.arange(length), axis, mode="wrap")
            resized.append(array)
        return resized


def _resampled(table: Array, length: int) -> Array:
    """Return this many values in the same order and over the same range."""
    if length == table.size:
        return table
    positions = np.linspace(0, table.size - 1, length)
    if table.dtype.kind != "f" or not np.isfinite(table).all():
        return np.asarray(table[np.rint(positions).astype(np.intp)])
    return np.asarray(np.interp(positions, np.arange(table.size), table), table.dtype)


class _Group(NamedTuple):
    """The axes that are resized together, as one length of the size."""

    shortest_length: int
    tag: int
    """This tells apart the groups that have the same shortest length."""


_Grouping = list[list[_Group | None]]
"""This has the group of each axis of each shape, or None for an axis that keeps its length."""


def candidate_dim_maps(arguments: BoundArguments, result_shapes: Sequence[Shape]) -> list[DimMap]:
    """Return the plausible maps, beginning with the one that ties the fewest axes together.

    A square is first taken as two lengths and then as one. After that, lengths that differ by a
    border are taken as one too.
    """
    integers = {name: int(arguments.values[name]) for name in arguments.length_candidates}
    # A function with no input array gets its size from the integers that shape its results.
    shapes = list(arguments.shapes) or [
        tuple(length for length in shape if length in integers.values()) for shape in result_shapes
    ]
    resizable = _resizable_lengths(shapes)
    lengths = {name: value for name, value in integers.items() if value in resizable}
    groupings = [
        (_group_by_length(shapes, resizable, border, splits_squares), border)
        for border in (0, _MAX_BORDER)
        for splits_squares in (True, False)
    ]
    groupings.append((_group_by_axis(shapes, resizable), _MAX_BORDER))
    candidates: list[DimMap] = []
    for grouping, border in groupings:
        dim_map = _dim_map(shapes, grouping, lengths, border)
        if not arguments.arrays:
            dim_map = replace(dim_map, input_dims=())
        if dim_map not in candidates:
            candidates.append(dim_map)
    return candidates


def _resizable_lengths(shapes: Sequence[Shape]) -> set[int]:
    """Leave out channel counts, lengths that are tiny beside the longest, and frame counts."""
    lengths = {length for shape in shapes for length in shape}
    longest = max(lengths, default=0)
    frame_counts = {s[0] for s in shapes if len(s) == 3 and 4 * s[0] <= min(s[1:])}
    return {
        length
        for length in lengths - frame_counts
        if length > _MAX_CHANNELS and (length >= _ALWAYS_RESIZABLE_LENGTH or 8 * length >= longest)
    }


def _shortest_within_border(lengths: Iterable[int], border: int) -> dict[int, int]:
    """Map each length to the shortest length of its group."""
    shortest: dict[int, int] = {}
    for length in sorted(lengths):
        shortest[length] = next((n for n in shortest.values() if length - n <= border), length)
    return shortest


def _group_by_length(
    shapes: Sequence[Shape], resizable: set[int], border: int, splits_squares: bool
) -> _Grouping:
    """Group the axes whose lengths are within the border of one another.

    With `splits_squares`, two such axes of one array go to different groups. They are counted
    from the last axis, as in broadcasting.
    """
    shortest = _shortest_within_border(resizable, border)

    def group(length: int, later_lengths: Shape) -> _Group | None:
        if length not in resizable:
            return None
        repeats = sum(shortest.get(later) == shortest[length] for later in later_lengths)
        return _Group(shortest[length], repeats if splits_squares else 0)

    return [[group(n, shape[axis + 1 :]) for axis, n in enumerate(shape)] for shape in shapes]


def _group_by_axis(shapes: Sequence[Shape], resizable: set[int]) -> _Grouping:
    """Group only axes at the same position, for when another axis has a near length by chance."""

    def group(length: int, axis: int) -> _Group | None:
        if length not in resizable:
            return None
        on_same_axis = {shape[axis] for shape in shapes if len(shape) >= -axis}
        return _Group(_shortest_within_border(on_same_axis & resizable, _MAX_BORDER)[length], axis)

    return [[group(n, axis) for axis, n in enumerate(shape, -len(shape))] for shape in shapes]


def _dim_map(
    shapes: Sequence[Shape], grouping: _Grouping, lengths: Mapping[str, int], border: int
) -> DimMap:
    # The array with the most resizable axes decides the order of the size's lengths.
    by_rank = sorted(grouping, key=lambda groups: -sum(group is not None for group in groups))
    order = list(dict.fromkeys(group for groups in by_rank for group in groups if group))
    size = tuple(group.shortest_length for group in order)

    def dim(group: _Group | None, length: int) -> Dim | None:
        return Dim(order.index(group), length - group.shortest_length) if group else None

    input_dims = tuple(
        tuple(map(dim, groups, shape)) for groups, shape in zip(grouping, shapes, strict=True)
    )
    length_arguments: dict[str, Dim] = {}
    for name, value in lengths.items():
        matching_axes = [axis for axis, length in enumerate(size) if 0 <= value - length <= border]
        # For a square, `rows` takes the first axis and `columns` the second.
        used_axes = [earlier.size_axis for earlier in length_arguments.values()]
        axis = min(matching_axes, key=used_axes.count)
        length_arguments[name] = Dim(axis, value - size[axis])
    longest = max([1, *(length for shape in shapes for length in shape)])
    return DimMap(size or (longest,), input_dims, length_arguments)
