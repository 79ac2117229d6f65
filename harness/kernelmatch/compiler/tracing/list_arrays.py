"""Gives the items that finished loops appended to a list as an array, which those loops then fill.

Each append has its own place, so the iterations stay independent. Places that a branch may skip
have flags, and are packed afterwards.
"""

import math
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import ONE, ZERO, Index
from kernelmatch.compiler.ir.intervals import Interval, lower_bounds
from kernelmatch.compiler.ir.statements import (
    Append,
    Assign,
    Block,
    Branch,
    HostStep,
    Loop,
    Phi,
    Read,
    Statement,
    all_statements,
)
from kernelmatch.compiler.ir.values import Op, Value
from kernelmatch.compiler.ir.window import Window
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import COMPACT, TracedArray
from kernelmatch.compiler.tracing.loop_bounds import iterations_before, trip_count
from kernelmatch.compiler.tracing.recording import RECORDING, TraceScope
from kernelmatch.compiler.tracing.registry import dispatch
from kernelmatch.compiler.tracing.sequences import TracedSequence

_MAX_SKIPPED_ELEMENTS = 16
"""Places for larger items that may never come, such as every 100th frame, would waste memory."""
_BETWEEN_ORDERS = 2.0**-28
"""This puts values between two that were made in a row, and keeps them in their own order."""


class _NoPlacesError(Exception):
    """The number of places that a loop needs is not known before it."""


def appended_array(name: str, typical: Value, block: Block, depth: int) -> Value | None:
    """Return all that a block has appended to the list, or None if it has to stay a list."""
    statements = [statement for statement in block if _appends(statement, name)]
    try:
        fillers = [_Filler(name, typical, statement) for statement in statements]
    except _NoPlacesError:
        return None
    if not any(isinstance(own, Loop) for own in all_statements(statements)):
        return None
    parts = [TracedArray(filler.array(block, depth)) for filler in fillers]
    joined: Value = (dispatch(np.concatenate, parts) if parts[1:] else parts[0]).read()
    return joined


def _appends(statement: Statement, name: str) -> list[Append]:
    return [s for s in all_statements([statement]) if isinstance(s, Append) and s.name == name]


def _names_set(statement: Statement) -> list[Any]:
    if isinstance(statement, Assign | Read):
        return [statement.name]
    if isinstance(statement, HostStep):
        return [*statement.lengths, *(result.target for result in statement.results)]
    counter = [statement.range.counter] if isinstance(statement, Loop) and statement.range else []
    return [*counter, *(phi.target for phi in getattr(statement, "phis", ()))]


@contextmanager
def _just_before(statement: Statement, block: Block, depth: int) -> Iterator[None]:
    """Make values as if the trace had not yet come to the statement."""
    recording = RECORDING.get()
    start = len(recording.values)
    with recording.inside(TraceScope(ChainMap(*({} for _ in range(depth + 1))), block)):
        yield
    for value in recording.values[start:]:
        order: Any = statement.order - 1 + value.order * _BETWEEN_ORDERS
        value.order, value.line = order, statement.line


class _Filler:
    """The places for what one statement appends."""

    def __init__(self, name: str, typical: Value, statement: Statement) -> None:
        self._name, self._typical, self._statement = name, typical, statement
        self._inner_names = {n for own in all_statements([statement]) for n in _names_set(own)}
        self._has_gaps = False
        self._sizes: dict[Statement, Index] = {}
        self._size = self._measure(statement, {})
        is_small = not any(length.terms for length in typical.shape) and (
            math.prod(length.constant for length in typical.shape) <= _MAX_SKIPPED_ELEMENTS
        )
        if self._has_gaps and not is_small:
            raise _NoPlacesError

    def _measure(self, statement: Statement, counters: dict[str, Interval]) -> Index:
        size, repeats = ONE if isinstance(statement, Append) else ZERO, ONE
        if isinstance(statement, Loop):
            if not statement.range or statement.stop != "False":
                raise _NoPlacesError
            repeats = self._most_iterations(statement, counters)
            counters = counters | {statement.range.counter: statement.range.interval}
        self._has_gaps |= isinstance(statement, Branch)
        for block in statement.blocks:
            size = sum((self._measure(own, counters) for own in self._appending(block)), size)
        self._sizes[statement] = size * repeats
        return size * repeats

    def _most_iterations(self, loop: Loop, counters: dict[str, Interval]) -> Index:
        assert loop.range
        recording, length = RECORDING.get(), TracedSequence(*loop.range[1:4]).length
        most = -lower_bounds(-length, counters, recording.known.axes)[0]
        if most.names & self._inner_names:
            raise _NoPlacesError
        self._has_gaps |= most != length
        return trip_count(most, bool(counters))

    def _appending(self, block: Block) -> list[Statement]:
        return [statement for statement in block if _appends(statement, self._name)]

    def array(self, block: Block, depth: int) -> Value:
        statement, typical = self._statement, self._typical
        if isinstance(statement, Append):
            return build.reshape(statement.value, (ONE, *typical.shape))
        with _just_before(statement, block, depth):
            zero = build.constant(np.zeros((), typical.dtype))
            arrays = [build.broadcast_to(zero, (self._size, *typical.shape))]
            if self._has_gaps:
                arrays.append(build.broadcast_to(build.constant(np.array(False)), (self._size,)))
        arrays = self._fill(statement, block, depth, arrays, ZERO)
        count = RECORDING.get().example(self._size)
        build.set_example(arrays[0], lambda item: np.repeat(item[None], count, 0), typical)
        if not self._has_gaps:
            return arrays[0]
        build.set_example(arrays[1], lambda: np.ones(count))
        packed: Value = dispatch(COMPACT, *arrays, len(typical.shape))
        return packed

    def _fill(
        self, statement: Statement, block: Block, depth: int, arrays: list[Value], place: Index
    ) -> list[Value]:
        """Have the statement write from this place on, and return the arrays as it leaves them."""
        with _just_before(statement, block, depth):
            if isinstance(statement, Append):
                items = statement.value, build.constant(np.array(True))
                return [_written(*pair, place) for pair in zip(arrays, items, strict=False)]
            results = [_like(Op.RESULT, array) for array in arrays]
        if isinstance(statement, Branch):
            firsts, place = self._fill_block(statement.then, depth + 1, arrays, place)
            seconds, _ = self._fill_block(statement.otherwise, depth + 1, arrays, place)
            statement.phis += map(Phi, results, firsts, seconds)
            return results
        assert isinstance(statement, Loop) and statement.range
        appending = self._appending(statement.body)
        # A branch or a loop is numbered after the statements in it, which use the arguments too.
        first = min(all_statements(appending), key=lambda own: own.order)
        with _just_before(first, statement.body, depth + 1):
            arguments = [_like(Op.ARGUMENT, array) for array in arrays]
        stride = sum((self._sizes[own] for own in appending), ZERO)
        place += iterations_before(statement.range) * stride
        seconds, _ = self._fill_block(statement.body, depth + 1, arguments, place)
        statement.phis += map(Phi, results, arrays, seconds, arguments)
        return results

    def _fill_block(
        self, block: Block, depth: int, arrays: list[Value], place: Index
    ) -> tuple[list[Value], Index]:
        for statement in self._appending(block):
            arrays = self._fill(statement, block, depth, arrays, place)
            place += self._sizes[statement]
        return arrays, place


def _like(op: Op, array: Value) -> Value:
    return build.stored(op, array.shape, array.dtype, "items", None)


def _written(array: Value, item: Value, place: Index) -> Value:
    whole = Window.whole(array.shape)
    return build.update(
        array, Window(item.shape, (place, *whole.origin[1:]), whole.strides[1:]), item
    )
