"""Caches what was loaded from users' files, until one of those files is edited."""

import linecache
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from kernelmatch.core.fingerprint import is_installed
from kernelmatch.core.plugin_sources import KERNEL_SUFFIXES
from kernelmatch.plugins.loader import PACKAGE_PREFIX, python_files

_T = TypeVar("_T")
_MAX_ENTRIES = 32


@dataclass(frozen=True)
class _CacheEntry:
    """A loaded value, with the contents that its files had at the time."""

    value: Any
    imported_files: list[Path]
    contents: dict[Path, bytes | None]


_entries: dict[Hashable, _CacheEntry] = {}
_neighbour_modules: dict[str, ModuleType] = {}
"""The modules beside users' files that loading those files has imported."""


def load_cached(key: Hashable, paths: Sequence[Path], load: Callable[[], _T]) -> _T:
    """Return the result of `load`, which imports these files or folders.

    It is called again only if one of them, or a neighbour that they import, has changed.
    """
    entry = _entries.get(key)
    if not entry or _read_contents(paths, entry.imported_files) != entry.contents:
        entry = _entries[key] = _load_afresh(paths, load)
        for oldest in list(_entries)[:-_MAX_ENTRIES]:
            del _entries[oldest]
    value: _T = entry.value
    return value


def _load_afresh(paths: Sequence[Path], load: Callable[[], Any]) -> _CacheEntry:
    if paths:
        for name, module in _neighbour_modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
        _neighbour_modules.clear()
    linecache.checkcache()
    folders = [path if path.is_dir() else path.parent for path in paths]
    modules_before, imported_files = dict(sys.modules), []
    try:
        value = load()
    finally:  # A load that fails may still have imported a neighbour that is about to be mended.
        for name, module in list(sys.modules.items()):
            is_new = modules_before.get(name) is not module
            if is_new and (file := _user_file_of(name, module, folders)):
                imported_files.append(file)
                if not name.startswith(PACKAGE_PREFIX):
                    _neighbour_modules[name] = module
    return _CacheEntry(value, imported_files, _read_contents(paths, imported_files))


def _user_file_of(name: str, module: ModuleType, folders: Sequence[Path]) -> Path | None:
    """Return the module's file if it is in these folders, but not in a virtual environment."""
    file = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py") or is_installed(name):
        return None
    return Path(file) if any(map(Path(file).is_relative_to, folders)) else None


def _read_contents(paths: Sequence[Path], imported: Sequence[Path]) -> dict[Path, bytes | None]:
    # The bytes are compared, since a quick edit may change neither a file's size nor its time.
    files = {*imported, *(file for path in paths for file in _source_files(path))}
    return {file: file.read_bytes() if file.is_file() else None for file in files}


def _source_files(path: Path) -> Iterator[Path]:
    """Yield a plug-in's Python files, and the kernel files beside them."""
    scripts = list(python_files(path)) if path.is_dir() else [path]
    yield from scripts
    for folder in {script.parent for script in scripts if script.is_file()}:
        yield from (file for file in folder.iterdir() if file.suffix in KERNEL_SUFFIXES)
