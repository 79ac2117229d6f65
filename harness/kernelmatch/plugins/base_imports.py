"""Making this process import an old copy of a work tree, however today's would be found.

It also lists the code and data files that the process uses, so that the gate can tell what was not
old after all.
"""

from __future__ import annotations

import atexit
import gc
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import FunctionType, ModuleType

import psutil

from kernelmatch.core.plugin_sources import BaseTree
from kernelmatch.plugins.loader import PACKAGE_PREFIX
from kernelmatch.plugins.opened_files import watch_reads

NO_REDIRECTION = BaseTree((), (), frozenset(), "")
"""For the new side, which swaps and lists nothing."""
DATA = "<data>"
"""In place of a module's name, for a file that was only read."""
_LAYOUTS = ("", "src")
_LIBRARY_SUFFIXES = {".so", ".dll", ".pyd"}


@cache
def redirect_imports(past: BaseTree) -> None:
    """For the rest of the process, since a kernel may import at any time."""
    if past == NO_REDIRECTION:
        # An audit hook slows some calls a little, so both sides must have one.
        watch_reads(past, lambda file: None)
        return
    ledger = _Ledger(Path(past.ledger))
    watch_reads(past, partial(ledger.add, DATA))
    sys.meta_path.insert(0, _Finder(past, ledger))
    atexit.register(ledger.add_all_in_memory)


def files_used(past: BaseTree) -> dict[Path, str]:
    """Each file that such processes ran or read, with its module's name if it was imported."""
    used: dict[Path, str] = {}
    for ledger in Path(past.ledger).iterdir():
        # A worker that was killed may have left half a line.
        for name, file in map(json.loads, ledger.read_bytes().split(b"\n")[:-1]):
            names = used.get(Path(file), DATA), name
            used[Path(file)] = min(names, key=lambda known: (known == DATA, not known))
    return used


class _Ledger:
    def __init__(self, folder: Path) -> None:
        self._stream = (folder / str(os.getpid())).open("ab", buffering=0)
        self._seen: set[tuple[str, bool]] = set()

    def add(self, name: str, file: str) -> None:
        is_data = name == DATA
        if (file, is_data) not in self._seen:
            self._seen.add((file, is_data))
            self._stream.write(
                json.dumps([name, file if is_data else _real(file)]).encode() + b"\n"
            )

    def add_all_in_memory(self) -> None:
        for name, file in _code_in_memory():
            self.add(name, file)


class _NamespacePath(list[str]):
    def __repr__(self) -> str:
        """importlib.resources knows a namespace package by this text."""
        return f"_NamespacePath({super().__repr__()})"


class _Finder(MetaPathFinder):
    """Asks the other finders, whatever they are, and moves their answer to the old copy."""

    def __init__(self, past: BaseTree, ledger: _Ledger) -> None:
        self._past, self._ledger = past, ledger

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.startswith(PACKAGE_PREFIX) and not any(
            self._past.to_head_path(p) for p in path or ()
        ):
            return None  # Part of a plug-in that is today's on purpose, such as a built-in one.
        spec = self._ask(name, None if path is None else self._then_and_now(path), target)
        if path is None and (spec is None or spec.origin is None):
            spec = self._beyond_the_path(name, spec)
        if spec is None:
            return None
        if spec.origin and spec.has_location:
            spec = self._older(spec)
            self._ledger.add(name, spec.origin or "")
        elif spec.loader is None and spec.submodule_search_locations is not None:
            places = list(spec.submodule_search_locations)
            older = [self._older_portion(name, each) for each in places]
            if older != places:
                spec.submodule_search_locations = _NamespacePath(dict.fromkeys(older))
        return spec

    def _ask(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                return spec
        return None

    def _then_and_now(self, folders: Iterable[str]) -> list[str]:
        """Today's folder comes second, for what git does not hold, such as a built extension."""
        found: list[str | None] = []
        for folder in folders:
            real = _real(folder)
            found += [
                _existing(self._past.to_base_path(real)),
                folder,
                _existing(self._past.to_head_path(real)),
            ]
        return list(dict.fromkeys(each for each in found if each is not None))

    def _beyond_the_path(self, name: str, namespace: ModuleSpec | None) -> ModuleSpec | None:
        """A neighbour of the old plug-in that git lacks, or a module that has since moved."""
        spec = PathFinder.find_spec(name, self._then_and_now(sys.path))
        if spec and spec.origin:
            return spec
        if namespace or spec:
            return namespace or spec
        return self._since_removed(name)

    def _since_removed(self, name: str) -> ModuleSpec | None:
        """An import hook knows only today's names and places."""
        for today, old in self._past.folders:
            for layout in _LAYOUTS:
                spec = PathFinder.find_spec(name, [str(Path(old, layout))])
                if spec and spec.origin:
                    now = PathFinder.find_spec(name, [str(Path(today, layout))])
                    if not (now and now.origin):
                        return spec
        return None

    def _older_portion(self, name: str, folder: str) -> str:
        """Of a namespace package, which may have moved to or from src."""
        same_place = self._past.to_base_path(_real(folder))
        if same_place is None or not Path(folder).is_dir():  # Hooks add names that are no folders.
            return folder
        roots = [Path(old, layout) for _, old in self._past.folders for layout in _LAYOUTS]
        places = [Path(same_place), *(root.joinpath(*name.split(".")) for root in roots)]
        return next((str(each) for each in places if each.is_dir()), folder)

    def _older(self, spec: ModuleSpec) -> ModuleSpec:
        file = _real(spec.origin or "")
        if today := self._past.to_head_path(file):
            return self._built_today(spec.name, today) or spec
        old = self._past.to_base_path(file)
        if old is None:
            return spec
        if _existing(old):
            return spec_from_file_location(spec.name, old) or spec
        if file not in self._past.added_modules:
            return spec
        # A module may have become a package, or the other way round.
        found = PathFinder.find_spec(spec.name, [_search_folder(old)])
        if found := found or self._since_removed(spec.name):
            return found
        raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)

    def _built_today(self, name: str, source: str) -> ModuleSpec | None:
        """If today's source is compiled in place, the old source alone would be slower."""
        spec = PathFinder.find_spec(name, [_search_folder(source)])
        if spec and spec.origin and isinstance(spec.loader, ExtensionFileLoader):
            return None if _existing(self._past.to_base_path(spec.origin)) else spec
        return None


def _search_folder(file: str) -> str:
    path = Path(file)
    return str(path.parents[1] if path.name.startswith("__init__.") else path.parent)


def _existing(path: str | None) -> str | None:
    return path if path and Path(path).exists() else None


def _real(path: str) -> str:
    """Quicker than resolving the whole path, which would add to the old side's first call."""
    folder, name = os.path.split(path)
    if Path(path).is_symlink() or not Path(folder).is_absolute() or name in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(_real_folder(folder), name)  # noqa: PTH118


_real_folder = cache(os.path.realpath)


def _code_in_memory() -> Iterator[tuple[str, str]]:
    """Also what no finder saw: files loaded by their path, and libraries opened with ctypes."""
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and isinstance(file := vars(module).get("__file__"), str):
            yield name, file
    for each in gc.get_objects():
        if type(each) is FunctionType and not each.__code__.co_filename.startswith("<"):
            yield "", each.__code__.co_filename
    if sys.platform != "darwin":
        for mapped in psutil.Process().memory_maps():
            if _LIBRARY_SUFFIXES.intersection(Path(mapped.path).suffixes):
                yield "", mapped.path
