"""Which example is which of a function's arguments."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, to_native
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parameter_values import coerce_settings
from kernelmatch.core.python_signatures import effective_signature, forwards_arguments
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.functions.examples import as_example
from kernelmatch.functions.loading import Function

_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_RANDOM_SIDE = 64
_LEFT_TO_THE_WRAPPER = object()
"""In place of a default that we must not pass, since the wrapper may supply another."""


@dataclass(frozen=True)
class BoundArguments:
    values: Mapping[str, Any]
    """In the function's order. Arrays are inputs, and the rest are parameters."""
    positional: tuple[str, ...]
    """Those that a call passes by position."""
    length_candidates: tuple[str, ...]
    """The whole numbers among the examples. A default is no example."""
    are_random: bool
    are_from_earlier_stages: bool = False
    """Whether they are what a chain's earlier stages make of small inputs of our own."""

    @property
    def arrays(self) -> dict[str, Array]:
        return {k: v for k, v in self.values.items() if isinstance(v, np.ndarray)}

    @property
    def parameters(self) -> dict[str, Any]:
        return {k: v for k, v in self.values.items() if not isinstance(v, np.ndarray)}

    def with_arrays(self, arrays: Sequence[Array]) -> "BoundArguments":
        return replace(self, values={**self.values, **dict(zip(self.arrays, arrays, strict=True))})

    def without_values(self) -> "BoundArguments":
        """With arrays of the same shapes and dtypes that take no memory."""
        zeros = [np.broadcast_to(np.zeros((), a.dtype), a.shape) for a in self.arrays.values()]
        return self.with_arrays(zeros)

    def as_examples(self) -> "BoundArguments":
        """With its arrays as the verifier and the kernels need them."""
        return self.with_arrays([*map(to_native, self.arrays.values())])


def bind_examples(
    name: str,
    function: Function,
    examples: Sequence[Any],
    settings: Mapping[str, Any],
    varied: Mapping[str, Sequence[Any]],
    is_exact: bool = False,
    keywords: Iterable[str] = (),
) -> BoundArguments:
    """With no example, each argument that lacks a value gets a random float32 image.

    Settings are read as the command line's text is, unless they are `is_exact` Python values.
    `keywords` are those of them that may go to its `**kwargs`.
    """
    declared = declared_arguments(name, function, len(examples), keywords)
    chosen = {k: [v] for k, v in settings.items()} | dict(varied)
    named = {
        a.name: settings[a.name] if is_exact else _value_for(a, chosen[a.name])
        for a in declared
        if a.name in chosen
    }
    waiting, given = list(examples), {}
    for argument in declared:
        if waiting and not (argument.name in named and isinstance(waiting[0], np.ndarray)):
            given[argument.name] = waiting.pop(0)
    if waiting:
        free = [each.name for each in declared if each.name in given]
        raise KernelmatchError(
            f"{name} takes {pluralise(len(free), 'example')} ({', '.join(free)}), but got "
            f"{len(examples)}; give one for each argument, in order"
        )
    given |= named
    missing = [a.name for a in declared if a.name not in given and a.default is a.empty]
    if missing and (examples or any(isinstance(each, np.ndarray) for each in named.values())):
        raise KernelmatchError(
            f"{name} has no value for {join_names(missing, 9)}; give an example for each "
            "argument, in "
            f"order, or a number by name, as --param {missing[-1]}=1"
        )
    rng = np.random.default_rng(0)
    given |= {each: rng.random((_RANDOM_SIDE,) * 2, np.float32) for each in missing}
    values = {
        a.name: given.get(a.name, a.default)
        for a in declared
        if a.name in given or isinstance(a.default, numbers.Number | np.bool_)
    }
    required = {a.name for a in declared if a.default is a.empty}
    whole = (k for k, v in given.items() if isinstance(v, int | np.integer) and v is not True)
    lengths = tuple(k for k in whole if k not in varied and (k in required or k not in named))
    return BoundArguments(values, _positional(declared, values), lengths, bool(missing))


def declared_arguments(
    name: str, function: Function, examples: int, keywords: Iterable[str] = ()
) -> list[Parameter]:
    """`*args` stands for as many arguments as there are examples left.

    `**kwargs` stands for those of the `keywords` that it does not name.
    """
    if isinstance(function, np.ufunc):
        return [Parameter(f"x{n + 1}", Parameter.POSITIONAL_ONLY) for n in range(function.nin)]
    try:
        arguments = list(effective_signature(function).parameters.values())
    except (TypeError, ValueError):
        raise KernelmatchError(
            f"{name} does not tell its arguments; call it from a function of your own"
        ) from None
    declared: list[Parameter] = []
    for each in arguments:
        if each.kind is each.VAR_POSITIONAL:
            declared = [a.replace(kind=a.POSITIONAL_ONLY) for a in declared]
            more = range(1, examples - len(declared) + 1)
            declared += [Parameter(f"{each.name}{n}", each.POSITIONAL_ONLY) for n in more]
        elif each.kind is each.VAR_KEYWORD:
            others = (key for key in keywords if key not in [a.name for a in declared])
            declared += [Parameter(key, each.KEYWORD_ONLY) for key in others if key.isidentifier()]
        elif each.default is not each.empty and forwards_arguments(function):
            declared.append(each.replace(default=_LEFT_TO_THE_WRAPPER))
        else:
            declared.append(each)
    return declared


def _value_for(argument: Parameter, choices: Sequence[Any]) -> Any:
    """The first choice, in a type that holds them all: a default of 2 does not forbid 2.5."""
    name, default = argument.name, argument.default
    read = [coerce_settings({name: each}, {name: None})[name] for each in choices]
    is_fraction = any(isinstance(each, float) and each % 1 for each in read)
    if default is argument.empty or type(default) is int:
        if is_fraction and isinstance(read[0], int):
            return float(read[0])
        if isinstance(read[0], float) or default is argument.empty:
            return as_example(name, read[0])
    return as_example(name, coerce_settings({name: choices[0]}, {name: default})[name])


def _positional(declared: Sequence[Parameter], values: Mapping[str, Any]) -> tuple[str, ...]:
    """As few as will do: up to the last array or the last that has no other way."""
    leading: list[Parameter] = []
    for each in declared:
        if each.kind not in _BY_POSITION or each.name not in values:
            break
        leading.append(each)
    while leading and not (
        leading[-1].kind is Parameter.POSITIONAL_ONLY
        or isinstance(values[leading[-1].name], np.ndarray)
    ):
        leading.pop()
    return tuple(each.name for each in leading)
