"""Write what a flat function does as plain statements, for those who cannot take its general code.

They are an exported plug-in, which stands alone, and a compiler that reads Python's bytecode.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from kernelmatch.core.flat_function import FlatFunction, methods_of
from kernelmatch.core.flat_results import ValueOutline
from kernelmatch.core.structure import Key, Part, built_in_base
from kernelmatch.functions.loading import Function

Refer = Callable[[Any], str]
"""Returns source for a class or a constant."""


def flat_statements(
    flat: FlatFunction,
    names: Sequence[str],
    function: str,
    refer: Refer,
    binds_methods: bool = False,
) -> tuple[list[str], list[str]]:
    """Return statements that call `function` with these flat arguments, and source for each result.

    The flat function must have been called, since only that shows where its results are.
    """
    structure, layout = flat.structure, flat.layout
    lines: list[str] = []
    variables: dict[int, str] = {}

    def unused(name: str) -> str:
        is_taken = name in names or name in variables.values() or name == function.partition(".")[0]
        return unused(f"{name}_") if is_taken else name

    def build(part: Part) -> str:
        if isinstance(part, str):
            return refer(flat.constants[part]) if part in flat.constants else part
        if part in variables:
            return variables[part]
        kind, entries = structure.nodes[part].kind, structure.nodes[part].entries
        if kind is MethodType or issubclass(kind, tuple):
            items = [build(child) for _, child in entries]
            variables[part] = unused(structure.node_names[part])
            lines.append(f"{variables[part]} = {_immutable_source(kind, items, refer)}")
            return variables[part]
        name = variables[part] = unused(structure.node_names[part])
        lines.append(f"{name} = {_empty_source(kind, refer)}")
        for key, child in entries:
            lines.append(_assignment(name, kind, key, build(child), refer))
        if binds_methods and kind.__dictoffset__:
            for method, code in methods_of(kind).items():
                if (True, method) not in dict(entries):
                    bound = f"{refer(partial)}({refer(code)}, {name})"
                    lines.append(_assignment(name, kind, (True, method), bound, refer))
        return name

    arguments, is_positional = [], True
    for position, (name, part) in enumerate(structure.parts.items()):
        is_given = part != name or name in names
        is_positional &= is_given and position < structure.positional_count
        if is_given:
            arguments.append(build(part) if is_positional else f"{name}={build(part)}")
    call, returned = f"{function}({', '.join(arguments)})", unused("returned")
    lines.append(f"{returned} = {call}" if layout.returned_count else call)

    results = []
    for path, is_list in layout.returned_paths:
        source = access_source(returned, path, refer)
        results.append(f"np.array({source})" if is_list else source)
    rebound = [
        source
        for (index, key), outline in zip(layout.slots, layout.outline, strict=True)
        if outline
        for source in _result_sources(
            access_source(variables[index], [key] if key else [], refer), outline, refer
        )
    ]
    for source, position in zip(rebound, layout.positions, strict=True):
        results[position : position + 1] = [source]
    return lines, [f"{s}.copy()" if n in layout.copied else s for n, s in enumerate(results)]


def access_source(root: str, path: Sequence[Key], refer: Refer) -> str:
    steps = (f".{name}" if is_attribute else f"[{refer(name)}]" for is_attribute, name in path)
    return root + "".join(steps)


def leaf_sources(flat: FlatFunction, argument: str, refer: Refer) -> Iterator[tuple[str, str]]:
    """Yield the name of each leaf in one of the user's arguments, with source that reads it."""
    visited: set[int] = set()

    def walk(part: Part, source: str) -> Iterator[tuple[str, str]]:
        if isinstance(part, str):
            yield part, source
        elif part not in visited:
            visited.add(part)
            for key, child in flat.structure.nodes[part].entries:
                yield from walk(child, access_source(source, [key], refer))

    return walk(flat.structure.parts[argument], argument)


def as_straight_code(flat: FlatFunction, names: Sequence[str], function: Function) -> Function:
    """Return a flat function of these arguments around `function`, with no loop or test of ours.

    It would miss an assignment that depends on the data, so it suits only a compiler that refuses
    to branch on data.
    """
    namespace: dict[str, Any] = {"__name__": __name__, "np": np, "_function": function}

    def refer(value: Any) -> str:
        if type(value) in (str, int):
            return repr(value)
        name = f"_constant{len(namespace)}"
        namespace[name] = value
        return name

    lines, results = flat_statements(flat, names, "_function", refer, binds_methods=True)
    body = [*lines, f"return {', '.join(results)}"]
    source = f"def flat({', '.join(names)}):\n" + "".join(f"    {line}\n" for line in body)
    exec(compile(source, __file__, "exec"), namespace)
    straight: Function = namespace["flat"]
    return straight


def _immutable_source(kind: Any, items: Sequence[str], refer: Refer) -> str:
    if kind is MethodType:
        return f"{items[0]}.__get__({items[1]})"
    if kind is tuple:
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    return f"{refer(kind)}({', '.join(items)})"


def _empty_source(kind: type, refer: Refer) -> str:
    if kind in (dict, list):
        return repr(kind())
    base = built_in_base(kind)
    if base is kind:
        return f"{refer(kind)}()"
    return f"{'object' if base is object else refer(base)}.__new__({refer(kind)})"


def _assignment(container: str, kind: Any, key: Key, value: str, refer: Refer) -> str:
    is_attribute, name = key
    if not is_attribute and issubclass(kind, list):
        return f"{container}.append({value})"
    if is_attribute and kind.__setattr__ is not built_in_base(kind).__setattr__:
        return f"object.__setattr__({container}, {refer(name)}, {value})"
    return f"{access_source(container, [key], refer)} = {value}"


def _result_sources(source: str, outline: ValueOutline, refer: Refer) -> Iterator[str]:
    if outline.is_result:
        yield f"np.array({source})" if outline.kind is list else source
    for key, inner in outline.entries or ():
        yield from _result_sources(access_source(source, [key], refer), inner, refer)
