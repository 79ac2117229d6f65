"""Loops that are not written as `for` over a sequence: comprehensions, generators and folds."""

import operator
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import islice, repeat, starmap
from types import SimpleNamespace
from typing import Any

from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.tracing import loops
from kernelmatch.compiler.tracing.branches import (
    FALLS_THROUGH,
    BlockExit,
    Thunk,
    either,
    run_if,
    truth,
)
from kernelmatch.compiler.tracing.lists import GrowingList, new_list
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import current_line
from kernelmatch.compiler.tracing.sequences import (
    ITERATOR_REFUSAL,
    TracedIterator,
    as_sequence,
    traced_enumerate,
    traced_zip,
)
from kernelmatch.compiler.tracing.snapshot import UNSET, is_same

Consumer = Callable[[Any], Any]
"""This takes an item that a generator yields, and returns whether the generator must stop."""


class InlinableGenerator:
    """A generator that a `for` statement can run as plain code, with its body at each `yield`."""

    def __init__(
        self, native: Iterator[Any], inlined: Callable[[Consumer], Any], is_endless: bool = False
    ) -> None:
        self._native, self._inlined, self.is_endless = native, inlined, is_endless
        self._has_started = self._was_inlined = False

    def inline(self) -> Callable[[Consumer], Any] | None:
        """Hand over the plain code, unless some items have already been taken."""
        if self._has_started or self._was_inlined:
            return None
        self._was_inlined = True
        return self._inlined

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self.__getattr__("__next__")()

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._native, name)
        if self._was_inlined:
            raise Refusal(*ITERATOR_REFUSAL)
        self._has_started = True
        return method


def generator(native: Callable[..., Any], inlined: Callable[..., Any], *args: Any) -> Any:
    """Return what a call of the user's generator function gives."""
    return InlinableGenerator(_deferred(native, args), partial(inlined, *args))


def _deferred(native: Callable[..., Any], args: tuple[Any, ...]) -> Iterator[Any]:
    """A generator expression calls `iter` at once, which would fix the length of a sequence."""
    yield from native(*args)


def counting(start: Any = 0, step: Any = 1) -> InlinableGenerator:
    """Trace `itertools.count`."""
    state, key = SimpleNamespace(count=start), (counting, current_line())

    def advance() -> Any:
        number, state.count = state.count, state.count + step
        return number

    def inlined(consume: Consumer) -> None:
        loops.run_while(lambda: True, lambda: _stopping(consume(advance())), _nothing, key)

    return InlinableGenerator((advance() for _ in repeat(None)), inlined, is_endless=True)


def _stopping(flag: Any) -> BlockExit:
    return BlockExit(flag, flag)


def _nothing() -> None:
    return None


def _counted(
    source: InlinableGenerator, make_item: Callable[[Any, Any], Any], limit: Any = None
) -> InlinableGenerator:
    """Yield `make_item(position, item)` for the source's items, and take no more than the limit."""
    state = SimpleNamespace(count=0)

    def step(consume: Consumer, item: Any) -> BlockExit:
        position, state.count = state.count, state.count + 1
        stops = consume(make_item(position, item))
        return _stopping(either(stops, lambda: limit is not None and truth(state.count >= limit)))

    def inlined(consume: Consumer) -> None:
        run_all = partial(run_for, source, partial(step, consume), _nothing, "item")
        run_if(limit is None or limit > 0, run_all, _nothing)

    def native() -> Iterator[Any]:
        items = islice(source, None if limit is None else max(0, operator.index(limit)))
        yield from starmap(make_item, enumerate(items))

    return InlinableGenerator(native(), inlined)


def enumerated(iterable: Any, start: Any = 0) -> Any:
    """Trace `enumerate`."""
    if isinstance(iterable, InlinableGenerator):
        return _counted(iterable, lambda position, item: (position + start, item))
    return traced_enumerate(iterable, start)


def zipped(*iterables: Any, strict: bool = False) -> Any:
    """Trace `zip`. A generator that comes last is not advanced once the others have ended."""
    has_generator = len(iterables) > 1 and isinstance(iterables[-1], InlinableGenerator)
    if strict or not has_generator or not any(map(is_long, iterables[:-1])):
        return traced_zip(*iterables, strict=strict)
    others = as_sequence(traced_zip(*iterables[:-1]))
    if others is None:
        return zip(*iterables, strict=False)
    limit = HostNumber.of_index(others.length)
    return _counted(iterables[-1], lambda position, item: (*others.at(position), item), limit)


def sliced(iterable: Any, *limits: Any) -> Any:
    """Trace `itertools.islice`."""
    if isinstance(iterable, InlinableGenerator) and len(limits) == 1:
        return _counted(iterable, lambda position, item: item, *limits)
    return islice(iterable, *(None if n is None else operator.index(n) for n in limits))


def run_for(
    iterable: Any, body: Callable[[Any], Any], otherwise: Thunk, counter: str, key: Hashable = None
) -> BlockExit:
    """Trace a `for` statement over anything."""
    inlined = iterable.inline() if isinstance(iterable, InlinableGenerator) else None
    if inlined is None:
        return loops.run_for(iterable, body, otherwise, counter, key)
    ending = SimpleNamespace(stops=False, returns=False, has_broken=False)

    def consume(item: Any) -> Any:
        _, ending.stops, ending.returns, value = body(item) or FALLS_THROUGH
        ending.has_broken = False if is_same(ending.stops, ending.returns) else ending.stops
        if value is not UNSET:
            ending.value = value
        return ending.stops

    inlined(consume)
    stops, returns = ending.stops, ending.returns
    if iterable.is_endless and ending.has_broken is False and returns is not False:
        stops = returns = True  # Only a `return` can have ended it.
    value = getattr(ending, "value", UNSET)
    return loops.finished(BlockExit(stops, stops, returns, value), otherwise)


def run_clause(iterable: Any, step: Callable[[Any], list[Any]]) -> Any:
    """Trace one `for` of a comprehension, and return whether its consumer has stopped."""

    def body(item: Any) -> BlockExit:
        (stops,) = step(item)
        return BlockExit(stops, stops, stops, None)  # It leaves the whole nest, as a return.

    return run_for(iterable, body, _nothing, "position", step.__code__).returns


def is_long(iterable: Any) -> bool:
    """Return whether it has too many items to unroll, or a number that is only known later."""
    sequence = as_sequence(iterable)
    return isinstance(iterable, InlinableGenerator) if sequence is None else sequence.is_long


def generator_expression(iterable: Any, comprehend: Callable[[Any], Any]) -> Any:
    """Trace `comprehend(iterable)`, which gives one item for each that it is given."""
    if isinstance(iterable, InlinableGenerator):
        return _counted(iterable, lambda position, item: next(comprehend([item])))
    sequence = as_sequence(iterable) if is_long(iterable) else None
    if sequence is None:
        return comprehend(iterable)
    sequence.note_use()
    item = sequence.item
    return TracedIterator(
        sequence.start, sequence.stop, sequence.step, lambda n: next(comprehend([item(n)]))
    )


def list_comprehension(iterable: Any, comprehend: Callable[[Any], Any], column: int) -> Any:
    """Trace `comprehend(iterable)`, which gives a list."""
    if not is_long(iterable):
        return comprehend(iterable)
    items = new_list([], column)
    if type(items) is list:  # The port cannot keep it, so only unrolling is left.
        return comprehend(iterable)
    key = comprehend.__code__, current_line()
    run_for(iterable, lambda item: items.extend(comprehend([item])), _nothing, "position", key)
    return items.finished() if isinstance(items, GrowingList) else items


def listed(*args: Any) -> Any:
    """Trace `list`."""
    if not args:
        return new_list([])
    return [*args[0]] if isinstance(args[0], range) else collected(args[0])


def collected(iterable: Any, column: int = 0) -> Any:
    """Return a list of the items."""
    return list_comprehension(iterable, lambda items: [*items], column)


def folded(function: Callable[[Any, Any], Any], iterable: Any, initial: Any) -> Any:
    """Trace `functools.reduce` as a loop."""
    state = SimpleNamespace(total=initial)

    def body(item: Any) -> None:
        state.total = function(state.total, item)

    run_for(iterable, body, _nothing, "position", (folded, current_line()))
    return state.total
