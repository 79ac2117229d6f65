"""Parses a Python file or notebook cell, and cuts the text of single statements out of it."""

from __future__ import annotations

import ast
import io
import linecache
import tokenize
import warnings
from collections.abc import Container
from functools import lru_cache
from types import CodeType

from kernelmatch.plugins.source.syntax import FUNCTIONS, FunctionNode, first_line


class ParsedFile:
    """The text of one file or cell, with its syntax tree."""

    def __init__(self, text: str) -> None:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it ran the file.
            self.tree = ast.parse(text)
        self.parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }
        self._lines = text.split("\n")
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        self._comment_columns = dict(
            token.start for token in tokens if token.type == tokenize.COMMENT
        )

    def find_function(self, code: CodeType) -> FunctionNode | None:
        """Return the node that the code was compiled from, or None if an edit has moved it."""
        candidates = [
            node
            for node in self.parents
            if isinstance(node, FUNCTIONS)
            and getattr(node, "name", "<lambda>") == code.co_name
            and first_line(node) == code.co_firstlineno
        ]
        if len(candidates) == 1:
            return candidates[0]
        # Several lambdas can share a line. Ours is the innermost one that spans all of the code.
        spanning = (node for node in candidates if _spans(node, code))
        return max(spanning, key=lambda node: node.col_offset, default=None)

    def text_of(self, node: ast.stmt | ast.expr) -> str:
        """Return the node as it was written, without anything else that shares its lines.

        Only a `def` keeps its comments.
        """
        if isinstance(node, ast.Assign) and node not in self.parents:
            # This is one pair out of `a, b = 1, 2`, so only its two sides are in the text.
            return f"{self.text_of(node.targets[0])} = {self.text_of(node.value)}"
        assert node.end_lineno is not None
        first, last = first_line(node), node.end_lineno
        lines = dict(enumerate(self._lines[first - 1 : last], first))
        indent = lines[first].removesuffix(lines[first].lstrip())
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            for number in lines.keys() & self._comment_columns.keys():
                lines[number] = lines[number][: self._comment_columns[number]].rstrip()
            # The tree counts columns in bytes.
            lines[last] = lines[last].encode()[: node.end_col_offset].decode()
            lines[first] = lines[first].encode()[node.col_offset :].decode()
        return "\n".join(
            line.removeprefix(indent)
            for number, line in lines.items()
            if line or number not in self._comment_columns
        )

    def is_inside(self, node: ast.AST, others: Container[ast.AST]) -> bool:
        """Return whether the node is nested, at any depth, in one of the others."""
        parent = self.parents.get(node)
        return parent is not None and (parent in others or self.is_inside(parent, others))


def parse_file(filename: str) -> ParsedFile | None:
    """Parse a cell, or a file as it is now. Return None if it has no text or does not parse."""
    linecache.checkcache(filename)
    return _parse_text("".join(linecache.getlines(filename)))


@lru_cache(maxsize=256)
def _parse_text(text: str) -> ParsedFile | None:
    try:
        return ParsedFile(text) if text else None
    except (SyntaxError, tokenize.TokenError):
        return None


def _spans(node: FunctionNode, code: CodeType) -> bool:
    body = node.body if isinstance(node, ast.Lambda) else node
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    ranges = [
        ((line, column or 0), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and end_column
    ]
    return bool(ranges) and all(start <= first and last <= end for first, last in ranges)
