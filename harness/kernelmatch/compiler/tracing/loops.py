"""Traces `for` and `while`. A loop is kept as one, unless it is short and constant or cannot be."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, Shape, symbol
from kernelmatch.compiler.ir.statements import (
    Branch,
    Loop,
    Phi,
    Range,
    all_statements,
)
from kernelmatch.compiler.ir.values import Op
from kernelmatch.compiler.refusal import TOO_LONG, Refusal
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.branches import (
    BREAKS,
    FALLS_THROUGH,
    BlockExit,
    Thunk,
    fails,
    negation,
    proceed,
    returning,
    run_if,
    truth,
)
from kernelmatch.compiler.tracing.join import Join, Key
from kernelmatch.compiler.tracing.join_types import ArrayType, NumberType
from kernelmatch.compiler.tracing.loop_bounds import (
    hoist_bounds_checks,
    iterations_before,
    limiting_parameters,
    stop_of_counter,
    trip_count,
)
from kernelmatch.compiler.tracing.numbers import HostNumber, source_of
from kernelmatch.compiler.tracing.recording import (
    MAX_CHANNELS,
    MAX_UNROLLED,
    RECORDING,
    Retrace,
    current_line,
)
from kernelmatch.compiler.tracing.sequences import ITERATOR_REFUSAL, TracedSequence, as_sequence
from kernelmatch.compiler.tracing.snapshot import UNSET, Snapshot, is_same

_MAX_UNROLLED_REPEATS = 4
"""Unrolling a loop that ignores its counter folds no constants, so it only pays for a few steps."""
_MAX_UNROLLED_WHILE = 1000
_MAX_NEST_VALUES = 2500
"""Short loops that together make more values take seconds to trace, and longer to compile."""
_MIN_SKETCHED_DEPTH = 2
_MAX_RETRIED_NESTING = 4
"""A deeper nest of loops would take long to unroll, and then prove too large."""


def run_for(
    iterable: Any, body: Callable[[Any], Any], otherwise: Thunk, counter: str, key: Hashable = None
) -> BlockExit:
    """Trace a `for` statement. `counter` names its variable, or is empty if the body ignores it."""
    recording, key = RECORDING.get(), key or body.__code__
    sequence = as_sequence(iterable)
    if sequence is not None:
        sequence.note_use()
    if sequence is None or key in recording.known.unrolled_loops:
        return finished(_unrolled(partial(body, item) for item in iterable), otherwise)
    if _is_short(sequence, counter):
        return finished(_unrolled(_over_short(iterable, body)), otherwise)

    def from_start(start: Any) -> BlockExit:
        rest = TracedSequence(start, sequence.stop, sequence.step, sequence.item)
        return _LoopTracer(key, body, rest, counter or "step").trace()

    if key not in recording.known.peeled_loops:
        return finished(from_start(sequence.start), otherwise)
    recording.require(sequence.length - 1)
    steps = lambda: body(sequence.at(0)), lambda: from_start(sequence.start + sequence.step)
    return finished(_unrolled(iter(steps)), otherwise)


def run_loop(length: Index, body: Callable[[Index], Any]) -> None:
    """Trace a loop of the compiler's own over `range(length)`, which is never unrolled."""
    sequence = TracedSequence(ZERO, length, ONE, HostNumber.as_index)
    _LoopTracer(None, body, sequence, "position").trace()


def run_while(test: Thunk, body: Thunk, otherwise: Thunk, key: Hashable = None) -> BlockExit:
    known, key = RECORDING.get().known, key or body.__code__

    def iterations() -> Iterator[Thunk]:
        is_unrolled = key in known.unrolled_loops
        for _ in range(_MAX_UNROLLED_WHILE if is_unrolled else int(key in known.peeled_loops)):
            condition = truth(test())
            if not isinstance(condition, bool):
                if is_unrolled:
                    raise Refusal(TOO_LONG)
                RECORDING.get().require_that(condition.source)
            elif not condition:
                return
            yield body
        if is_unrolled:
            raise Refusal(TOO_LONG)
        if key in known.tests_with_effects:
            yield lambda: _with_test_in_body(key, test, body)
        else:
            yield _LoopTracer(key, lambda _: body(), None, "", test).trace

    return finished(_unrolled(iterations()), otherwise)


def _with_test_in_body(key: Hashable, test: Thunk, body: Thunk) -> BlockExit:
    """Trace `while test()` as `while True` with a `break`, which keeps what the last test did."""
    state = {"has_ended": False}

    def end() -> BlockExit:
        state["has_ended"] = True
        return BREAKS

    *_, returns, value = _LoopTracer(key, lambda _: run_if(test(), body, end), None, "").trace()
    was_left = negation(state["has_ended"])
    return BlockExit(was_left, was_left, returns, value)


def _is_short(sequence: TracedSequence, counter: str) -> bool:
    """Return whether it is a short loop over constants, or one over the channels of an array."""
    recording, length = RECORDING.get(), sequence.length
    if not recording.known.unrolls_short_loops:
        return False
    if length.terms:
        is_of_axes = length.names <= recording.known.axes.keys()
        return is_of_axes and recording.example(length) <= MAX_CHANNELS
    return length.constant <= (MAX_UNROLLED if counter else _MAX_UNROLLED_REPEATS)


def _over_short(iterable: Any, body: Callable[[Any], Any]) -> Iterator[Thunk]:
    """Yield a short loop's iterations. If they prove long, start again and unroll no such loop."""
    limit = len(RECORDING.get().values) + _MAX_NEST_VALUES
    for item in iterable:
        if len(RECORDING.get().values) > limit:
            retry_without_unrolling()
        yield partial(body, item)


def _unrolled(iterations: Iterator[Thunk]) -> BlockExit:
    """Run the iterations one after another. In the result, `skips` says that the loop was left."""
    for iteration in iterations:
        _, stops, returns, value = iteration() or FALLS_THROUGH
        if stops is not False:
            ending = BlockExit(stops, stops, returns, value)
            return proceed(ending, lambda: _unrolled(iterations))
    return FALLS_THROUGH


def finished(ending: BlockExit, otherwise: Thunk) -> BlockExit:
    """Run the loop's `else` clause, and return how the statement ended for the block around it."""
    _, stops, returns, value = ending
    after = BlockExit(returns, returns, returns, value)
    return proceed(after, lambda: run_if(stops, lambda: None, otherwise))


class _LoopTracer:
    """Traces a loop's body over and over, until the types of what it carries stay the same."""

    def __init__(
        self,
        key: Hashable,
        body: Callable[[Any], Any],
        sequence: TracedSequence | None,
        counter: str,
        test: Thunk = lambda: True,
    ) -> None:
        self._body, self._sequence, self._counter, self._test = body, sequence, counter, test
        self._recording = recording = RECORDING.get()
        can_unroll = sequence is None or (
            not recording.is_runtime(sequence.length.names)
            and (not sequence.length.terms or recording.example(sequence.length) <= MAX_UNROLLED)
        )
        self._identity = key, can_unroll and key is not None
        self._ending = {"stops": False, "returns": False, "value": UNSET}
        self._phis: dict[Key, Phi] = {}
        self._bounds: Shape = ()
        """These are a `while` loop's condition, if it only compares integers."""
        self._inductions: dict[Key, tuple[Index, Index] | None] = {}
        """The start and the increment of each int that every iteration adds the same to."""

    def trace(self) -> BlockExit:
        outer_counters = self._outer_counters = self._recording.counters
        is_in_first_pass = self._recording.is_first_pass
        is_deep = self._sequence is not None and len(outer_counters) >= _MIN_SKETCHED_DEPTH
        is_deep &= not self._recording.known.growing_lists  # Those need each loop's exact count.
        try:
            return self._trace(may_sketch=is_in_first_pass and is_deep)
        except (Refusal, Exception):
            if self._identity[0] is not None:
                self._recording.failed_loops.append(self._identity)
            raise
        finally:
            self._recording.counters = outer_counters
            self._recording.is_first_pass = is_in_first_pass

    def _trace(self, may_sketch: bool) -> BlockExit:
        recording = self._recording
        base = Snapshot.of(self._body, self._test, self._ending, self._sequence)
        join = Join(base, self._identity)
        recording.is_first_pass = True
        while True:
            start = recording.checkpoint()
            loop = self._trace_once(base, join)
            if loop:
                break
            recording.roll_back(start)
            if may_sketch:
                return self._sketch(base, join)
            recording.is_first_pass = False
        deferred = join.deferrable_writes()
        for contents in deferred:
            self._phis[contents,].second = self._phis[contents,].argument
        if self._ending["stops"] is False:
            hoist_bounds_checks(loop, join)
        else:
            self._inductions.clear()  # The number of iterations is not known.
        only_returns = is_same(self._ending["stops"], self._ending["returns"])
        recording.emit(loop)
        join.install(self._result)
        _, stops, returns, value = self._exit()
        loop.stop = source_of(stops)
        recording.loop_limits |= limiting_parameters(loop)
        for contents in deferred:
            contents.catch_up()
        if only_returns and not loop.range and loop.condition == "True":
            return returning(value)
        return BlockExit(stops, stops, returns, value)

    def _sketch(self, base: Snapshot, join: Join) -> BlockExit:
        """Leave stand-ins for what the loop changes, and record no loop.

        That is all that the first pass of the loop around it needs. Two passes at every level
        would take a time that doubles with the depth of the nest.
        """
        self._recording.sketches += 1
        base.restore()
        join.install(partial(self._argument, Loop(None), join.leaves()))
        return self._exit()

    def _exit(self) -> BlockExit:
        stops, returns, value = (self._ending.get(k, UNSET) for k in ("stops", "returns", "value"))
        return BlockExit(stops, stops, returns, value)

    def _trace_once(self, base: Snapshot, join: Join) -> Loop | None:
        """Return the loop, or None if the body changed something that is not yet carried."""
        recording, loop = self._recording, Loop(None, line=current_line())
        loop.is_users = self._identity[0] is not None
        base.restore()
        initial, self._phis, sketches = join.leaves(), {}, recording.sketches
        with recording.inside(recording.scope.inner()) as scope:
            make_item = self._start_counting(loop)
            join.install(partial(self._argument, loop, initial))
            if loop.range or self._trace_test(loop):
                scope.block = loop.body
                # A test that is sure to raise may only be so until an outer loop's writes are seen.
                outcome = {"result": None}
                fails(lambda: self._body(make_item()), outcome)
                _, stops, returns, value = outcome["result"] or FALLS_THROUGH
                self._ending.update(stops=stops, returns=returns, value=value)
            if loop.range:
                recording.short_loops.pop(loop.range.counter, None)
            if base.has_iterator_advanced:
                raise Refusal(*ITERATOR_REFUSAL)
            end = base.retaken()
            if join.widen([base, end]) or (
                recording.is_first_pass and recording.sketches > sketches
            ):
                return None
            end.restore()
            leaves = join.leaves(ends_iteration=True)
            for key, leaf in leaves.items():
                self._phis[key].second = leaf if self._phis[key].is_array else source_of(leaf)
            if loop.range and self._revise_inductions(loop.range, join, initial, leaves):
                return None
            if not loop.range and self._finds_range(join, initial, leaves):
                return None
        loop.phis = [*self._phis.values()]
        return loop

    def _finds_range(self, join: Join, initial: dict[Key, Any], leaves: dict[Key, Any]) -> bool:
        """Make a `for` of a `while` that counts to a limit, whose indices can then be bounded."""
        for key, leaf in leaves.items():
            start, end, name = _polynomial(initial[key]), _polynomial(leaf), self._phis[key].target
            if not (start and end and self._bounds and (step := end - symbol(name)) in (ONE, -ONE)):
                continue
            stop = stop_of_counter(name, step.constant, self._bounds)
            if stop and join.are_outer(stop.names):
                self._sequence, self._counter = TracedSequence(start, stop, step), name
                self._identity = self._identity[0], False
                return True
        return False

    def _revise_inductions(
        self, counted: Range, join: Join, initial: dict[Key, Any], leaves: dict[Key, Any]
    ) -> bool:
        """Find the induction variables and check those that were assumed. Return if any differ."""
        recording, before = self._recording, {**self._inductions}
        for key, leaf in leaves.items():
            start, end = _polynomial(initial[key]), _polynomial(leaf)
            if known := self._inductions.get(key):
                if (start, end) != (
                    known[0],
                    known[0] + known[1] * (iterations_before(counted) + 1),
                ):
                    self._inductions[key] = None
            elif start and end and key not in self._inductions:
                increment = end - symbol(self._phis[key].target)
                if join.are_outer(increment.names & recording.runtime_names):
                    self._inductions[key] = start, increment
        return self._inductions != before

    def _start_counting(self, loop: Loop) -> Thunk:
        """Return a function that gives the item, which may read what earlier steps wrote."""
        recording, sequence = self._recording, self._sequence
        if sequence is None:
            recording.scope.block = loop.header
            return lambda: None
        name = recording.new_variable(self._counter, recording.example(sequence.start))
        loop.range = Range(name, sequence.start, sequence.stop, sequence.step, sequence.is_rising)
        recording.counters = self._outer_counters | {name: loop.range.interval}
        is_short = recording.example(sequence.length) <= MAX_UNROLLED
        if self._identity[1] and is_short and recording.known.unrolls_short_loops:
            recording.short_loops[name] = self._identity[0]
        recording.scope.block = loop.body
        return lambda: sequence.item(HostNumber.of_variable(name))

    def _trace_test(self, loop: Loop) -> bool:
        """Trace a `while` loop's condition, and return whether the body can run."""
        before = Snapshot.of(self._test)  # The base lacks the arrays that the loop carries.
        condition = truth(self._test())
        after = before.retaken()
        has_written = any(
            after.memories[c].value is not m.value for c, m in before.memories.items()
        )
        if has_written or any(before.changed_places(after)):
            self._recording.known.tests_with_effects.add(self._identity[0])
            raise Retrace
        loop.condition = source_of(condition)
        is_pure = all(isinstance(own, Branch) for own in all_statements(loop.header))
        self._bounds = condition.bounds if is_pure and isinstance(condition, HostNumber) else ()
        return condition is not False

    def _argument(
        self, loop: Loop, firsts: dict[Key, Any], key: Key, name: str, kind: NumberType | ArrayType
    ) -> Any:
        initial = firsts[key]
        if isinstance(kind, NumberType):
            variable = self._recording.new_variable(name, kind.example)
            self._phis[key] = Phi(variable, source_of(initial))
            if loop.range and type(kind.example) is int and (known := self._inductions.get(key)):
                return HostNumber.of_index(known[0] + known[1] * iterations_before(loop.range))
            return HostNumber.of_variable(variable)
        argument = build.stored(Op.ARGUMENT, kind.shape, kind.dtype, name, initial)
        self._phis[key] = Phi(argument, initial, argument=argument)
        return argument

    def _result(self, key: Key, name: str, kind: NumberType | ArrayType) -> Any:
        phi = self._phis[key]
        if self._sequence is not None and (known := self._inductions.get(key)):
            count = trip_count(self._sequence.length, bool(self._outer_counters))
            return HostNumber.of_index(known[0] + known[1] * count)
        if isinstance(kind, NumberType):
            return HostNumber.of_variable(phi.target)
        phi.target = build.stored(Op.RESULT, kind.shape, kind.dtype, name, phi.second)
        return phi.target


def _polynomial(number: Any) -> Index | None:
    if isinstance(number, HostNumber):
        return number.index
    return Index.of(number) if type(number) is int else None


def retry_without_unrolling() -> None:
    """Start again with short loops kept as loops, unless they already are."""
    known = RECORDING.get().known
    if known.unrolls_short_loops:
        known.unrolls_short_loops = False
        known.unrolled_loops.clear()
        raise Retrace


def retry_with_simpler_loop(is_unstable: bool) -> None:
    """After a failed trace, start again if a loop or a branch can be traced in a simpler way."""
    recording = RECORDING.get()
    known = recording.known
    is_shallow = len({*recording.failed_loops}) <= _MAX_RETRIED_NESTING
    for key, can_unroll in recording.failed_loops:
        if is_unstable and key not in known.peeled_loops:
            known.peeled_loops.add(key)
            raise Retrace
        if can_unroll and is_shallow and key not in known.unrolled_loops:
            known.unrolled_loops.add(key)
            raise Retrace
    if not known.doubtful_variables <= known.varying_variables:
        known.varying_variables |= known.doubtful_variables
        known.peeled_loops.clear()
        known.unrolled_loops.clear()
        raise Retrace
    if recording.failed_branch and recording.failed_branch not in known.followed_branches:
        known.followed_branches.add(recording.failed_branch)
        raise Retrace
