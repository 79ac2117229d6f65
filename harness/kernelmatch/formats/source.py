"""What every reader gives: a description from the header, and the pixels on demand."""

from __future__ import annotations

import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import FileInfo
from kernelmatch.core.errors import KernelmatchError, install_hint
from kernelmatch.core.text import printable
from kernelmatch.core.units import format_size
from kernelmatch.formats.cell_sizes import CellSizes

MAX_PIXELS = 2_000_000_000
"""In one frame: 44,721 squared, and still within a kernel's 32-bit index."""

ALL = slice(None)
PIECE_PIXELS = 1 << 23


@dataclass(frozen=True)
class Georeference:
    """Where a raster lies, in rasterio's types."""

    crs: Any
    transform: Any
    nodata: float | None
    area_or_point: str | None
    gcps: Any = None
    rpcs: Any = None
    """Control points or a camera model, which place a raster that has no transform."""

    @property
    def has_location(self) -> bool:
        return bool(self.crs or self.transform or self.gcps or self.rpcs)


class Source(ABC):
    """Frames of one size: (H, W) each, or (H, W, 3) in colour. Missing data reads as NaN.

    It keeps no file open, so a stack may have more frames than a process has descriptors.
    """

    DESCRIPTION = (
        *("notes", "size", "frame_count", "is_colour", "is_video", "can_seek_rows", "is_raster"),
        *("bit_depth", "is_reduced_to_8_bits", "is_image", "has_rgb_planes", "looks_like_colour"),
        *("info", "cell_sizes", "georeference", "header", "stored_shape", "row_order"),
        *("written_by", "selector", "scalings", "extra_files", "may_be_rgb", "colour_holes"),
    )
    """What a view of it shares."""

    frame_count = 1
    """Frames. A video's header gives only an estimate."""
    is_colour = False
    is_video = False
    can_seek_rows = False
    """Whether a band of rows costs only its share of the file."""
    is_raster = False
    """Whether GDAL reads it, which gives bands of rows cheaply while the file stays open."""
    bit_depth: int | None = None
    """The bits in a sample of a picture or video."""
    is_reduced_to_8_bits = False
    """Whether the decoder keeps only 8 of them."""
    is_image = True
    """False for an array with too few or too many axes to be frames."""
    has_rgb_planes = False
    """Whether its three frames say that they are red, green and blue."""
    may_be_rgb = False
    """Whether it has three frames and no word on what they are, as most colour FITS files do."""
    looks_like_colour = False
    """Whether an array that was not opened as colour has the shape of a colour picture."""
    info = FileInfo()
    cell_sizes: CellSizes | None = None
    """The size of a raster's cells in each row. `info` has that of the middle row."""
    colour_holes: Callable[[int, slice], Array] | None = None
    """The missing pixels in some rows of a frame, where colours are read without them as NaN."""
    header: Any = None
    """The astropy header, for results to keep."""
    stored_shape: tuple[int, ...] = ()
    """The axes that the header describes."""
    row_order = ""
    """TOP-DOWN or BOTTOM-UP, where the file says."""
    scalings: tuple[tuple[float, float], ...] = ((1, 0),)
    """The scales and offsets that turn stored numbers into values."""
    extra_files: tuple[Path, ...] = ()
    """Other files that it is read from."""
    written_by: str | None = None
    """The file's own account of what wrote it; None where its format has no place for one."""
    selector: str = ""
    """Which of the file's images was asked for."""
    georeference: Georeference | None = None
    size: tuple[int, int]

    def __init__(self, name: str, path: Path | None) -> None:
        self.name = name
        self.path = path
        self.notes: list[str] = []

    @abstractmethod
    def frames(self) -> Iterator[Array]:
        """Each frame in turn. None is overwritten, since the next is read while one is in use."""

    def read_band(self, frame: int, rows: slice) -> Array:
        """Some rows of a frame, where `seeks_rows`."""
        raise TypeError(f"{self.name} can only be read frame by frame")

    @property
    def can_stream_rows(self) -> bool:
        """Whether `bands` does without loading the frame."""
        return self.can_seek_rows or self.is_raster

    def read_bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        """Some rows of a frame for each window in turn."""
        if self.can_seek_rows:
            yield from (self.read_band(frame, rows)[:, columns] for rows in windows)
            return
        whole = next(islice(self.frames(), frame, None))
        yield from (whole[rows, columns] for rows in windows)

    def split_rows(self, height: int) -> list[slice]:
        """Its first rows, in windows that take little memory."""
        step = max(1, PIECE_PIXELS // self.size[1])
        return [slice(start, min(start + step, height)) for start in range(0, height, step)]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of all its values as one array."""
        return (self.frame_count,) * (self.frame_count > 1) + self.size + (3,) * self.is_colour

    def read_all(self) -> Array:
        frames = [np.array(frame) for frame in self.frames()]
        return frames[0] if len(frames) == 1 else np.stack(frames)

    def add_note(self, text: str) -> None:
        if (note := f"{self.name}: {text}") not in self.notes:
            self.notes.append(note)

    def set_size(self, height: int, width: int) -> None:
        self.size = (height, width)
        if height < 1 or width < 1:
            raise KernelmatchError(f"{self.name} has no pixels; give an image")

    def check_frame_size(self) -> None:
        """Before a frame is loaded whole."""
        if math.prod(self.size) > MAX_PIXELS:
            raise KernelmatchError(
                f"{self.name} is {format_size(self.size)} pixels, past the limit of "
                f"{MAX_PIXELS:,} in one frame; cut it into tiles"
            )

    def set_shape(self, shape: tuple[int, ...]) -> None:
        """Take the last two axes as the image and count the others as frames."""
        *leading, height, width = shape
        self.frame_count = math.prod(leading)
        self.set_size(height if self.frame_count else 0, width)

    def describe(self) -> str:
        kind = "colour " if self.is_colour else ""
        if self.is_video:
            return f"a video of {format_size(self.size)}"
        if self.frame_count > 1:
            return f"{self.frame_count} {kind}frames of {format_size(self.size)}"
        return f"one {kind}image of {format_size(self.size)}"


def without_unit_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Drop axes of length 1, the slowest first, but leave two axes."""
    axes = [1, 1, *shape]
    while len(axes) > 2 and 1 in axes:
        axes.remove(1)
    return tuple(axes)


def with_nan(values: Array, missing: Array) -> Array:
    if not missing.any():
        return values
    floats = values.astype(np.promote_types(values.dtype, np.float32))
    floats[missing] = np.nan
    return floats


def mask_to_nan(values: Array) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        return with_nan(np.asarray(values.data), np.ma.getmaskarray(values))
    return values


def damaged_file_error(name: str, cause: object) -> KernelmatchError:
    return KernelmatchError(f"{name} is truncated or damaged ({cause}); copy or export it again")


def no_such_part_error(path: Path, selector: str) -> KernelmatchError:
    return KernelmatchError(f"{path.name} is not FITS and has no such part; drop [{selector}]")


def require_utf8_name(path: Path) -> None:
    """rasterio cannot pass any other name to GDAL, and OpenCV crashes on one."""
    try:
        str(path.absolute()).encode()
    except UnicodeEncodeError:
        raise KernelmatchError(
            f"the name of {printable(str(path.absolute()))} is not UTF-8, which rasters and video "
            "need; rename the file or its folder"
        ) from None


def unequal_pages_error(name: str) -> KernelmatchError:
    return KernelmatchError(
        f"the pages of {name} differ in size or kind; save the one you want alone"
    )


@contextmanager
def explain_decode_errors(name: str) -> Iterator[None]:
    """Decoders raise nearly any type of error on a bad file, so all are put down to the file."""
    try:
        yield
    except (KernelmatchError, MemoryError):
        raise
    except Exception as error:
        cause = error.__cause__ or error
        raise damaged_file_error(name, str(cause).strip() or type(cause).__name__) from None


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional library, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise KernelmatchError(
            f"{purpose} needs the {extra} extra ({error}); {install_hint(extra)}"
        ) from None
