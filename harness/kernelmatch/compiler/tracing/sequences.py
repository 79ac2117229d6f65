"""What a `for` loop can run over without being unrolled: ranges, arrays, and zips of those."""

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, choice
from kernelmatch.compiler.ir.values import placeholders
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, is_traced
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.numbers import HostNumber, is_runtime
from kernelmatch.compiler.tracing.recording import MAX_CHANNELS, MAX_UNROLLED, RECORDING

ITERATOR_REFUSAL = (
    "taking from an iterator in a loop or a branch",
    "loop over it, or index an array",
)


class TracedSequence:
    """A function of each number in a range. Python's own iteration over it fixes that range."""

    def __init__(
        self, start: Index, stop: Index, step: Index, item: Callable[[Any], Any] | None = None
    ) -> None:
        self.start, self.stop, self.step = start, stop, step
        self.item, self.is_range = item or (lambda number: number), item is None
        self.is_rising = RECORDING.get().example(step) > 0

    @property
    def length(self) -> Index:
        """The number of items, which is negative or zero if there are none."""
        sign = 1 if self.is_rising else -1
        span, step = (self.stop - self.start) * sign, self.step * sign
        return span if step == ONE else choice(span, (span + step - 1) // step, ZERO)

    @property
    def is_long(self) -> bool:
        """Whether it has too many items to unroll, or a number that other calls may not have."""
        recording, length = RECORDING.get(), self.length
        is_of_axes = length.terms and length.names <= recording.known.axes.keys()
        most = MAX_CHANNELS if is_of_axes else MAX_UNROLLED
        return recording.is_runtime(length.names) or recording.example(length) > most

    def note_use(self) -> None:
        """A range can be run over again and again, so there is nothing to note."""

    def at(self, position: Any) -> Any:
        return self.item(HostNumber.of_index(self.start + index_of(position) * self.step))

    def stacked(self) -> TracedArray:
        """Return a range as an array, as NumPy takes it."""
        if not self.is_range:
            raise Refusal("making an array of an iterator", "make a list of it first")
        RECORDING.get().require(self.length)
        (position,) = placeholders((self.length,))
        return TracedArray(build.positions((self.length,), self.start + position * self.step))

    def __len__(self) -> int:
        return max(0, RECORDING.get().fix_length(self.length))

    def __iter__(self) -> Iterator[Any]:
        recording = RECORDING.get()
        recording.fix_parameters(self.start.names | self.stop.names | self.step.names)
        return map(self.at, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """Index it as `np.arange(len(self))` would be, which follows the same rules."""
        RECORDING.get().require(self.length)
        positions = TracedArray(build.positions((self.length,), ZERO))
        if not isinstance(key, slice):
            return self.at(HostNumber.of_index(positions[key, ...].window.origin[0]))
        part = positions[key].window
        start, step = self.start + part.origin[0] * self.step, self.step * part.strides[0].step
        return self._over(start, start + part.shape[0] * step, step)

    def __reversed__(self) -> "TracedSequence":
        last = self.start + (self.length - 1) * self.step
        return self._over(last, self.start - self.step, -self.step)

    def _over(self, *limits: Index) -> "TracedSequence":
        start, stop, step = limits
        return TracedSequence(start, stop, step, None if self.is_range else self.item)


class TracedIterator(TracedSequence):
    """What `zip` or `enumerate` gives, which Python would find empty a second time."""

    _is_used = False

    def note_use(self) -> None:
        if self._is_used:
            raise Refusal("a second loop over one zip or enumerate", "call it in the for statement")
        self._is_used = True


def as_sequence(iterable: Any) -> TracedSequence | None:
    if isinstance(iterable, range):
        start, stop, step = map(Index.of, (iterable.start, iterable.stop, iterable.step))
        return TracedSequence(start, stop, step)
    if isinstance(iterable, TracedArray) and iterable.ndim:
        return TracedSequence(ZERO, iterable.lengths[0], ONE, iterable.__getitem__)
    if hasattr(type(iterable), "as_sequence"):
        iterable = iterable.as_sequence()
    return iterable if isinstance(iterable, TracedSequence) else None


def traced_range(*limits: Any) -> Any:
    if not is_traced(limits):
        return range(*limits)
    indices = [*map(index_of, limits)]
    start, stop, step = (*indices, ONE)[:3] if len(indices) > 1 else (ZERO, indices[0], ONE)
    sequence = TracedSequence(start, stop, step)
    RECORDING.get().require(step - 1 if sequence.is_rising else step.negated)
    return sequence


def traced_enumerate(iterable: Any, start: Any = 0) -> Any:
    sequence = as_sequence(iterable)
    if sequence is None or (isinstance(iterable, range) and len(iterable) <= MAX_UNROLLED):
        return enumerate(iterable, start)
    sequence.note_use()
    return TracedIterator(ZERO, sequence.length, ONE, lambda n: (n + start, sequence.at(n)))


def traced_zip(*iterables: Any, strict: bool = False) -> Any:
    sequences = [found for found in map(as_sequence, iterables) if found is not None]
    if len(sequences) < len(iterables) or all(isinstance(item, range) for item in iterables):
        return zip(*iterables, strict=strict)
    length = sequences[0].length
    for sequence in sequences[1:]:
        if strict:
            RECORDING.get().equate(length, sequence.length)
        length = choice(length - sequence.length, sequence.length, length)
    return TracedIterator(ZERO, length, ONE, lambda n: tuple(s.at(n) for s in sequences))


def traced_pairwise(iterable: Any) -> Any:
    if isinstance(iterable, TracedArray):
        return traced_zip(iterable[:-1], iterable[1:])
    return pairwise(iterable)


def unpacked(items: Any, count: int) -> Any:
    """Return what is unpacked into so many targets. That sets a length which only a call knows."""
    if isinstance(items, TracedArray) and items.ndim:
        recording, length = RECORDING.get(), items.lengths[0]
        if recording.is_runtime(length.names):
            recording.equate(length, Index.of(count))
            return [items[position] for position in range(count)]
    return items


def contains(item: Any, container: Any) -> Any:
    """Trace `item in container`, which Python would turn into a bool at once."""
    is_number = isinstance(item, HostNumber) or (isinstance(item, TracedArray) and not item.ndim)
    if isinstance(container, TracedArray):
        return np.any(container == item)
    is_collection = isinstance(container, tuple | list | set | frozenset | range)
    is_computed = isinstance(item, TracedArray) or is_runtime(item)
    if is_number and is_computed and is_collection and len(container) <= MAX_UNROLLED:
        return reduce(operator.or_, (item == other for other in container), False)
    return item in container


def traced_reversed(iterable: Any) -> Any:
    return iterable[::-1] if isinstance(iterable, TracedArray) else reversed(iterable)
