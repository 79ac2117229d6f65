"""Carries the inputs' holes into an integer or bool result, which has no NaN to show them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.formats.source import Source
from kernelmatch.formats.writable_result import WritableResult


def has_unmarked_holes(result: WritableResult) -> bool:
    """Return whether the inputs have holes that the result's own values do not mark."""
    can_mark_holes = result.values.dtype.kind not in "biu" or result.nodata is not None
    if can_mark_holes or not result.on_source_grid:
        return False
    return any(holes.any() for _, holes in input_holes(result))


def input_holes(result: WritableResult) -> Iterator[tuple[int, Array]]:
    """Yield the inputs' holes in bands from the top down, each with the index of its first row.

    A band has a plane for each of the result's planes, or one for them all. The inputs are read
    again, so that only the results that need this pay for it.
    """
    height, width = size = result.source.size
    # A video has no holes, and its count of frames is only an estimate.
    inputs = [
        [source for source in sources if source.size == size and not source.is_video]
        for sources in result.inputs
    ]
    can_stream = all(source.can_stream_rows for sources in inputs for source in sources)
    bands = [slice(0, height)]
    if result.is_streamed and can_stream:
        bands = result.source.split_rows(height)
    for rows in bands:
        holes = np.zeros((1, rows.stop - rows.start, width), bool)
        for sources in inputs:
            planes = (plane for source in sources for plane in _hole_planes(source, rows))
            if repeats := _result_planes_per_input_plane(result, sources):
                holes = holes | np.repeat(np.stack(list(planes)), repeats, axis=0)
            else:
                for plane in planes:
                    holes |= plane
        yield rows.start, holes


def all_input_holes(result: WritableResult) -> Array:
    """Return the bands of `input_holes` as one array."""
    return np.concatenate([holes for _, holes in input_holes(result)], axis=1)


def with_nodata(result: WritableResult) -> WritableResult:
    """Fill the result's holes with a value that no valid cell has, in a wider dtype if need be."""
    planes = result.planes
    holes = np.broadcast_to(all_input_holes(result), planes.shape)
    nodata = _unused_value(planes[~holes])
    is_in_range = nodata >= np.iinfo(planes.dtype).min
    marked = planes.astype(planes.dtype if is_in_range else f"i{2 * planes.itemsize}")
    marked[holes] = nodata
    return replace(result, values=result.from_planes(marked), nodata=nodata)


def _unused_value(valid: Array) -> int:
    """Return a value that is not in the array. It is below the dtype's range if all are taken."""
    # GDAL keeps nodata as a float64, which cannot hold the ends of the 64-bit ranges.
    limits = np.iinfo(f"{valid.dtype.kind}{min(valid.itemsize, 4)}")
    customary = limits.max if valid.dtype.kind == "u" else limits.min
    if not (valid == customary).any():
        return customary
    taken = np.unique(valid)
    candidates = np.arange(limits.min, min(limits.min + taken.size, limits.max) + 1)
    unused = candidates[~np.isin(candidates, taken)]
    return int(unused[0]) if unused.size else limits.min - 1


def _result_planes_per_input_plane(result: WritableResult, sources: Sequence[Source]) -> int:
    """Return 0 if the input's planes do not correspond to the result's."""
    input_planes = sum(
        source.frame_count * (3 if source.is_colour and not source.colour_holes else 1)
        for source in sources
    )
    result_planes = math.prod(result.plane_axes)
    is_paired = input_planes > 1 and input_planes in (result_planes, *result.plane_axes[:1])
    return result_planes // input_planes if is_paired else 0


def _hole_planes(source: Source, rows: slice) -> Iterator[Array]:
    """Yield the holes in these rows, for each channel of each frame."""
    frame_indices = range(source.frame_count)
    if source.colour_holes:
        yield from (source.colour_holes(index, rows) for index in frame_indices)
        return
    if rows.stop - rows.start == source.size[0]:
        bands = source.frames()
    else:
        bands = (band for index in frame_indices for band in source.read_bands(index, [rows]))
    for band in bands:
        if source.is_colour:
            yield from np.moveaxis(np.isnan(band), -1, 0)
        else:
            yield np.isnan(band)
