"""What a `for` loop can run over without being unrolled: ranges, arrays, and zips of those."""

from collections.abc import Callable, Iterator
from typing import Any

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, choice
from kernelmatch.compiler.tracing.arrays import TracedArray, is_traced
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING


class TracedSequence:
    """A function of each number in a range. Python's own iteration over it fixes that range."""

    def __init__(
        self, start: Index, stop: Index, step: Index, item: Callable[[Any], Any] | None = None
    ) -> None:
        self.start, self.stop, self.step = start, stop, step
        self.item = item or (lambda number: number)
        self.is_rising = RECORDING.get().example(step) > 0

    @property
    def length(self) -> Index:
        """The number of items, which is negative or zero if there are none."""
        sign = 1 if self.is_rising else -1
        span, step = (self.stop - self.start) * sign, self.step * sign
        return span if step == ONE else choice(span, (span + step - 1) // step, ZERO)

    def at(self, position: Any) -> Any:
        return self.item(HostNumber.of_index(self.start + index_of(position) * self.step))

    def __len__(self) -> int:
        return max(0, RECORDING.get().fix_length(self.length))

    def __iter__(self) -> Iterator[Any]:
        recording = RECORDING.get()
        recording.fix_parameters(self.start.names | self.stop.names | self.step.names)
        return map(self.at, range(len(self)))

    def __reversed__(self) -> "TracedSequence":
        last = self.start + (self.length - 1) * self.step
        return TracedSequence(last, self.start - self.step, -self.step, self.item)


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
    if sequence is None or isinstance(iterable, range):
        return enumerate(iterable, start)
    return TracedSequence(ZERO, sequence.length, ONE, lambda n: (n + start, sequence.at(n)))


def traced_zip(*iterables: Any, strict: bool = False) -> Any:
    sequences = [found for found in map(as_sequence, iterables) if found is not None]
    if len(sequences) < len(iterables) or all(isinstance(item, range) for item in iterables):
        return zip(*iterables, strict=strict)
    length = sequences[0].length
    for sequence in sequences[1:]:
        if strict:
            RECORDING.get().equate(length, sequence.length)
        length = choice(length - sequence.length, sequence.length, length)
    return TracedSequence(ZERO, length, ONE, lambda n: tuple(s.at(n) for s in sequences))


def traced_reversed(iterable: Any) -> Any:
    return iterable[::-1] if isinstance(iterable, TracedArray) else reversed(iterable)
