"""Python's functions of whole sequences, which become loops where a sequence is long."""

import operator
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from kernelmatch.compiler.tracing import iteration
from kernelmatch.compiler.tracing.arrays import TracedArray
from kernelmatch.compiler.tracing.branches import BREAKS, BlockExit, negation, run_if
from kernelmatch.compiler.tracing.builtin_stand_ins import STAND_INS
from kernelmatch.compiler.tracing.lists import GrowingList
from kernelmatch.compiler.tracing.recording import current_line
from kernelmatch.compiler.tracing.registry import dispatch, handles
from kernelmatch.compiler.tracing.tables import sort_in_place


def _is_any(wanted: bool, iterable: Any) -> Any:
    """Return whether any item has this truth value, and look at none after it."""
    if isinstance(iterable, TracedArray) and iterable.ndim == 1:
        return dispatch(np.any, dispatch(np.equal, iterable.astype(bool), wanted)).item()
    state = SimpleNamespace(is_found=False)

    def stop() -> BlockExit:
        state.is_found = True
        return BREAKS

    def body(item: Any) -> BlockExit:
        return run_if(item if wanted else negation(item), stop, lambda: None)

    iteration.run_for(iterable, body, lambda: None, "position", (_is_any, current_line()))
    return state.is_found


def _extreme(of_few: Callable[..., Any], beats: Any, *args: Any, **kwargs: Any) -> Any:
    """Trace `min` or `max`. Each keeps the earlier of two items unless the later beats it."""
    if len(args) != 1 or kwargs.keys() - {"key"} or not iteration.is_long(args[0]):
        return of_few(*args, **kwargs)
    items = args[0] if isinstance(args[0], TracedArray | GrowingList) else iteration.listed(args[0])
    if not isinstance(items, TracedArray | GrowingList):
        return of_few(items, **kwargs)
    if (key := kwargs.get("key")) is None:
        return iteration.folded(of_few, items, items[0])
    state = SimpleNamespace(position=0, score=key(items[0]))

    def body(pair: tuple[Any, Any]) -> None:
        position, score = pair[0], key(pair[1])
        run_if(beats(score, state.score), partial(take, position, score), lambda: None)

    def take(position: Any, score: Any) -> None:
        state.position, state.score = position, score

    pairs = iteration.enumerated(items)
    iteration.run_for(pairs, body, lambda: None, "position", (_extreme, current_line()))
    return items[state.position]


def _mapped(function: Any, *iterables: Any) -> Any:
    if not all(map(iteration.is_long, iterables)):
        return map(function, *iterables)
    items = iteration.zipped(*iterables) if iterables[1:] else iterables[0]
    return iteration.generator_expression(
        items, lambda some: (function(*item) if iterables[1:] else function(item) for item in some)
    )


def _sorted(iterable: Any, /, **options: Any) -> Any:
    items = iteration.listed(iterable)
    sort = partial(sort_in_place, items) if isinstance(items, list) else items.sort
    sort(**options)
    return items


@handles(np.ndarray.tolist)
def _as_list(array: Any) -> Any:
    if not array.ndim:
        return array.item()
    return iteration.list_comprehension(array, lambda rows: [*map(_as_list, rows)], -array.ndim - 1)


STAND_INS.update(
    {
        id(any): partial(_is_any, True),
        id(all): lambda iterable: negation(_is_any(False, iterable)),
        id(min): partial(_extreme, STAND_INS[id(min)], operator.lt),
        id(max): partial(_extreme, STAND_INS[id(max)], operator.gt),
        id(sorted): _sorted,
        id(map): _mapped,
    }
)
