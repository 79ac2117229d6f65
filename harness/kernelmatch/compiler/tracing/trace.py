"""Runs a function on stand-ins until the trace needs no more knowledge, and returns its IR."""

import inspect
import numbers
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.dead_code import remove_dead_code
from kernelmatch.compiler.ir.index import symbol
from kernelmatch.compiler.ir.statements import Program
from kernelmatch.compiler.ir.values import Op, Value
from kernelmatch.compiler.naming import Namespace
from kernelmatch.compiler.refusal import TOO_LONG, Refusal, UnportableError, is_users, location
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array
from kernelmatch.compiler.tracing.contents import OVERLAP, UnstableRefusal, Unusable
from kernelmatch.compiler.tracing.last_values import drop_overwritten_values
from kernelmatch.compiler.tracing.lists import GrowingList
from kernelmatch.compiler.tracing.loops import retry_with_simpler_loop, retry_without_unrolling
from kernelmatch.compiler.tracing.numbers import NUMBERS, HostNumber, source_of
from kernelmatch.compiler.tracing.random_draws import tracing_draws
from kernelmatch.compiler.tracing.recording import RECORDING, Knowledge, Recording, Retrace
from kernelmatch.compiler.tracing.snapshot import restore_outside
from kernelmatch.compiler.tracing.stand_ins import with_stand_ins
from kernelmatch.core.call_signature import collection_to_tuple
from kernelmatch.core.flat_function import returns_number_list
from kernelmatch.core.python_signatures import effective_signature

_AXIS_NAMES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}


@dataclass(frozen=True)
class Trace:
    """A function's program, and what the trace assumed to get it."""

    program: Program
    recording: Recording
    filename: str

    @property
    def step_counts(self) -> tuple[str, ...]:
        """The parameters that a loop's end depends on, unless they match or cut another length."""
        known, guards = self.recording.known, self.recording.guards
        tied = {word for text in guards.conditions if " == " in text for word in text.split()}
        parameters_in = self.recording.parameters_in
        for cut in filter(None, (cut for _, cut in guards.bounds)):
            written = [name for bound in cut.written[:2] if bound for name in bound.names]
            tied |= parameters_in(written) - parameters_in(cut.axis_length.names)
        limits = self.recording.loop_limits - tied
        return tuple(
            own
            for name, own in known.parameters.items()
            if name in limits and isinstance(known.examples[name], numbers.Real)
        )


def trace(
    function: Callable[..., Any], arguments: Mapping[str, Any], unrolls_short_loops: bool = True
) -> Trace:
    """Trace the function or raise UnportableError. Arrays are inputs, and the rest parameters."""
    namespace = Namespace()
    names = {own: namespace.fresh(own) for own in arguments}
    known = _first_knowledge(arguments, names, namespace)
    known.unrolls_short_loops = unrolls_short_loops
    first_error: BaseException | None = None
    while True:
        token = RECORDING.set(Recording(known, Namespace(namespace.taken)))
        try:
            try:
                with np.errstate(all="ignore"):
                    return _attempt(function, arguments, names)
            except (Refusal, Exception) as error:
                is_too_long = isinstance(error, RecursionError) or TOO_LONG in error.args
                if is_too_long:
                    retry_without_unrolling()
                first_error = first_error or error
                # A loop may read a variable that its first step sets, which peeling mends too.
                retry_with_simpler_loop(isinstance(error, UnstableRefusal | NameError))
                # Unrolling was only a way round the first error, which is the one to report.
                raise explained(function, first_error if is_too_long else error) from None
        except Retrace:
            continue
        finally:
            RECORDING.reset(token)


def explained(function: Callable[..., Any], error: BaseException) -> UnportableError:
    """Name the user's innermost line, or else the function's first."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in frames if is_users(frame)]
    if code := _code_of(function):
        places.insert(0, (code.co_filename, getattr(error, "line", 0) or code.co_firstlineno))
    if isinstance(error, RecursionError):
        error = Refusal(TOO_LONG)
    elif not isinstance(error, Refusal):
        error = Refusal(f"code that raises {type(error).__name__} when traced ({error})")
    what = f"{error.what.rstrip(',')}, {location(*places[-1])}," if places else error.what
    return error.error(f"{what} has no port" + (f"; {error.rewrite}" if error.rewrite else ""))


def _code_of(function: Any) -> Any:
    return getattr(inspect.unwrap(getattr(function, "function", function)), "__code__", None)


def _first_knowledge(
    arguments: Mapping[str, Any], names: dict[str, str], namespace: Namespace
) -> Knowledge:
    known = Knowledge({}, {}, {}, set())
    for own, value in arguments.items():
        if not isinstance(value, np.ndarray):
            known.parameters[names[own]], known.examples[names[own]] = own, value
            # A bool is fixed, since `flag is True` cannot be watched.
            if not isinstance(value, NUMBERS) or isinstance(value, bool | np.bool_):
                known.fixed.add(names[own])
            continue
        wishes = _AXIS_NAMES.get(value.ndim) or [f"length{axis}" for axis in range(value.ndim)]
        for wish, length in zip(wishes, value.shape, strict=True):
            axis = namespace.fresh(f"{own}_{wish}" if wish in namespace.taken else wish)
            known.axes[axis], known.examples[axis] = symbol(axis), length
    return known


def _attempt(
    function: Callable[..., Any], arguments: Mapping[str, Any], names: dict[str, str]
) -> Trace:
    recording = RECORDING.get()
    axes, inputs, given = iter(recording.known.axes.values()), {}, dict(arguments)
    for own, value in arguments.items():
        if isinstance(value, np.ndarray):
            shape = tuple(next(axes) for _ in value.shape)
            stored = build.stored(Op.INPUT, shape, value.dtype, names[own], value)
            given[own] = inputs[stored] = TracedArray(stored)
        elif names[own] not in recording.known.fixed:
            given[own] = HostNumber.of_variable(names[own])
    leading = _given_by_position(function, arguments)
    try:
        with tracing_draws(function, arguments, names) as generators:
            given |= generators
            args = [given.pop(name) for name in leading]
            answer = collection_to_tuple(with_stand_ins(function)(*args, **given))
    finally:
        restore_outside()
    if isinstance(answer, GrowingList) and not returns_number_list(function):
        answer.refuse()  # Its items are separate results, so their count must be known.
    return _finish(function, inputs, answer)


def _given_by_position(function: Callable[..., Any], arguments: Mapping[str, Any]) -> list[str]:
    """Name the arguments up to the last array, or the last that cannot be given by name.

    A wrapper can tell the difference. A dispatcher needs its array by position, and a decorator
    that sets a default needs that parameter by name.
    """
    names: list[str] = []
    length = 0
    for parameter in effective_signature(function).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            numbered = (f"{parameter.name}{number}" for number in count(1))
            items = [*takewhile(arguments.__contains__, numbered)]
            return names + items if items else names[:length]
        if parameter.kind > parameter.POSITIONAL_OR_KEYWORD or parameter.name not in arguments:
            break
        names.append(parameter.name)
        is_array = isinstance(arguments[parameter.name], np.ndarray)
        length = len(names) if is_array or parameter.kind is parameter.POSITIONAL_ONLY else length
    return names[:length]


def _finish(function: Callable[..., Any], inputs: dict[Value, TracedArray], answer: Any) -> Trace:
    recording = RECORDING.get()
    if not all(array.is_whole for array in inputs.values()):
        raise Refusal("assigning to an argument's shape", "assign its reshape to the variable")
    updated = {v: array for v, array in inputs.items() if array.root.memory.value is not v}
    items = answer if isinstance(answer, tuple) else () if answer is None else (answer,)
    returned = [_result(item) for item in items if not any(item is a for a in updated.values())]
    if not (returned or updated):
        raise Refusal("a function that returns nothing and changes nothing")
    is_tuple = isinstance(answer, tuple) and bool(returned)
    conditions = [_handed_back_inputs(array, updated) for array in returned]
    has_own_names = is_tuple or any(conditions)
    names = [
        recording.namespace.fresh(f"out{n}") if has_own_names else "out"
        for n in range(len(returned))
    ]
    outputs = {name: array.read() for name, array in zip(names, returned, strict=True)}
    updates = {value: array.read() for value, array in updated.items()}
    pairs = [*zip(names, conditions, strict=True)]
    handed_back = {name: " or ".join(inputs.values()) for name, inputs in pairs if inputs}
    program = Program([*inputs], recording.scope.block, outputs, is_tuple, updates, handed_back)
    input_names = {id(array): value.name for value, array in updated.items()}
    choices = (_input_or_output(*pair) for pair in pairs)
    program.returned = [input_names.get(id(item)) or next(choices) for item in items]
    remove_dead_code(program)
    drop_overwritten_values(program)
    filename = getattr(_code_of(function), "co_filename", "")
    return Trace(program, recording, filename)


def _handed_back_inputs(array: TracedArray, updated: Mapping[Value, TracedArray]) -> dict[str, str]:
    """Return Python for whether a result is an updated input, for each one that it may be."""
    links = {v.name: array.root.memory.links.get(own.root, OVERLAP) for v, own in updated.items()}
    return {
        k: source_of(link) for k, link in links.items() if array.is_whole and link is not OVERLAP
    }


def _input_or_output(output: str, conditions: Mapping[str, str]) -> str:
    return "".join(f"{name} if {source} else " for name, source in conditions.items()) + output


def _result(item: Any) -> TracedArray:
    if isinstance(item, GrowingList):
        stacked = item.stacked()
        return stacked if stacked.ndim == 1 else item.refuse()
    if not isinstance(item, (TracedArray, HostNumber, Unusable, np.ndarray, *NUMBERS)):
        raise Refusal(f"returning a {type(item).__name__}")
    return as_array(item)
