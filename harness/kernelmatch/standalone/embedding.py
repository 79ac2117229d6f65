"""Copies into a module the harness's own definitions that its ports use, as they are written."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from kernelmatch.functions.excerpt import source_with_comments
from kernelmatch.plugins.source.syntax import bound_names

_ROOT = Path(__file__).parents[2]
_REPLACEMENTS = "kernelmatch.standalone.runtime.replacements"
_FILE_READ = re.compile(r'Path\(__file__\)\.with_name\("([\w.]+)"\)\.read_text\(\)')
_TYPE_IGNORE = re.compile(r"  # type: ignore\[[\w, -]+\]")


class Embedded(NamedTuple):
    """Top-level definitions in an order in which they can run, and the imports that they need."""

    definitions: list[str]
    imports: list[str]


class _SourceFile(NamedTuple):
    """What one of the harness's files binds at its top level."""

    definitions: dict[str, str]
    ours: dict[str, str]
    """The module from which it imports each of the harness's names."""
    imports: dict[str, list[str]]


def embed(names: Iterable[str], modules: Sequence[str], defined: Collection[str]) -> Embedded:
    """Return those of the names that these modules define, with everything that they use.

    The names that are `defined` already are left out.
    """
    embedder = _Embedder(defined)
    for name in names:
        for module in (_REPLACEMENTS, *modules):
            if name in _source_file(module).definitions:
                embedder.add(module, name)
    return Embedded(embedder.texts(), embedder.imports)


def names_read_by(text: str) -> list[str]:
    nodes = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name))
    return [*dict.fromkeys(node.id for node in nodes if isinstance(node.ctx, ast.Load))]


class _Embedder:
    """Collects definitions, with those that they name."""

    def __init__(self, defined: Collection[str]) -> None:
        self._defined, self._seen = defined, set[tuple[str, str]]()
        self._texts: dict[tuple[str, str], str] = {}
        self._imported: dict[str, set[str]] = defaultdict(set)
        self.imports: list[str] = []

    def texts(self) -> list[str]:
        """Return them as Python would run them: file by file, each after those that it imports."""
        graph = {module: sorted(others - {module}) for module, others in self._imported.items()}
        modules = TopologicalSorter(graph).static_order()
        places = ((own, name) for own in modules for name in _source_file(own).definitions)
        return [*dict.fromkeys(self._texts[place] for place in places if place in self._texts)]

    def add(self, module: str, name: str, importer: str = "") -> None:
        if name in _source_file(_REPLACEMENTS).definitions:
            module = _REPLACEMENTS
        self._imported[importer or module].add(module)
        if name in self._defined or (module, name) in self._seen:
            return
        self._seen.add((module, name))
        file = _source_file(module)
        self.imports += file.imports.get(name, ())
        if name in file.ours:
            self.add(file.ours[name], name, module)
        if text := file.definitions.get(name):
            for alias, package in file.ours.items():
                if _path_of(inner := f"{package}.{alias}"):  # It is a module, as in `driver.call`.
                    for member in re.findall(rf"\b{alias}\.(\w+)", text):
                        self.add(inner, member, module)
                    text = re.sub(rf"\b{alias}\.(?=\w)", "", text)
            for other in names_read_by(text):
                self.add(module, other, module)
            self._texts[module, name] = text


def _path_of(module: str) -> Path | None:
    stem = _ROOT.joinpath(*module.split("."))
    # A file system may ignore case, and a class is never named like its file.
    choices = [stem.with_suffix(".py"), stem / "__init__.py"] if stem.name.islower() else []
    return next((path for path in choices if path.is_file()), None)


@cache
def _source_file(module: str) -> _SourceFile:
    path = _path_of(module)
    assert path, module
    text, file = path.read_text(encoding="utf-8"), _SourceFile({}, {}, {})
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith(
            "kernelmatch"
        ):
            file.ours.update(dict.fromkeys(bound_names(statement), str(statement.module)))
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            for name, line in single_imports(statement):
                file.imports.setdefault(name, []).append(line)
        else:
            source = _TYPE_IGNORE.sub("", source_with_comments(statement, text.split("\n")))
            source = _FILE_READ.sub(lambda read: _literal_of(path.with_name(read[1])), source)
            file.definitions.update(dict.fromkeys(bound_names(statement), source))
    return file


def single_imports(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Yield each name that the statement binds, with a statement that binds only that."""
    for alias in statement.names:
        line = f"import {ast.unparse(alias)}"
        if isinstance(statement, ast.ImportFrom):
            line = f"from {'.' * statement.level}{statement.module or ''} {line}"
        yield alias.asname or alias.name.partition(".")[0], line


def _literal_of(file: Path) -> str:
    return f'r"""\n{file.read_text(encoding="utf-8")}"""'
