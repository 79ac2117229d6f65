"""Writes the user's defaults, classes and constants as source, and collects what that needs."""

import ast
import dataclasses
import importlib
import inspect
import json
import re
import sys
import types
import typing
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.compiler.codegen.layout import as_tuple
from kernelmatch.core.arrays import NUMERIC_KINDS, Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.fingerprint import is_installed
from kernelmatch.core.randomness.generators import is_generator
from kernelmatch.core.structure import Key, built_in_base, entries_of, is_container, kind_of
from kernelmatch.functions.excerpt import Excerpt, excerpt_for
from kernelmatch.functions.export_names import ExportNames
from kernelmatch.functions.loading import Function
from kernelmatch.plugins.loader import PACKAGE_PREFIX
from kernelmatch.plugins.source.syntax import bound_names, first_line
from kernelmatch.standalone.embedding import names_read_by
from kernelmatch.verification.compare import identical

SAVED_ARRAYS = "_saved_arrays"
_MAX_WRITTEN_ELEMENTS = 256


class NoLiteralError(Exception):
    """The value is code or an object."""


def literal_of(value: Any) -> str:
    """Return source for data that needs no name but `np`, or raise NoLiteralError."""
    kind = type(value)
    if kind is str:
        return json.dumps(value, ensure_ascii=False) if value.isprintable() else repr(value)
    if kind in (tuple, list):
        items = [*map(literal_of, value)]
        return as_tuple(items) if kind is tuple else f"[{', '.join(items)}]"
    if kind is dict:
        return f"{{{', '.join(f'{literal_of(k)}: {literal_of(v)}' for k, v in value.items())}}}"
    if kind is slice:
        return f"slice{literal_of((value.start, value.stop, value.step))}"
    if kind is complex:
        return f"complex{literal_of((value.real, value.imag))}"
    if kind is np.ndarray and value.dtype.kind in "biufc" and value.size <= _MAX_WRITTEN_ELEMENTS:
        return f"np.array({literal_of(value.tolist())}, np.{value.dtype.name})"
    if isinstance(value, np.number | np.bool_):
        return f"np.{value.dtype.name}({literal_of(value.item())})"
    if isinstance(value, np.dtype) and value.kind in "biufc":
        return f'np.dtype("{value.name}")'
    if kind is float and not np.isfinite(value):
        return str(value).replace("inf", "np.inf").replace("nan", "np.nan")
    if kind in (bool, int, float, bytes, type(None)) or value is ...:
        return "..." if value is ... else repr(value)
    raise NoLiteralError


def is_literal(value: Any) -> bool:
    with suppress(NoLiteralError):
        return bool(literal_of(value))
    return False


def public_name_of(value: Any) -> str:
    """Return the name that identifies a function, a class or an enum's member, or else ""."""
    if isinstance(value, Enum):
        return f"{type(value).__qualname__}.{value.name}"
    name = getattr(value, "__qualname__", "")
    is_code = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType | np.ufunc)
    is_bound = not isinstance(getattr(value, "__self__", None), types.ModuleType | None)
    # Two lambdas, or two closures of one function, have one name.
    return name if is_code and "<" not in name and not is_bound else ""


def _takes_its_fields(kind: Any, attributes: Mapping[str, str]) -> bool:
    """Return whether it is a dataclass whose `__init__` would only set these attributes."""
    if not dataclasses.is_dataclass(kind) or hasattr(kind, "__post_init__"):
        return False
    is_generated = kind.__init__.__code__.co_filename == "<string>"  # type: ignore[misc]
    return is_generated and [*attributes] == [*inspect.signature(kind).parameters]  # type: ignore[arg-type]


class UserValues:
    """What one module takes from the file of the user's function, or from other modules."""

    def __init__(self, function: Function) -> None:
        self._function = inspect.unwrap(getattr(function, "py_func", function))
        self._module = str(getattr(self._function, "__module__", ""))
        code = getattr(self._function, "__code__", None)
        file = Path(code.co_filename) if code else Path()
        self.origin = file.resolve() if file.suffix == ".py" and file.is_file() else None
        """The function's file. A notebook has none."""
        self._names = ExportNames(self.origin or Path())
        self._definitions: dict[str, str] = {}
        self.classes: set[str] = set()
        """The user's classes of which the module has its own copy."""
        self.arrays: dict[str, Array] = {}
        """These are too large to be written out, and are read from a file as `SAVED_ARRAYS`."""
        self.notes: list[str] = []

    @property
    def imports(self) -> list[str]:
        return [
            *(own for line in self._excerpt().imports for own in self._by_name(line)),
            *self._names.imports,
        ]

    def _by_name(self, line: str) -> list[str]:
        """Name what a star import provides, since it might hide built-ins that the ports need."""
        if not line.endswith("*"):
            return [line]
        module, text = line.split()[1], "\n".join(self.definitions)
        defined = {name for statement in ast.parse(text).body for name in bound_names(statement)}
        offered = vars(importlib.import_module(module))
        wanted = (name for name in names_read_by(text) if name in offered and name not in defined)
        return [f"from {module} import {name}" for name in wanted if name != "np"]

    @property
    def definitions(self) -> list[str]:
        return [
            text for text in (self._excerpt().body.strip(), *self._definitions.values()) if text
        ]

    @property
    def neighbours(self) -> list[str]:
        """The user's other files that the module imports."""
        modules = {line.split()[1].partition(".")[0] for line in self.imports}
        excerpt = self._excerpt()
        modules.update(re.findall(r"(?:from|import) (\w+)", excerpt.body))
        return sorted({*modules.intersection(excerpt.neighbours), *self._names.neighbours})

    def _excerpt(self) -> Excerpt:
        if not (self.origin and self._names.copied):
            return Excerpt([], "", set(), [])
        return excerpt_for(self.origin, *self._names.copied)

    def define(self, name: str, source: str) -> str:
        self._definitions[name] = f"{name} = {source}"
        return name

    def source_of(self, value: Any, name: str = "a value") -> str:
        with suppress(NoLiteralError):
            return literal_of(value)
        if type(value) is np.ndarray and value.dtype.kind in NUMERIC_KINDS:
            known = (key for key, own in self.arrays.items() if identical(own, value))
            self.arrays[key := next(known, f"value/{len(self.arrays)}")] = value
            return f'{SAVED_ARRAYS}["{key}"]'
        if is_generator(value):
            if not isinstance(value, types.ModuleType):
                self.notes.append(f"the module's {name} is a new generator, without a seed")
            return self._names.source_of(value)
        if isinstance(value, Enum):
            return f"{self._named(type(value), name)}.{value.name}"
        if isinstance(value, type) or public_name_of(value):
            return self._named(value, name)
        if is_container(value) and not isinstance(value, types.MethodType):
            entries = {key: self.source_of(item, name) for key, item in entries_of(value).items()}
            return self.container(kind_of(value), entries)
        raise KernelmatchError(
            f"{name} is a {type(value).__name__}, which a module cannot hold; make it an array, "
            "a number, text or a named function"
        )

    def container(self, kind: Any, entries: Mapping[Key, str], kind_source: str = "") -> str:
        """Return source that makes a container from the source of its entries."""
        items = {key: text for (is_attribute, key), text in entries.items() if not is_attribute}
        attributes = {key: text for (is_attribute, key), text in entries.items() if is_attribute}
        base, pairs = built_in_base(kind), (f"{self.source_of(k)}: {v}" for k, v in items.items())
        content = as_tuple(items.values()) if base is tuple else f"[{', '.join(items.values())}]"
        content = f"{{{', '.join(pairs)}}}" if issubclass(base, dict) else content
        if kind in (tuple, list, dict):
            return content
        made = kind_source or self._named(kind, "a result's class")
        if hasattr(kind, "_fields"):
            return f"{made}({', '.join(items.values())})"
        if not issubclass(base, tuple | list | dict):
            keywords = (
                f"{key}={text}" if key.isidentifier() else f"**{{{literal_of(key)}: {text}}}"
                for key, text in attributes.items()
            )
            if _takes_its_fields(kind, attributes):
                return f"{made}({', '.join(keywords)})"
            return f"_new_object({', '.join([made, *keywords])})"
        if kind is not base or attributes:
            raise KernelmatchError(
                f"a module cannot make a {kind.__name__}; use a plain {base.__name__}"
            )
        return f"{made}({content})"

    def _named(self, value: Any, name: str) -> str:
        if getattr(value, "__module__", None) != self._module or is_installed(self._module):
            module = getattr(value, "__module__", None) or "numpy"
            if is_installed(module) or "<" in value.__qualname__:
                return self._names.source_of(value, name)
            # A file that the harness has loaded is in a package that only the harness knows.
            module = module.partition(".")[2] if module.startswith(PACKAGE_PREFIX) else module
            self._names.imports.append(
                f"from {module} import {value.__qualname__.partition('.')[0]}"
            )
            self._names.neighbours.add(module)
            return str(value.__qualname__)
        own_name: str = value.__name__
        if isinstance(value, type):
            self.classes.add(own_name)
        root = value.__qualname__.partition(".")[0]
        if self.origin and public_name_of(value) and root in excerpt_for(self.origin, root).names:
            return self._names.in_file(self.origin, value.__qualname__)
        self._definitions[own_name] = self._class_of_fields(value, name)
        return own_name

    def _class_of_fields(self, kind: Any, name: str) -> str:
        """A class that is not at the top of a file cannot be copied, but its fields can."""
        if hasattr(kind, "_fields"):
            self._names.imports.append("from collections import namedtuple")
            return f'{kind.__name__} = namedtuple("{kind.__name__}", {literal_of([*kind._fields])})'
        if not isinstance(kind, type) or issubclass(kind, Enum):
            raise KernelmatchError(
                f"{name} is {kind.__name__}, which is in no file; put it in a .py file"
            )
        self._names.imports += ["from dataclasses import dataclass", "from typing import Any"]
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        docstring = '    """It has the fields of the original, but none of its methods."""'
        lines = [docstring, *[""][: len(fields)], *(f"    {own.name}: Any" for own in fields)]
        return "\n".join(["@dataclass", f"class {kind.__name__}:", *lines])

    def global_source(self, name: str, value: Any) -> str:
        """Return source for one of the function's globals, as its file makes that if it can."""
        if self.origin and getattr(self._function, "__globals__", {}).get(name) is value:
            return self._names.in_file(self.origin, name)
        return self.source_of(value, name)

    def default_source(self, name: str, value: Any) -> str:
        """Data is written as it is now. For a generator or a lambda, its expression is copied."""
        is_code = is_generator(value) or (callable(value) and not public_name_of(value))
        expression = self._default_expressions().get(name) if is_code else None
        if expression is None or not self.origin:
            return self.source_of(value, f"the default of {name}")
        source = ast.unparse(expression)
        for used in names_read_by(source):
            self._names.in_file(self.origin, used)
        return source

    def _default_expressions(self) -> dict[str, ast.expr | None]:
        """A nested function's defaults may name variables that no file holds."""
        if not (self.origin and "<" not in self._function.__qualname__):
            return {}
        for node in ast.walk(ast.parse(self.origin.read_bytes())):
            line = self._function.__code__.co_firstlineno
            if isinstance(node, ast.FunctionDef) and first_line(node) == line:
                own, named = node.args, [*node.args.posonlyargs, *node.args.args]
                pairs = [*zip(named[::-1], own.defaults[::-1], strict=False)]
                keywords = zip(own.kwonlyargs, own.kw_defaults, strict=True)
                return {arg.arg: default for arg, default in (*pairs, *keywords)}
        return {}

    def annotation_source(self, hint: Any) -> str:
        """A type of the user's own is written as text, so that the module need not hold it."""
        with suppress(NoLiteralError):
            return self._hint(hint)
        return literal_of(getattr(hint, "__name__", None) or inspect.formatannotation(hint))

    def _hint(self, hint: Any) -> str:
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        if origin in (typing.Union, types.UnionType):
            return " | ".join(map(self._hint, args))
        if origin is not None and args:
            return f"{self._hint(origin)}[{', '.join(map(self._hint, args))}]"
        if isinstance(hint, list):
            return f"[{', '.join(map(self._hint, hint))}]"
        module, name = getattr(hint, "__module__", ""), getattr(hint, "__qualname__", "")
        if hint is type(None) or not name:
            return literal_of(None if hint is type(None) else hint)
        is_light = module == "numpy" or module.partition(".")[0] in sys.stdlib_module_names
        if not (is_light and getattr(sys.modules[module], name, None) is hint):
            raise NoLiteralError
        return self._names.source_of(hint)
