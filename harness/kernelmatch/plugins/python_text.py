"""A Python file or notebook cell, parsed, from which single statements can be cut."""

from __future__ import annotations

import ast
import copy
import io
import linecache
import textwrap
import tokenize
import warnings
from functools import lru_cache
from types import CodeType

from kernelmatch.plugins.scoping import FUNCTIONS, FunctionNode, first_line


class PythonText:
    """The text of one file or cell, and its syntax tree."""

    def __init__(self, text: str) -> None:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it ran the file.
            self.tree = ast.parse(text)
        self.parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }
        self._lines = text.split("\n")
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        self._comment_columns = dict(t.start for t in tokens if t.type == tokenize.COMMENT)

    def function_of(self, code: CodeType) -> FunctionNode | None:
        """None if the text no longer has it where it was compiled from."""
        found = [
            node
            for node in self.parents
            if isinstance(node, FUNCTIONS)
            and getattr(node, "name", "<lambda>") == code.co_name
            and first_line(node) == code.co_firstlineno
        ]
        if len(found) > 1:  # Lambdas share a line. The innermost that holds all the code is it.
            holding = [node for node in found if _holds(node, code)]
            found = sorted(holding, key=lambda node: node.col_offset)[-1:]
        return found[0] if found else None

    def text_of(self, node: ast.stmt | ast.expr) -> str:
        """As written, with nothing else that is on its lines. Only a `def` keeps its comments."""
        assert node.end_lineno is not None
        is_def = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        first = first_line(node)
        lines = dict(enumerate(self._lines[first - 1 : node.end_lineno], first))
        indent = lines[first].removesuffix(lines[first].lstrip())
        if not is_def:
            for number in lines.keys() & self._comment_columns.keys():
                lines[number] = lines[number][: self._comment_columns[number]].rstrip()
            # The tree counts columns in bytes.
            lines[node.end_lineno] = lines[node.end_lineno].encode()[: node.end_col_offset].decode()
            lines[first] = lines[first].encode()[node.col_offset :].decode()
        kept = (line for n, line in lines.items() if line or n not in self._comment_columns)
        return "\n".join(line.removeprefix(indent) for line in kept)


def text_of_class(node: ast.ClassDef, members: list[str]) -> str:
    """With only these texts for its members."""
    header = copy.copy(node)
    header.body = []
    body = textwrap.indent("\n\n".join(members) or "...", "    ")
    return f"{ast.unparse(header).strip()}\n{body}"


def python_text(filename: str) -> PythonText | None:
    """Of a file as it is now, or of a cell. None if there is no text, or if it does not parse."""
    linecache.checkcache(filename)
    return _parsed("".join(linecache.getlines(filename)))


@lru_cache(maxsize=256)
def _parsed(text: str) -> PythonText | None:
    try:
        return PythonText(text) if text else None
    except (SyntaxError, tokenize.TokenError):
        return None


def _holds(node: FunctionNode, code: CodeType) -> bool:
    body = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [
        ((line, column or 0), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and end_column
    ]
    return bool(spans) and all(start <= first and last <= end for first, last in spans)
