"""Pickles a script's or a notebook's functions together with their source lines."""

import io
import linecache
import marshal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from operator import attrgetter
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
        if factory := _wrapper_factory(value):
            return factory, ()
        try:
            return super().reducer_override(value)
        except NameError:
            # cloudpickle evaluates annotations, which from Python 3.14 on may name nothing.
            if not isinstance(value, FunctionType):
                raise
            return super().reducer_override(_without_annotations(value))


def _wrapper_factory(value: Any) -> Callable[[], Any] | None:
    """Return how to make a library's wrapper of a function anew, if its state cannot be pickled."""
    if type(value) is getattr(sys.modules.get("numpy"), "vectorize", None) and value.pyfunc:
        options = {name: getattr(value, name) for name in _VECTORIZE_OPTIONS}
        return partial(sys.modules["numpy"].vectorize, value.pyfunc, **options)
    if type(value) is _CACHED_FUNCTION and not _is_sent_by_name(value):
        return partial(_cached, value.__wrapped__, **value.cache_parameters())
    if _is_from_torch_compile(value) and not _is_sent_by_name(value):
        torch_compile, config = sys.modules["torch"].compile, value.get_compiler_config()
        usual = torch_compile(value.__wrapped__).get_compiler_config()
        options = {name: setting for name, setting in config.items() if setting != usual[name]}
        # Its own `dynamic` cannot be read, and the default would time a kernel for any shape.
        return partial(torch_compile, value.__wrapped__, dynamic=False, options=options)
    return None


def _is_from_torch_compile(value: Any) -> bool:
    """`functools.wraps` copies its attributes to any wrapper around it, so its code must tell."""
    module = value.__globals__.get("__name__", "") if type(value) is FunctionType else ""
    has_config = module.startswith("torch._dynamo") and hasattr(value, "get_compiler_config")
    return has_config and bool(value.get_compiler_config())


def _is_sent_by_name(function: Any) -> bool:
    """Return whether a worker would get this very function by importing its module."""
    module = function.__module__
    is_imported = module not in ("__main__", *cloudpickle.list_registry_pickle_by_value())
    with suppress(AttributeError):
        return (
            is_imported and attrgetter(function.__qualname__)(sys.modules.get(module)) is function
        )
    return False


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
