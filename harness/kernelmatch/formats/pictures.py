"""Reads PNG, JPEG, TIFF, WebP, GIF and BMP through Pillow."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, TiffImagePlugin

from kernelmatch.core.arrays import Array
from kernelmatch.formats.errors import explain_decode_errors, unequal_pages_error
from kernelmatch.formats.source import Source

_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP")
_GREY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_QUARTER_TURNS = (5, 6, 7, 8)  # These EXIF orientations swap the height and the width.
_PNG_DEPTH_OFFSET = 24
# These TIFF tags are the pixel scale, tie points, transform, keys, and GDAL's metadata and nodata.
_GEO_TAGS = (33550, 33922, 34264, 34735, 42112, 42113)
# The bits of this TIFF tag say what a page is.
_SUBFILE_TYPE_TAG, _OVERVIEW_BIT, _MASK_BIT = 254, 0b001, 0b100


@contextmanager
def _open_image(path: Path, strict_tags: bool = False) -> Iterator[Any]:
    # Pillow's own limit is below the size of real mosaics. `check_frame_size` applies ours.
    previous_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings(), path.open("rb") as stream:
            warnings.simplefilter("ignore")
            if strict_tags:
                warnings.filterwarnings("error", "Truncated File Read|Corrupt EXIF")
            with Image.open(stream, formats=_FORMATS) as image:
                yield image
    finally:
        Image.MAX_IMAGE_PIXELS = previous_limit


def is_plain_tiff(path: Path) -> bool:
    """Return whether a TIFF has no georeferencing or mask, and Pillow can read its samples."""
    sidecars = [path.with_suffix(suffix) for suffix in (".tfw", ".TFW", ".tifw", ".wld")]
    sidecars += [path.with_name(path.name + suffix) for suffix in (".aux.xml", ".msk")]
    if any(sidecar.exists() for sidecar in sidecars):
        return False
    try:
        with _open_image(path, strict_tags=True) as image:
            tags = image.tag_v2
            is_deep = _tiff_bit_depth(tags) > 8
            is_planar = tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2
            has_channels = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) > 1
            if any(tag in tags for tag in _GEO_TAGS) or (is_deep and is_planar and has_channels):
                return False
            pages: Iterator[Any] = ImageSequence.Iterator(image)
            return not any(page.tag_v2.get(_SUBFILE_TYPE_TAG, 0) & _MASK_BIT for page in pages)
    except (OSError, ValueError, SyntaxError, Warning):
        return False


class PictureSource(Source):
    """A picture that Pillow reads. TIFF pages are frames, and an animation is a video."""

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path)
        self._path = path
        with explain_decode_errors(name), _open_image(path) as image:
            self._pages = self._find_pages(image)
            image.seek(self._pages[0])
            self.set_size(image.height, image.width)
            self.is_colour = image.mode not in _GREY_MODES
            self.bit_depth = self._read_bit_depth(image)
            self.is_reduced_to_8_bits = self.is_colour and self.bit_depth > 8
            self._read_metadata(image)
            self.frame_count = len(self._pages)
            self.is_video = self.frame_count > 1 and image.format != "TIFF"

    def _read_bit_depth(self, image: Any) -> int:
        if image.format == "TIFF":
            return _tiff_bit_depth(image.tag_v2)
        if image.format != "PNG":
            return 8
        with self._path.open("rb") as stream:
            return stream.read(_PNG_DEPTH_OFFSET + 1)[-1]

    def _read_metadata(self, image: Any) -> None:
        # A PNG's own `getexif` would decode every pixel in search of a late tag.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        self.needs_turning = orientation in range(2, 9)
        if image.format == "TIFF":
            tags = image.tag_v2
            self.written_by = str(tags.get(TiffImagePlugin.SOFTWARE, ""))
            self.size = tags[TiffImagePlugin.IMAGELENGTH], tags[TiffImagePlugin.IMAGEWIDTH]
        if orientation in _QUARTER_TURNS:
            self.size = self.size[::-1]
        if self.needs_turning:
            self.add_note("turned upright, as its EXIF orientation says")
        if image.has_transparency_data:
            self.add_note("alpha dropped")
        if image.mode == "CMYK":
            self.add_note("CMYK converted to RGB without a colour profile")
        if self.is_reduced_to_8_bits:
            self.add_note("16-bit colour scaled to 8 bits")

    def _find_pages(self, image: Any) -> list[int]:
        """Return the indices of the pages that are frames, and not thumbnails or masks."""
        if image.format == "MPO":  # In this kind of JPEG, the other pictures are thumbnails.
            return [0]
        if image.format != "TIFF":
            return list(range(getattr(image, "n_frames", 1)))
        pages = {}
        for page in range(image.n_frames):
            image.seek(page)
            if not image.tag_v2.get(_SUBFILE_TYPE_TAG, 0) & (_OVERVIEW_BIT | _MASK_BIT):
                pages[page] = image.size, image.mode
        if len(set(pages.values())) > 1:
            raise unequal_pages_error(self.name)
        return list(pages) or [0]  # A file of overviews has nothing else.

    def frames(self) -> Iterator[Array]:
        with explain_decode_errors(self.name), _open_image(self._path) as image:
            for page in self._pages:
                image.seek(page)
                yield self._read_pixels(image)

    def _read_pixels(self, image: Any) -> Array:
        is_byte_swapped = _is_byte_swapped(image)
        image.load()
        upright = ImageOps.exif_transpose(image) if self.needs_turning else image
        if self.is_colour:
            return np.asarray(upright if upright.mode == "RGB" else upright.convert("RGB"))
        is_plain_grey = upright.mode in _GREY_MODES and upright.mode not in ("1", "LA")
        values = np.asarray(upright if is_plain_grey else upright.convert("L"))
        if image.format == "TIFF":
            return _to_declared_dtype(values, image.tag_v2, is_byte_swapped)
        return values.astype(np.uint16) if image.mode == "I" else values


def _tiff_bit_depth(tags: Any) -> int:
    return int(max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))))


def _is_byte_swapped(image: Any) -> bool:
    """Return whether Pillow will unpack as big-endian the bytes that libtiff has made native."""
    if image.format != "TIFF" or not image.tile or image.tile[0][0] != "libtiff":
        return False
    return bool(image.tile[0][3][0] in ("F;32BF", "I;32BS", "I;16BS")) and np.little_endian


def _to_declared_dtype(values: Array, tags: Any, is_byte_swapped: bool) -> Array:
    """Restore the TIFF's own dtype. Pillow has no uint32 or int8, and widens int16."""
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))[0]
    kind = {1: "u", 2: "i", 3: "f"}[tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0]]
    if bits in (8, 16, 32):
        values = values.astype(f"{kind}{bits // 8}", copy=False)
    return values.byteswap() if is_byte_swapped else values
