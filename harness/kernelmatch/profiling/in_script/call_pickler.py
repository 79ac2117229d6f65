"""Pickles a running call, so that another process can repeat it without running the script.

Large arrays stay out of the pickle. That makes it cheap, and lets the caller put off their copies.
"""

import io
import sys
from collections.abc import Container
from contextlib import ExitStack
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from kernelmatch.core.function_uses import code_uses
from kernelmatch.core.source_pickler import SourcePickler
from kernelmatch.profiling.code_origins import activity_of
from kernelmatch.profiling.replay import load_array, new_module

_MIN_SEPARATE_BYTES = 1 << 16


class TooLargeError(Exception):
    """The call does not fit in the memory limit."""


class PickledCall(NamedTuple):
    """A function and its arguments, with the script's own arrays by the files that they go to."""

    pickled: bytes
    arrays: dict[str, Any]

    @property
    def array_bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())


def pickle_call(frame: FrameType, stem: str, limit: int, user_files: Container[str]) -> PickledCall:
    """Pickle the call that has just begun in the frame. The arrays' files start with `stem`."""
    code, values = frame.f_code, frame.f_locals
    cells = (CellType(values[name]) if name in values else CellType() for name in code.co_freevars)
    function = FunctionType(code, frame.f_globals, closure=tuple(cells))
    by_name = {name: values[name] for name in argument_names(code)}
    arguments = by_name if code.co_kwonlyargcount else tuple(by_name.values())
    names: set[str] = set()
    with ExitStack() as undo:
        # Otherwise a worker would import these modules, and so run their top-level code again.
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            if _is_users_module(module, user_files) and module.__name__ == name not in registered:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        while True:
            stream = _LimitedStream(limit)
            pickler = _CallPickler(stream, stem, user_files, names)
            pickler.dump((function, arguments))
            if "stdin" in names:
                raise TypeError("it uses the standard input")
            if pickler.left_out.isdisjoint(names):
                return PickledCall(stream.getvalue(), pickler.arrays)


def argument_names(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _is_users_module(value: Any, user_files: Container[str]) -> bool:
    return type(value) is ModuleType and vars(value).get("__file__") in user_files


class _LimitedStream(io.BytesIO):
    """A buffer that refuses to grow beyond a limit."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self.limit:
            raise TooLargeError
        return super().write(data)


class _CallPickler(SourcePickler):
    """Sends a user's module with only the attributes that some code names.

    It adds those names to `names` as it meets the code, so a later pass may send more.
    """

    def __init__(
        self, stream: _LimitedStream, stem: str, user_files: Container[str], names: set[str]
    ) -> None:
        super().__init__(stream)
        self._limit, self._stem, self._user_files = stream.limit, stem, user_files
        self._names = names
        self.arrays: dict[str, Any] = {}
        self.left_out: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        kind, numpy = type(value), sys.modules.get("numpy")
        if numpy and issubclass(kind, numpy.ndarray):
            if value.nbytes > self._limit:
                raise TooLargeError
            if kind is numpy.memmap or (kind is numpy.ndarray and _is_separate(value)):
                file = f"{self._stem}-{len(self.arrays)}.npy"
                self.arrays[file] = value
                return load_array, (file,)
        elif kind is CodeType:
            self._names.update(code_uses(value).names)
        elif _is_users_module(value, self._user_files):
            used = {k: v for k, v in vars(value).items() if k in self._names or k == "__file__"}
            self.left_out |= vars(value).keys() - used.keys()
            return new_module, (value.__name__,), used
        elif issubclass(kind, io.IOBase) and value not in (sys.stdout, sys.stderr):
            raise TypeError("it uses an open file")
        elif activity_of(_file_of(kind)) == "plotting":
            raise TypeError("it uses a plot")  # Unpickling a figure would open its window.
        return super().reducer_override(value)


def _is_separate(array: Any) -> bool:
    return array.nbytes >= _MIN_SEPARATE_BYTES and not array.dtype.hasobject


def _file_of(kind: type) -> str:
    return getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
