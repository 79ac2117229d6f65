"""The table of library calls that can be traced. `numpy_ops` and `scipy_ops` fill it."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from kernelmatch.compiler.refusal import Refusal

Handler = Callable[..., Any]
_H = TypeVar("_H", bound=Handler)

HANDLERS: dict[Any, tuple[Handler, inspect.Signature]] = {}
ON_HOST = "on the host"
"""The handler under this key takes any function and its arguments, and records a host step."""
CREATORS: set[Any] = set()
"""These make arrays from numbers alone, so NumPy never hands their calls to a traced array."""
SCIPY_MODULES = {
    f"scipy.{name}": f"kernelmatch.compiler.scipy_ops.{name.rpartition('.')[2]}"
    for name in (
        "fft",
        "special",
        "ndimage",
        "signal",
        "stats",
        "spatial.distance",
        "integrate",
        "fftpack",
        "sparse",
        "linalg",
    )
}
"""Each of SciPy's modules, and the one with its handlers. SciPy is slow to import."""
_TAKING_SEQUENCES = np.concatenate, np.hstack, np.vstack, np.block, np.fromiter
CALL_RULES: ContextVar[Handler | None] = ContextVar("call_rules", default=None)
"""Inside a function that another compiler types, this takes each call first."""


class NoKernelError(Exception):
    """A handler has no kernel for these arguments. It raises this before any change."""


def handles(*functions: Any, creates: bool = False) -> Callable[[_H], _H]:
    """Register a handler. A call with an option that it lacks becomes a host step."""

    def register(handler: _H) -> _H:
        HANDLERS.update(dict.fromkeys(functions, (handler, inspect.signature(handler))))
        CREATORS.update(functions if creates else ())
        return handler

    return register


@contextmanager
def under_rules(rules: Handler | None) -> Iterator[None]:
    token = CALL_RULES.set(rules)
    try:
        yield
    finally:
        CALL_RULES.reset(token)


def accepts(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _with_arrays(function: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Turn the ranges and the lists that grow into arrays, unless the function takes sequences."""
    if any(function is own for own in _TAKING_SEQUENCES):
        return args
    return tuple(own.stacked() if hasattr(type(own), "stacked") else own for own in args)


def dispatch(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call of a library's function."""
    if {"raise", "call"} & set(np.geterr().values()):
        raise Refusal("an np.errstate that raises or calls")
    if rules := CALL_RULES.get():
        with under_rules(None):  # The handlers are written for NumPy's.
            return rules(function, *args, **kwargs)
    if function not in HANDLERS:
        for library in SCIPY_MODULES.keys() & sys.modules.keys():
            import_module(SCIPY_MODULES[library])
    if function in HANDLERS:
        handler, signature = HANDLERS[function]
        if accepts(signature, args, kwargs):
            with suppress(NoKernelError):
                return handler(*_with_arrays(function, args), **kwargs)
    return HANDLERS[ON_HOST][0](function, *args, **kwargs)
