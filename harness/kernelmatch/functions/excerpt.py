"""Copy out of a user's file the statements that a function needs, as the user wrote them."""

import ast
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from kernelmatch.plugins.source.syntax import (
    DEFINITIONS,
    bound_names,
    first_line,
    is_main_guard,
    item_assignments,
    outer_reads,
    root_name,
    walk_own_namespace,
)

_MUTATING_METHODS = {"append", "extend", "insert", "update", "add", "sort", "fill", "seed"}


class Excerpt(NamedTuple):
    """A part of a Python file that runs on its own."""

    imports: list[str]
    """These are the imports at the top of the file, in order. Later ones are in the body."""
    body: str
    names: set[str]
    """These are all the globals that the excerpt binds or changes."""
    neighbours: list[str]
    """These are the modules beside the file that the excerpt imports."""


def excerpt_for(file: Path, *names: str) -> Excerpt:
    """Return what has these names, with every top-level statement that may affect it."""
    text = file.read_text(encoding="utf-8-sig")
    statements = [node for node in ast.parse(text).body if not is_main_guard(node)]
    needed_names, needed = {*names, "*", "__future__"}, set[ast.stmt]()
    while new := [s for s in statements if s not in needed and needed_names & set(_changed_by(s))]:
        needed.update(new)
        needed_names |= {read.name for statement in new for read in outer_reads(statement)}
    ordered = [statement for statement in statements if statement in needed]
    imports = list(takewhile(lambda node: isinstance(node, ast.Import | ast.ImportFrom), ordered))
    return Excerpt(
        [ast.unparse(statement) for statement in imports],
        _join(ordered[len(imports) :], text.split("\n")),
        {changed for statement in ordered for changed in _changed_by(statement)},
        sorted({module for node in ordered for module in _imported_neighbours(node, file.parent)}),
    )


def _join(statements: Sequence[ast.stmt], lines: list[str]) -> str:
    """Return the statements' source, with two blank lines around each function or class."""
    text, previous = "", None
    for statement in statements:
        if previous and (isinstance(previous, DEFINITIONS) or isinstance(statement, DEFINITIONS)):
            text += "\n\n"
        text += source_with_comments(statement, lines) + "\n"
        previous = statement
    return text


def source_with_comments(statement: ast.stmt, lines: list[str]) -> str:
    start = first_line(statement) - 1
    last_line = lines[start : statement.end_lineno][-1]
    rest_of_line = last_line.encode()[statement.end_col_offset :].strip()
    shares_a_line = statement.col_offset > 0 or rest_of_line.startswith(b";")
    if shares_a_line:
        return ast.unparse(statement)
    while start and lines[start - 1].startswith("#") and not lines[start - 1].startswith("#!"):
        start -= 1
    return "\n".join(lines[start : statement.end_lineno])


def _changed_by(statement: ast.stmt) -> Iterator[str]:
    """Yield the globals that the statement binds, assigns into, or mutates through a method."""
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        yield "__future__"
        return
    yield from bound_names(statement)
    yield from (name for name, _ in item_assignments(statement))
    for node in walk_own_namespace(statement):
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr=method, value=owner))):
                if method in _MUTATING_METHODS and (root := root_name(owner)):
                    yield root.id


def _imported_neighbours(statement: ast.stmt, folder: Path) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for name in [module] if module else [alias.name for alias in node.names]:
                top = name.partition(".")[0]
                if (folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file():
                    yield top
