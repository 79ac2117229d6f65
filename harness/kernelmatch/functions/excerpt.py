"""The part of a user's file that a function needs, as they wrote it."""

import ast
from collections.abc import Iterator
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

_CHANGING_METHODS = {"append", "extend", "insert", "update", "add", "sort", "fill", "seed"}


class Excerpt(NamedTuple):
    imports: list[str]
    """Those at the top of the file, in its order."""
    body: str
    names: set[str]
    """All that they bind."""
    neighbours: list[str]
    """The modules beside the file that it imports."""


def excerpt_for(file: Path, name: str) -> Excerpt:
    """It must run on its own, so it has every statement that may matter, unlike a run file."""
    text = file.read_text(encoding="utf-8-sig")
    statements = [each for each in ast.parse(text).body if not is_main_guard(each)]
    needed, kept = {name, "*", "__future__"}, set[ast.stmt]()
    while more := [s for s in statements if s not in kept and needed & set(_changed_by(s))]:
        kept.update(more)
        needed |= {read.name for statement in more for read in outer_reads(statement)}
    ordered = [each for each in statements if each in kept]
    opening = next((n for n, each in enumerate(ordered) if not _is_import(each)), len(ordered))
    lines = text.split("\n")
    body = ""
    for before, statement in zip([None, *ordered[opening:]], ordered[opening:], strict=False):
        is_apart = isinstance(before, DEFINITIONS) or isinstance(statement, DEFINITIONS)
        body += ("\n\n" if before and is_apart else "") + _text_of(statement, lines) + "\n"
    return Excerpt(
        [ast.unparse(each) for each in ordered[:opening]],
        body,
        {each for statement in ordered for each in _changed_by(statement)},
        sorted({each for statement in ordered for each in _neighbours(statement, file.parent)}),
    )


def _text_of(statement: ast.stmt, lines: list[str]) -> str:
    """With the comments just above it."""
    start = first_line(statement) - 1
    own = lines[start : statement.end_lineno]
    after = own[-1].encode()[statement.end_col_offset :].strip()
    if statement.col_offset or after.startswith(b";"):  # It shares a line.
        return ast.unparse(statement)
    while start and lines[start - 1].startswith("#") and not lines[start - 1].startswith("#!"):
        start -= 1
    return "\n".join(lines[start : statement.end_lineno])


def _is_import(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _changed_by(statement: ast.stmt) -> Iterator[str]:
    """The globals that it binds, assigns into, or calls a method of for its effect."""
    if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
        yield "__future__"
        return
    yield from bound_names(statement)
    yield from (name for name, _ in item_assignments(statement))
    for node in walk_own_namespace(statement):
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr=method, value=owner))):
                if method in _CHANGING_METHODS and (root := root_name(owner)):
                    yield root.id


def _neighbours(statement: ast.stmt, folder: Path) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for name in [module] if module else [each.name for each in node.names]:
                top = name.partition(".")[0]
                if (folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file():
                    yield top
