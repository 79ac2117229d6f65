"""Finds the files that a user's code needs. It never runs the code, whose imports may fail here."""

import marshal
import os
import pickletools
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType

from kernelmatch.core.function_uses import code_uses
from kernelmatch.core.plugin_sources import KERNEL_SUFFIXES

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">\n]+)', re.MULTILINE)
_MARSHALLED_CODE_TAGS = (b"c", b"\xe3")


class CodeFiles:
    """Collects the absolute paths of plug-ins, and of the modules and files that they refer to.

    The methods pass on `roots`, the folders in which an absolute import is looked for.
    """

    def __init__(self) -> None:
        self.files: set[Path] = set()
        self.import_roots = _user_import_roots()

    def add_plugin(self, path: Path) -> None:
        """Add a whole folder, or a file with all that it imports and names."""
        if path.is_dir():
            for file in _walk(path):
                self._add_file(file, [*self.import_roots, path])
        else:
            self._add_file(path, [*self.import_roots, path.parent])

    def add_pickle(self, pickled: bytes) -> None:
        """Add what pickled functions need. A script's are stored as code, a module's by name."""
        roots = self.import_roots
        for _, value, _ in pickletools.genops(pickled):
            if isinstance(value, str) and value in sys.modules:
                self._add_module(value, roots, roots)
            elif isinstance(value, bytes) and (code := _unmarshal_code(value)):
                self._add_references(code, Path.cwd() / "cell", roots)

    def _add_file(self, file: Path, roots: list[Path]) -> None:
        file = Path(os.path.normpath(file))
        # Any string may come here, and Path.is_file raises if one is too long for a name.
        if file in self.files or not os.path.isfile(file):  # noqa: PTH113
            return
        self.files.add(file)
        if file.suffix in KERNEL_SUFFIXES:
            self._add_named_files(_INCLUDE.findall(file.read_text("latin-1")), file.parent, roots)
        elif file.suffix == ".py":
            # If it does not compile, the worker that loads it reports the line.
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                self._add_references(compile(file.read_bytes(), file, "exec"), file, roots)
            # A kernel file's name is often computed, as in f"{name}.cu".
            self._add_kernel_files(file.parent, roots)

    def _add_references(self, code: CodeType, file: Path, roots: list[Path]) -> None:
        """Add the modules that the code imports, and the files that its strings name."""
        for module, names in code_uses(code).imports:
            dots = len(module) - len(module.lstrip("."))
            folders = list(file.parents[dots - 1 : dots]) if dots else roots
            # In `from a import b`, `b` may be a module too.
            for name in names or [""]:
                self._add_module(f"{module}.{name}", folders, roots)
        strings = list(_string_constants(code))
        included = [name for string in strings for name in _INCLUDE.findall(string)]
        self._add_named_files([*strings, *included], file.parent, roots)

    def _add_module(self, module: str, folders: list[Path], roots: list[Path]) -> None:
        """Add a module and its parent packages, from whichever of `folders` have them."""
        parts = [part for part in module.split(".") if part]
        if parts[:1] == ["kernelmatch"]:
            return
        for folder in folders:
            for depth in range(1, len(parts) + 1):
                stem = folder.joinpath(*parts[:depth])
                self._add_file(stem / "__init__.py", roots)
                self._add_file(stem.with_name(f"{stem.name}.py"), roots)

    def _add_named_files(self, strings: Iterable[str], own_folder: Path, roots: list[Path]) -> None:
        """Try each string as a path from the code's folder, the working folder, or a named one."""
        names = {name for name in strings if name.strip("./") and not Path(name).is_absolute()}
        bases = {own_folder, Path.cwd()}
        named_folders = set(
            filter(os.path.isdir, (base / name for base in bases for name in names))
        )
        for folder in named_folders:
            self._add_kernel_files(folder, roots)
        for folder in bases | named_folders:
            for name in names:
                self._add_file(folder / name, roots)

    def _add_kernel_files(self, folder: Path, roots: list[Path]) -> None:
        for path in folder.glob("*"):
            if path.suffix in KERNEL_SUFFIXES:
                self._add_file(path, roots)


def _user_import_roots() -> list[Path]:
    """Return the folders of `sys.path` that hold no installed library."""
    standard_library = Path(os.__file__).resolve().parent
    return [
        folder
        for folder in dict.fromkeys(Path(entry).resolve() for entry in sys.path)
        if not folder.is_relative_to(standard_library)
        and {"site-packages", "dist-packages"}.isdisjoint(folder.parts)
        and not any(folder.glob("*.dist-info"))
    ]


def _walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the visible files. Follow links, but not round a loop or into a virtual environment."""
    real = folder.resolve()
    if real in ancestors or (ancestors and (folder / "pyvenv.cfg").exists()):
        return
    for entry in folder.iterdir():
        if not entry.name.startswith((".", "__pycache__")):
            yield from _walk(entry, (*ancestors, real)) if entry.is_dir() else [entry]


def _unmarshal_code(data: bytes) -> CodeType | None:
    """Return the code that `plugins.pickling` stored, or None for other bytes, such as an array."""
    if data.startswith(_MARSHALLED_CODE_TAGS):
        with suppress(ValueError, EOFError, TypeError, SystemError, MemoryError):
            return code if isinstance(code := marshal.loads(data), CodeType) else None
    return None


def _string_constants(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, CodeType):
        yield from _string_constants(value.co_consts)
    elif isinstance(value, tuple | frozenset):
        for item in value:
            yield from _string_constants(item)
