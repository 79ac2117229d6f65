"""Keeping what was loaded from users' files for as long as those files stay the same."""

import linecache
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from kernelmatch.core.fingerprint import is_installed
from kernelmatch.plugins.loader import PACKAGE_PREFIX, python_files

_T = TypeVar("_T")
_MOST_KEPT = 32
_KERNEL_SUFFIXES = (".cu", ".cuh", ".cl", ".h")


@dataclass(frozen=True)
class _Loaded:
    value: Any
    imported: list[Path]
    contents: dict[Path, bytes | None]


_loaded: dict[Hashable, _Loaded] = {}
_neighbours: dict[str, ModuleType] = {}
"""The modules beside users' files that loading those files has imported."""


def load_cached(key: Hashable, paths: Sequence[Path], load: Callable[[], _T]) -> _T:
    """`load` imports these files or folders. The same objects come back until one is edited."""
    known = _loaded.get(key)
    if not known or _contents(paths, known.imported) != known.contents:
        known = _loaded[key] = _load_afresh(paths, load)
        for oldest in [*_loaded][:-_MOST_KEPT]:
            del _loaded[oldest]
    value: _T = known.value
    return value


def _load_afresh(paths: Sequence[Path], load: Callable[[], Any]) -> _Loaded:
    roots = [path if path.is_dir() else path.parent for path in paths]
    while paths and _neighbours:
        name, module = _neighbours.popitem()
        if sys.modules.get(name) is module:
            del sys.modules[name]
    linecache.checkcache()
    before, imported = dict(sys.modules), []
    try:
        value = load()
    finally:  # A load that fails may still have imported a neighbour that is about to be mended.
        for name, module in [*sys.modules.items()]:
            file = None if before.get(name) is module else _file_under(roots, name, module)
            imported += [file] if file else []
            if file and not name.startswith(PACKAGE_PREFIX):
                _neighbours[name] = module
    return _Loaded(value, imported, _contents(paths, imported))


def _file_under(roots: Sequence[Path], name: str, module: ModuleType) -> Path | None:
    """A virtual environment may lie in the user's folder too."""
    file = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py") or is_installed(name):
        return None
    return Path(file) if any(map(Path(file).is_relative_to, roots)) else None


def _contents(paths: Sequence[Path], imported: Sequence[Path]) -> dict[Path, bytes | None]:
    """The bytes themselves, since a quick edit may change neither a file's size nor its time."""
    files = {*imported, *(file for path in paths for file in _sources_of(path))}
    return {file: file.read_bytes() if file.is_file() else None for file in files}


def _sources_of(path: Path) -> Iterator[Path]:
    scripts = [*python_files(path)] if path.is_dir() else [path]
    yield from scripts
    for folder in {script.parent for script in scripts if script.is_file()}:
        yield from (file for file in folder.iterdir() if file.suffix in _KERNEL_SUFFIXES)
