"""`km.chain`, which joins operations so that each takes the result of the one before."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import STAGE_SEPARATOR


@dataclass(frozen=True)
class Chain:
    """The stages that `km.chain` was given. The catalog composes them into one operation."""

    stages: tuple[str | Operation | Callable[..., Any], ...]


def chain(*stages: str | Operation | Chain | Callable[..., Any]) -> Chain:
    """Join operations, their names or plain functions, for `run`, `verify` and `apply`.

    `km.chain(mine, "log10")` means "mine+log10", and also supplies the definition of `mine`.
    """
    flat: list[str | Operation | Callable[..., Any]] = []
    for stage in stages:
        if isinstance(stage, Chain):
            flat += stage.stages
        elif isinstance(stage, str) or callable(stage):
            flat.append(stage)
        else:
            raise KernelmatchError(
                f"{stage!r} cannot be a stage; give an operation, its name or a NumPy function"
            )
    if len(flat) < 2:
        raise KernelmatchError(
            'a chain needs two stages or more, as km.chain("hsv", "histogram2d")'
        )
    return Chain(tuple(flat))


def split_stage_names(name: str, is_known: Callable[[str], bool]) -> list[str]:
    """Split a chain's name at each +, except inside the name of a known operation."""
    words, names = name.split(STAGE_SEPARATOR), []
    while words:
        count = len(words)
        while count > 1 and not is_known(STAGE_SEPARATOR.join(words[:count])):
            count -= 1
        names.append(STAGE_SEPARATOR.join(words[:count]))
        words = words[count:]
    return names
