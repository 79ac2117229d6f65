"""Letting a file that imports an absent library at its top load all the same.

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


class _StandIn(ModuleType):
    """Absorbs any use while its file loads, and raises the real error on any use after."""

    def __init__(self, name: str, finder: _Finder) -> None:
        super().__init__(name)
        self._finder = finder

    def _absorb(self) -> _StandIn:
        if self._finder not in sys.meta_path:
            library = self.__name__.partition(".")[0]
            raise ModuleNotFoundError(f"No module named {library!r}", name=library)
        return _StandIn(self.__name__, self._finder)

    def __getattr__(self, name: str) -> _StandIn:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._absorb()

    def __call__(self, *arguments: Any, **named: Any) -> _StandIn:
        return self._absorb()


class _Finder(MetaPathFinder, Loader):
    def __init__(self, libraries: Collection[str]) -> None:
        self.libraries = libraries

    def covers(self, name: str) -> bool:
        return name.partition(".")[0] in self.libraries

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if self.covers(name) else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StandIn(spec.name, self)

    def exec_module(self, module: ModuleType) -> None:
        """A stand-in has no code to run."""


@contextmanager
def standing_in_for(libraries: Collection[str]) -> Iterator[None]:
    if not libraries:  # The usual case, for each of a hundred files.
        yield
        return
    finder = _Finder(libraries)
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if finder.covers(name)}
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in [name for name in sys.modules if finder.covers(name)]:
            del sys.modules[name]
        sys.modules.update(hidden)
