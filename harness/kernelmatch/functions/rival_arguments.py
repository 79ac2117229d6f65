"""Call a rival as its function is called, although its arguments may have other names."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter, Signature
from itertools import takewhile
from typing import Any

from kernelmatch.core.errors import KernelmatchError, Unsupported
from kernelmatch.core.parameter_values import comparable_text
from kernelmatch.core.python_signatures import effective_signature
from kernelmatch.functions.loading import Function

_ANY_IN_ORDER = Signature([Parameter("args", Parameter.VAR_POSITIONAL)])
"""This stands for the signature of a compiled function that does not tell its own."""


def with_signature_of(
    function: Function, function_name: str, rival: Function, name: str, given: Collection[str]
) -> Function:
    """Return the rival as a function that takes the arguments of `function`.

    It gets those that are required or `given` as examples in order, and the others by name.
    """
    wanted, offered = _signature_of(function), _signature_of(rival)
    declared = list(wanted.parameters.values())
    if _outline(wanted) == _outline(offered)[: len(declared)] or wanted is _ANY_IN_ORDER:
        return rival  # This leaves it with no more overhead than the function has.
    named = [arg for arg in declared if arg.kind not in (arg.VAR_POSITIONAL, arg.VAR_KEYWORD)]
    positional = [arg.name for arg in named if arg.kind is not arg.KEYWORD_ONLY]
    needed = [arg.name for arg in named if arg.default is arg.empty or arg.name in given]
    in_order = _taken_in_order(offered, [*takewhile(needed.__contains__, positional)], needed)
    if in_order is None:
        raise KernelmatchError(
            f"{name}({', '.join(offered.parameters)}) cannot be called as "
            f"{function_name}({', '.join(needed)}) is; give it the same arguments"
        )
    takes_any = any(arg.kind is arg.VAR_KEYWORD for arg in offered.parameters.values())
    lacking = {
        arg.name: arg.default
        for arg in named
        if not (arg.name in needed or arg.name in offered.parameters or takes_any)
    }

    def call(*args: Any, **kwargs: Any) -> Any:
        kwargs.update(zip(positional, args, strict=False))
        if lacking:
            _drop_defaults(kwargs, lacking, name)
        return rival(*map(kwargs.pop, in_order), *args[len(positional) :], **kwargs)

    return call


def _signature_of(function: Function) -> Signature:
    with suppress(TypeError, ValueError):
        return effective_signature(function)
    return _ANY_IN_ORDER


def _outline(signature: Signature) -> list[object]:
    return [(arg.name, arg.kind) for arg in signature.parameters.values()]


def _taken_in_order(
    offered: Signature, leading: Sequence[str], needed: Sequence[str]
) -> Sequence[str] | None:
    """Return as many leading arguments as the rival takes by position, with the rest by name."""
    for count in range(len(leading), -1, -1):
        with suppress(TypeError):
            offered.bind_partial(*leading[:count], **dict.fromkeys(needed[count:]))
            return leading[:count]
    return None


def _drop_defaults(kwargs: dict[str, Any], lacking: Mapping[str, Any], name: str) -> None:
    """A rival that lacks an argument can stand in for the function only at its default."""
    for key, default in lacking.items():
        value = kwargs.pop(key, default)
        if value is not default and comparable_text(value) != comparable_text(default):
            raise Unsupported(f"{name} has no argument {key}", f"give it one, as {key}=...")
