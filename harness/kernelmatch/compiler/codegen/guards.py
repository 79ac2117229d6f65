"""The function that every port calls first. It declines a call that the trace did not cover."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kernelmatch.compiler.codegen.layout import Lines, as_tuple, indented, quoted
from kernelmatch.compiler.codegen.numba_language import numpy_type
from kernelmatch.compiler.codegen.subject import PortSubject
from kernelmatch.compiler.ir.index import Index, symbol
from kernelmatch.compiler.kernels.expressions import DeviceBuffer
from kernelmatch.compiler.refusal import Refusal
from kernelmatch.compiler.scheduling.steps import Schedule
from kernelmatch.compiler.tracing.numbers import source_of
from kernelmatch.compiler.tracing.recording import Recording, SliceBounds
from kernelmatch.compiler.tracing.trace import Trace
from kernelmatch.core.randomness.generators import is_generator

_GENERATOR_METHODS = {
    "np.random.Generator": "integers",
    "np.random.RandomState": "randn",
    "random.Random": "gauss",
    "np.random.BitGenerator": "random_raw",
}
"""Each family of generators, with a method that no other has. A module may stand for one."""


def _fixed_outputs(trace: Trace, schedule: Schedule) -> list[DeviceBuffer]:
    """Return the outputs that the caller gives, unless their number is only known at the end."""
    return [] if trace.program.handed_back or schedule.allocates_outputs else schedule.outputs


def array_names(trace: Trace, schedule: Schedule) -> list[str]:
    """Return the names of the arrays that the guard function takes."""
    out = ["out"] if _fixed_outputs(trace, schedule) else []
    return [*out, *(buffer.name for buffer in schedule.inputs)]


def unpacking(trace: Trace, schedule: Schedule) -> Lines:
    names = [buffer.name for buffer in _fixed_outputs(trace, schedule)]
    return [f"{as_tuple(names)} = out"] if names and trace.program.is_tuple else []


def standard_imports(lines: Iterable[str]) -> Lines:
    used = re.findall(r"(?<![\w.])(functools|math|operator|time)\.[a-z]", "\n".join(lines))
    return [f"import {module}" for module in sorted(set(used))]


def reporting_errors(subject: PortSubject, body: Lines) -> Lines:
    """Wrap Python that repeats steps of the function, so that its errors blame the input."""
    if subject.is_standalone:  # Its caller expects the function's own errors.
        return body
    message = quoted(f"{subject.operation} cannot take these inputs and parameters: ")
    return [
        "try:",
        *indented(body),
        "except (ArithmeticError, IndexError, ValueError) as error:",
        f'    cause = {message} f"{{type(error).__name__}}: {{error}}"',
        "    raise km.KernelmatchError(cause) from None",
    ]


def requiring(condition: str, need: str = "") -> Lines:
    is_negated = re.fullmatch(r"not \w+", condition)
    return _declining(condition[4:] if is_negated else f"not ({condition})", need or condition)


def _declining(condition: str, need: str) -> Lines:
    return [f"if {condition}:", f"    raise km.Unsupported({quoted(f'the port needs {need}')})"]


def guard_function(subject: PortSubject, returned: list[str], takes_either: bool) -> Lines:
    """Write it. `takes_either` says that an int may stand for a float, and a float for an int."""
    trace, schedule, known = subject.trace, subject.schedule, subject.recording.known
    if "out" in known.parameters.values():
        raise Refusal("a parameter named out")
    body = []
    if unpacking(trace, schedule):
        if not any(buffer.shape for buffer in schedule.outputs):
            body += ["if not isinstance(out, tuple):", '    raise TypeError("out must be a tuple")']
        body += unpacking(trace, schedule)
    # A name that C or the port itself needs cannot be an argument's, so it is looked up.
    renamed = {safe: own for safe, own in known.parameters.items() if safe != own}
    if subject.is_standalone:  # It gets every argument by position.
        renamed = {}
    body += [f"{safe} = parameters[{quoted(own)}]" for safe, own in renamed.items()]
    body += _input_checks(trace.recording, schedule)
    for safe in known.parameters:
        is_either = takes_either and safe not in trace.recording.integer_parameters
        if subject.is_standalone and subject.has_only_wide_dtypes:
            body += _conversion(safe, type(known.examples[safe]))
        own, value = known.parameters[safe], known.examples[safe]
        body += _parameter_check(safe, own, value, safe in known.fixed, is_either)
    steps = [*_number_checks(trace, schedule), f"return {as_tuple(returned)}"]
    body += reporting_errors(subject, steps) if trace.recording.guards.fallible else steps
    formals = [
        *array_names(trace, schedule),
        *(safe for safe in known.parameters if safe not in renamed),
    ]
    docstring = (
        '"""Decline a call that the ports do not cover, or return its lengths and numbers."""'
    )
    formals += ["**parameters"] if renamed else []
    imports = [] if subject.is_standalone else standard_imports(body)
    return [
        f"def {subject.stem}_numbers({', '.join(formals)}):",
        *indented([docstring, *imports, *body]),
    ]


def _conversion(name: str, kind: type) -> Lines:
    """Let NumPy's number stand for Python's, or the reverse. Only narrow arrays could tell."""
    if kind is int:
        return [f"if isinstance({name}, np.signedinteger):", f"    {name} = int({name})"]
    for python, numpy in ("int", "np.int64"), ("float", "np.float64"), ("complex", "np.complex128"):
        for wanted, given in (python, numpy), (numpy, python):
            if kind.__name__ == wanted.removeprefix("np."):
                return [f"if type({name}) is {given}:", f"    {name} = {wanted}({name})"]
    return []


def _input_checks(recording: Recording, schedule: Schedule) -> Lines:
    axes, free = iter(recording.known.axes), recording.known.free_axes
    ranks, shapes = [], []
    for buffer in schedule.inputs:
        rank, name = len(buffer.shape), buffer.name
        condition = f"{name}.dtype != {numpy_type(buffer.dtype)} or len({name}.shape) != {rank}"
        ranks += _declining(condition, f"{name} to be a {rank}-D array of {buffer.dtype}")
        lengths = [axis if (axis := next(axes)) in free else "_" for _ in buffer.shape]
        if set(lengths) - {"_"}:
            ranks.append(f"{', '.join(lengths) if rank > 1 else as_tuple(lengths)} = {name}.shape")
        shapes += _shape_check(buffer, False) if "_" in lengths else []
    return ranks + shapes


def _shape_check(buffer: DeviceBuffer, with_dtype: bool) -> Lines:
    shape = as_tuple(map(str, buffer.shape))
    condition, need = f"{buffer.name}.shape != {shape}", f"{buffer.name} to have shape {shape}"
    if with_dtype:
        condition += f" or {buffer.name}.dtype != {numpy_type(buffer.dtype)}"
        need += f" and dtype {buffer.dtype}"
    return _declining(condition, need)


def _parameter_check(name: str, own: str, value: Any, is_fixed: bool, is_either: bool) -> Lines:
    kind = numpy_type(value.dtype) if isinstance(value, np.generic) else type(value).__name__
    if is_generator(value):  # Generators of one family have the same methods.
        family = next(
            name for name in _GENERATOR_METHODS if hasattr(value, _GENERATOR_METHODS[name])
        )
        condition = f'not hasattr({name}, "{_GENERATOR_METHODS[family]}")'
        return _declining(condition, f"{own} to be a {family}")
    if is_fixed:
        source = source_of(value)
        condition = f"{name} != {source}"
        if value is None or isinstance(value, bool):
            condition = f"{name} is not {source}"
        elif isinstance(value, int | float | np.generic):
            condition = f"type({name}) is not {kind} or {condition}"
        return _declining(condition, f"{own}={source}, which shapes its code".replace('"', ""))
    if is_either and type(value) in (int, float):
        return _declining(f"type({name}) not in (int, float)", f"{own} to be a Python number")
    return _declining(f"type({name}) is not {kind}", f"{own} to be of type {kind}")


def _number_checks(trace: Trace, schedule: Schedule) -> Lines:
    recording, guards = trace.recording, trace.recording.guards
    lines = [f"{name} = int({source})" for source, name in guards.derived.items()]
    bounds = [*_bounds(recording, schedule)]
    if axes := [axis for axis in recording.known.free_axes if symbol(axis) - 1 in bounds]:
        lines += _declining(f"0 in {as_tuple(axes)}", "some elements")
    conditions = [b.as_condition() for b in bounds if b + 1 not in map(symbol, axes)]
    for condition in dict.fromkeys([*conditions, *guards.conditions]):
        lines += requiring(condition)
    for buffer in _fixed_outputs(trace, schedule):
        if not any(recording.is_runtime(length.names) for length in buffer.shape):
            lines += _shape_check(buffer, True)
    return lines + _not_evaluated(guards.fallible, [*guards.derived, *guards.conditions])


def _bounds(recording: Recording, schedule: Schedule) -> Iterator[Index]:
    """Yield the bounds, without those that always hold or only keep a slice from being empty."""
    shapes = [kernel.shape for kernel in schedule.kernels] + [b.shape for b in schedule.outputs]
    lengths = [n for shape in shapes for n in shape if not recording.is_runtime(n.names)]
    left: list[tuple[Index, SliceBounds | None]] = [*recording.guards.bounds]
    left += [(length - 1, None) for length in lengths if length.terms]
    for name in recording.known.free_axes:
        own = [(b, cut) for b, cut in left if b.names == {name} and (b.slope(name) or 0) > 0]
        left = [pair for pair in left if pair not in own]
        least = max([1, *(-(bound.constant // (bound.slope(name) or 1)) for bound, _ in own)])
        while least > 1 and all(
            bound.at({name: least - 1}) >= 0 or (cut and cut.is_empty_at({name: least - 1}))
            for bound, cut in own
        ):
            least -= 1
        yield symbol(name) - least
    yield from dict.fromkeys(bound for bound, _ in left)


def _not_evaluated(fallible: Iterable[str], evaluated: Iterable[str]) -> Lines:
    """Return those that are no part of a longer expression, in their order."""
    text, left = "\n".join(evaluated), []
    for source in reversed([*fallible]):
        if not re.search(rf"(?<![\w.]){re.escape(source)}(?![\w.])", text):
            text += f"\n{source}"
            left.append(source)
    return left[::-1]
