"""Basic indexing and broadcasting, as maps between indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, Shape


class Stride(NamedTuple):
    """The axis of the array that an axis of a view runs along, and its step."""

    axis: int
    step: int


@dataclass(frozen=True)
class Window:
    """Where a view lies in its array."""

    shape: Shape
    origin: Shape
    strides: tuple[Stride | None, ...]
    """An axis that the view added has None."""

    @staticmethod
    def whole(shape: Shape) -> "Window":
        strides = tuple(Stride(axis, 1) for axis in range(len(shape)))
        return Window(shape, (ZERO,) * len(shape), strides)

    @property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(index.names for index in (*self.shape, *self.origin)))

    def outward(self, index: Shape) -> Shape:
        """Return the array's index of an element of the view."""
        positions = [*self.origin]
        for position, stride in zip(index, self.strides, strict=True):
            if stride:
                positions[stride.axis] += position * stride.step
        return tuple(positions)

    def inward(self, index: Shape, shape: Shape) -> tuple[Shape, list[Index]]:
        """Return the view's index of an element of the array, and the bounds for having one."""
        inner = [ZERO] * len(self.shape)
        own_axes = {stride.axis: n for n, stride in enumerate(self.strides) if stride}
        bounds = []
        for axis, (position, origin) in enumerate(zip(index, self.origin, strict=True)):
            length, step = ONE, 1
            if axis in own_axes:
                own, stride = own_axes[axis], self.strides[own_axes[axis]]
                assert stride
                length, step = self.shape[own], stride.step
                distance = (position - origin) * (1 if step > 0 else -1)
                inner[own] = distance // abs(step)
                bounds.append(-(distance % abs(step)))
            end = origin + (length - 1) * step
            low, high = (origin, end) if step > 0 else (end, origin)
            if low != ZERO:
                bounds.append(position - low)
            if high + 1 != shape[axis]:
                bounds.append(high - position)
        return tuple(inner), [bound for bound in bounds if not bound.holds()]

    def transposed(self, order: Sequence[int]) -> "Window":
        shape = tuple(self.shape[axis] for axis in order)
        return Window(shape, self.origin, tuple(self.strides[axis] for axis in order))

    def is_contiguous_in(self, shape: Shape) -> bool:
        """Return whether its elements are one run of the array's, in C order."""
        long = [pair for pair in zip(self.shape, self.strides, strict=True) if pair[0] != ONE]
        axes = [axis for axis, length in enumerate(shape) if length != ONE]
        axes = axes[len(axes) - len(long) :]
        if [stride for _, stride in long] != [Stride(axis, 1) for axis in axes]:
            return False
        return [length for length, _ in long[1:]] == [shape[axis] for axis in axes[1:]]


def broadcast_index(index: Shape, shape: Shape) -> Shape:
    """Return the index that broadcasting gives into an array of this shape."""
    index = ((ZERO,) * len(shape) + index)[len(index) :]
    return tuple(ZERO if n == ONE else position for position, n in zip(index, shape, strict=True))
