"""Carrying the inputs' holes into an integer or bool result, which has no NaN to show them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.formats.source import Source
from kernelmatch.formats.writable_result import WritableResult


def has_unmarked_holes(result: WritableResult) -> bool:
    """Whether the inputs have holes that the result's own values do not mark."""
    is_unmarked = result.values.dtype.kind in "biu" and result.nodata is None
    return is_unmarked and result.on_source_grid and any(h.any() for _, h in input_holes(result))


def input_holes(result: WritableResult) -> Iterator[tuple[int, Array]]:
    """The holes from the top down, as `Result.bands` gives the values.

    Each part has a plane for each of the result's, or one for them all. The inputs are read again,
    which costs only the results that need it.
    """
    height, width = size = result.source.size
    # A video has no holes, and its count of frames is only an estimate.
    inputs = [[s for s in group if s.size == size and not s.is_video] for group in result.inputs]
    in_pieces = result.is_streamed and all(s.can_stream_rows for sources in inputs for s in sources)
    for rows in result.source.split_rows(height) if in_pieces else [slice(0, height)]:
        holes = np.zeros((1, rows.stop - rows.start, width), bool)
        for sources in inputs:
            planes = (plane for source in sources for plane in _holes_in(source, rows))
            if copies := _planes_for_each(result, sources):
                holes = holes | np.repeat(np.stack(list(planes)), copies, axis=0)
            else:
                for plane in planes:
                    holes |= plane
        yield rows.start, holes


def with_nodata(result: WritableResult) -> WritableResult:
    """The result with a value in its holes that no valid cell has. It may need a wider dtype."""
    planes = result.planes
    holes = np.concatenate([part for _, part in input_holes(result)], axis=1)
    holes = np.broadcast_to(holes, planes.shape)
    nodata = _unused_value(planes[~holes])
    fits = nodata >= np.iinfo(planes.dtype).min
    marked = planes.astype(planes.dtype if fits else f"i{2 * planes.itemsize}")
    marked[holes] = nodata
    return replace(result, values=result.from_planes(marked), nodata=nodata)


def _unused_value(valid: Array) -> int:
    """The lowest signed or highest unsigned value, or another; below the range if all are used."""
    # GDAL keeps nodata as a float64, which cannot hold the ends of the 64-bit ranges.
    limits = np.iinfo(f"{valid.dtype.kind}{min(valid.itemsize, 4)}")
    usual = limits.min if limits.min else limits.max
    if not (valid == usual).any():
        return usual
    taken = np.unique(valid)
    candidates = np.arange(limits.min, min(limits.min + taken.size, limits.max) + 1)
    free = candidates[~np.isin(candidates, taken)]
    return int(free[0]) if free.size else limits.min - 1


def _planes_for_each(result: WritableResult, sources: Sequence[Source]) -> int:
    """How many of the result's planes belong to each of an input's; 0 if they do not pair off."""
    count = sum(s.frame_count * (3 if s.is_colour and not s.colour_holes else 1) for s in sources)
    leading = result.plane_axes
    is_paired = count > 1 and count in (math.prod(leading), *leading[:1])
    return math.prod(leading) // count if is_paired else 0


def _holes_in(source: Source, rows: slice) -> Iterator[Array]:
    """For each band of each frame."""
    if source.colour_holes:
        yield from (source.colour_holes(frame, rows) for frame in range(source.frame_count))
        return
    if rows.stop - rows.start == source.size[0]:
        parts = source.frames()
    else:
        parts = (
            part for frame in range(source.frame_count) for part in source.read_bands(frame, [rows])
        )
    for part in parts:
        yield from np.moveaxis(np.isnan(part), -1, 0) if source.is_colour else [np.isnan(part)]
