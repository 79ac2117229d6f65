"""Search spaces, which `tune=` declares, and configurations, which are points in one.

A configuration is stored and shown as text, such as "group=64 rows=2".
"""

import math
import numbers
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from kernelmatch.core.errors import KernelmatchError

SearchSpace = Mapping[str, tuple[Any, ...]]
"""The values that each of a builder's arguments may take. The first is the default."""

SpaceText = tuple[tuple[str, tuple[str, ...]], ...]
"""A search space as run files hold it: each name with its values as text."""

CLEARLY_SLOWER_RATIO = 1.25
"""A search drops a configuration that takes this many times as long as the best."""

_EXAMPLE = 'tune={"group": [256, 64]}'


def validate_space(declared: object) -> SearchSpace:
    """Return what `tune=` declared as plain Python values, or raise if it is not a space."""
    if not isinstance(declared, Mapping):
        raise KernelmatchError(f"tune= must give a list of values for each name, as {_EXAMPLE}")
    return {
        _validate_name(name): _validate_values(name, values) for name, values in declared.items()
    }


def format_choice(value: object) -> str:
    """Return one value as run files and tables show it. A tuple becomes 16x8."""
    return "x".join(map(format_choice, value)) if isinstance(value, tuple) else str(value)


def format_space(space: SearchSpace) -> SpaceText:
    return tuple((name, tuple(map(format_choice, values))) for name, values in space.items())


def count_configurations(space: SpaceText) -> int:
    return math.prod(len(values) for _, values in space)


def format_configuration(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={format_choice(value)}" for name, value in values.items())


def split_configuration(configuration: str) -> dict[str, str]:
    """Return each name with its value, which stays text."""
    pairs = (word.partition("=") for word in configuration.split())
    return {name: text for name, _, text in pairs}


def parse_configuration(configuration: str, space: SearchSpace) -> dict[str, Any]:
    """Return each name with its value from the space. Raise KeyError if the space lacks one."""
    by_text = {(name, format_choice(value)): value for name in space for value in space[name]}
    return {name: by_text[name, text] for name, text in split_configuration(configuration).items()}


def _validate_name(name: object) -> str:
    if not (isinstance(name, str) and name.isidentifier()):
        raise KernelmatchError(
            f"tune= has {name!r} as a name; use the builder's argument names, as {_EXAMPLE}"
        )
    return name


def _validate_values(name: str, values: object) -> tuple[Any, ...]:
    if isinstance(values, str | bytes | Set | Mapping) or not isinstance(values, Iterable):
        raise KernelmatchError(
            f"tune= gives {name} {values!r}; give a list with the default first, as {_EXAMPLE}"
        )
    choices = tuple(_validate_choice(name, value) for value in values)
    if not choices:
        raise KernelmatchError(f"tune= gives {name} no values; give at least its default")
    texts = [format_choice(choice) for choice in choices]
    if repeated := [text for text in texts if texts.count(text) > 1]:
        raise KernelmatchError(f"tune= gives {name} the value {repeated[0]} twice; give it once")
    return choices


def _validate_choice(name: str, value: object) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple | list) and value:
        return tuple(_validate_choice(name, item) for item in value)
    is_number = isinstance(value, numbers.Real) and not math.isnan(value)
    is_word = isinstance(value, str) and value.isprintable() and value != "" and " " not in value
    if not (is_number or is_word or value is None):
        raise KernelmatchError(
            f"tune= gives {name} the value {value!r}, which a run file cannot hold; use numbers, "
            "True and False, None, words without spaces, or tuples of those"
        )
    return value
