"""Call a rival as its function is called, although its arguments may have other names."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import Parameter, Signature
from itertools import takewhile
from typing import Any

from kernelmatch.core.errors import KernelmatchError, Unsupported
from kernelmatch.core.parameter_values import comparable_text
from kernelmatch.core.python_signatures import effective_signature
from kernelmatch.functions.loading import Function

_ANY_IN_ORDER = Signature([Parameter("args", Parameter.VAR_POSITIONAL)])
"""This stands for the signature of a ufunc, or of compiled code that does not tell its own."""


@dataclass(frozen=True)
class UsualCall:
    """How the user calls the function."""

    name: str
    function: Function
    values: Mapping[str, Any]
    """The values of its numbers, at least."""
    given: Collection[str]
    """The arguments that the examples give."""
    settings: Collection[str]
    """The arguments that the user set or varied by name."""


def called_like(usual: UsualCall, rival: Function, name: str) -> Function:
    """Return the rival as a function that takes the arguments of the usual call.

    It gets required arguments in order, and the others by name if it has their names. It keeps
    what a partial has bound, and its own default for whatever the user did not give.
    """
    wanted, offered = _signature_of(usual.function), _signature_of(rival)
    declared, own = list(wanted.parameters.values()), offered.parameters
    if wanted is _ANY_IN_ORDER or _outline(wanted) == _outline(offered)[: len(declared)]:
        return rival  # This leaves it with no more overhead than the function has.
    named = [arg for arg in declared if arg.kind not in (arg.VAR_POSITIONAL, arg.VAR_KEYWORD)]
    takes_any = any(arg.kind is arg.VAR_KEYWORD for arg in own.values())

    def is_needed(arg: Parameter) -> bool:
        return arg.default is arg.empty or arg.name in usual.given

    def is_withheld(arg: Parameter) -> bool:
        if isinstance(rival, partial) and arg.name in rival.keywords:
            return True
        if is_needed(arg) or arg.name not in own:
            return not (is_needed(arg) or takes_any)
        default = own[arg.name].default
        has_other_default = default is not arg.empty and not _is_same(default, arg.default)
        return has_other_default and arg.name not in usual.settings

    def goes_in_order(arg: Parameter) -> bool:
        return arg.default is arg.empty or (arg.name in usual.given and arg.name not in own)

    withheld = {a.name: usual.values.get(a.name, a.default) for a in named if is_withheld(a)}
    withheld |= {a.name: a.default for a in named if a.name in withheld and not is_needed(a)}
    passed = [arg for arg in named if arg.name not in withheld]
    leading = [a.name for a in takewhile(goes_in_order, passed) if a.kind is not a.KEYWORD_ONLY]
    needed = [arg.name for arg in passed if is_needed(arg)]
    if (in_order := _taken_in_order(offered, leading, needed)) is None:
        raise KernelmatchError(
            f"{name}({', '.join(own)}) cannot be called as {usual.name}({', '.join(needed)}) is; "
            "give it the same arguments"
        )
    positional = [arg.name for arg in named if arg.kind is not arg.KEYWORD_ONLY]

    def call(*args: Any, **kwargs: Any) -> Any:
        kwargs.update(zip(positional, args, strict=False))
        for key, value in withheld.items():
            if not _is_same(kwargs.pop(key, value), value):
                raise Unsupported(f"{name} takes no other {key}", "give it that argument")
        return rival(*map(kwargs.pop, in_order), *args[len(positional) :], **kwargs)

    return call


def _signature_of(function: Function) -> Signature:
    with suppress(TypeError, ValueError):
        if not hasattr(function, "nin"):
            return effective_signature(function)
    return _ANY_IN_ORDER


def _outline(signature: Signature) -> list[object]:
    arguments = signature.parameters.values()
    return [(arg.name, arg.kind, comparable_text(arg.default)) for arg in arguments]


def _is_same(first: Any, second: Any) -> bool:
    return first is second or comparable_text(first) == comparable_text(second)


def _taken_in_order(
    offered: Signature, leading: Sequence[str], needed: Sequence[str]
) -> Sequence[str] | None:
    """Return as many leading arguments as the rival takes by position, with the rest by name."""
    for count in range(len(leading), -1, -1):
        with suppress(TypeError):
            offered.bind_partial(*leading[:count], **dict.fromkeys(needed[count:]))
            return leading[:count]
    return None
