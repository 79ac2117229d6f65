"""PNG, JPEG, TIFF, WebP, GIF and BMP, through Pillow."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, TiffImagePlugin

from kernelmatch.core.arrays import Array
from kernelmatch.formats.source import Source, explain_decode_errors, unequal_pages_error

FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP")
GREY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
QUARTER_TURNS = (5, 6, 7, 8)
PNG_DEPTH_OFFSET = 24
GEO_TAGS = (33550, 33922, 34264, 34735, 42112, 42113)
"""Pixel scale, tie points, transform, keys, and GDAL's metadata and nodata."""
SUBFILE_TYPE, MASK, OVERVIEW_OR_MASK = 254, 0b100, 0b101


@contextmanager
def _opened(path: Path, every_tag: bool = False) -> Iterator[Any]:
    # Pillow's own limit is below the size of real mosaics; `Source.set_size` applies ours.
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings(), path.open("rb") as stream:
            warnings.simplefilter("ignore")
            if every_tag:
                warnings.filterwarnings("error", "Truncated File Read|Corrupt EXIF")
            with Image.open(stream, formats=FORMATS) as image:
                yield image
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def is_plain_tiff(path: Path) -> bool:
    """Whether a TIFF has no georeferencing or mask, and has samples that Pillow reads rightly."""
    sidecars = [path.with_suffix(s) for s in (".tfw", ".TFW", ".tifw", ".wld")]
    sidecars += [path.with_name(path.name + suffix) for suffix in (".aux.xml", ".msk")]
    if any(each.exists() for each in sidecars):
        return False
    try:
        with _opened(path, every_tag=True) as image:
            tags = image.tag_v2
            deep = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8
            planar = tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
            several = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) > 1
            if any(tag in tags for tag in GEO_TAGS) or (deep and planar and several):
                return False
            pages: Iterator[Any] = ImageSequence.Iterator(image)
            return not any(page.tag_v2.get(SUBFILE_TYPE, 0) & MASK for page in pages)
    except (OSError, ValueError, SyntaxError, Warning):
        return False


class PictureSource(Source):
    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path)
        self._path = path
        with explain_decode_errors(name), _opened(path) as image:
            self._pages = self._pages_of(image)
            image.seek(self._pages[0])
            self.set_size(image.height, image.width)
            self.is_colour = image.mode not in GREY_MODES
            self.bit_depth = self._depth(image)
            self.is_reduced_to_8_bits = self.is_colour and self.bit_depth > 8
            self._describe(image)
            self.frame_count = len(self._pages)
            self.is_video = self.frame_count > 1 and image.format != "TIFF"

    def _depth(self, image: Any) -> int:
        if image.format == "TIFF":
            return int(max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))))
        if image.format != "PNG":
            return 8
        with self._path.open("rb") as stream:
            return stream.read(PNG_DEPTH_OFFSET + 1)[-1]

    def _describe(self, image: Any) -> None:
        # The base class's method: a PNG's own would decode every pixel in search of a late tag.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        self.turned = orientation in range(2, 9)
        if image.format == "TIFF":
            tags = image.tag_v2
            self.written_by = str(tags.get(TiffImagePlugin.SOFTWARE, ""))
            self.size = tags[TiffImagePlugin.IMAGELENGTH], tags[TiffImagePlugin.IMAGEWIDTH]
        if orientation in QUARTER_TURNS:
            self.size = self.size[::-1]
        remarks = {
            "turned upright, as its EXIF orientation says": self.turned,
            "alpha dropped": image.has_transparency_data,
            "CMYK converted to RGB without a colour profile": image.mode == "CMYK",
            "16-bit colour scaled to 8 bits": self.is_reduced_to_8_bits,
        }
        self.notes += [f"{self.name}: {remark}" for remark, holds in remarks.items() if holds]

    def _pages_of(self, image: Any) -> list[int]:
        if image.format == "MPO":  # A camera's JPEG, whose other pictures are thumbnails.
            return [0]
        if image.format != "TIFF":
            return list(range(getattr(image, "n_frames", 1)))
        pages = {}
        for page in range(image.n_frames):
            image.seek(page)
            if not image.tag_v2.get(SUBFILE_TYPE, 0) & OVERVIEW_OR_MASK:
                pages[page] = image.size, image.mode
        if len(set(pages.values())) > 1:
            raise unequal_pages_error(self.name)
        return list(pages) or [0]  # A file of overviews has nothing else.

    def frames(self) -> Iterator[Array]:
        with explain_decode_errors(self.name), _opened(self._path) as image:
            for page in self._pages:
                image.seek(page)
                yield self._pixels(image)

    def _pixels(self, image: Any) -> Array:
        swapped = _swapped_twice(image)
        image.load()
        upright = ImageOps.exif_transpose(image) if self.turned else image
        if self.is_colour:
            return np.asarray(upright if upright.mode == "RGB" else upright.convert("RGB"))
        grey = upright.mode in GREY_MODES and upright.mode not in ("1", "LA")
        values = np.asarray(upright if grey else upright.convert("L"))
        if image.format == "TIFF":
            return _as_declared(values, image.tag_v2, swapped)
        return values.astype(np.uint16) if image.mode == "I" else values


def _swapped_twice(image: Any) -> bool:
    """libtiff hands over native bytes, which Pillow still unpacks as big-endian in these modes."""
    if image.format != "TIFF" or not image.tile or image.tile[0][0] != "libtiff":
        return False
    return bool(image.tile[0][3][0] in ("F;32BF", "I;32BS", "I;16BS")) and np.little_endian


def _as_declared(values: Array, tags: Any, swapped: bool) -> Array:
    """Pillow has no unsigned 32-bit or signed 8-bit mode, and widens signed 16 bits."""
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))[0]
    kind = {1: "u", 2: "i", 3: "f"}[tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0]]
    if bits in (8, 16, 32):
        values = values.astype(f"{kind}{bits // 8}", copy=False)
    return values.byteswap() if swapped else values
