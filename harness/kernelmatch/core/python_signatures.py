"""Reads the Python signature of a user's function, through decorators and lazy annotations."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

_LAZY_ANNOTATIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    # An annotation may name what only a type checker imports, and evaluating it would raise.
    _LAZY_ANNOTATIONS["annotation_format"] = Format.FORWARDREF


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_LAZY_ANNOTATIONS)


def forwards_arguments(function: Callable[..., Any]) -> bool:
    """Return whether it is a decorator's wrapper that passes `*args` on to what it wraps."""
    if not hasattr(function, "__wrapped__"):
        return False
    if not inspect.isfunction(function):  # It is an object, such as a cached or jitted function.
        return True
    parameters = signature_of(function, follow_wrapped=False).parameters.values()
    return any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)


def effective_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return how it must be called, even if `functools.wraps` hides a wrapper's own parameters."""
    has_own_parameters = hasattr(function, "__wrapped__") and not forwards_arguments(function)
    return signature_of(function, follow_wrapped=not has_own_parameters)
