"""Lets a plug-in load although it imports, at its top, a library that is not installed.

Its implementations for that library are then listed as unavailable, and the others run.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _PlaceholderModule(ModuleType):
    """A fake module that accepts any use while the plug-in loads, and raises on any later use."""

    def __init__(self, name: str, finder: _PlaceholderFinder) -> None:
        super().__init__(name)
        self._finder = finder

    def _use(self) -> _PlaceholderModule:
        if self._finder not in sys.meta_path:
            library = self.__name__.partition(".")[0]
            raise ModuleNotFoundError(f"No module named {library!r}", name=library)
        return _PlaceholderModule(self.__name__, self._finder)

    def __getattr__(self, name: str) -> _PlaceholderModule:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._use()

    def __call__(self, *args: Any, **kwargs: Any) -> _PlaceholderModule:
        return self._use()


class _PlaceholderFinder(MetaPathFinder, Loader):
    """An import hook that answers with a placeholder for any module of these libraries."""

    def __init__(self, libraries: Collection[str]) -> None:
        self.libraries = libraries

    def covers(self, name: str) -> bool:
        return name.partition(".")[0] in self.libraries

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if self.covers(name) else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _PlaceholderModule(spec.name, self)

    def exec_module(self, module: ModuleType) -> None:
        """A placeholder has no code to run."""


@contextmanager
def placeholders_for(libraries: Collection[str]) -> Iterator[None]:
    """Make imports of these libraries give placeholders inside the block."""
    if not libraries:  # This is the usual case, and it is met for each of a hundred files.
        yield
        return
    finder = _PlaceholderFinder(libraries)
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if finder.covers(name)}
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in [name for name in sys.modules if finder.covers(name)]:
            del sys.modules[name]
        sys.modules.update(hidden)
