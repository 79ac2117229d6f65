"""Values from `--param NAME=VALUE`."""

import ast
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.text import suggest


def parse_settings(pairs: Iterable[str]) -> dict[str, str]:
    settings = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or not name.strip():
            raise KernelmatchError(f"--param {pair} is not NAME=VALUE; write, say, --param dx=30")
        settings[name.strip()] = value
    return settings


def require_known(settings: Mapping[str, Any], known: Iterable[str], owner: str) -> None:
    names = list(known)
    for name in settings:
        if name not in names:
            raise KernelmatchError(f"{owner} has no parameter {name!r}; {suggest(name, names)}")


def typed_settings(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the settings that are in `defaults`, each as its default's type."""
    return {k: _typed(k, value, defaults[k]) for k, value in settings.items() if k in defaults}


def _typed(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, str):
        return value
    given = value
    if isinstance(value, str):
        words = {"true": True, "false": False, "inf": float("inf"), "-inf": float("-inf")}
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
        raise KernelmatchError(f"parameter {name} must be {wanted}, like {default}, not {given!r}")
    try:
        return type(default)(value)
    except OverflowError:
        raise KernelmatchError(
            f"parameter {name}={given} is out of range; use a smaller one"
        ) from None
