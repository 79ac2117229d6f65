"""Read an input a band of rows at a time, so that a stack or a raster may exceed memory."""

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

_READER_THREADS = 8

_RowReader = Callable[[slice], Array]


def row_bands(height: int, total_bytes: int, band_bytes: int, halo: int = 0) -> list[slice]:
    """Return bands of nearly equal height that, if possible, fit `band_bytes` with their halos."""
    rows_that_fit = height * band_bytes // total_bytes
    if rows_that_fit >= height:
        return [slice(0, height)]
    band_count = math.ceil(height / max(1, halo, rows_that_fit - 2 * halo))
    rows = math.ceil(height / band_count)
    return [slice(start, min(start + rows, height)) for start in range(0, height, rows)]


def read_bands(
    bound: BoundInput, bands: list[slice], scratch_folder: Path | None, progress: Progress
) -> Generator[HostInput, None, None]:
    """Yield each band of an input that `can_stream_rows`. A stack's band covers every frame."""
    if bound.rule.kind != "stack":
        with closing(bound.first_source.read_bands(0, bands)) as parts:
            yield from map(bound.convert_frame, parts)
        return

    def read(band: slice, frame_range: slice) -> list[Array]:
        return [
            as_dtype_unless_widening(read_rows(band), bound.rule.dtype, source)
            for source, read_rows in frames[frame_range]
        ]

    with ExitStack() as cleanup:
        frames = _seekable_frames(bound, scratch_folder, progress, cleanup)
        frames_per_thread = math.ceil(len(frames) / _READER_THREADS)
        for band in bands:
            groups = map_slices(partial(read, band), len(frames), frames_per_thread)
            yield FrameList([frame for group in groups for frame in group])


def _seekable_frames(
    bound: BoundInput, scratch_folder: Path | None, progress: Progress, cleanup: ExitStack
) -> list[tuple[Source, _RowReader]]:
    """Return each frame's source, and a function that reads any of its rows.

    A compressed file is expanded once into a scratch file, so that it is not decoded for each band.
    """
    frames: list[tuple[Source, _RowReader]] = []
    folder = None
    for number, source in enumerate(bound.sources):
        if source.can_seek_rows and not source.is_colour:
            frames += [(source, partial(source.read_band, n)) for n in range(source.frame_count)]
            continue
        try:
            folder = folder or _temporary_folder(scratch_folder, cleanup)
            raw = _expand(source, bound, folder / str(number))
        except OSError as error:
            raise KernelmatchError(
                f"cannot expand {source.name} into {scratch_folder or 'the temporary folder'}: "
                f"{error.strerror}; free space there, or choose another place for the result"
            ) from None
        frames += [(source, partial(raw.read_band, n)) for n in range(raw.frame_count)]
        progress.count_items(number + 1, len(bound.sources), "files expanded")
    return frames


def _temporary_folder(parent: Path | None, cleanup: ExitStack) -> Path:
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    folder = tempfile.TemporaryDirectory(prefix=scratch_prefix(), dir=parent)
    return Path(cleanup.enter_context(folder))


def _expand(source: Source, bound: BoundInput, path: Path) -> RawFrames:
    """Decode the source into a raw file in the input's dtype, a few rows at a time if possible."""
    rows, dtype, height = 0, bound.rule.dtype, source.size[0]
    bands = (
        band
        for frame in range(source.frame_count)
        for band in source.read_bands(frame, source.split_rows(height))
    )
    with path.open("wb") as file:
        for part in bands if source.can_stream_rows else source.frames():
            file.write(as_dtype(as_plane(part, source), dtype, source).data)
            rows += len(part)
    return RawFrames(source.name, path, 0, rows // height, source.size, dtype)
