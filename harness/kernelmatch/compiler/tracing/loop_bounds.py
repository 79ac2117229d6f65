"""What the bounds of a kept loop say about its iterations, its checks and its parameters."""

from functools import reduce

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, Shape, choice, symbol
from kernelmatch.compiler.ir.intervals import is_never_negative
from kernelmatch.compiler.ir.statements import (
    Branch,
    Loop,
    Range,
    Require,
    all_statements,
)
from kernelmatch.compiler.ir.values import names_in
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.tracing.join import Join
from kernelmatch.compiler.tracing.recording import (
    RECORDING,
)


def iterations_before(counted: Range) -> Index:
    """Return the number of iterations that have run, in terms of the counter."""
    sign = 1 if counted.is_rising else -1
    return (symbol(counted.counter) - counted.start) * sign // (counted.step * sign)


def trip_count(length: Index, is_nested: bool) -> Index:
    """Return a sequence's length, or zero if that is negative."""
    recording = RECORDING.get()
    if is_never_negative(length, recording.known.axes):
        return length
    # A loop such as `range(1, steps)` must still take 0 steps.
    may_require = is_nested or length.constant >= 0 or not recording.parameters_in(length.names)
    if may_require and not recording.is_runtime(length.names) and recording.example(length) >= 0:
        recording.require(length)  # Positions can only be proved to differ if they are polynomials.
        return length
    return choice(length, length, ZERO)


def stop_of_counter(counter: str, step: int, bounds: Shape) -> Index | None:
    """Return the first value at which a counter breaks a bound, if each step uses up 1 of each."""
    if any(bound.slope(counter) != -step for bound in bounds):
        return None
    slacks = (bound.substituted({counter: ZERO}) + 1 for bound in bounds)
    return reduce(lambda one, other: choice(one - other, other, one), slacks) * step


def hoist_bounds_checks(loop: Loop, join: Join) -> None:
    """Check an index that follows the counter once, before the loop, at its worst position."""
    recording = RECORDING.get()
    if not loop.range or loop.range.step not in (ONE, -ONE):
        return
    counter, start, stop = loop.range.counter, loop.range.interval.low, loop.range.interval.high + 1
    for check in [statement for statement in loop.body if isinstance(statement, Require)]:
        slope = check.bound.slope(counter) if check.bound else None
        if check.bound and slope is not None and join.are_outer(check.bound.names - {counter}):
            loop.body.remove(check)
            worst = check.bound.substituted({counter: start if slope > 0 else stop - 1})
            if worst.holds() or worst == stop - start - 1:
                continue
            is_broken = recording.example(worst) < 0 < recording.example(stop - start)
            if is_broken and not recording.is_runtime(worst.names):
                raise Refusal("an index that changes its sign or leaves its array in a loop")
            # A bound that holds in all of the examples' loops can go on outwards.
            least = recording.least_example(worst)
            if recording.is_runtime(worst.names) and least is not None and least >= 0:
                recording.require(worst)
            else:
                recording.require_that(f"{stop} <= {start} or {worst.as_condition()}")


def limiting_parameters(loop: Loop) -> set[str]:
    """Return the parameters that the end of the loop depends on."""
    sources = [str(loop.range.stop) if loop.range else "", loop.condition]
    sources += [phi.second for phi in loop.phis if phi.target == loop.stop]
    for statement in all_statements(loop.header):
        if isinstance(statement, Branch):
            sources.append(statement.condition)
            sources += [f"{p.first} {p.second}" for p in statement.phis if not p.is_array]
    return RECORDING.get().parameters_in(names_in(" ".join(sources)))
