"""Finds a function's source, and compiles its rewritten form."""

import __future__

import ast
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType

from kernelmatch.compiler.tracing.rewrite import Function, rewritten


def rewritten_code(code: CodeType) -> CodeType:
    """Return the code with hooks for its control flow and its calls, if it has a source.

    Code that has none, or whose file has been edited since, is traced as it is: its loops unroll.
    """
    return _rewritten_code(code, code.co_filename, "".join(linecache.getlines(code.co_filename)))


@lru_cache(maxsize=256)
def _rewritten_code(code: CodeType, filename: str, source: str) -> CodeType:
    function = _definition_of(code, source)
    if function is None:
        return code
    function = rewritten(function)
    function.args.defaults = []
    function.args.kw_defaults = [None] * len(function.args.kw_defaults)
    if isinstance(function, ast.FunctionDef):
        function.decorator_list, function.name = [], "__traced__"
    # The class keeps private names as they were mangled, and the function the free variables.
    module = ast.parse(
        f"class {_class_around(code)}:\n def outer({', '.join(code.co_freevars)}): pass"
    )
    wrapper = module.body[0]
    assert isinstance(wrapper, ast.ClassDef) and isinstance(wrapper.body[0], ast.FunctionDef)
    is_statement = isinstance(function, ast.stmt)
    wrapper.body[0].body = [function if is_statement else ast.Expr(function)]  # type: ignore[list-item, arg-type]
    compiled = _compile(
        ast.fix_missing_locations(module), filename, __future__.annotations.compiler_flag
    )
    result = next(c for c in _nested_code(compiled) if c.co_name in ("__traced__", "<lambda>"))
    return result.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def _class_around(code: CodeType) -> str:
    """Return the innermost class that the code is written in, or a name that mangles nothing."""
    pairs = pairwise(code.co_qualname.split("."))
    classes = [name for name, inner in pairs if name.isidentifier() and inner != "<locals>"]
    return classes[-1] if classes else "_"


def _definition_of(code: CodeType, source: str) -> Function | None:
    """Return the syntax tree that the code was compiled from, if the source still has it."""
    flags = code.co_flags & __future__.annotations.compiler_flag
    tree, compiled = _parsed(source, flags)
    around = [node for node in tree.body if code.co_firstlineno <= (node.end_lineno or 0)][:1]
    # A notebook compiles a cell statement by statement, which gives other bytecode.
    if code not in compiled and code not in _code_in(ast.Module(around, []), flags):
        return None
    positions = [(line, column) for line, _, column, end in code.co_positions() if column and end]
    candidates = [
        node
        for node in ast.walk(around[0])
        if isinstance(node, Function)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
        == code.co_firstlineno
        and (isinstance(node, ast.FunctionDef) or _contains(node.body, positions))
    ]
    return candidates[-1] if candidates else None


def _contains(node: ast.expr, positions: list[tuple[int | None, int]]) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return bool(positions) and all(start <= position <= end for position in positions)


@lru_cache(maxsize=16)
def _parsed(source: str, flags: int) -> tuple[ast.Module, set[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        tree = ast.Module([], [])
    return tree, _code_in(tree, flags)


def _code_in(tree: ast.Module, flags: int) -> set[CodeType]:
    try:
        return set(_nested_code(_compile(tree, "<source>", flags)))
    except SyntaxError:
        return set()


def _compile(tree: ast.Module, filename: str, flags: int) -> CodeType:
    with warnings.catch_warnings(action="ignore"):  # The user saw any when the file was imported.
        code: CodeType = compile(tree, filename, "exec", flags, dont_inherit=True)
    return code


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)
