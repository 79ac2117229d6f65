"""Compile a flat function to plain statements, for the libraries that get the user's own code.

Its general code takes tens of microseconds, which would count as the library's time. And a
library's compiler can follow these statements, and finds the user's code among their globals.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelmatch.core.definitions import Kernel
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.flat_results import ValueOutline
from kernelmatch.functions.flat_source import FlatSource, access_source, methods_of
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function


def straight_kernel(
    info: FunctionInfo,
    flat: FlatFunction,
    function: Function,
    binds_methods: bool = False,
    has_checks: bool = True,
) -> Kernel:
    """Return a kernel that does what `flat` does, with `function` in place of the user's own."""
    names = list(dict.fromkeys([*info.arguments.positional, *info.arguments.values]))
    return info.as_kernel(as_straight_code(flat, names, function, binds_methods, has_checks))


def as_straight_code(
    flat: FlatFunction,
    names: Sequence[str],
    function: Function,
    binds_methods: bool,
    has_checks: bool,
) -> Function:
    """Return a flat function of the arguments `names`, around `function`.

    With `binds_methods`, an object gets its methods from among the globals, where a compiler may
    have replaced them. Only a compiler that refuses to branch on data can do without the checks.
    """
    namespace: dict[str, Any] = {"__name__": __name__, "np": np, "_function": function}
    known: dict[int, str] = {}

    def refer(value: Any) -> str:
        if type(value) in (str, int):
            return repr(value)
        name = known.setdefault(id(value), f"_constant{len(known)}")
        namespace[name] = value
        return name

    source = FlatSource(flat, names, "_function", refer, binds_methods)
    body = list(source.call_lines)
    if has_checks and (changes := list(_unexpected_changes(flat, source))):
        error = KernelmatchError(
            "it assigns to other attributes or items here than on its first examples"
        )
        body.append(f"if {' or '.join(changes)}: raise {refer(type(error))}({str(error)!r})")
    body += source.copy_lines
    if has_checks and flat.layout.returned_lengths:
        # A list of snapshots, for one, is as long as the loop is.
        differs = " or ".join(
            f"len({access_source(source.returned, path, refer)}) != {length}"
            for path, length in flat.layout.returned_lengths
        )
        returned = f"*{refer(flat.returned_results)}({source.returned})"
        others = source.results[flat.layout.returned_count :]
        body.append(f"if {differs}: return {', '.join([returned, *others])},")
    body.append(f"return {', '.join(source.results)}")
    text = f"def flat({', '.join(names)}):\n" + "".join(f"    {line}\n" for line in body)
    exec(compile(text, "<flat function>", "exec"), namespace)
    straight: Function = namespace["flat"]
    return straight


def _unexpected_changes(flat: FlatFunction, source: FlatSource) -> Iterator[str]:
    """Yield conditions, of which one holds if the call changed an entry that is no result."""
    slots, refer = flat.layout.slots, source.refer
    for index, node in enumerate(flat.structure.nodes):
        name, kind = source.variables[index], node.kind
        if issubclass(kind, tuple) or (index, None) in slots or index in source.bound_methods:
            continue
        for key, part in node.entries:
            if (index, key) not in slots:
                now, before = access_source(name, [key], refer), source.value_of(part)
                value = flat.constants.get(part) if isinstance(part, str) else None
                if isinstance(value, str | int):  # A literal need not be the same object twice.
                    yield f"{now} != {before}"
                else:
                    yield f"({now} is not {before} and {refer(flat.differ)}({now}, {before}))"
        keys = {key for key, _ in node.entries} | {key for n, key in slots if n == index and key}
        attributes = {name for is_attribute, name in keys if is_attribute}
        if issubclass(kind, dict | list):
            yield f"len({name}) > {len(keys) - len(attributes)}"
        elif kind.__dictoffset__:
            methods = methods_of(kind) if source.binds_methods else {}
            yield f"len(vars({name})) > {len(attributes | methods.keys())}"
    for (index, slot), outline in zip(slots, flat.layout.outline, strict=True):
        if outline:
            value_source = access_source(source.variables[index], [slot] if slot else [], refer)
            yield from _other_lengths(value_source, outline, source)


def _other_lengths(value: str, outline: ValueOutline, source: FlatSource) -> Iterator[str]:
    if outline.entries is not None and outline.kind in (dict, list, tuple):
        yield f"len({value}) != {len(outline.entries)}"
    for key, inner in outline.entries or ():
        yield from _other_lengths(access_source(value, [key], source.refer), inner, source)
