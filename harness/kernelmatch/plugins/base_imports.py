"""Makes a worker on the gate's base side import the old copies of the work tree's modules.

It works however those modules are found: through `sys.path`, a `.pth` file, or the import hook of
an editable install.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from kernelmatch.core.plugin_sources import BaseTree
from kernelmatch.plugins.loader import PACKAGE_PREFIX
from kernelmatch.plugins.used_files import UsedFileLog, real_path, watch_data_reads

NO_REDIRECTION = BaseTree((), (), frozenset(), "")
"""The head side gets this tree, which redirects and logs nothing."""
_SOURCE_FOLDERS = ("", "src")


@cache
def redirect_imports(tree: BaseTree) -> None:
    """Redirect imports for the rest of the process, since a kernel may import at any time."""
    if tree == NO_REDIRECTION:
        # An audit hook slows some calls a little, so both sides must have one.
        watch_data_reads(tree, lambda file: None)
    else:
        sys.meta_path.insert(0, _BaseFinder(tree, UsedFileLog(tree)))


class _NamespacePath(list[str]):
    """The fixed folders of a namespace package. Python's own would go back to the head's."""

    def __repr__(self) -> str:
        # importlib.resources recognises a namespace package by this text.
        return f"_NamespacePath({super().__repr__()})"


class _BaseFinder(MetaPathFinder):
    """An import hook that asks the other finders, and moves their answer to the base tree."""

    def __init__(self, tree: BaseTree, log: UsedFileLog) -> None:
        self._tree, self._log = tree, log

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.startswith(PACKAGE_PREFIX) and not any(map(self._tree.to_head_path, path or ())):
            return None  # Both sides are meant to share this plug-in, as they do the built-in ones.
        folders = None if path is None else self._base_then_head(path)
        spec = self._ask_other_finders(name, folders, target)
        if path is None and not _has_file(spec):
            # It may be an untracked neighbour of the base's plug-in, or a module that has moved.
            found = PathFinder.find_spec(name, self._base_then_head(sys.path))
            spec = found if _has_file(found) else spec or found or self._find_removed(name)
        if spec is None:
            return None
        if spec.origin and spec.has_location:
            spec = self._base_spec(spec)
            self._log.add_code(spec.origin or "", name)
        elif spec.loader is None and spec.submodule_search_locations is not None:
            folders = list(spec.submodule_search_locations)
            base_folders = [self._base_namespace_folder(name, folder) for folder in folders]
            if base_folders != folders:
                spec.submodule_search_locations = _NamespacePath(dict.fromkeys(base_folders))
        return spec

    def _ask_other_finders(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                return spec
        return None

    def _base_then_head(self, folders: Iterable[str]) -> list[str]:
        """Return both versions of each folder. Only the head's has built extensions."""
        versions: list[str | None] = []
        for folder in folders:
            real = real_path(folder)
            base, head = self._tree.to_base_path(real), self._tree.to_head_path(real)
            versions += [_if_exists(base), folder, _if_exists(head)]
        return list(dict.fromkeys(folder for folder in versions if folder is not None))

    def _find_removed(self, name: str) -> ModuleSpec | None:
        """Find a module that only the base has, which an editable install's hook cannot know."""
        for head_root, base_root in self._tree.folders:
            for source_folder in _SOURCE_FOLDERS:
                base, head = Path(base_root, source_folder), Path(head_root, source_folder)
                spec = PathFinder.find_spec(name, [str(base)])
                if _has_file(spec) and not _has_file(PathFinder.find_spec(name, [str(head)])):
                    return spec
        return None

    def _base_namespace_folder(self, name: str, folder: str) -> str:
        """Return the base's copy of a namespace package's folder, which may have moved to src/."""
        same_place = self._tree.to_base_path(real_path(folder))
        if same_place is None or not Path(folder).is_dir():  # Hooks add names that are no folders.
            return folder
        other_places = [
            Path(base_root, source_folder, *name.split("."))
            for _, base_root in self._tree.folders
            for source_folder in _SOURCE_FOLDERS
        ]
        places = [Path(same_place), *other_places]
        return next((str(place) for place in places if place.is_dir()), folder)

    def _base_spec(self, spec: ModuleSpec) -> ModuleSpec:
        file = real_path(spec.origin or "")
        if head_file := self._tree.to_head_path(file):  # The spec is the base's already.
            return self._find_head_extension(spec.name, head_file) or spec
        base_file = self._tree.to_base_path(file)
        if base_file is None:
            return spec
        if Path(base_file).exists():
            return spec_from_file_location(spec.name, base_file) or spec
        if file not in self._tree.added_modules:  # It is untracked, so both sides must share it.
            return spec
        # A module may have become a package, or the other way round.
        found = PathFinder.find_spec(spec.name, [_import_folder(base_file)])
        if found := found or self._find_removed(spec.name):
            return found
        raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)

    def _find_head_extension(self, name: str, head_file: str) -> ModuleSpec | None:
        """Find an extension that was built in place from the head's source.

        The base shares it, because its uncompiled source would be slower and hide a slowdown.
        """
        spec = PathFinder.find_spec(name, [_import_folder(head_file)])
        if spec and spec.origin and isinstance(spec.loader, ExtensionFileLoader):
            return None if _if_exists(self._tree.to_base_path(spec.origin)) else spec
        return None


def _has_file(spec: ModuleSpec | None) -> bool:
    """Return False if nothing was found, or only a namespace package."""
    return spec is not None and spec.origin is not None


def _import_folder(file: str) -> str:
    """Return the folder in which an import would find this module or package."""
    path = Path(file)
    return str(path.parents[1] if path.name.startswith("__init__.") else path.parent)


def _if_exists(path: str | None) -> str | None:
    return path if path and Path(path).exists() else None
