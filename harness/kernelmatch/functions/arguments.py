"""Bind example values and named settings to the arguments in a function's signature."""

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
from kernelmatch.core.randomness.generators import is_generator_object
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.functions.examples import as_example
from kernelmatch.functions.loading import Function

_POSITIONAL_KINDS = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_RANDOM_IMAGE_SHAPE = (64, 64)
_DECORATORS_DEFAULT = object()
"""This replaces a default that we must not pass, because a decorator may supply another."""


@dataclass(frozen=True)
class BoundArguments:
    """The values for one call of a plain function, by argument name."""

    values: Mapping[str, Any]
    """They are in the function's order. Arrays are inputs, and the rest are parameters."""
    positional: tuple[str, ...]
    """These arguments are passed by position, and the others by keyword."""
    length_candidates: tuple[str, ...]
    """These arguments are integers that the user gave as examples, so they may be array lengths."""
    are_random: bool
    """Whether the arrays are random images, because the user gave none."""
    are_from_earlier_stages: bool = False
    """Whether the arrays are what a chain's earlier stages make of small generated inputs."""
    given: tuple[str, ...] = ()
    """These arguments have values from the examples, and not from a setting or a default."""
    made_by: str = ""
    """The call of the user's maker that gave the examples, if one did."""

    @property
    def arrays(self) -> dict[str, Array]:
        return {k: v for k, v in self.values.items() if isinstance(v, np.ndarray)}

    @property
    def parameters(self) -> dict[str, Any]:
        return {k: v for k, v in self.values.items() if not isinstance(v, np.ndarray)}

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(array.shape for array in self.arrays.values())

    def with_arrays(self, arrays: Sequence[Array]) -> "BoundArguments":
        return replace(self, values={**self.values, **dict(zip(self.arrays, arrays, strict=True))})

    def with_placeholder_arrays(self) -> "BoundArguments":
        """Return a copy whose arrays have the same shapes and dtypes, but take no memory."""
        zeros = [np.broadcast_to(np.zeros((), a.dtype), a.shape) for a in self.arrays.values()]
        return self.with_arrays(zeros)

    def with_native_arrays(self) -> "BoundArguments":
        """Return a copy whose arrays are contiguous and in native byte order, as kernels need."""
        return self.with_arrays([to_native(array) for array in self.arrays.values()])


def bind_examples(
    name: str,
    function: Function,
    examples: Sequence[Any],
    settings: Mapping[str, Any],
    varied: Mapping[str, Sequence[Any]],
    keep_types: bool = False,
    extra_keywords: Iterable[str] = (),
    named_examples: Mapping[str, Any] | None = None,
    made_by: str = "",
) -> BoundArguments:
    """Bind settings by name and examples in order. With no arrays, use random float32 images.

    Settings are parsed like text from the command line, unless `keep_types` is set.
    `extra_keywords` names the settings that may go to the function's `**kwargs`. `made_by` is
    the call of a maker that gave the examples, and must then give every array.
    """
    declared = declared_arguments(name, function, len(examples), extra_keywords)
    choices = {key: [value] for key, value in settings.items()} | dict(varied)
    by_name = {
        arg.name: settings[arg.name] if keep_types else parse_setting(arg, choices[arg.name])
        for arg in declared
        if arg.name in choices
    }
    from_examples = _bind_in_order(name, declared, examples, by_name, made_by)
    from_examples |= named_examples or {}
    given = from_examples | by_name

    required = [arg.name for arg in declared if arg.default is arg.empty]
    missing = [key for key in required if key not in given]
    if missing and made_by:
        raise KernelmatchError(
            f"{made_by} gives no value for {join_names(missing, 9)}; return the arguments of "
            f"{name}, as a tuple or a dict by name, or give a number with --param"
        )
    if missing and (
        from_examples or any(isinstance(value, np.ndarray) for value in by_name.values())
    ):
        raise KernelmatchError(
            f"{name} has no value for {join_names(missing, 9)}; give an example for each argument, "
            f"in order, or a number by name, as --param {missing[-1]}=1"
        )
    rng = np.random.default_rng(0)
    given |= {key: rng.random(_RANDOM_IMAGE_SHAPE, np.float32) for key in missing}

    # Numeric defaults become parameters too, so that reports show them and users can vary them.
    # So do generators, since a check replaces those and a port needs them.
    values = {
        arg.name: given.get(arg.name, arg.default)
        for arg in declared
        if arg.name in given
        or isinstance(arg.default, numbers.Number | np.bool_)
        or is_generator_object(arg.default)
    }
    integers = [k for k, v in given.items() if isinstance(v, int | np.integer) and v is not True]
    lengths = [k for k in integers if k not in varied and (k in required or k not in by_name)]
    positional = _fewest_positional(declared, values)
    unset = tuple(key for key in from_examples if key not in by_name)
    return BoundArguments(
        values, positional, tuple(lengths), bool(missing), given=unset, made_by=made_by
    )


def declared_arguments(
    name: str, function: Function, example_count: int, extra_keywords: Iterable[str] = ()
) -> list[Parameter]:
    """Return the function's arguments, with `*args` and `**kwargs` expanded.

    `*args` becomes one argument for each example that is left. `**kwargs` becomes one for each of
    the `extra_keywords` that the function does not name.
    """
    if isinstance(function, np.ufunc):
        return [Parameter(f"x{n + 1}", Parameter.POSITIONAL_ONLY) for n in range(function.nin)]
    try:
        signature = effective_signature(function)
    except (TypeError, ValueError):
        raise KernelmatchError(
            f"{name} has no signature that Python can read; call it from a function of your own"
        ) from None
    declared: list[Parameter] = []
    for arg in signature.parameters.values():
        if arg.kind is Parameter.VAR_POSITIONAL:
            declared = [earlier.replace(kind=Parameter.POSITIONAL_ONLY) for earlier in declared]
            suffixes = range(1, example_count - len(declared) + 1)
            declared += [Parameter(f"{arg.name}{n}", Parameter.POSITIONAL_ONLY) for n in suffixes]
        elif arg.kind is Parameter.VAR_KEYWORD:
            taken = {earlier.name for earlier in declared}
            declared += [
                Parameter(key, Parameter.KEYWORD_ONLY)
                for key in dict.fromkeys(extra_keywords)
                if key not in taken and key.isidentifier()
            ]
        elif arg.default is not arg.empty and forwards_arguments(function):
            declared.append(arg.replace(default=_DECORATORS_DEFAULT))
        else:
            declared.append(arg)
    return declared


def _bind_in_order(
    name: str,
    declared: Sequence[Parameter],
    examples: Sequence[Any],
    by_name: Mapping[str, Any],
    made_by: str,
) -> dict[str, Any]:
    """Give each argument the next example. An array passes over arguments that are set by name."""
    remaining, bound = list(examples), {}
    for arg in declared:
        if remaining and not (arg.name in by_name and isinstance(remaining[0], np.ndarray)):
            bound[arg.name] = remaining.pop(0)
    if remaining:
        origin = f" from {made_by}" if made_by else ""
        raise KernelmatchError(
            f"{name} takes {pluralise(len(bound), 'example')} ({', '.join(bound)}), but got "
            f"{len(examples)}{origin}; give one for each argument, in order"
        )
    return bound


def parse_setting(argument: Parameter, choices: Sequence[Any]) -> Any:
    """Return the first choice, in a type that holds all of them. A default of 2 allows 2.5."""
    name, default = argument.name, argument.default
    if default is argument.empty or type(default) is int:
        parsed = [coerce_settings({name: choice}, {name: None})[name] for choice in choices]
        has_fraction = any(isinstance(value, float) and value % 1 for value in parsed)
        if has_fraction and isinstance(parsed[0], int):
            return float(parsed[0])
        if isinstance(parsed[0], float) or default is argument.empty:
            return as_example(name, parsed[0])
    return as_example(name, coerce_settings({name: choices[0]}, {name: default})[name])


def _fewest_positional(declared: Sequence[Parameter], values: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the leading arguments, up to the last one that is an array or is positional-only."""
    names: list[str] = []
    needed = 0
    for arg in declared:
        if arg.kind not in _POSITIONAL_KINDS or arg.name not in values:
            break
        names.append(arg.name)
        if arg.kind is Parameter.POSITIONAL_ONLY or isinstance(values[arg.name], np.ndarray):
            needed = len(names)
    return tuple(names[:needed])
