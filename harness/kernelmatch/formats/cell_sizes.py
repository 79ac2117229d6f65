"""The size of a raster's cells in each of its rows."""

from dataclasses import dataclass

import numpy as np

from kernelmatch.core.arrays import Array


@dataclass(frozen=True)
class CellSizes:
    """The signed width and height of cells on the ground, as they change down a raster."""

    rows: Array
    """Increasing distances from the top edge, in rows."""
    dx: Array
    dy: Array
    note: str = ""
    """What was assumed."""
    problem: str = ""
    """Why no width and height for each row can describe the cells."""

    def at_rows(self, rows: Array | float) -> Array:
        """dx and dy, along a new last axis."""
        return np.stack([np.interp(rows, self.rows, size) for size in (self.dx, self.dy)], axis=-1)

    def error_within(self, band: slice) -> float:
        """How far the size at the band's middle is from that in any of its rows, as a fraction."""
        sizes = self.at_rows(np.arange(band.start, band.stop) + 0.5)
        return float(np.abs(self.at_rows((band.start + band.stop) / 2) / sizes - 1).max())
