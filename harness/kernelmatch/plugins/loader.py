"""Imports plug-in files and folders, and collects what they define."""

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
from kernelmatch.core.import_path import add_plugin_folder
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.tracebacks import DEFINITIONS_GLOBAL, describe_error
from kernelmatch.plugins.missing_libraries import placeholders_for

PACKAGE_PREFIX = "_kernelmatch_plugin_"

_package_roots: dict[str, Path] = {}


def bundled_root() -> Path:
    """Return the folder that holds implementations/ and datasets/, in a wheel or in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "bundled" if (package / "bundled").is_dir() else package.parents[1]


def load_path(path: Path) -> list[Definition]:
    """Import a plug-in file, or each file of a folder, and return what they define."""
    path = path.resolve()
    if not path.exists():
        raise KernelmatchError(f"plug-in {path} does not exist; give a .py file or a folder")
    if path.is_file() and path.suffix != ".py":
        raise KernelmatchError(f"plug-in {path.name} is not a .py file; give one, or its folder")
    modules = _import_modules(path)
    return list(dict.fromkeys(found for module in modules for found in definitions_in(module)))


def load_module(file: Path) -> ModuleType:
    """Import a file of plain functions in the way that a plug-in is imported."""
    return _import_modules(file.resolve())[0]


def _import_modules(path: Path) -> list[ModuleType]:
    """Import the files as parts of a new package, so that their relative imports work."""
    root = path if path.is_dir() else path.parent
    package = _new_package(root)
    if root.parent != bundled_root():
        add_plugin_folder(str(root))
    with _without_bytecode():
        files = python_files(path) if path.is_dir() else [path]
        return [_import_despite_missing_libraries(package, root, file) for file in files]


def definitions_in(module: ModuleType) -> list[Definition]:
    """Return the module's definitions, even those whose name a later one has taken."""
    values = [*vars(module).get(DEFINITIONS_GLOBAL, []), *vars(module).values()]
    # isinstance would read `__class__`, which a missing library's placeholder would answer.
    return list(dict.fromkeys(value for value in values if issubclass(type(value), Definition)))


def python_files(folder: Path) -> Iterator[Path]:
    """Yield the files that loading a folder imports."""
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith((".", "__pycache__", "test_", "conftest.", "setup.", "__main__")):
            continue
        if entry.is_dir() and not (entry / "pyvenv.cfg").exists():
            yield from python_files(entry)
        elif entry.suffix == ".py":
            yield entry


def _new_package(root: Path) -> str:
    """Create an empty package for the folder, and return its name."""
    # The name must be the same in every process, because Numba's disk cache imports by name.
    name = PACKAGE_PREFIX + re.sub(r"\W", "_", root.name)
    while _package_roots.setdefault(name, root) != root:
        name += "_"
    for loaded in [module for module in sys.modules if module.partition(".")[0] == name]:
        del sys.modules[loaded]
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(root)]
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    return spec.name


@contextmanager
def _without_bytecode() -> Iterator[None]:
    """Write no .pyc files. Their key is a size and a time in seconds, which misses a quick edit."""
    previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = previous


def _import_despite_missing_libraries(package: str, root: Path, file: Path) -> ModuleType:
    """Import a file, trying again with a placeholder for each backend's library that it lacks."""
    missing: set[str] = set()
    while True:
        try:
            with placeholders_for(missing):
                return _import_file(package, root, file)
        except (Exception, SystemExit) as error:
            library = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else ""
            optional = [module for name in BACKENDS for module in backend_class(name).modules]
            if library not in optional or library in missing:
                summary, detail = describe_error(error)
                raise KernelmatchError(
                    f"plug-in {file.name} did not load: {summary}\n{detail}".rstrip()
                ) from None
            missing.add(library)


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
