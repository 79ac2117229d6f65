"""Edits to a module's text that leave its meaning alone, and that a linter asks for."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kernelmatch.compiler.codegen.layout import WIDTH
from kernelmatch.standalone.embedding import names_read_by, single_imports


def imports_used_by(text: str, lines: Iterable[str]) -> list[str]:
    needed = {*names_read_by(text), "annotations"}
    statements: Any = ast.parse("\n".join(lines)).body
    singles = (pair for statement in statements for pair in single_imports(statement))
    return [line for name, line in singles if name in needed]


def sorted_imports(lines: Iterable[str], local_modules: Iterable[str] = ()) -> str:
    """Merge import statements, and group and sort them as isort does."""
    plain, members, local = set[str](), defaultdict[str, set[str]](set), {*local_modules}
    for statement in ast.parse("\n".join(lines)).body:
        assert isinstance(statement, ast.Import | ast.ImportFrom)
        aliases = {ast.unparse(alias) for alias in statement.names}
        if isinstance(statement, ast.Import):
            plain |= aliases
        else:
            members["." * statement.level + (statement.module or "")] |= aliases

    def section_of(module: str) -> int:
        package = module.replace(" ", ".").partition(".")[0]
        if package in sys.stdlib_module_names or package == "__future__":
            return int(package != "__future__")
        return 3 if package in local else 2

    sections = defaultdict[int, list[str]](list)
    for module in sorted(plain, key=str.lower):
        sections[section_of(module)].append(f"import {module}")
    for module in sorted(members, key=str.lower):
        sections[section_of(module)] += _from_imports(module, members[module])
    return "\n\n".join("\n".join(sections[number]) for number in sorted(sections))


def _from_imports(module: str, aliases: set[str]) -> Iterator[str]:
    def rank(alias: str) -> tuple[int, str]:
        name = alias.partition(" ")[0]
        return 0 if name.isupper() and name[1:] else 1 if name[0].isupper() else 2, name.lower()

    # An alias has a statement of its own.
    names = sorted((alias for alias in aliases if " " not in alias), key=rank)
    groups = [[alias] for alias in aliases if " " in alias] + ([names] if names else [])
    for group in sorted(groups, key=lambda group: rank(group[0])):
        line = f"from {module} import {', '.join(group)}"
        items = "".join(f"    {name},\n" for name in group)
        yield line if len(line) <= WIDTH else f"from {module} import (\n{items})"


def with_unused_marked(text: str) -> str:
    """Put an underscore before each variable of a function that is set but never read."""
    edits = {}
    for function in ast.walk(ast.parse(text)):
        if isinstance(function, ast.FunctionDef):
            for name in _unused_in(function):
                edits[name.lineno, name.col_offset] = name.id, f"_{name.id}"
    return _edited(text, edits)


def _unused_in(function: ast.FunctionDef) -> Iterator[ast.Name]:
    def read_in(nodes: Iterable[ast.AST]) -> set[str]:
        parts = [part for node in nodes for part in ast.walk(node)]
        updated = [own.target for own in parts if isinstance(own, ast.AugAssign)]
        names = (own for own in parts if isinstance(own, ast.Name))
        return {own.id for own in names if isinstance(own.ctx, ast.Load) or own in updated}

    loops = [node for node in ast.walk(function) if isinstance(node, ast.For)]
    read = read_in([function])
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and node.id not in read and node.id[0] != "_":
            yield node
    # Loops may share a counter, which is then unused in those whose own bodies do not read it.
    for loop in loops:
        if isinstance(counter := loop.target, ast.Name) and counter.id[0] != "_":
            others = [own for own in loops if ast.dump(own.target) == ast.dump(counter)]
            inside = {id(part) for own in others for part in ast.walk(own)}
            names = (own for own in ast.walk(function) if isinstance(own, ast.Name))
            outside = {own.id for own in names if id(own) not in inside}
            if counter.id not in outside | read_in(loop.body):
                yield counter


def renamed(text: str, new_names: Mapping[str, str]) -> str:
    """Rename variables, functions and classes throughout, but no attribute and no keyword."""
    edits, nodes = {}, [*ast.walk(ast.parse(text))]
    methods = {own for node in nodes if isinstance(node, ast.ClassDef) for own in node.body}
    for node in nodes:
        if isinstance(node, ast.Name | ast.arg):
            name, column = node.id if isinstance(node, ast.Name) else node.arg, node.col_offset
        elif isinstance(node, ast.FunctionDef | ast.ClassDef) and node not in methods:
            word = "class " if isinstance(node, ast.ClassDef) else "def "
            name, column = node.name, node.col_offset + len(word)
        else:
            continue
        if name in new_names:
            edits[node.lineno, column] = name, new_names[name]
    return _edited(text, edits)


def _edited(text: str, edits: Mapping[tuple[int, int], tuple[str, str]]) -> str:
    """Each edit has a line and an offset in bytes, as a node does, and the old and the new word."""
    lines = text.encode().split(b"\n")
    for (number, start), (old, new) in sorted(edits.items(), reverse=True):
        line = lines[number - 1]
        lines[number - 1] = line[:start] + new.encode() + line[start + len(old.encode()) :]
    return b"\n".join(lines).decode()
