"""A result, with what a writer needs to know about it."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.base.arrays import Array
from kernelmatch.formats.source import Source
from kernelmatch.model.definitions import Operation


@dataclass(frozen=True)
class Result:
    values: Array
    operation: Operation
    source: Source
    """The input whose header or grid the result keeps."""
    history: str
    """How it was made."""
    notes: list[str]
    """Writers add to these."""

    @property
    def on_source_grid(self) -> bool:
        """Whether its pixels lie where the source's do; a histogram's do not."""
        return self.source.size in (self.values.shape[-2:], self.values.shape[:2])

    @property
    def is_rgb(self) -> bool:
        return self.values.shape == (*self.source.size, 3)

    @property
    def planes(self) -> Array:
        """As (N, H, W)."""
        values = self.values.transpose(2, 0, 1) if self.is_rgb else self.values
        values = values.view("u1") if values.dtype == bool else values
        return values.reshape(-1, *(1, 1, *values.shape)[-2:])
