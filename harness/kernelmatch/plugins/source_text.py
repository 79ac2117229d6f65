"""An implementation's source: its function, the helpers that it uses, and its kernel files."""

from __future__ import annotations

import ast
import hashlib
import inspect
import marshal
import re
import textwrap
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from kernelmatch.model.definitions import Implementation
from kernelmatch.model.space import configuration_of, spelled_space
from kernelmatch.runs.records import ImplementationRecord, SourceFile

_KERNEL_FILE = re.compile(r"[\w.-][\w./-]*\.(cu|cuh|cl|h|c|ptx)")
_COMMENTS = {
    "python": re.compile(r'^\s*#.*$|(?<=:\n)\s*"""[\s\S]*?"""', re.MULTILINE),
    "c": re.compile(r"//.*$|/\*[\s\S]*?\*/", re.MULTILINE),
}


def summary_of(function: Callable[..., Any]) -> str:
    return " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())


def record_implementation(implementation: Implementation) -> ImplementationRecord:
    if implementation.parts:
        return _record_of_chain(implementation)
    build = inspect.unwrap(implementation.build)
    sources = sources_of(build)
    content = "\0".join(each.text for each in sources).encode()
    if not sources and hasattr(build, "__code__"):
        content = marshal.dumps(build.__code__.replace(co_filename=""))
    return ImplementationRecord(
        implementation.operation,
        implementation.backend,
        implementation.name,
        summary_of(build),
        sources,
        sum(map(_code_lines, sources)),
        hashlib.sha256(content).hexdigest()[:16],
        implementation.returns,
        spelled_space(implementation.space),
        configuration_of(implementation.configuration),
    )


def _record_of_chain(chain: Implementation) -> ImplementationRecord:
    parts = [record_implementation(each) for each in chain.parts]
    sources = tuple(dict.fromkeys(source for each in parts for source in each.sources))
    return ImplementationRecord(
        chain.operation,
        chain.backend,
        chain.name,
        ", then ".join(each.full_name for each in chain.parts),
        sources,
        sum(map(_code_lines, sources)),
        hashlib.sha256("".join(each.hash for each in parts).encode()).hexdigest()[:16],
        parts=tuple(each.id._replace(configuration=each.configuration) for each in parts),
    )


def sources_of(function: Callable[..., Any]) -> tuple[SourceFile, ...]:
    """Empty where Python has no source for it, as at the interactive prompt."""
    try:
        lines, first_line = inspect.getsourcelines(function)
        file = Path(inspect.getfile(function))
    except (OSError, TypeError):
        return ()
    if not file.is_file():
        return (SourceFile("cell.py", textwrap.dedent("".join(lines))),)
    used: dict[Path, list[ast.stmt]] = {}
    kernel_files: list[Path] = []
    for statement in _parsed(file)[1]:
        if _first_line(statement) <= max(first_line, 1) <= (statement.end_lineno or 0):
            _gather(file, statement, used, kernel_files)
    sources = [SourceFile(path.name, _excerpt(path, found)) for path, found in used.items()]
    for path in dict.fromkeys(kernel_files):
        sources.append(SourceFile(path.name, path.read_text(encoding="utf-8", errors="replace")))
    return tuple(sources)


@cache
def _parsed(file: Path) -> tuple[list[str], list[ast.stmt]]:
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    return text.split("\n"), ast.parse(text).body


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])


def _gather(
    file: Path, statement: ast.stmt, used: dict[Path, list[ast.stmt]], kernel_files: list[Path]
) -> None:
    if statement in used.setdefault(file, []):
        return
    used[file].append(statement)
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            for home, definition in _definitions(file, node.id):
                _gather(home, definition, used, kernel_files)
        elif isinstance(node, ast.ImportFrom) and node.level:
            for alias in node.names:
                for home, definition in _imported(file, node, alias.name):
                    _gather(home, definition, used, kernel_files)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            is_file_name = len(node.value) < 200 and _KERNEL_FILE.fullmatch(node.value)
            if is_file_name and (file.parent / node.value).is_file():
                kernel_files.append(file.parent / node.value)


def _definitions(file: Path, name: str) -> list[tuple[Path, ast.stmt]]:
    """The top-level statements that bind a name, followed through relative imports."""
    found: list[tuple[Path, ast.stmt]] = []
    for statement, original in _bindings(file).get(name, ()):
        if isinstance(statement, ast.ImportFrom):
            found += _imported(file, statement, original)
        else:
            found.append((file, statement))
    return found


@cache
def _bindings(file: Path) -> dict[str, list[tuple[ast.stmt, str]]]:
    """For each name, its statements, and what an import calls it at home."""
    found: dict[str, list[tuple[ast.stmt, str]]] = {}
    for statement in _parsed(file)[1]:
        names: dict[str, str] = {}
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            # A local may share its name with an operation or a rival, which are no helpers.
            declared = any(
                re.match(r"(\w+\.)?(operation|implementation|dataset)\(", ast.unparse(decorator))
                for decorator in statement.decorator_list
            )
            names = {} if declared else {statement.name: ""}
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            names = {each.id: "" for each in nodes if isinstance(each.ctx, ast.Store)}
        elif isinstance(statement, ast.ImportFrom) and statement.level:
            names = {alias.asname or alias.name: alias.name for alias in statement.names}
        for name, original in names.items():
            found.setdefault(name, []).append((statement, original))
    return found


def _imported(file: Path, statement: ast.ImportFrom, name: str) -> list[tuple[Path, ast.stmt]]:
    parts = (statement.module or name).split(".")
    home = file.parents[statement.level - 1].joinpath(*parts).with_suffix(".py")
    if not home.is_file():
        return []
    if statement.module:
        return _definitions(home, name)
    return [(home, each) for each in _parsed(home)[1]]


def _excerpt(file: Path, statements: list[ast.stmt]) -> str:
    lines, pieces = _parsed(file)[0], []
    for statement in sorted(statements, key=_first_line):
        start = _first_line(statement) - 1
        while start and lines[start - 1].startswith("#"):
            start -= 1
        pieces.append("\n".join(lines[start : statement.end_lineno]))
    return "\n\n".join(pieces) + "\n"


def _code_lines(source: SourceFile) -> int:
    code = _COMMENTS["python" if source.name.endswith(".py") else "c"].sub("", source.text)
    return sum(bool(line.strip()) for line in code.splitlines())
