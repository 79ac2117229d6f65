"""Iterators that stand for a nest of loops, such as `np.ndindex` and `itertools.product`."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernelmatch.compiler.tracing import loops
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.branches import BlockExit
from kernelmatch.compiler.tracing.builtin_stand_ins import STAND_INS
from kernelmatch.compiler.tracing.iteration import Consumer, InlinableGenerator
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import current_line
from kernelmatch.compiler.tracing.sequences import (
    TracedIterator,
    TracedSequence,
    as_sequence,
    traced_range,
)

Items = tuple[Any, ...]


def nested(
    depth: int, iterable_in: Callable[[Items], Any], make_item: Callable[[Items], Any] = tuple
) -> InlinableGenerator:
    """Yield an item for each innermost iteration. A loop's iterable may follow the outer items."""
    line = current_line()

    def native(outer: Items) -> Iterator[Any]:
        if len(outer) == depth:
            yield make_item(outer)
            return
        for item in iterable_in(outer):
            yield from native((*outer, item))

    def inlined(consume: Consumer, outer: Items = ()) -> Any:
        if len(outer) == depth:
            return consume(make_item(outer))

        def body(item: Any) -> BlockExit:
            stops = inlined(consume, (*outer, item))
            return BlockExit(stops, stops, stops, None)  # It leaves the whole nest, as a return.

        key = nested, line, len(outer)
        return loops.run_for(iterable_in(outer), body, lambda: None, "position", key).returns

    return InlinableGenerator(native(()), inlined)


def positions_in(shape: Items, make_item: Callable[[Items], Any] = tuple) -> InlinableGenerator:
    return nested(len(shape), lambda outer: traced_range(shape[len(outer)]), make_item)


def _ndindex(*shape: Any) -> InlinableGenerator:
    return positions_in(shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape)


def _ndenumerate(arr: Any) -> InlinableGenerator:
    array = as_array(arr)
    return positions_in(array.shape, lambda position: (position, array[position]))


def _pool(iterable: Any) -> Any:
    """Take the items at once, as `itertools` does. The rows of an array are still views."""
    if isinstance(iterable, TracedArray) and iterable.ndim == 1:
        return iterable.copy()
    is_kept = isinstance(iterable, TracedArray | TracedSequence | range)
    return iterable if is_kept and not isinstance(iterable, TracedIterator) else (*iterable,)


def _product(*iterables: Any, repeat: Any = 1) -> Any:
    pools = [*map(_pool, iterables)] * operator.index(repeat)
    if all(isinstance(pool, tuple) for pool in pools):
        return itertools.product(*pools)
    return nested(len(pools), lambda outer: pools[len(outer)])


def _combinations(real: Callable[..., Any], gap: int) -> Callable[..., Any]:
    def traced(iterable: Any, r: Any) -> Any:
        pool = _pool(iterable)
        sequence = as_sequence(pool)
        if sequence is None:
            return real(pool, r)
        count = HostNumber.of_index(sequence.length)
        return nested(
            operator.index(r),
            lambda outer: traced_range(outer[-1] + gap if outer else 0, count),
            lambda positions: tuple(map(sequence.at, positions)),
        )

    return traced


_WITH_REPLACEMENT = itertools.combinations_with_replacement
STAND_INS.update(
    {
        id(np.ndindex): _ndindex,
        id(np.ndenumerate): _ndenumerate,
        id(itertools.product): _product,
        id(itertools.combinations): _combinations(itertools.combinations, 1),
        id(_WITH_REPLACEMENT): _combinations(_WITH_REPLACEMENT, 0),
    }
)
