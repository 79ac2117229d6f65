"""Basic indexing and broadcasting, as maps between indices."""

import operator
from dataclasses import dataclass
from typing import Any

from kernelmatch.compiler.host import length_of
from kernelmatch.compiler.linear import ONE, ZERO, Lengths, Linear
from kernelmatch.compiler.record import RECORDING, Cut
from kernelmatch.compiler.refusal import Refusal


@dataclass(frozen=True)
class Window:
    """Where a view lies in its array."""

    shape: Lengths
    origin: Lengths
    walks: tuple[tuple[int, int] | None, ...]
    """For each axis of the view, the array's axis and the step along it; None if it is new."""

    @staticmethod
    def whole(shape: Lengths) -> "Window":
        return Window(shape, (ZERO,) * len(shape), tuple((axis, 1) for axis in range(len(shape))))

    def outward(self, index: Lengths) -> Lengths:
        """The array's index of an element of the view."""
        places = [*self.origin]
        for place, walk in zip(index, self.walks, strict=True):
            if walk:
                places[walk[0]] += place * walk[1]
        return tuple(places)

    def inward(self, index: Lengths, shape: Lengths) -> tuple[Lengths, Lengths]:
        """The view's index of an element of the array, and what is not negative if it is in it."""
        inner = tuple((index[w[0]] - self.origin[w[0]]) * w[1] if w else ZERO for w in self.walks)
        spans = {w[0]: (n, w[1]) for n, w in zip(self.shape, self.walks, strict=True) if w}
        bounds = []
        for axis, (place, origin) in enumerate(zip(index, self.origin, strict=True)):
            length, step = spans.get(axis, (ONE, 1))
            low = origin if step > 0 else origin - length + 1
            bounds += [place - low] * (low != ZERO)
            bounds += [low + length - 1 - place] * (low + length != shape[axis])
        return inner, tuple(bounds)

    def transposed(self, order: list[int]) -> "Window":
        shape, walks = (tuple(each[axis] for axis in order) for each in (self.shape, self.walks))
        return Window(shape, self.origin, walks)  # type: ignore[arg-type]

    def indexed(self, key: tuple[Any, ...]) -> "Window":
        spare = len(self.shape) - sum(each is not None and each is not ... for each in key)
        if spare < 0:
            raise IndexError("too many indices")
        place = next((n for n, each in enumerate(key) if each is ...), len(key))
        axes = zip(self.shape, self.walks, strict=True)
        starts: list[Linear] = []
        kept: list[tuple[Linear, tuple[int, int] | None]] = []
        for item in (*key[:place], *[slice(None)] * spare, *key[place + 1 :]):
            if item is None:
                kept.append((ONE, None))
                continue
            length, walk = next(axes)
            if isinstance(item, slice):
                start, count, step = _sliced(item, length)
                kept.append((count, walk and (walk[0], walk[1] * step)))
                starts.append(start)
            else:
                starts.append(_picked(length_of(item), length))
        shape, walks = tuple(each for each, _ in kept), tuple(each for _, each in kept)
        return Window(shape, self.outward(tuple(starts)), walks)


def _picked(place: Linear, length: Linear) -> Linear:
    recording = RECORDING.get()
    place = place + length if recording.example(place) < 0 else place
    for bound in place, length - 1 - place:
        if recording.example(bound) < 0:
            raise IndexError("an index is out of bounds")
        recording.require(bound)
    return place


def _sliced(item: slice, length: Linear) -> tuple[Linear, Linear, int]:
    """Its start, length and step. Python's rules branch, and each branch taken is a bound."""
    recording = RECORDING.get()
    step = 1 if item.step is None else operator.index(item.step)
    written = [None if each is None else length_of(each) for each in (item.start, item.stop)]
    low, high = (ZERO, length) if step > 0 else (ZERO - 1, length - 1)
    bounds = []

    def holds(not_negative: Linear) -> bool:
        is_so = recording.example(not_negative) >= 0
        bounds.append(not_negative if is_so else not_negative * -1 - 1)
        return is_so

    def resolved(bound: Linear | None, default: Linear) -> Linear:
        if bound is None:
            return default
        if holds(bound):
            return bound if holds(high - bound) else high
        return bound + length if holds(bound + length - low) else low

    start = resolved(written[0], low if step > 0 else high)
    stop = resolved(written[1], high if step > 0 else low)
    count = stop - start if step > 0 else start - stop
    if not holds(count):
        raise Refusal("a slice that ends before it starts")
    if abs(step) > 1:
        padded = count + abs(step) - 1
        example = recording.example(padded) // abs(step)
        source = f"{padded.grouped} // {abs(step)}"
        count = recording.derive(source, example) if padded.terms else Linear.of(example)
    for bound in bounds:
        recording.require(bound, Cut(length, (written[0], written[1], step), count))
    return start, count, step


def broadcast(*shapes: Lengths) -> Lengths:
    recording = RECORDING.get()
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        lengths = [each[axis] for each in shapes if len(each) >= -axis and each[axis] != ONE]
        longest = max(lengths, key=lambda each: recording.example(each) != 1, default=ONE)
        for each in lengths:
            is_stretched = recording.example(each) == 1 != recording.example(longest)
            recording.equate(each, ONE if is_stretched else longest)
            if is_stretched and each.terms:
                raise Refusal("broadcasting a slice that happens to have one element")
        result.append(longest)
    return tuple(result)


def require_fit(shape: Lengths, target: Lengths) -> None:
    """That it broadcasts to the target."""
    target = (ONE,) * (len(shape) - len(target)) + target
    for got, wanted in zip(broadcast(target, shape), target, strict=True):
        RECORDING.get().equate(got, wanted)


def narrowed(index: Lengths, shape: Lengths) -> Lengths:
    """The index into an array of this shape that broadcasting gives."""
    index = ((ZERO,) * len(shape) + index)[len(index) :]
    return tuple(ZERO if n == ONE else place for place, n in zip(index, shape, strict=True))
