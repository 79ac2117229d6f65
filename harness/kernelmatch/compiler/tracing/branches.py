"""Traces `if`, conditional expressions and early exits, keeping those that computed values decide.

A block of the user's statements is a function here, and `rewrite_blocks.py` makes it.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.compiler.ir.statements import Branch, Phi, Raise
from kernelmatch.compiler.ir.values import Op
from kernelmatch.compiler.refusal import located
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, note_names
from kernelmatch.compiler.tracing.example_paths import can_follow_examples, side_of_examples
from kernelmatch.compiler.tracing.join import Join, Key
from kernelmatch.compiler.tracing.join_types import ArrayType, NumberType
from kernelmatch.compiler.tracing.numbers import HostNumber, is_runtime, selected, source_of
from kernelmatch.compiler.tracing.recording import RECORDING, TraceScope, current_line
from kernelmatch.compiler.tracing.registry import dispatch
from kernelmatch.compiler.tracing.snapshot import UNSET, Snapshot, is_same

Thunk = Callable[[], Any]
_MESSAGE = "kernelmatch_message"


class BlockExit(NamedTuple):
    """How a block of statements ended. Each flag is a bool, or a number known at run time."""

    skips: Any = False
    """The statements after it, to the end of the loop's body or the function, do not run."""
    stops: Any = False
    """It also ends the loop."""
    returns: Any = False
    value: Any = UNSET


FALLS_THROUGH = BlockExit()
CONTINUES = BlockExit(True)
BREAKS = BlockExit(True, True)


def returning(value: Any) -> BlockExit:
    return BlockExit(True, True, True, value)


def returned_value(ending: BlockExit | None) -> Any:
    """Return what the function returns, given how its body ended."""
    if ending is None or ending.returns is False:
        return None
    if ending.returns is not True and ending.value is not None:
        RECORDING.get().require_that(source_of(ending.returns))  # Or else it gives None.
    return ending.value


def truth(test: Any) -> Any:
    """Return the test as a bool, or as a HostNumber if it is only known at run time."""
    if isinstance(test, TracedArray):
        note_names()
        test = test.as_number()
    elif hasattr(type(test), "as_sequence"):  # This is a list that grows as the function runs.
        test = test.length()
    return test.as_condition() if is_runtime(test) else bool(test)


def negation(test: Any) -> Any:
    test = truth(test)
    return not test if isinstance(test, bool) else test.negation()


def is_none(item: Any) -> Any:
    """Trace `item is None`. An array that control flow may not have set stands for None there."""
    return negation(item.root.memory.is_set) if isinstance(item, TracedArray) else item is None


def compared_to_none(item: Any, is_equality: bool) -> Any:
    """Trace `item == None` or `item != None`, which an array answers for each element."""
    if not isinstance(item, TracedArray):
        return operator.eq(item, None) if is_equality else operator.ne(item, None)
    if item.ndim:
        return dispatch(np.full, item.shape, not is_equality)
    return is_none(item) if is_equality else negation(is_none(item))


def both(test: Any, other: Thunk) -> Any:
    """Trace `test and other()`."""
    condition = truth(test)
    if isinstance(condition, bool):
        return other() if condition else test
    return choose(condition, lambda: _as_flag(other()), lambda: False)


def either(test: Any, other: Thunk) -> Any:
    """Trace `test or other()`."""
    condition = truth(test)
    if isinstance(condition, bool):
        return test if condition else other()
    is_flag = isinstance(test, TracedArray | HostNumber) and _is_boolean(test)
    return choose(condition, lambda: True if is_flag else test, lambda: _as_flag(other()))


def _is_boolean(item: TracedArray | HostNumber) -> bool:
    if isinstance(item, TracedArray):
        return item.dtype.kind == "b" and not item.ndim
    return item.as_condition() is item


def _as_flag(item: Any) -> Any:
    """Bring a truth value to the host, where the test that it is part of will need it."""
    return item.as_number() if isinstance(item, TracedArray) and _is_boolean(item) else item


def raising(make_error: Thunk) -> Any:
    """Return the exception of a `raise` statement, marked as the user's own."""
    recording = RECORDING.get()
    recording.is_formatting = True
    try:
        error = make_error()
        error = error() if isinstance(error, type) else error
        text = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    finally:
        recording.is_formatting = False
    setattr(error, _MESSAGE, located(text))
    return error


def raise_unless(test: Any, error: Exception) -> None:
    """Have each call fail with the error, as NumPy would, unless the test holds."""

    def fail() -> None:
        raise raising(lambda: error)

    choose(test, lambda: None, fail)


def run_if(test: Any, then: Thunk, otherwise: Thunk) -> BlockExit:
    ending: BlockExit = choose(
        test, lambda: then() or FALLS_THROUGH, lambda: otherwise() or FALLS_THROUGH
    )
    return ending


def proceed(ending: BlockExit | None, rest: Thunk) -> BlockExit:
    """Run the statements that follow one which may have left the block."""
    ending = ending or FALLS_THROUGH
    flags = (True if is_same(flag, ending.skips) else flag for flag in ending[:3])
    left = BlockExit(*flags, ending.value)  # type: ignore[call-arg]
    return run_if(ending.skips, lambda: left, rest)


def choose(test: Any, then: Thunk, otherwise: Thunk) -> Any:
    """Trace `then() if test else otherwise()`."""
    condition = truth(test)
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    recording, outcome = RECORDING.get(), {"result": UNSET}
    line = current_line() if not recording.scope.depth else 0
    if line in recording.known.followed_branches and can_follow_examples():
        return then() if side_of_examples(condition) else otherwise()
    base, start = Snapshot.of(then, otherwise, outcome), recording.checkpoint()
    join, sides = Join(base, branch_line=line), []
    for code, other in (then, otherwise), (otherwise, then):
        with recording.inside(recording.scope.inner()) as scope:
            has_failed = fails(code, outcome)
        sides.append((scope, base.retaken()))
        base.restore()
        if has_failed and code is then:
            recording.emit(Branch(condition.source, scope.block, [], []))
            return other()
        if has_failed:  # Tracing the failing side first leaves the other outside the branch.
            recording.roll_back(start)
            return choose(condition.negation(), otherwise, then)
    _merge(condition, join, sides)
    return outcome["result"]


def fails(code: Thunk, outcome: dict[str, Any]) -> bool:
    """Run the code, and record any `raise` of the user's that ends it."""
    try:
        outcome["result"] = code()
    except Exception as error:
        if not hasattr(error, _MESSAGE):
            raise
        RECORDING.get().emit(Raise(getattr(error, _MESSAGE)))
        return True
    return False


def _merge(condition: HostNumber, join: Join, sides: list[tuple[TraceScope, Snapshot]]) -> None:
    recording, leaves = RECORDING.get(), []
    join.widen([state for _, state in sides])
    for scope, state in sides:
        state.restore()
        with recording.inside(scope):
            leaves.append(join.leaves())
    phis: list[Phi] = []
    numbers: dict[tuple[str, str], HostNumber] = {}

    def make_leaf(key: Key, name: str, kind: NumberType | ArrayType) -> Any:
        first, second = leaves[0][key], leaves[1][key]
        if isinstance(kind, ArrayType):
            result = build.stored(Op.RESULT, kind.shape, kind.dtype, name, first or second)
            phis.append(Phi(result, first, second))
            return result
        if all(isinstance(flag, bool) or _is_outer_flag(flag, join) for flag in (first, second)):
            return selected(condition, first, second)
        sources = source_of(first), source_of(second)
        if sources not in numbers:
            numbers[sources] = HostNumber.of_variable(recording.new_variable(name, kind.example))
            phis.append(Phi(numbers[sources].source, *sources))
        return numbers[sources]

    recording.emit(Branch(condition.source, sides[0][0].block, sides[1][0].block, phis))
    join.install(make_leaf)


def _is_outer_flag(flag: Any, join: Join) -> bool:
    return isinstance(flag, HostNumber) and _is_boolean(flag) and join.are_outer(flag.names)
