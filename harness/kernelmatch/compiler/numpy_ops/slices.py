"""Basic indexing, as windows. Each rule of Python's that a slice follows becomes a guard."""

import operator
from typing import Any

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, choice
from kernelmatch.compiler.ir.window import Stride, Window
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.tracing.conversions import index_of
from kernelmatch.compiler.tracing.recording import RECORDING, SliceBounds

_IN_RANGE = "each index to be within its array"


def indexed(window: Window, items: list[Any]) -> Window:
    """Apply a slice or an integer for each of the window's axes, and any number of None."""
    axes = zip(window.shape, window.strides, strict=True)
    starts: list[Index] = []
    kept: list[tuple[Index, Stride | None]] = []
    for item in items:
        if item is None:
            kept.append((ONE, None))
            continue
        length, stride = next(axes)
        if isinstance(item, slice):
            start, count, step = _sliced(item, length)
            kept.append((count, stride and Stride(stride.axis, stride.step * step)))
            starts.append(start)
        else:
            starts.append(_picked(index_of(item), length))
    shape, strides = tuple(pair[0] for pair in kept), tuple(pair[1] for pair in kept)
    return Window(shape, window.outward(tuple(starts)), strides)


def _picked(position: Index, length: Index) -> Index:
    recording = RECORDING.get()
    is_runtime = recording.is_runtime(position.names | length.names)
    least = recording.least_example(position)
    if recording.is_runtime(position.names) and (least is None or least < 0):
        # An index such as `i - 1` counts from the end at first, and from the start later on.
        recording.require(position + length, need=_IN_RANGE)
        recording.require(length - 1 - position, need=_IN_RANGE)
        return choice(position, position, position + length)
    position = position + length if recording.example(position) < 0 else position
    for bound in position, length - 1 - position:
        if recording.example(bound) < 0 and not is_runtime:
            raise IndexError("an index is out of bounds")
        recording.require(bound, need=_IN_RANGE)
    return position


def _sliced(item: slice, length: Index) -> tuple[Index, Index, int]:
    """Return the slice's start, its length and its step."""
    recording = RECORDING.get()
    step = 1 if item.step is None else operator.index(item.step)
    written = [None if bound is None else index_of(bound) for bound in (item.start, item.stop)]
    # A window that slides over a few positions is a stencil, which is fastest unrolled.
    recording.unroll_short_loops((n for bound in written if bound for n in bound.names), length)
    low, high = (ZERO, length) if step > 0 else (ZERO - 1, length - 1)
    guards = []

    def holds(bound: Index) -> bool:
        is_so = recording.example(bound) >= 0
        guards.append(bound if is_so else bound.negated)
        return is_so

    def resolved(bound: Index | None, default: Index) -> Index:
        if bound is None:
            return default
        if recording.is_runtime(bound.names):
            return moving(bound)
        if recording.is_runtime(length.names) and step > 0 and None in written:
            # `[:3]` and `[-3:]` take what there is of a selection, which may be less.
            if holds(bound) and bound is written[1]:
                return choice(high - bound, bound, high)
            if not holds(bound) and bound is written[0]:
                return choice(bound + length, bound + length, low)
        if not holds(bound):
            return bound + length if is_within(bound + length - low) else low
        return bound if is_within(high - bound) else high

    def is_within(room: Index) -> bool:
        """A computed length has a made-up example, and is most likely long enough."""
        if room.names.isdisjoint(recording.computed_names):
            return holds(room)
        guards.append(room)
        return True

    def moving(bound: Index) -> Index:
        """Resolve a bound by all its values, since a branch may keep it from having the first."""
        below_zero, least = (recording.least_example(own) for own in (bound.negated, bound))
        if below_zero is None and least is None:  # Only the data sets its sign.
            from_end = choice(bound + length - low, bound + length, low)
            return choice(bound, choice(high - bound, bound, high), from_end)
        if (recording.example(bound.negated) if below_zero is None else below_zero) >= 0:
            guards.extend([bound.negated, bound + length - low])
            return bound + length
        guards.append(bound)
        room = recording.least_example(high - bound)
        if room is None or room < 0:
            return choice(high - bound, bound, high)  # The last of many batches may be short.
        guards.append(high - bound)
        return bound

    start = resolved(written[0], low if step > 0 else high)
    stop = resolved(written[1], high if step > 0 else low)
    count = stop - start if step > 0 else start - stop
    if all(written) and any(own and own.names & recording.computed_names for own in written):
        count = choice(count, count, ZERO)  # The data may put its end before its start.
    elif recording.is_runtime(count.names):
        guards.append(count)
    elif not holds(count):
        raise Refusal("a slice that ends before it starts")
    count = (count + abs(step) - 1) // abs(step)
    for bound in guards:
        recording.require(bound, SliceBounds(length, (written[0], written[1], step), count))
    return start, count, step
