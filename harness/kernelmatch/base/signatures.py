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
