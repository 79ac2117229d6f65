"""The values that an implementation may be built with, and one choice among them."""

import math
import numbers
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from kernelmatch.core.errors import KernelmatchError

SearchSpace = Mapping[str, tuple[Any, ...]]
"""The values of each of a builder's arguments. The first is the default."""

SpaceText = tuple[tuple[str, tuple[str, ...]], ...]
"""A space as records hold it: each name with its values, as text."""

CLEARLY_SLOWER_RATIO = 1.25
"""A configuration that takes this many times as long as the best is out of the running."""

_EXAMPLE = 'tune={"group": [256, 64]}'


def validate_space(given: object) -> SearchSpace:
    if not isinstance(given, Mapping):
        raise KernelmatchError(f"tune= must give a list of values for each name, as {_EXAMPLE}")
    return {_checked_name(name): _checked_values(name, values) for name, values in given.items()}


def format_choice(value: object) -> str:
    """A value as run files and tables hold it. It tells a name's values apart."""
    return "x".join(map(format_choice, value)) if isinstance(value, tuple) else str(value)


def format_space(space: SearchSpace) -> SpaceText:
    return tuple((name, tuple(map(format_choice, values))) for name, values in space.items())


def count_configurations(space: SpaceText) -> int:
    return math.prod(len(values) for _, values in space)


def format_configuration(values: Mapping[str, Any]) -> str:
    """As group=64 rows=2."""
    return " ".join(f"{name}={format_choice(value)}" for name, value in values.items())


def split_configuration(configuration: str) -> dict[str, str]:
    return {name: text for name, _, text in (each.partition("=") for each in configuration.split())}


def parse_configuration(configuration: str, space: SearchSpace) -> dict[str, Any]:
    """Raises KeyError if the space lacks one."""
    known = {(name, format_choice(each)): each for name, values in space.items() for each in values}
    return {name: known[name, text] for name, text in split_configuration(configuration).items()}


def _checked_name(name: object) -> str:
    if not (isinstance(name, str) and name.isidentifier()):
        raise KernelmatchError(
            f"tune= has {name!r} as a name; use the builder's argument names, as {_EXAMPLE}"
        )
    return name


def _checked_values(name: str, values: object) -> tuple[Any, ...]:
    if isinstance(values, str | bytes | Set | Mapping) or not isinstance(values, Iterable):
        raise KernelmatchError(
            f"tune= gives {name} {values!r}; give a list with the default first, as {_EXAMPLE}"
        )
    plain = tuple(_plain(name, each) for each in values)
    if not plain:
        raise KernelmatchError(f"tune= gives {name} no values; give at least its default")
    texts = [format_choice(each) for each in plain]
    if twice := [each for each in texts if texts.count(each) > 1]:
        raise KernelmatchError(f"tune= gives {name} the value {twice[0]} twice; give it once")
    return plain


def _plain(name: str, value: object) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple | list) and value:
        return tuple(_plain(name, each) for each in value)
    is_number = isinstance(value, numbers.Real) and not math.isnan(value)
    is_word = isinstance(value, str) and value.isprintable() and value != "" and " " not in value
    if not (is_number or is_word or value is None):
        raise KernelmatchError(
            f"tune= gives {name} the value {value!r}, which a run file cannot hold; use numbers, "
            "True and False, None, words without spaces, or tuples of those"
        )
    return value
