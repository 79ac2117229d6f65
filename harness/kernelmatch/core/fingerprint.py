"""Hashes live Python objects for cache keys, with the same result in every process.

A function's hash covers its code, its defaults, its closure and the globals that it reads, and so
on through its helpers. What belongs to an installed library is hashed by name and version.
"""

import builtins
import dataclasses
import enum
import hashlib
import os
import re
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache, cached_property, partial, reduce
from pathlib import Path, PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GenericAlias,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    UnionType,
)
from typing import Any

import numpy as np

from kernelmatch.core.function_uses import closure_values, code_uses, global_values
from kernelmatch.core.installed_packages import packages_installed_in

_SCALAR_TYPES = (
    *(type(None), type(...), type(NotImplemented)),
    *(bool, int, float, complex, str, bytes, range, slice),
)
_CACHED_FUNCTION_TYPE = type(cache(len))
_ALWAYS_LIBRARIES = {"kernelmatch", "numba", "numpy"}
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_CLASS_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__annotations__", "__firstlineno__", "__orig_bases__"),
    *("__dataclass_fields__", "__dataclass_params__", "__slotnames__", "_abc_impl"),
    *("__annotate_func__", "__annotations_cache__", "__classdictcell__"),
}
"""Python adds these attributes to a class, and no result depends on them."""


class FingerprintError(Exception):
    """A value's state cannot be read, so two that differ could get the same fingerprint."""


class Fingerprint:
    """A running hash of values, which also records what it met on the way.

    Any method raises FingerprintError for a value whose state cannot be read.
    """

    def __init__(self, user_functions: Iterable[object] = ()) -> None:
        """The packages of `user_functions` count as the user's code even if they are installed."""
        packages = set(map(package_of, user_functions))
        self._user_packages = packages - _ALWAYS_LIBRARIES - sys.stdlib_module_names
        self._hash = hashlib.sha256(sys.version.encode())
        self._seen: dict[int, tuple[int, object]] = {}
        self._modules: list[ModuleType] = []
        self._names: dict[str, None] = {"__getattr__": None}
        self.files: set[str] = set()
        """The source files of the user's functions."""
        self.strings: set[str] = set()
        """The strings in those functions and in the values."""
        self.user_modules: set[str] = set()
        """The names of the modules that were hashed by content, and not as libraries."""
        self.uses_cached_function = False
        """Whether a `functools.cache` was met, whose stored results cannot be read."""
        self.packages: set[str] = set()
        """The libraries that the functions use, and whatever they import as they run."""

    @property
    def names(self) -> Collection[str]:
        """The globals, attributes and strings that the functions' code mentions."""
        return self._names.keys()

    def digest(self, *values: object) -> str:
        """Add the values, and return the hash of everything added so far."""
        try:
            self.add(values)
            self._add_module_attributes()
        except RecursionError:
            raise FingerprintError("its values are nested too deeply") from None
        return self._hash.hexdigest()

    def describe_library_object(self, value: Any) -> object:
        """Return what to hash for an instance of a library's class. Subclasses override this."""
        raise FingerprintError(f"it uses a {type(value).__module__}.{type(value).__qualname__}")

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in _SCALAR_TYPES:
            self._write(repr(value))
            if kind is str:
                self.strings.add(value)
        elif kind is tuple:
            self._write(f"tuple of {len(value)}")
            for item in value:
                self.add(item)
        elif kind is CodeType:
            self._add_code(value)
        elif id(value) in self._seen:
            self._write(f"as {self._seen[id(value)][0]}")
        else:
            # The value is kept alive so that no later object can take its id.
            self._seen[id(value)] = len(self._seen), value
            self._write(kind.__qualname__)
            self.add(self._parts(value))

    def _write(self, text: str) -> None:
        self._hash.update(f"{len(text)}:{text}".encode(errors="backslashreplace"))

    def _parts(self, value: Any) -> object:
        """Return the simpler values that are hashed in place of this one."""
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
            return name, _library_version(name) if self._is_library(name) else None
        if name := self._name_in_library(value):
            return name, _library_version(name[0])
        if kind is FunctionType:
            return self._function_parts(value)
        if issubclass(kind, type):
            return self._class_parts(value)
        return self._instance_parts(value)

    def _function_parts(self, function: FunctionType) -> object:
        code, module = function.__code__, function.__globals__.get("__name__")
        closure = tuple(closure_values(function).items())
        captured = closure, function.__defaults__, function.__kwdefaults__
        if self._is_library(module):
            return module, _library_version(module), code.co_qualname, code.co_firstlineno, captured
        self.files.add(code.co_filename)
        names = code_uses(code).global_names
        built_in = {name: vars(builtins)[name] for name in names if name in vars(builtins)}
        return code, captured, tuple((built_in | global_values(function)).items()), vars(function)

    def _add_code(self, code: CodeType) -> None:
        uses = code_uses(code)
        strings = (constant for constant in code.co_consts if isinstance(constant, str))
        self._names.update(dict.fromkeys([*uses.names, *strings]))
        self.packages.update(statement.package or statement.module for statement in uses.imports)
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        names = code.co_qualname, code.co_names, code.co_varnames, code.co_freevars
        self._write(repr((counts, names, code.co_code, code.co_exceptiontable)))
        self.add(code.co_consts)

    def _class_parts(self, kind: type) -> object:
        members = [item for item in vars(kind).items() if item[0] not in _CLASS_BOOKKEEPING]
        if issubclass(kind, enum.Enum):
            methods = [item for item in members if isinstance(item[1], FunctionType | property)]
            members = [(member.name, _enum_member_parts(member)) for member in kind] + methods
        elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
            generated = (*kind._fields, "__new__", "__repr__", "__getnewargs__", "__replace__")
            members = [item for item in members if item[0] not in generated]
        return kind.__module__, kind.__qualname__, type(kind), kind.__bases__, tuple(members)

    def _instance_parts(self, value: Any) -> object:
        kind = type(value)
        if kind is partial:
            return value.func, value.args, value.keywords, vars(value)
        if kind is MethodType:
            return value.__func__, value.__self__
        if kind is BuiltinFunctionType:
            return value.__name__, value.__self__
        if kind in (_CACHED_FUNCTION_TYPE, staticmethod, classmethod):
            self.uses_cached_function |= kind is _CACHED_FUNCTION_TYPE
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
            fields = dataclasses.fields(kind)
            return kind, tuple(getattr(value, field.name, None) for field in fields)
        is_user_class = not any(self._is_library(base.__module__) for base in kind.__mro__[:-1])
        if is_user_class and hasattr(value, "__dict__") and not hasattr(kind, "__slots__"):
            return kind, vars(value)
        return self.describe_library_object(value)

    def _add_module_attributes(self) -> None:
        """Add each module attribute whose name any of the code mentions.

        It need not be the code that holds the module, since a module can be passed as an argument.
        """
        done: set[tuple[int, str]] = set()
        while pending := [
            (index, name)
            for index, module in enumerate(self._modules)
            for name in self._names
            if name in vars(module) and (index, name) not in done
        ]:
            done.update(pending)
            for index, name in pending:
                module = self._modules[index]
                value = vars(module)[name]
                is_setting = type(value) in _SCALAR_TYPES and not name.startswith("__")
                if is_setting or not self._is_library(module.__name__):
                    self.add((index, name, value))

    def _is_library(self, module: object) -> bool:
        """Return whether the named module is a library's, and record it either way."""
        if not isinstance(module, str):
            return False
        package = module.partition(".")[0]
        is_library = package not in self._user_packages and is_installed(module)
        if is_library:
            self.packages.add(package)
        else:
            self.user_modules.add(module)
        return is_library

    def _name_in_library(self, value: object) -> tuple[str, str] | None:
        """Return the module and name under which a library offers this very object, if any."""
        with suppress(AttributeError, KeyError):
            module = getattr(value, "__module__", None) or "numpy"  # Older ufuncs have none.
            name = getattr(value, "__qualname__", None) or value.__name__  # type: ignore[attr-defined]
            if self._is_library(module):
                found = reduce(getattr, name.split("."), sys.modules[module])
                return (module, name) if found is value else None
        return None


def package_of(function: object) -> str:
    """Return the top-level package in which a function or class was defined."""
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _enum_member_parts(member: enum.Enum) -> object:
    public = tuple(item for item in vars(member).items() if not item[0].startswith("_"))
    return member.value, public


def _is_type_hint(kind: type) -> bool:
    return issubclass(kind, UnionType | GenericAlias)


def _array_parts(array: np.ndarray[Any, Any]) -> object:
    if array.dtype.hasobject:
        raise FingerprintError("it uses an array of objects")
    content = hashlib.sha256(array.tobytes()).hexdigest()
    return repr(array.dtype), array.shape, array.strides, content


def _module_file(module: str) -> str | None:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def is_installed(module: str) -> bool:
    """Return whether an imported module belongs to Python or a library, and not to the user."""
    package = module.partition(".")[0]
    file = _module_file(package)
    if package in _ALWAYS_LIBRARIES or package == "__main__":
        return package != "__main__"
    if package in sys.stdlib_module_names:  # A user's file may shadow a standard module.
        return file is None or file.startswith((sys.base_prefix, str(Path(os.__file__).parent)))
    if file is None:
        return False
    path = Path(file)
    folder = path.parents[path.stem == "__init__"]
    is_in_usual_place = not _INSTALL_FOLDERS.isdisjoint(path.parts)
    return is_in_usual_place or package in packages_installed_in(str(folder))


@cache
def _library_version(module: str) -> str:
    """Return the package's version, with its file's stamp because not every package has one."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return ""
    version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    return f"{version} {file_stamp(_module_file(package) or '')}"


def file_stamp(file: str | os.PathLike[str]) -> tuple[int, int] | None:
    """Return the file's size and modification time, or None if there is no such file."""
    try:
        status = Path(file).stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns
