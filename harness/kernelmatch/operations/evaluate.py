"""Calling an operation's own functions: its generators, its reference and its parameters."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from kernelmatch.base.arrays import NUMERIC_KINDS, Array, native
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.workdir import in_plugins_folder
from kernelmatch.model.definitions import Generator, Inputs, Operation

_S = TypeVar("_S")
_T = TypeVar("_T")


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


@in_plugins_folder()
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
    given = (made.arrays,) if isinstance(made.arrays, np.ndarray) else made.arrays
    arrays = tuple(native(array) for array in given)
    if len(arrays) != len(operation.input_names):
        raise KernelmatchError(
            f"{operation.name} takes {len(operation.input_names)} input(s) "
            f"({', '.join(operation.input_names)}) but its generator returned {len(arrays)}; "
            "return a tuple with one array for each, and put a derived parameter after a *"
        )
    for name, array in zip(operation.input_names, arrays, strict=True):
        if array.dtype.kind not in NUMERIC_KINDS:
            raise KernelmatchError(
                f"input {name} of {operation.name} has dtype {array.dtype}; use a numeric one"
            )
    return Inputs(arrays, made.parameters, made.notes)


def require_same_kinds(
    operation: Operation, label: str, arrays: Sequence[Array], dtypes: Sequence[np.dtype[Any]]
) -> None:
    """A kernel that is given another dtype reads nonsense, and would be blamed for it."""
    for name, array, dtype in zip(operation.input_names, arrays, dtypes, strict=True):
        if array.dtype != dtype:
            raise KernelmatchError(
                f"{label} gives {operation.name} a {array.dtype} {name}, but its inputs= makes "
                f"{dtype}; cast it"
            )


def first_accepted(attempt: Callable[[_S], _T], choices: Sequence[_S]) -> _T:
    """For operations that need, say, a square or a large input. Raises the first choice's error."""
    errors = []
    for choice in choices:
        try:
            return attempt(choice)
        except Exception as error:
            errors.append(error)
    raise errors[0]


@in_plugins_folder()
def parameters_for(
    operation: Operation, inputs: Inputs, settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """What a kernel is called with: defaults, then the data's values, the user's, and derived."""
    chosen = {k: v for k, v in (settings or {}).items() if k in operation.defaults}
    derived = operation.derive(*inputs.arrays) if operation.derive else {}
    if not isinstance(derived, Mapping):
        raise KernelmatchError(
            f'derive= of {operation.name} must return a dict, as {{"mean": 3.5}}'
        )
    return {**operation.defaults, **inputs.parameters, **chosen, **derived}


@in_plugins_folder()
def reference_result(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> Array:
    """The reference's answer. It sees read-only views, so it cannot spoil the inputs."""
    views = [array.view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    with np.errstate(all="ignore"):
        answer = call_with(operation.reference, views, parameters)
    several = isinstance(answer, tuple) and any(np.ndim(each) for each in answer)
    result = native(None if several else answer)
    if result.dtype.kind not in NUMERIC_KINDS:
        raise KernelmatchError(
            f"the reference of {operation.name} returned {type(answer).__name__}; "
            "it must return one numeric array (np.stack joins several)"
        )
    return result
