"""The part of a user's file that a function needs, as they wrote it."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Excerpt(NamedTuple):
    imports: list[str]
    """Those at the top of the file, in its order."""
    body: str
    names: set[str]
    """All that they bind."""
    neighbours: list[str]
    """The modules beside the file that it imports."""


def excerpt_for(file: Path, name: str) -> Excerpt:
    text = file.read_text(encoding="utf-8-sig")
    statements = [each for each in ast.parse(text).body if not _is_main_guard(each)]
    needed, kept = {name, "*", "__future__"}, set[ast.stmt]()
    while more := [s for s in statements if s not in kept and needed & set(_changed_by(s))]:
        kept.update(more)
        needed |= {each for statement in more for each in _used_by(statement)}
    ordered = [each for each in statements if each in kept]
    opening = next((n for n, each in enumerate(ordered) if not _is_import(each)), len(ordered))
    lines = text.split("\n")
    body = ""
    for before, statement in zip([None, *ordered[opening:]], ordered[opening:], strict=False):
        is_apart = isinstance(before, _SCOPES) or isinstance(statement, _SCOPES)
        body += ("\n\n" if before and is_apart else "") + _text_of(statement, lines) + "\n"
    return Excerpt(
        [ast.unparse(each) for each in ordered[:opening]],
        body,
        {each for statement in ordered for each in _changed_by(statement)},
        sorted({each for statement in ordered for each in _neighbours(statement, file.parent)}),
    )


def _text_of(statement: ast.stmt, lines: list[str]) -> str:
    """With the comments just above it."""
    start = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", [])]) - 1
    own = lines[start : statement.end_lineno]
    after = own[-1].encode()[statement.end_col_offset :].strip()
    if statement.col_offset or after.startswith(b";"):  # It shares a line.
        return ast.unparse(statement)
    while start and lines[start - 1].startswith("#") and not lines[start - 1].startswith("#!"):
        start -= 1
    return "\n".join(lines[start : statement.end_lineno])


def _is_import(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in _used_by(statement.test)


def _used_by(node: ast.AST) -> set[str]:
    """A function's own variables may share their names with a script's."""
    if isinstance(node, ast.Name):
        return {node.id}
    used = {name for child in ast.iter_child_nodes(node) for name in _used_by(child)}
    if isinstance(node, ast.FunctionDef):
        inside = list(ast.walk(node))
        own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        own |= {n.id for n in inside if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        own -= {name for each in inside if isinstance(each, ast.Global) for name in each.names}
        outside = {name for each in (node.args, *node.decorator_list) for name in _used_by(each)}
        return (used - own) | outside
    return used


def _changed_by(node: ast.AST) -> Iterator[str]:
    """The globals that it binds, assigns into, or calls a method of for its effect."""
    if isinstance(node, _SCOPES):
        yield node.name
    elif isinstance(node, ast.ImportFrom) and node.module == "__future__":
        yield "__future__"
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(getattr(node, "ctx", None), ast.Store) and (root := _root(node)):
        yield root
    elif isinstance(node, ast.Expr):
        method = getattr(node.value, "func", None)
        is_method = isinstance(method, ast.Attribute) and method.attr in _CHANGING_METHODS
        if method and is_method and (root := _root(method)):
            yield root
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _changed_by(child)


_CHANGING_METHODS = {"append", "extend", "insert", "update", "add", "sort", "fill", "seed"}


def _root(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _neighbours(statement: ast.stmt, folder: Path) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for name in [module] if module else [each.name for each in node.names]:
                top = name.partition(".")[0]
                if (folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file():
                    yield top
