"""The files that users' code needs, found without running it: the libraries may be absent here."""

import dis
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

KERNEL_SUFFIXES = (".cu", ".cuh", ".cl", ".h", ".hpp", ".c", ".ptx")
_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">\n]+)', re.MULTILINE)


class CodeFiles:
    """Every path is absolute."""

    def __init__(self) -> None:
        self.files: set[Path] = set()
        self.import_roots = _own_import_roots()
        """The folders of this process's `sys.path` that hold no installed library."""

    def add_plugin(self, path: Path) -> None:
        """A folder goes whole, and a file with what it imports and names."""
        home = path if path.is_dir() else path.parent
        for file in _tree(path) if path.is_dir() else [path]:
            self._add(file, [*self.import_roots, home])

    def add_pickle(self, pickled: bytes) -> None:
        """A script's functions are in it as code, and those of its modules only by name."""
        roots = self.import_roots
        for _, value, _ in pickletools.genops(pickled):
            if isinstance(value, str) and value in sys.modules:
                self._add_module(value, roots, roots)
            elif isinstance(value, bytes) and (code := _as_code(value)):
                self._add_needs(code, Path.cwd() / "cell", roots)

    def _add(self, file: Path, roots: list[Path]) -> None:
        file = Path(os.path.normpath(file))
        if file in self.files or not os.path.isfile(file):  # noqa: PTH113 (the name may be too long)
            return
        self.files.add(file)
        if file.suffix in KERNEL_SUFFIXES:
            self._add_named(_INCLUDE.findall(file.read_text("latin-1")), file.parent, roots)
        elif file.suffix == ".py":
            # If it does not compile, the worker that loads it says where.
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                self._add_needs(compile(file.read_bytes(), file, "exec"), file, roots)
            # A kernel file's name is often put together, as f"{name}.cu".
            self._add_kernels_in(file.parent, roots)

    def _add_needs(self, code: CodeType, file: Path, roots: list[Path]) -> None:
        for level, module in _imports(code):
            self._add_module(module, [*file.parents[level - 1 : level]] if level else roots, roots)
        texts = list(_texts(code))
        included = [name for text in texts for name in _INCLUDE.findall(text)]
        self._add_named([*texts, *included], file.parent, roots)

    def _add_module(self, module: str, places: list[Path], roots: list[Path]) -> None:
        parts = [each for each in module.split(".") if each]
        if parts[:1] != ["kernelmatch"]:
            for place in places:
                for depth in range(1, len(parts) + 1):
                    stem = place.joinpath(*parts[:depth])
                    self._add(stem / "__init__.py", roots)
                    self._add(stem.with_name(f"{stem.name}.py"), roots)

    def _add_named(self, texts: Iterable[str], home: Path, roots: list[Path]) -> None:
        """Relative names, from the file's folder, the working folder, or one that it also names."""
        names = {each for each in texts if each.strip("./") and not Path(each).is_absolute()}
        starts = {home, Path.cwd()}
        folders = {s / name for s in starts for name in names if os.path.isdir(s / name)}  # noqa: PTH112
        for folder in folders:
            self._add_kernels_in(folder, roots)
        for folder in starts | folders:
            for name in names:
                self._add(folder / name, roots)

    def _add_kernels_in(self, folder: Path, roots: list[Path]) -> None:
        for each in folder.glob("*"):
            if each.suffix in KERNEL_SUFFIXES:
                self._add(each, roots)


def _own_import_roots() -> list[Path]:
    standard = Path(os.__file__).resolve().parent
    return [
        folder
        for folder in dict.fromkeys(Path(each).resolve() for each in sys.path)
        if not folder.is_relative_to(standard)
        and {"site-packages", "dist-packages"}.isdisjoint(folder.parts)
        and not any(folder.glob("*.dist-info"))
    ]


def _tree(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) in above or (above and (folder / "pyvenv.cfg").exists()):
        return
    for entry in folder.iterdir():
        if not entry.name.startswith((".", "__pycache__")):
            yield from _tree(entry, (*above, real)) if entry.is_dir() else [entry]


def _as_code(data: bytes) -> CodeType | None:
    """As `plugins.carrying` wrote it. Other bytes, such as an array's, are no code."""
    if data[:1] in (b"c", b"\xe3"):
        with suppress(ValueError, EOFError, TypeError, SystemError, MemoryError):
            return code if isinstance(code := marshal.loads(data), CodeType) else None
    return None


def _imports(code: CodeType) -> Iterator[tuple[int, str]]:
    """Each with its number of leading dots. What is imported from a package may be a module."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield from ((level.argval, f"{step.argval}.{each}") for each in names.argval or [""])
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _imports(each)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, CodeType | tuple | frozenset):
        for each in value.co_consts if isinstance(value, CodeType) else value:
            yield from _texts(each)
