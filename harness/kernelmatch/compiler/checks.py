"""The function that every port calls first: it refuses what the trace did not cover."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from kernelmatch.compiler.graph import Program, Storage
from kernelmatch.compiler.host import source_of
from kernelmatch.compiler.layout import Lines, as_tuple, indented, quoted
from kernelmatch.compiler.linear import Linear
from kernelmatch.compiler.numba_language import numpy_type
from kernelmatch.compiler.record import Recording
from kernelmatch.compiler.refusal import Refusal

_NEEDED_NAMES = {"np", "km", "out", "type", "isinstance", "len", "int", "math"}


def free_axes(recording: Recording) -> list[str]:
    return [name for name, value in recording.known.axes.items() if value == Linear.of(name)]


def returned_names(recording: Recording) -> list[str]:
    return [*free_axes(recording), *recording.derived.values(), *recording.numbers.values()]


def array_names(program: Program) -> list[str]:
    """As a kernel takes them."""
    return [*["out"] * bool(program.outputs), *(each.name for each in program.inputs)]


def unpacking(program: Program) -> Lines:
    return [f"{as_tuple(each.name for each in program.outputs)} = out"] * program.is_tuple


def math_import(sources: Iterable[str]) -> Lines:
    return ["import math"] if any(re.search(r"\bmath\.", source) for source in sources) else []


def reporting_errors(operation: str, body: Lines) -> Lines:
    """Around Python that repeats steps of the function, so that the input is blamed for errors."""
    message = quoted(f"{operation} cannot take these inputs and parameters: ")
    return [
        "try:",
        *indented(body),
        "except (ArithmeticError, ValueError) as error:",
        f'    cause = {message} f"{{type(error).__name__}}: {{error}}"',
        "    raise km.KernelmatchError(cause) from None",
    ]


def _not_evaluated(fallible: Iterable[str], evaluated: Iterable[str]) -> Lines:
    """Those that are no part of a longer expression, in their order."""
    text, left = "\n".join(evaluated), []
    for source in reversed([*fallible]):
        if not re.search(rf"(?<![\w.]){re.escape(source)}(?![\w.])", text):
            text += f"\n{source}"
            left.append(source)
    return left[::-1]


def _refusing(condition: str, need: str) -> Lines:
    return [f"if {condition}:", f"    raise km.Unsupported({quoted(f'the port needs {need}')})"]


def _parameter(name: str, value: Any, is_fixed: bool, is_either: bool) -> Lines:
    if is_fixed:
        source = source_of(value)
        condition = f"{name} != {source}"
        if value is None or isinstance(value, bool):
            condition = f"{name} is not {source}"
        elif isinstance(value, int | float | np.generic):
            condition = f"type({name}) is not {_type_of(value)} or {condition}"
        need = f"{name}={source}, which shapes its code".replace("'", "")
        return _refusing(condition.replace("'", '"') if '"' not in source else condition, need)
    if is_either and type(value) in (int, float):
        return _refusing(f"type({name}) not in (int, float)", f"{name} to be a Python number")
    kind = _type_of(value)
    return _refusing(f"type({name}) is not {kind}", f"{name} to be of type {kind}")


def _type_of(value: Any) -> str:
    return numpy_type(value.dtype) if isinstance(value, np.generic) else type(value).__name__


def _bounds(program: Program, recording: Recording) -> Iterator[Linear]:
    """Without those that always hold, or that only keep a slice from being empty."""
    sizes = [(each - 1, None) for sweep in program.sweeps for each in sweep.shape]
    left = [each for each in (*recording.bounds, *sizes) if each[0].terms]
    for name in free_axes(recording):
        own = [(b, cut) for b, cut in left if b.names == [name] and b.factor(name) > 0]
        left = [each for each in left if each not in own]
        least = max([1, *(-(b.constant // b.factor(name)) for b, _ in own)])
        while least > 1 and all(
            b.at({name: least - 1}) >= 0 or (cut and cut.is_empty_at({name: least - 1}))
            for b, cut in own
        ):
            least -= 1
        yield Linear.of(name) - least
    yield from dict.fromkeys(bound for bound, _ in left)


def _shape(array: Storage, with_dtype: bool) -> Lines:
    shape = as_tuple(map(str, array.shape))
    condition, need = f"{array.name}.shape != {shape}", f"{array.name} to have shape {shape}"
    if with_dtype:
        condition += f" or {array.name}.dtype != {numpy_type(array.dtype)}"
        need += f" and dtype {array.dtype}"
    return _refusing(condition, need)


def check_function(
    name: str,
    operation: str,
    program: Program,
    recording: Recording,
    parameters: Mapping[str, Any],
    takes_either: bool,
) -> Lines:
    """`takes_either` says that an int may stand for a float, and a float for an int."""
    if clashes := sorted(_NEEDED_NAMES.intersection(parameters)):
        raise Refusal(f"a parameter named {clashes[0]}")
    body = [
        '"""Refuses a call that the ports do not cover, and gives their lengths and numbers."""'
    ]
    if program.is_tuple:
        if not any(each.shape for each in program.outputs):
            body += ["if not isinstance(out, tuple):", '    raise TypeError("out must be a tuple")']
        body += unpacking(program)
    axes, free, shapes = iter(recording.known.axes), free_axes(recording), []
    for array in program.inputs:
        rank, own = len(array.shape), array.name
        condition = f"{own}.dtype != {numpy_type(array.dtype)} or len({own}.shape) != {rank}"
        body += _refusing(condition, f"{own} to be a {rank}-D array of {array.dtype}")
        lengths = [each if (each := next(axes)) in free else "_" for _ in array.shape]
        if set(lengths) - {"_"}:
            body.append(f"{', '.join(lengths) if rank > 1 else as_tuple(lengths)} = {own}.shape")
        shapes += _shape(array, False) * ("_" in lengths)
    body += shapes
    for own, value in parameters.items():
        body += _parameter(own, value, own in recording.known.fixed, takes_either)
    steps = [f"{own} = int({source})" for source, own in recording.derived.items()]
    bounds = [*_bounds(program, recording)]
    if slight := [Linear.of(axis) - 1 for axis in free if Linear.of(axis) - 1 in bounds]:
        steps += _refusing(f"0 in {as_tuple(each.names[0] for each in slight)}", "some elements")
    conditions = [each.as_condition() for each in bounds if each not in slight]
    for condition in dict.fromkeys([*conditions, *recording.conditions]):
        is_negated = condition.startswith("not ")
        steps += _refusing(condition[4:] if is_negated else f"not ({condition})", condition)
    for array in program.outputs:
        steps += _shape(array, True)
    numbers = [f"{numpy_type(dtype)}({source})" for source, dtype in recording.numbers]
    values = [*free, *recording.derived.values(), *numbers]
    steps += _not_evaluated(
        recording.fallible, [*recording.derived, *recording.conditions, *numbers]
    )
    steps.append(f"return {', '.join(values) if values[1:] else as_tuple(values)}")
    can_raise = recording.fallible or numbers
    body[1:1] = math_import(recording.fallible)
    body += reporting_errors(operation, steps) if can_raise else steps
    return [f"def {name}({', '.join([*array_names(program), *parameters])}):", *indented(body)]
