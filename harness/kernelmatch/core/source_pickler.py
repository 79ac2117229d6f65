"""Pickles a script's or a notebook's functions together with their source lines."""

import io
import linecache
import marshal
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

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
        try:
            return super().reducer_override(value)
        except NameError:
            # cloudpickle evaluates annotations, which from Python 3.14 on may name nothing.
            if not isinstance(value, FunctionType):
                raise
            return super().reducer_override(_without_annotations(value))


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
