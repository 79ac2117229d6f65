"""Chains: operations in a row, each of which takes the result of the one before."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import STAGE_SEPARATOR


@dataclass(frozen=True)
class Chain:
    """What `km.chain` returns."""

    stages: tuple[str | Operation | Callable[..., Any], ...]


def chain(*stages: str | Operation | Chain | Callable[..., Any]) -> Chain:
    """Operations, their names or plain functions in a row, for `run`, `verify` and `apply`.

    `km.chain(mine, "log10")` is "mine+log10", with the definition that the name needs.
    """
    flat = [s for each in stages for s in (each.stages if isinstance(each, Chain) else [each])]
    for each in flat:
        if not isinstance(each, str) and not callable(each):
            raise KernelmatchError(
                f"{each!r} cannot be a stage; give an operation, its name or a NumPy function"
            )
    if len(flat) < 2:
        raise KernelmatchError(
            'a chain needs two stages or more, as km.chain("hsv", "histogram2d")'
        )
    return Chain(tuple(flat))


def split_stage_names(name: str, is_known: Callable[[str], bool]) -> list[str]:
    """An operation whose own name holds a + wins over the chain."""
    words, names = name.split(STAGE_SEPARATOR), []
    while words:
        count = next(
            (n for n in range(len(words), 1, -1) if is_known(STAGE_SEPARATOR.join(words[:n]))), 1
        )
        names.append(STAGE_SEPARATOR.join(words[:count]))
        words = words[count:]
    return names
