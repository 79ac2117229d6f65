"""Python's operators, where an operand's own method would run code that the trace cannot see."""

import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

from kernelmatch.compiler.tracing.fixed_lists import repeated
from kernelmatch.compiler.tracing.host_objects import HostObject
from kernelmatch.compiler.tracing.snapshot import is_plain_object
from kernelmatch.compiler.tracing.sparse_matrices import is_sparse, sparse_method


def operated(callee: Callable[[Any], Any], name: str, left: Any, right: Any) -> Any:
    """Trace a binary operator, or its form in place if the name starts with "i"."""
    for operand in left, right:
        if isinstance(operand, HostObject):
            return operand.operated(name, left, right)
    for matrix, own, other in (left, f"__{name}__", right), (right, f"__r{name}__", left):
        result = sparse_method(matrix, own, other) if is_sparse(matrix) else NotImplemented
        if result is not NotImplemented:
            return result
    if name == "mul" and (isinstance(left, list) or isinstance(right, list)):
        return repeated(*((left, right) if isinstance(left, list) else (right, left)))
    plain = name.removeprefix("i")
    is_subclass = type(right) is not type(left) and isinstance(right, type(left))
    if is_plain_object(left) and not is_subclass:
        for method in (
            getattr(type(left), f"__{own}__", None) for own in dict.fromkeys([name, plain])
        ):
            if not isinstance(method, FunctionType | None):
                break
            if method and (result := callee(method)(left, right)) is not NotImplemented:
                return result
    return getattr(operator, f"__{name}__")(left, right)
