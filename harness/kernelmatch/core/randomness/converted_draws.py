"""Lets the reruns that measure a tolerance treat a reference's draws as they do its inputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array

Conversion = Callable[[Array], Any]
CONVERSION: ContextVar[Conversion | None] = ContextVar("conversion", default=None)


@contextmanager
def converting_draws(convert: Conversion) -> Iterator[None]:
    """Pass each array that a reference draws in this block through `convert`.

    The conversion of an enclosing block comes after it.
    """
    outer = CONVERSION.get()
    token = CONVERSION.set((lambda drawn: outer(convert(drawn))) if outer else convert)
    try:
        yield
    finally:
        CONVERSION.reset(token)


def with_converted_result(method: Callable[..., Any], convert: Conversion) -> Callable[..., Any]:
    def draw(*args: Any, **kwargs: Any) -> Any:
        drawn = method(*args, **kwargs)
        is_new = type(drawn) is np.ndarray and kwargs.get("out") is None
        return convert(drawn) if is_new and drawn.dtype.kind in "iuf" else drawn

    return draw


class ConvertingGenerator:
    """Stands for a generator, whose class it claims as its own, and converts its draws."""

    def __init__(self, generator: Any, convert: Conversion) -> None:
        self.original, self._convert = generator, convert

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.original)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.original, name)
        return with_converted_result(member, self._convert) if callable(member) else member


def converting(value: Any, convert: Conversion | None) -> Any:
    """Return the stand-in for a generator that draws arrays, and any other value as it is."""
    draws_arrays = issubclass(type(value), np.random.Generator | np.random.RandomState)
    return ConvertingGenerator(value, convert) if convert and draws_arrays else value
