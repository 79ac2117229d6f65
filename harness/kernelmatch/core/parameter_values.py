"""Values from `--param NAME=VALUE` and `--vary NAME=A,B`."""

import ast
import hashlib
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.text import suggest_names
from kernelmatch.core.tracebacks import without_paths

MAX_NUMBERS_SHOWN = 8
"""A longer list or tuple counts as an array."""
_CONTAINERS = (list, tuple, set, Mapping)
_DTYPE_ADVICE = (
    ". For another dtype, give a plain function examples of it, or give a plug-in's generator a "
    'keyword-only dtype="float32"'
)


def parse_settings(pairs: Iterable[str], flag: str = "--param") -> dict[str, str]:
    settings: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or not (name := name.strip()):
            raise KernelmatchError(f"{flag} {pair} is not NAME=VALUE; write, say, {flag} dx=30")
        if settings.setdefault(name, value) != value:
            raise KernelmatchError(
                f"{flag} gives {name} twice; give it once. To compare values in `run`, `verify` "
                f"or `gate`, write --vary {name}={settings[name]},{value}"
            )
    return settings


def parse_varied(pairs: Iterable[str]) -> dict[str, list[str]]:
    """A comma inside brackets belongs to its value, as in window=(3,3),(5,5)."""
    varied = {}
    for name, text in parse_settings(pairs, "--vary").items():
        varied[name] = [each.strip() for each in re.split(r",(?![^(\[]*[)\]])", text)]
        if not all(varied[name]):
            raise KernelmatchError(f"--vary {name}={text} has an empty value; write {name}=A,B")
    return varied


def describe_settings(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={describe_value(value)}" for name, value in settings.items())


def describe_value(value: Any) -> str:
    """An array is described by its shape and a hash, since its values are the user's data."""
    if is_shown_in_full(value):
        return without_paths(value.__name__ if isinstance(value, type) else str(value))[:200]
    if hasattr(value, "__array__"):
        array = value.__array__()
        kind, content = f"{array.dtype}[{'x'.join(map(str, array.shape))}]", array.tobytes()
    else:
        parts = value.items() if isinstance(value, Mapping) else value
        text = [*map(describe_value, parts)] if isinstance(value, _CONTAINERS) else str(value)
        kind, content = type(value).__name__, ascii(text).encode()
    return f"{kind}#{hashlib.sha256(content).hexdigest()[:8]}"


def is_shown_in_full(value: Any) -> bool:
    """True of text, and of anything else that prints as no more than a few numbers."""
    if isinstance(value, str | type | os.PathLike):
        return True
    if hasattr(value, "__array__"):
        return getattr(value, "shape", None) == ()
    if isinstance(value, _CONTAINERS):
        parts = value.values() if isinstance(value, Mapping) else value
        return all(map(is_shown_in_full, parts)) and str(value).count(",") < MAX_NUMBERS_SHOWN
    return "[" not in str(value)  # Any other object may print the arrays that it holds.


def require_known_parameters(settings: Mapping[str, Any], known: Iterable[str], owner: str) -> None:
    names = list(known)
    for name in settings:
        if name not in names:
            fix = suggest_names(name, names) + _DTYPE_ADVICE * (name == "dtype")
            raise KernelmatchError(f"{owner} has no parameter {name!r}; {fix}")


def coerce_settings(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the settings that are in `defaults`, each as its default's type."""
    return {k: _typed(k, value, defaults[k]) for k, value in settings.items() if k in defaults}


def _typed(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, str):
        return describe_value(value) if isinstance(value, type) else value
    given = value
    if isinstance(value, str):
        words = {"true": True, "false": False} | {w: float(w) for w in ("inf", "-inf", "nan")}
        try:
            value = words[value.lower()] if value.lower() in words else ast.literal_eval(value)
        except (ValueError, SyntaxError):
            value = given
    if isinstance(default, bool):
        wanted, fits = "true or false", value in (0, 1)
    elif isinstance(default, numbers.Integral):
        wanted, fits = "a whole number", isinstance(value, numbers.Real) and value % 1 == 0
    elif isinstance(default, numbers.Real):
        wanted, fits = "a number", isinstance(value, numbers.Real)
    else:
        return value
    if not fits:
        several = f"; to compare several, use --vary {name}={given}" * (
            isinstance(given, str) and "," in given
        )
        raise KernelmatchError(
            f"parameter {name} must be {wanted}, like {default}, not {given!r}{several}"
        )
    try:
        return type(default)(value)
    except OverflowError:
        raise KernelmatchError(
            f"parameter {name}={given} is out of range; use a smaller one"
        ) from None
