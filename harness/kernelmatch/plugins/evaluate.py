"""Calling an operation's own functions: its generators, its reference and its parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kernelmatch.definitions import Array, Generator, Inputs, Operation
from kernelmatch.errors import KernelmatchError

NUMERIC_KINDS = "biufc"


def native(array: Any) -> Array:
    """C-contiguous and in native byte order, copied only if it has to be."""
    array = np.asarray(array)
    return np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")


def call_with(
    function: Callable[..., Any], arguments: Sequence[Any], named: Mapping[str, Any]
) -> Any:
    """Call with those of the named values that the function asks for."""
    accepted = inspect.signature(function).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in accepted.values()):
        named = {name: value for name, value in named.items() if name in accepted}
    return function(*arguments, **named)


def options_of(generator: Generator) -> dict[str, Any]:
    """A generator's keyword-only settings, such as the number of frames, with their defaults."""
    arguments = inspect.signature(generator).parameters.values()
    return {a.name: a.default for a in arguments if a.kind is a.KEYWORD_ONLY}


def generate(
    operation: Operation,
    generator: Generator,
    shape: tuple[int, int],
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> Inputs:
    """Run a generator and put whatever it returns into one form."""
    options = {k: v for k, v in (settings or {}).items() if k in options_of(generator)}
    made = generator(shape, np.random.default_rng(seed), **options)
    if not isinstance(made, Inputs):
        made = Inputs(tuple(made) if isinstance(made, tuple | list) else (np.asarray(made),))
    arrays = tuple(native(array) for array in made.arrays)
    if len(arrays) != len(operation.input_names):
        raise KernelmatchError(
            f"{operation.name} takes {len(operation.input_names)} input(s) "
            f"({', '.join(operation.input_names)}) but its generator returned {len(arrays)}; "
            "return a tuple with one array for each"
        )
    for name, array in zip(operation.input_names, arrays, strict=True):
        if array.dtype.kind not in NUMERIC_KINDS:
            raise KernelmatchError(
                f"input {name} of {operation.name} has dtype {array.dtype}; use a numeric one"
            )
    return Inputs(arrays, made.parameters, made.notes)


def parameters_for(
    operation: Operation, inputs: Inputs, settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """What a kernel is called with: defaults, then the data's values, the user's, and derived."""
    chosen = {k: v for k, v in (settings or {}).items() if k in operation.defaults}
    derived = operation.derive(*inputs.arrays) if operation.derive else {}
    return {**operation.defaults, **inputs.parameters, **chosen, **derived}


def reference_result(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> Array:
    """The reference's answer. It sees read-only views, so it cannot spoil the inputs."""
    views = [array.view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    with np.errstate(all="ignore"):
        answer = call_with(operation.reference, views, parameters)
    result = native(answer)
    if result.dtype.kind not in NUMERIC_KINDS:
        raise KernelmatchError(
            f"the reference of {operation.name} returned {type(answer).__name__}; "
            "it must return one numeric array"
        )
    return result
