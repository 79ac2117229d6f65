"""The size of a raster's cells on the ground, which may change from row to row."""

from dataclasses import dataclass

import numpy as np

from kernelmatch.core.arrays import Array


@dataclass(frozen=True)
class CellSizes:
    """The signed width `dx` and height `dy` of the cells, sampled at some rows."""

    rows: Array
    """The positions of the samples, as increasing distances in rows from the top edge."""
    dx: Array
    dy: Array
    note: str = ""
    """What had to be assumed, for the user to read."""
    problem: str = ""
    """If set, it says why one width and height for each row cannot describe the cells."""

    def at_rows(self, rows: Array | float) -> Array:
        """Interpolate dx and dy at these rows, and return them along a new last axis."""
        return np.stack([np.interp(rows, self.rows, size) for size in (self.dx, self.dy)], axis=-1)

    def error_within(self, band: slice) -> float:
        """Return the largest relative error from using the middle row's size for a whole band."""
        middle_size = self.at_rows((band.start + band.stop) / 2)
        true_sizes = self.at_rows(np.arange(band.start, band.stop) + 0.5)
        return float(np.abs(middle_size / true_sizes - 1).max())
