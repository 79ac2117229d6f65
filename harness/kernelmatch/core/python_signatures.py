"""The signature of a user's function, whatever its annotations name."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

_LAZY_ANNOTATIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    # Here an annotation may name what only a type checker imports, and evaluating it would raise.
    _LAZY_ANNOTATIONS["annotation_format"] = Format.FORWARDREF


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_LAZY_ANNOTATIONS)


def forwards_arguments(function: Callable[..., Any]) -> bool:
    """Whether it is a decorator's wrapper that takes `*args`, to pass to what it wraps."""
    if not hasattr(function, "__wrapped__"):
        return False
    if not inspect.isfunction(function):  # Such as a cached or a jitted function.
        return True
    arguments = signature_of(function, follow_wrapped=False).parameters.values()
    return any(argument.kind is argument.VAR_POSITIONAL for argument in arguments)


def effective_signature(function: Callable[..., Any]) -> inspect.Signature:
    """How it is really called. `functools.wraps` also hides a wrapper's own arguments."""
    is_own = hasattr(function, "__wrapped__") and not forwards_arguments(function)
    return signature_of(function, follow_wrapped=not is_own)
