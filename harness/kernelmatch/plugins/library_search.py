"""Finds the libraries and the user's own modules that a function reaches, without calling it."""

import sys
from collections.abc import Collection
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from kernelmatch.backends.numba_shared.fingerprint import NumbaFingerprint
from kernelmatch.core.fingerprint import FingerprintError

_COMPILED_SUFFIXES = tuple(EXTENSION_SUFFIXES)


class LibrarySearch(NumbaFingerprint):
    """A walk like a fingerprint's, which skips arrays and goes on past what it cannot read."""

    def __init__(self, *values: object, method_names: Collection[str] | None = None) -> None:
        """With `method_names`, a class's other methods are left out, apart from special ones."""
        super().__init__(*values)
        self._method_names = method_names
        self._library_modules: set[str] = set()
        with suppress(FingerprintError):  # The modules that it visited before the error count.
            self.digest(*values)

    @property
    def library_modules(self) -> set[str]:
        """The full names of the libraries' modules, with those behind `module.name`."""
        found = self._library_modules | self.packages
        for module in self._modules:
            for value in (vars(module)[name] for name in self.names if name in vars(module)):
                is_module = isinstance(value, ModuleType)
                name = value.__name__ if is_module else getattr(value, "__module__", None)
                if isinstance(name, str) and module.__name__ in found:
                    found.add(name)
        return found

    def describe_library_object(self, value: Any) -> object:
        is_library = self._is_library(type(value).__module__)
        with suppress(FingerprintError):
            return super().describe_library_object(value)
        attributes = getattr(value, "__dict__", {})
        return attributes.get("__wrapped__") if is_library else (type(value), attributes)

    def _parts(self, value: Any) -> object:
        return None if type(value) is np.ndarray else super()._parts(value)

    def _class_parts(self, kind: type) -> object:
        names = self._method_names
        if names is None:
            return super()._class_parts(kind)

        def may_be_called(name: str) -> bool:
            if name == "__init__":
                return name in names or kind.__name__ in names
            return name in names or name.startswith("__")

        members = vars(kind).items()
        used = (v for k, v in members if may_be_called(k) or not isinstance(v, FunctionType))
        return kind.__bases__, tuple(used)

    def _is_library(self, module: object) -> bool:
        """The user's own compiled module counts as one, since its code cannot be followed."""
        file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
        if is_library := file.endswith(_COMPILED_SUFFIXES) or super()._is_library(module):
            self._library_modules.add(str(module))
        return is_library


def library_modules_used(*values: object) -> set[str]:
    """Return the libraries' modules that these functions and objects could call."""
    names: set[str] = set()
    while True:
        search = LibrarySearch(*values, method_names=names)
        if names.issuperset(search.names):
            return search.library_modules
        names = names | set(search.names)
