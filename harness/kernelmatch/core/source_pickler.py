"""Pickles a script's or a notebook's functions together with their source lines."""

import io
import linecache
import marshal
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

_CACHED_FUNCTION = type(lru_cache(len))
_VECTORIZE_OPTIONS = ("otypes", "excluded", "cache", "signature")
_COPIED_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__dict__"),
)


class SourcePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle that sends each code object with its file name and source lines.

    cloudpickle drops the file name, and a cell has no file, so errors and reports would have no
    line to show. A worker runs the same interpreter, so marshal is safe.
    """

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            # From version 3 on, the bytes depend on reference counts, and equal code could differ.
            return _restore_code, (marshal.dumps(value, 2), linecache.getlines(value.co_filename))
        if remade := _remade(value):
            return remade, ()
        try:
            return super().reducer_override(value)
        except NameError:
            # cloudpickle evaluates annotations, which from Python 3.14 on may name nothing.
            if not isinstance(value, FunctionType):
                raise
            return super().reducer_override(_without_annotations(value))


def _remade(value: Any) -> Callable[[], Any] | None:
    """Return how to make a library's wrapper of a function anew, if its state cannot be pickled."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if type(value) is getattr(numpy, "vectorize", None) and value.pyfunc:
        options = {name: getattr(value, name) for name in _VECTORIZE_OPTIONS}
        return partial(sys.modules["numpy"].vectorize, value.pyfunc, **options)
    if type(value) is _CACHED_FUNCTION:
        module = value.__module__
        if module == "__main__" or module in cloudpickle.list_registry_pickle_by_value():
            return partial(_cached, value.__wrapped__, **value.cache_parameters())
    is_compiled = type(value) is FunctionType and hasattr(value, "get_compiler_config")
    if torch and is_compiled and (config := value.get_compiler_config()):
        usual = torch.compile(value.__wrapped__).get_compiler_config()
        options = {name: setting for name, setting in config.items() if setting != usual[name]}
        return partial(torch.compile, value.__wrapped__, options=options)
    return None


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    return lru_cache(**options)(function)


def _without_annotations(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in _COPIED_ATTRIBUTES:
        setattr(copy, name, getattr(function, name))
    return copy


def _restore_code(marshalled: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    if lines:
        linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code


def dumps_with_source(value: object) -> bytes:
    stream = io.BytesIO()
    SourcePickler(stream).dump(value)
    return stream.getvalue()
