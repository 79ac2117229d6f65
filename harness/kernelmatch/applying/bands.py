"""Inputs read a band of rows at a time, so that a stack or a raster may be larger than memory."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from kernelmatch.core.arrays import Array, FrameList, HostInput
from kernelmatch.core.atomic_write import scratch_prefix
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parallel import map_slices
from kernelmatch.core.progress import Progress
from kernelmatch.formats.convert import as_dtype, as_dtype_unless_widening, as_plane
from kernelmatch.formats.raw_frames import RawFrames
from kernelmatch.formats.source import Source
from kernelmatch.workloads.binding import BoundInput

_READERS = 8


def row_bands(height: int, total_bytes: int, band_bytes: int, halo: int = 0) -> list[slice]:
    """Bands of nearly equal height, within `band_bytes` with their halos if that leaves room."""
    fit = height * band_bytes // total_bytes
    count = 1 if fit >= height else math.ceil(height / max(1, halo, fit - 2 * halo))
    rows = math.ceil(height / count)
    return [slice(start, min(start + rows, height)) for start in range(0, height, rows)]


def read_bands(
    feed: BoundInput, bands: list[slice], scratch: Path | None, progress: Progress
) -> Generator[HostInput, None, None]:
    """The array of a feed that `streams_rows`, for each band."""
    if feed.rule.kind != "stack":
        with closing(feed.first_source.read_bands(0, bands)) as parts:
            yield from map(feed.convert_frame, parts)
        return

    def read(band: slice, some: slice) -> list[Array]:
        return [
            as_dtype_unless_widening(rows_of(band), feed.rule.dtype, source)
            for source, rows_of in frames[some]
        ]

    with ExitStack() as cleanup:
        frames = _seekable_frames(feed, scratch, progress, cleanup)
        step = math.ceil(len(frames) / _READERS)
        for band in bands:
            groups = map_slices(partial(read, band), len(frames), step)
            yield FrameList([frame for some in groups for frame in some])


def _seekable_frames(
    feed: BoundInput, scratch: Path | None, progress: Progress, cleanup: ExitStack
) -> list[tuple[Source, Callable[[slice], Array]]]:
    """Compressed frames are expanded once into a scratch file, not once for every band."""
    frames: list[tuple[Source, Callable[[slice], Array]]] = []
    folder = None
    for number, source in enumerate(feed.sources):
        if source.can_seek_rows and not source.is_colour:
            frames += [
                (source, partial(source.read_band, index)) for index in range(source.frame_count)
            ]
            continue
        try:
            if folder is None:
                if scratch:
                    scratch.mkdir(parents=True, exist_ok=True)
                made = tempfile.TemporaryDirectory(prefix=scratch_prefix(), dir=scratch)
                folder = Path(cleanup.enter_context(made))
            raw = _expand(source, feed, folder / str(number))
        except OSError as error:
            raise KernelmatchError(
                f"cannot expand {source.name} into {scratch or 'the temporary folder'}: "
                f"{error.strerror}; free space there, or choose another place for the result"
            ) from None
        frames += [(source, partial(raw.band, index)) for index in range(raw.count)]
        progress.count_items(number + 1, len(feed.sources), "files expanded")
    return frames


def _expand(source: Source, feed: BoundInput, path: Path) -> RawFrames:
    rows, dtype, height = 0, feed.rule.dtype, source.size[0]
    pieces = (
        part
        for n in range(source.frame_count)
        for part in source.read_bands(n, source.split_rows(height))
    )
    with path.open("wb") as stream:
        for part in pieces if source.can_stream_rows else source.frames():
            stream.write(as_dtype(as_plane(part, source), dtype, source).data)
            rows += len(part)
    return RawFrames(source.name, path, 0, rows // height, source.size, dtype)
