"""Importing plug-in files and folders, and collecting what they define."""

from __future__ import annotations

import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from kernelmatch.backends import backend_class
from kernelmatch.core.definitions import Definition
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.tracebacks import DEFINITIONS_GLOBAL, describe_error
from kernelmatch.plugins.missing_libraries import standing_in_for

PACKAGE_PREFIX = "_kernelmatch_plugin_"

_package_roots: dict[str, Path] = {}
_added_to_path: set[str] = set()


def bundled_root() -> Path:
    """The folder that holds implementations/ and datasets/, in a wheel or in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "bundled" if (package / "bundled").is_dir() else package.parents[1]


def load_path(path: Path) -> list[Definition]:
    """Import a file, or each file of a folder, as part of a package so relative imports work."""
    path = path.resolve()
    if not path.exists():
        raise KernelmatchError(f"plug-in {path} does not exist; give a .py file or a folder")
    if path.is_file() and path.suffix != ".py":
        raise KernelmatchError(f"plug-in {path.name} is not a .py file; give one, or its folder")
    return list(dict.fromkeys(each for m in _modules(path) for each in definitions_in(m)))


def load_module(file: Path) -> ModuleType:
    """A file of plain functions, which imports as a plug-in does."""
    return _modules(file.resolve())[0]


def _modules(path: Path) -> list[ModuleType]:
    root = path if path.is_dir() else path.parent
    package = _new_package(root)
    # Last on the path, so `import helpers` finds a neighbour but no neighbour hides a library.
    # It stays there, for imports inside an implementation.
    if root.parent != bundled_root():
        _add_to_path(str(root))
    with _without_bytecode():
        files = python_files(path) if path.is_dir() else [path]
        return [_import_despite_absent_libraries(package, root, file) for file in files]


def _add_to_path(folder: str) -> None:
    """Ahead of the folders of earlier loads, which may have neighbours of the same names."""
    if folder in sys.path and folder not in _added_to_path:
        return
    _added_to_path.add(folder)
    others = [entry for entry in sys.path if entry != folder]
    place = next((n for n, entry in enumerate(others) if entry in _added_to_path), len(others))
    sys.path[:] = [*others[:place], folder, *others[place:]]


def definitions_in(module: ModuleType) -> list[Definition]:
    values = [*vars(module).get(DEFINITIONS_GLOBAL, []), *vars(module).values()]
    # Not isinstance: it reads `__class__`, which the stand-in for an absent library would answer.
    return list(dict.fromkeys(v for v in values if issubclass(type(v), Definition)))


def python_files(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith((".", "__pycache__", "test_", "conftest.", "setup.", "__main__")):
            continue
        if entry.is_dir() and not (entry / "pyvenv.cfg").exists():
            yield from python_files(entry)
        elif entry.suffix == ".py":
            yield entry


def _new_package(root: Path) -> str:
    # Named after the folder, not numbered: Numba's disk cache imports a function's module by name.
    name = PACKAGE_PREFIX + re.sub(r"\W", "_", root.name)
    while _package_roots.setdefault(name, root) != root:
        name += "_"
    for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
        del sys.modules[loaded]
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(root)]
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    return spec.name


@contextmanager
def _without_bytecode() -> Iterator[None]:
    """Bytecode is keyed by size and a time in whole seconds, so it can hide a quick edit."""
    previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = previous


def _import_despite_absent_libraries(package: str, root: Path, file: Path) -> ModuleType:
    absent: set[str] = set()
    while True:
        try:
            with standing_in_for(absent):
                return _import_file(package, root, file)
        except (Exception, SystemExit) as error:
            library = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else ""
            optional = [each for name in BACKENDS for each in backend_class(name).modules]
            if library not in optional or library in absent:
                summary, detail = describe_error(error)
                raise KernelmatchError(
                    f"plug-in {file.name} did not load: {summary}\n{detail}".rstrip()
                ) from None
            absent.add(library)


def _import_file(package: str, root: Path, file: Path) -> ModuleType:
    parts = [part.replace(".", "_") for part in file.relative_to(root).with_suffix("").parts]
    name = ".".join([package, *parts])
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file, submodule_search_locations=None)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
