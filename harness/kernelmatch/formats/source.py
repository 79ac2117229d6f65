"""`Source`, the interface of every reader: a description from the header, and pixels on demand."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import FileInfo
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.units import format_size
from kernelmatch.formats.cell_sizes import CellSizes

MAX_PIXELS = 2_000_000_000
"""The limit for a frame that is loaded whole, which keeps it within a kernel's 32-bit index."""
PIECE_PIXELS = 1 << 23
"""The size of the bands that `Source.split_rows` makes."""
ALL = slice(None)


@dataclass(frozen=True)
class Georeference:
    """Where a raster lies on the globe, in rasterio's types, and its nodata value."""

    crs: Any = None
    transform: Any = None
    nodata: float | None = None
    area_or_point: str | None = None
    gcps: Any = None
    """Ground control points, which locate a raster that has no transform."""
    rpcs: Any = None
    """A camera model, which does the same."""

    @property
    def has_location(self) -> bool:
        return bool(self.crs or self.transform or self.gcps or self.rpcs)


class Source(ABC):
    """A file or an array, seen as frames of one size. Missing data reads as NaN.

    Each frame is (H, W), or (H, W, 3) in colour. A source keeps no file open, so a stack may have
    more frames than a process has file descriptors.

    A reader overrides those of the attributes below that apply to its format. A `SourceView`
    copies all that are annotated here.
    """

    size: tuple[int, int]
    """The height and width of a frame."""
    frame_count: int = 1
    """The number of frames. A video's header gives only an estimate."""
    notes: list[str]
    """What the user should know about how it was read."""
    selector: str = ""
    """Which of the file's images was asked for, such as "SCI,2" in file.fits[SCI,2]."""
    extra_files: tuple[Path, ...] = ()
    """The other files that it is read from, such as the tiles of a mosaic."""
    written_by: str | None = None
    """The software that the file names as its writer, or None if its format cannot name one."""
    info: FileInfo = FileInfo()

    is_image: bool = True
    """It is False for an array with too few or too many axes to be frames."""
    is_video: bool = False
    is_raster: bool = False
    """Whether GDAL reads it, which gives bands of rows cheaply while the file stays open."""
    can_seek_rows: bool = False
    """Whether `read_band` works, and reads only that band's part of the file."""

    is_colour: bool = False
    has_rgb_planes: bool = False
    """Whether it has three frames that are labelled as red, green and blue."""
    may_be_rgb: bool = False
    """Whether it has three unlabelled frames, as most colour FITS files do."""
    looks_like_colour: bool = False
    """Whether it is an array with the shape of a colour picture, however it was opened."""
    colour_holes: Callable[[int, slice], Array] | None = None
    """If colours are read without NaN, this gives the missing pixels in some rows of a frame."""
    bit_depth: int | None = None
    """The bits in a sample of a picture or video."""
    is_reduced_to_8_bits: bool = False
    """Whether the decoder drops the other bits of each sample."""

    header: Any = None
    """A FITS file's astropy header, which results keep."""
    stored_shape: tuple[int, ...] = ()
    """The shape in that header, with any axes of length 1."""
    row_order: str = ""
    """TOP-DOWN or BOTTOM-UP, if a FITS file says."""

    georeference: Georeference | None = None
    cell_sizes: CellSizes | None = None
    """The size of a raster's cells in each row. `info` has that of the middle row."""
    scalings: tuple[tuple[float, float], ...] = ((1, 0),)
    """The pairs of a scale and an offset that turn a raster's stored numbers into values."""

    def __init__(self, name: str, path: Path | None) -> None:
        self.name = name
        self.path = path
        self.notes = []

    @abstractmethod
    def frames(self) -> Iterator[Array]:
        """Yield each frame in memory of its own, since the next is read while one is in use."""

    def read_band(self, frame: int, rows: slice) -> Array:
        """Return some rows of a frame. It needs `can_seek_rows`."""
        raise TypeError(f"{self.name} can only be read frame by frame")

    @property
    def can_stream_rows(self) -> bool:
        """Whether `read_bands` works without loading the whole frame."""
        return self.can_seek_rows or self.is_raster

    def read_bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        """Yield a frame's rows for each of the windows in turn."""
        if self.can_seek_rows:
            yield from (self.read_band(frame, rows)[:, columns] for rows in windows)
            return
        pixels = next(islice(self.frames(), frame, None))
        yield from (pixels[rows, columns] for rows in windows)

    def split_rows(self, height: int) -> list[slice]:
        """Split the first `height` rows into bands that take little memory."""
        step = max(1, PIECE_PIXELS // self.size[1])
        return [slice(start, min(start + step, height)) for start in range(0, height, step)]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array that `read_all` returns."""
        frame_shape = (*self.size, 3) if self.is_colour else self.size
        return (self.frame_count, *frame_shape) if self.frame_count > 1 else frame_shape

    def read_all(self) -> Array:
        frames = [np.array(frame) for frame in self.frames()]
        return frames[0] if len(frames) == 1 else np.stack(frames)

    def add_note(self, text: str) -> None:
        """Add a note that starts with the source's name, unless it is already there."""
        note = f"{self.name}: {text}"
        if note not in self.notes:
            self.notes.append(note)

    def set_size(self, height: int, width: int) -> None:
        self.size = (height, width)
        if height < 1 or width < 1:
            raise KernelmatchError(f"{self.name} has no pixels; give an image")

    def set_shape(self, shape: tuple[int, ...]) -> None:
        """Take the last two axes as the image, and count the others as frames."""
        *leading, height, width = shape
        self.frame_count = math.prod(leading)
        self.set_size(height if self.frame_count else 0, width)

    def check_frame_size(self) -> None:
        """Raise if a frame is too large to be loaded whole."""
        if math.prod(self.size) > MAX_PIXELS:
            raise KernelmatchError(
                f"{self.name} is {format_size(self.size)} pixels, past the limit of "
                f"{MAX_PIXELS:,} in one frame; cut it into tiles"
            )

    def describe(self) -> str:
        """Return words such as "3 colour frames of 1080x1920", for messages."""
        kind = "colour " if self.is_colour else ""
        if self.is_video:
            return f"a video of {format_size(self.size)}"
        if self.frame_count > 1:
            return f"{self.frame_count} {kind}frames of {format_size(self.size)}"
        return f"one {kind}image of {format_size(self.size)}"


def without_unit_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Drop axes of length 1, the slowest first, but leave at least two axes."""
    axes = [1, 1, *shape]
    while len(axes) > 2 and 1 in axes:
        axes.remove(1)
    return tuple(axes)


def with_nan(values: Array, missing: Array) -> Array:
    """Return a float copy with NaN where `missing` is true, or `values` itself if none is."""
    if not missing.any():
        return values
    floats = values.astype(np.promote_types(values.dtype, np.float32))
    floats[missing] = np.nan
    return floats


def mask_to_nan(values: Array) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        return with_nan(np.asarray(values.data), np.ma.getmaskarray(values))
    return values
