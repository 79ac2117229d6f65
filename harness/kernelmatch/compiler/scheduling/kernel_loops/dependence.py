"""Proves that no iteration of a loop touches an element that another iteration writes.

What cannot be proved is taken to conflict.
"""

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import NamedTuple

from kernelmatch.compiler.ir.index import ONE, ZERO, Atom, Index, Shape, symbol
from kernelmatch.compiler.ir.intervals import Interval, is_never_negative, lower_bounds
from kernelmatch.compiler.kernels import statements as tree
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Element, walk

_SKIPPED = symbol("@skipped")
"""The number of iterations between the two that are compared."""


class MemoryAccess(NamedTuple):
    """A load or a store, and the loops around it inside the loop that is being tested."""

    element: Element
    is_write: bool
    counters: tuple[tuple[str, Interval], ...]


def interval_of(loop: tree.For) -> Interval:
    if loop.kind == "falling":
        return Interval(loop.stop + 1, loop.start)
    return Interval(loop.start, loop.stop - 1)


def accesses_in(
    body: tree.Body, counters: tuple[tuple[str, Interval], ...] = ()
) -> Iterator[tuple[MemoryAccess, int]]:
    """Yield each access, with the user's line if it is a write."""
    for statement in body:
        for node in walk(tree.values_of(statement)):
            if node.op == "load":
                yield MemoryAccess(node.detail[0], False, counters), 0
        if isinstance(statement, tree.Store):
            yield MemoryAccess(statement.element, True, counters), statement.line
        is_for = isinstance(statement, tree.For)
        own = ((statement.counter, interval_of(statement)),) if is_for else ()  # type: ignore[union-attr, arg-type]
        for inner in tree.inner_bodies(statement):
            yield from accesses_in(inner, counters + own)


def conflicts(loop: tree.For, ignored: Collection[DeviceBuffer] = ()) -> dict[DeviceBuffer, int]:
    """Return the buffers that two iterations may conflict in, and the line that writes to each."""
    lines, varying = dict(accesses_in(loop.body)), tree.names_set_in(loop.body)
    found: dict[DeviceBuffer, int] = {}
    for write, line in lines.items():
        buffer = write.element.buffer
        if not write.is_write or buffer in ignored or buffer in found:
            continue
        others = (other for other in lines if other.element.buffer is buffer)
        pairs = (pair for other in others for pair in {(write, other), (other, write)})
        if not all(_are_apart(loop, varying, *pair) for pair in pairs):
            found[buffer] = line
    return found


def is_overwritten(buffer: DeviceBuffer, loop: tree.For) -> bool:
    """Return whether the loop writes every element and reads none, so its start does not matter."""
    accesses = [own for own, _ in accesses_in([loop]) if own.element.buffer is buffer]

    def covers(statement: tree.Instruction, loops: dict[Index, Index]) -> bool:
        """`loops` has the counter and the length of each loop around the statement."""
        if isinstance(statement, tree.Store):
            axes = zip(statement.element.position, statement.element.buffer.shape, strict=True)
            long = [pair for pair in axes if pair != (ZERO, ONE)]
            is_whole = len(long) == len(loops) and dict(long) == loops
            return statement.element.buffer is buffer and is_whole
        if isinstance(statement, tree.Simultaneous):
            return any(covers(own, loops) for own in statement.statements)
        if not isinstance(statement, tree.For) or (statement.start, statement.step) != (ZERO, ONE):
            return False
        loops = loops | {symbol(statement.counter): statement.stop}
        return not can_break(statement.body) and any(covers(own, loops) for own in statement.body)

    return all(own.is_write for own in accesses) and covers(loop, {})


def can_break(body: tree.Body) -> bool:
    return any(
        statement == tree.Jump("break")
        or (isinstance(statement, tree.If) and any(map(can_break, tree.inner_bodies(statement))))
        for statement in body
    )


def _are_apart(loop: tree.For, varying: set[str], early: MemoryAccess, late: MemoryAccess) -> bool:
    """Return whether they differ whenever the second is at a greater value of the counter."""
    stride = -loop.step if loop.kind == "falling" else loop.step
    later = symbol(loop.counter) + stride * (_SKIPPED + 1)

    def in_later_iteration(index: Index) -> Index:
        return index.rewritten(replaced)

    def replaced(atom: Atom) -> Index | None:
        if atom.name == loop.counter:
            return later
        # No statement declares the position of a gather, or the counter of a reduction.
        is_own = atom.name in varying or atom.name.startswith(("@at", "@layer"))
        extent = atom.extent and in_later_iteration(atom.extent) if is_own else None
        return symbol(f"{atom.name}'", extent) if is_own else None

    counters = {loop.counter: interval_of(loop), **dict(early.counters)}
    counters |= {f"{n}'": Interval(*map(in_later_iteration, own)) for n, own in late.counters}
    (firsts, lengths), (seconds, others) = early.element.axes, late.element.axes
    if (len(lengths), lengths[1:]) != (len(others), others[1:]):  # Only one is a flat position.
        firsts, seconds = early.element.position, late.element.position
    pairs = zip(firsts, seconds, strict=True)
    gaps: Shape = tuple(in_later_iteration(second) - first for first, second in pairs)
    # A difference of two axes tells `d[i, j]` from `d[j, i]`, where j starts above i.
    gaps += tuple(one - other for one, other in combinations(gaps, 2))
    counts = [high - low + 1 for low, high in counters.values()]
    positive = {str(n) for n in (_SKIPPED, stride, *counts, *early.element.buffer.shape)}
    return any(
        is_never_negative(bound, positive) or is_never_negative(bound - stride + 1, positive)
        for gap in gaps
        if gap != ZERO
        for sign in (1, -1)
        for bound in lower_bounds(gap * sign - 1, counters, positive)
    )
