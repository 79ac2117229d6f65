"""What the user asked to run, as plain data."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kernelmatch.base.errors import KernelmatchError
from kernelmatch.model.names import BACKENDS, PRESETS, SCOPES, suggest
from kernelmatch.model.sources import Sources

DEFAULT_TIMEOUT = 120.0

Size = tuple[int, int]


@dataclass(frozen=True)
class Selection:
    """An empty field means the default: usually everything."""

    sources: Sources = field(default_factory=Sources)
    operations: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    implementations: tuple[str, ...] = ()
    inputs: tuple[Any, ...] = ()
    """All paths, or all arrays."""
    sizes: tuple[Size, ...] = ()
    preset: str = "quick"
    datasets: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    device: str | None = None
    scopes: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        require_among("backend", self.backends, BACKENDS)
        require_among("scope", self.scopes, SCOPES)
        require_among("preset", [self.preset], PRESETS)
        if not self.timeout > 0:
            raise KernelmatchError(f"a timeout of {self.timeout} s is no time; give more than 0")
        if self.inputs and self.datasets:
            raise KernelmatchError("--input and --dataset both choose the data; give only one")


def require_among(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    choices = list(known)
    for name in names:
        if name not in choices:
            raise KernelmatchError(f"there is no {kind} {name!r}; {suggest(name, choices)}")


def read_size(size: str | Size) -> Size:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    found = re.fullmatch(r"\s*(\d{1,18})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,18})\s*", text)
    if not found or 0 in (int(found[1]), int(found[2])):
        raise KernelmatchError(f"{size!r} is not a size; write height x width, as in 1080x1920")
    return int(found[1]), int(found[2])
