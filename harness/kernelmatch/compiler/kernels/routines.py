"""Meanings that are long enough to be functions of their own in a port."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from kernelmatch.compiler.ir.values import Dtype
from kernelmatch.compiler.kernels.expressions import Node, Routine, node, variable

Meaning = Callable[..., Node]


def routine(body: Callable[..., Node], replaces: str = "") -> Meaning:
    """Make it a function of its own in the port. `named` gives a value a variable there."""

    @cache
    def for_dtype(dtype: Dtype) -> Routine:
        names: dict[Node, str] = {}

        def named(name: str, value: Node) -> Node:
            names[value] = name
            return value

        _, *wanted = inspect.signature(body).parameters
        arguments = tuple(variable(name, dtype) for name in wanted)
        name = f"{body.__name__[1:]}_{dtype.kind}{8 * dtype.itemsize}"
        return Routine(name, arguments, body(named, *arguments), names, replaces)

    return lambda *given: node("call", given[0].dtype, *given, detail=for_dtype(given[0].dtype))


def polynomial(terms: Sequence[Any], a: Node) -> Node:
    """Evaluate by Horner's rule. The term of the highest power comes first."""
    total = a.like(terms[0])
    for term in terms[1:]:
        total = total * a + term
    return total
