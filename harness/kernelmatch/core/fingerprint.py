"""A hash of live Python objects that is the same in every process.

A function counts with its code, defaults, closure and the globals that it reads, all followed to
the end. A library's things count by name and version.
"""

import builtins
import dataclasses
import dis
import enum
import hashlib
import os
import re
import sys
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial, reduce
from pathlib import Path, PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

_PLAIN = (
    *(type(None), type(...), type(NotImplemented)),
    *(bool, int, float, complex, str, bytes, range, slice),
)
_MEMOISED = type(cache(len))
_ALWAYS_LIBRARIES = {"kernelmatch", "numba", "numpy"}
_INSTALLED = {"site-packages", "dist-packages"}
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__annotations__", "__firstlineno__", "__orig_bases__"),
    *("__dataclass_fields__", "__dataclass_params__", "__slotnames__", "_abc_impl"),
    *("__annotate_func__", "__annotations_cache__", "__classdictcell__"),
}
"""What Python adds to a class, and no result depends on."""


class FingerprintError(Exception):
    """A value's state cannot be read, so two that differ could get the same fingerprint."""


class Fingerprint:
    """Each method may raise OpaqueError."""

    def __init__(self, own: Iterable[object] = ()) -> None:
        """The packages of the `own` functions are followed even if they are installed."""
        self._own = {*map(package_of, own)} - _ALWAYS_LIBRARIES - sys.stdlib_module_names
        self._hash = hashlib.sha256(sys.version.encode())
        self._seen: dict[int, tuple[int, object]] = {}
        self._modules: list[ModuleType] = []
        self._names: dict[str, None] = {"__getattr__": None}
        self.files: set[str] = set()
        """Those of the functions that were followed."""
        self.strings: set[str] = set()
        """The strings in them and in the values."""
        self.user_modules: set[str] = set()
        """The names of the modules that were followed, as opposed to libraries."""
        self.uses_cached_function = False
        """Whether they use a cached function, whose stored results cannot be read."""
        self.packages: set[str] = set()
        """The libraries that they use, and whatever they import as they run."""

    @property
    def names(self) -> Collection[str]:
        """The globals, attributes and strings that their code names."""
        return self._names.keys()

    def digest(self, *values: object) -> str:
        try:
            self.add(values)
            self._add_attributes_of_modules()
        except RecursionError:
            raise FingerprintError("its values are nested too deeply") from None
        return self._hash.hexdigest()

    def describe_library_object(self, value: Any) -> object:
        """What stands for an object of a library's class. A subclass may know more of them."""
        raise FingerprintError(f"it uses a {type(value).__module__}.{type(value).__qualname__}")

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in _PLAIN:
            self._write(repr(value))
            if kind is str:
                self.strings.add(value)
        elif kind is tuple:
            self._write(f"tuple of {len(value)}")
            for each in value:
                self.add(each)
        elif kind is CodeType:
            self._add_code(value)
        elif id(value) in self._seen:
            self._write(f"as {self._seen[id(value)][0]}")
        else:
            # It is held, so that no later object can take its id.
            self._seen[id(value)] = len(self._seen), value
            self._write(kind.__qualname__)
            self.add(self._parts(value))

    def _write(self, text: str) -> None:
        self._hash.update(f"{len(text)}:{text}".encode(errors="backslashreplace"))

    def _parts(self, value: Any) -> object:
        kind = type(value)
        if kind is list:
            return tuple(value)
        if kind in (dict, MappingProxyType):
            return tuple(value.items())
        if kind in (set, frozenset):
            return tuple(sorted(value, key=repr))
        if kind is np.ndarray or issubclass(kind, np.generic):
            return _array_parts(np.asarray(value))
        if issubclass(kind, ModuleType):
            self._modules.append(value)
            name = value.__name__
            return name, _release_of(name) if self._is_library(name) else None
        if name := self._name_in_library(value):
            return name, _release_of(name[0])
        if kind is FunctionType:
            return self._function_parts(value)
        if issubclass(kind, type):
            return self._class_parts(value)
        return self._instance_parts(value)

    def _function_parts(self, function: FunctionType) -> object:
        code, scope = function.__code__, function.__globals__
        cells: list[object] = []
        for cell in function.__closure__ or ():
            try:
                cells.append((cell.cell_contents,))
            except ValueError:
                cells.append(())
        held = tuple(cells), function.__defaults__, function.__kwdefaults__
        if self._is_library(module := scope.get("__name__")):
            return module, _release_of(module), code.co_qualname, code.co_firstlineno, held
        self.files.add(code.co_filename)
        visible = ChainMap(scope, vars(builtins))
        read = tuple((name, visible[name]) for name in _globals_read_by(code) if name in visible)
        return code, held, read, vars(function)

    def _add_code(self, code: CodeType) -> None:
        self._names.update(dict.fromkeys(code.co_names))
        self._names.update((each, None) for each in code.co_consts if isinstance(each, str))
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        names = code.co_qualname, code.co_names, code.co_varnames, code.co_freevars
        self.packages.update(_packages_imported_by(code))
        self._write(repr((counts, names, code.co_code, code.co_exceptiontable)))
        self.add(code.co_consts)

    def _class_parts(self, kind: type) -> object:
        members = tuple(each for each in vars(kind).items() if each[0] not in _BOOKKEEPING)
        if issubclass(kind, enum.Enum):
            methods = tuple(m for m in members if isinstance(m[1], FunctionType | property))
            members = (*((each.name, _attributes(each)) for each in kind), *methods)
        elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
            made = (*kind._fields, "__new__", "__repr__", "__getnewargs__", "__replace__")
            members = tuple(each for each in members if each[0] not in made)
        return kind.__module__, kind.__qualname__, type(kind), kind.__bases__, members

    def _instance_parts(self, value: Any) -> object:
        kind = type(value)
        if kind is partial:
            return value.func, value.args, value.keywords, vars(value)
        if kind is MethodType:
            return value.__func__, value.__self__
        if kind is BuiltinFunctionType:
            return value.__name__, value.__self__
        if kind in (_MEMOISED, staticmethod, classmethod):
            self.uses_cached_function |= kind is _MEMOISED
            return value.__wrapped__
        if kind in (property, cached_property):
            return value.fget if kind is property else value.func
        if kind in (GetSetDescriptorType, MemberDescriptorType):
            return value.__name__
        if kind is re.Pattern:
            return value.pattern, value.flags
        if issubclass(kind, PurePath):
            return str(value)
        if issubclass(kind, np.dtype) or kind.__module__ == "typing" or _is_type_hint(kind):
            return repr(value)
        if issubclass(kind, enum.Enum):
            return kind, value.value
        if issubclass(kind, tuple):
            return kind, tuple(value), getattr(value, "__dict__", None)
        if dataclasses.is_dataclass(kind) and self._is_library(kind.__module__):
            return kind, tuple(getattr(value, f.name, None) for f in dataclasses.fields(kind))
        is_users = not any(self._is_library(each.__module__) for each in kind.__mro__[:-1])
        if is_users and hasattr(value, "__dict__") and not hasattr(kind, "__slots__"):
            return kind, vars(value)
        return self.describe_library_object(value)

    def _add_attributes_of_modules(self) -> None:
        """Any that any of the code names, since a module can be passed from one to another."""
        done: set[tuple[int, str]] = set()
        while waiting := [
            (place, name)
            for place, module in enumerate(self._modules)
            for name in self._names
            if name in vars(module) and (place, name) not in done
        ]:
            done.update(waiting)
            for place, name in waiting:
                module = self._modules[place]
                value = vars(module)[name]
                is_setting = type(value) in _PLAIN and not name.startswith("__")
                if is_setting or not self._is_library(module.__name__):
                    self.add((place, name, value))

    def _is_library(self, module: object) -> bool:
        if not isinstance(module, str):
            return False
        package = module.partition(".")[0]
        if is_library := package not in self._own and is_installed(module):
            self.packages.add(package)
        else:
            self.user_modules.add(module)
        return is_library

    def _name_in_library(self, value: object) -> tuple[str, str] | None:
        with suppress(AttributeError, KeyError):
            module = getattr(value, "__module__", None) or "numpy"  # Older ufuncs do not say.
            name = getattr(value, "__qualname__", None) or value.__name__  # type: ignore[attr-defined]
            if self._is_library(module):
                is_there = reduce(getattr, name.split("."), sys.modules[module]) is value
                return (module, name) if is_there else None
        return None


def package_of(function: object) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _attributes(member: enum.Enum) -> object:
    own = tuple(item for item in vars(member).items() if not item[0].startswith("_"))
    return member.value, own


def _is_type_hint(kind: type) -> bool:
    return kind in (type(int | str), type(list[int])) or kind.__name__ == "_CallableGenericAlias"


def _array_parts(array: np.ndarray[Any, Any]) -> object:
    if array.dtype.hasobject:
        raise FingerprintError("it uses an array of objects")
    content = hashlib.sha256(array.tobytes()).hexdigest()
    return repr(array.dtype), array.shape, array.strides, content


@lru_cache(maxsize=1024)
def _globals_read_by(code: CodeType) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_loads(code)))


def _loads(code: CodeType) -> Iterator[str]:
    for each in dis.get_instructions(code):
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            yield each.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _loads(inner)


@lru_cache(maxsize=1024)
def _packages_imported_by(code: CodeType) -> frozenset[str]:
    imports = (op.argval for op in dis.get_instructions(code) if op.opname == "IMPORT_NAME")
    return frozenset(module.partition(".")[0] for module in imports)


def _file_of(module: str) -> str | None:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    file = _file_of(package)
    if package in _ALWAYS_LIBRARIES or package == "__main__":
        return package != "__main__"
    if package in sys.stdlib_module_names:  # A user's file may hide one.
        return file is None or file.startswith((sys.base_prefix, str(Path(os.__file__).parent)))
    return file is not None and not _INSTALLED.isdisjoint(Path(file).parts)


@cache
def _release_of(module: str) -> str:
    """The date as well, since not every package tells its version."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return ""
    version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    return f"{version} {file_stamp(_file_of(package) or '')}"


def file_stamp(file: str | os.PathLike[str]) -> tuple[int, int] | None:
    """It changes whenever the file is written."""
    try:
        status = Path(file).stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns
