"""Parses, converts and describes the settings that `--param` and `--vary` give."""

import ast
import hashlib
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.randomness.generators import describe_generator, is_generator
from kernelmatch.core.text import suggest_names
from kernelmatch.core.tracebacks import without_paths

MAX_NUMBERS_SHOWN = 8
"""A longer list or tuple counts as the user's data, and is described like an array."""
_CONTAINERS = (list, tuple, set, Mapping)
_DTYPE_ADVICE = (
    ". For another dtype, give a plain function examples of it, or give a plug-in's generator a "
    'keyword-only dtype="float32"'
)


def parse_settings(pairs: Iterable[str], flag: str = "--param") -> dict[str, str]:
    """Parse NAME=VALUE pairs. The values stay text until `coerce_settings`."""
    settings: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        name = name.strip()
        if not equals or not name:
            raise KernelmatchError(f"{flag} {pair} is not NAME=VALUE; write, say, {flag} dx=30")
        if settings.setdefault(name, value) != value:
            raise KernelmatchError(
                f"{flag} gives {name} twice; give it once. To compare values in `run`, `verify` "
                f"or `gate`, write --vary {name}={settings[name]},{value}"
            )
    return settings


def parse_varied(pairs: Iterable[str]) -> dict[str, list[str]]:
    """Parse NAME=A,B pairs. A comma in brackets belongs to its value, as in window=(3,3),(5,5)."""
    varied = {}
    for name, text in parse_settings(pairs, "--vary").items():
        varied[name] = [value.strip() for value in re.split(r",(?![^(\[]*[)\]])", text)]
        if not all(varied[name]):
            raise KernelmatchError(f"--vary {name}={text} has an empty value; write {name}=A,B")
    return varied


def describe_settings(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={describe_value(value)}" for name, value in settings.items())


def describe_value(value: Any) -> str:
    """Return a value as text. An array gives only its shape and a hash, since it is private."""
    if is_generator(value):
        return describe_generator(value)
    if is_shown_in_full(value):
        return without_paths(value.__name__ if isinstance(value, type) else str(value))[:200]
    if hasattr(value, "__array__"):
        array = value.__array__()
        kind = f"{array.dtype}[{'x'.join(map(str, array.shape))}]"
        content = array.tobytes()
    else:
        items = value.items() if isinstance(value, Mapping) else value
        text = list(map(describe_value, items)) if isinstance(value, _CONTAINERS) else str(value)
        kind = type(value).__name__
        content = ascii(text).encode()
    return f"{kind}#{hashlib.sha256(content).hexdigest()[:8]}"


def comparable_text(value: Any) -> str:
    """Return text that is equal for equal parameters. Generators of one kind are reseeded alike."""
    return describe_generator(value) if is_generator(value) else repr(value)


def is_shown_in_full(value: Any) -> bool:
    """Return whether the value is text, or prints as no more than a few numbers."""
    if isinstance(value, str | type | os.PathLike):
        return True
    if hasattr(value, "__array__"):
        return getattr(value, "shape", None) == ()
    if isinstance(value, _CONTAINERS):
        parts = value.values() if isinstance(value, Mapping) else value
        return all(map(is_shown_in_full, parts)) and str(value).count(",") < MAX_NUMBERS_SHOWN
    # Any other object may print the arrays that it holds, as a sparse matrix does on many lines.
    return not {"[", "\n"}.intersection(str(value))


def require_known_parameters(settings: Mapping[str, Any], known: Iterable[str], owner: str) -> None:
    names = list(known)
    for name in settings:
        if name not in names:
            fix = suggest_names(name, names)
            if name == "dtype":
                fix += _DTYPE_ADVICE
            raise KernelmatchError(f"{owner} has no parameter {name!r}; {fix}")


def coerce_settings(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that are in `defaults`, each converted to its default's type."""
    return {
        name: _coerce(name, value, defaults[name])
        for name, value in settings.items()
        if name in defaults
    }


def _parse_literal(text: str) -> Any:
    """Return the Python value that the text spells, or the text itself if it spells none."""
    word = text.lower()
    if word in ("true", "false"):
        return word == "true"
    if word in ("inf", "-inf", "nan"):
        return float(word)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _coerce(name: str, given: Any, default: Any) -> Any:
    if isinstance(default, str):
        return describe_value(given) if isinstance(given, type) else given
    value = _parse_literal(given) if isinstance(given, str) else given
    if isinstance(default, bool):
        expected, is_valid = "true or false", value in (0, 1)
    elif isinstance(default, numbers.Integral):
        expected, is_valid = "a whole number", isinstance(value, numbers.Real) and value % 1 == 0
    elif isinstance(default, numbers.Real):
        expected, is_valid = "a number", isinstance(value, numbers.Real)
    else:
        return value
    if not is_valid:
        message = f"parameter {name} must be {expected}, like {default}, not {given!r}"
        if isinstance(given, str) and "," in given:
            message += f"; to compare several, use --vary {name}={given}"
        raise KernelmatchError(message)
    try:
        return type(default)(value)
    except OverflowError:
        raise KernelmatchError(
            f"parameter {name}={given} is out of range; use a smaller one"
        ) from None
