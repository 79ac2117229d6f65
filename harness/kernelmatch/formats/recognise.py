"""Picks the reader for a file. The file's content decides the format, not its suffix.

Readers that need astropy, Pillow or OpenCV are imported on first use, since those are slow to load.
"""

import re
from importlib.util import find_spec
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError, install_hint
from kernelmatch.core.shape_rule import ArrayKind
from kernelmatch.formats import ascii_grid, gdal
from kernelmatch.formats.errors import explain_decode_errors, no_such_part_error
from kernelmatch.formats.ndarrays import NpySource
from kernelmatch.formats.rasters import RasterSource
from kernelmatch.formats.raw_frames import BZIP2_MAGIC, GZIP_MAGIC, open_decompressed
from kernelmatch.formats.source import Source
from kernelmatch.formats.unsupported_formats import (
    UNSUPPORTED_SIGNATURES,
    detect_unsupported_tiff,
    is_unsupported,
    unsupported_format_error,
)

# Each pattern matches a file's first bytes, and the first that matches wins.
_SIGNATURES = {
    **UNSUPPORTED_SIGNATURES,
    "fits": rb"SIMPLE\s*=",
    "npy": rb"\x93NUMPY",
    "tiff": rb"II[*+]\x00|MM\x00[*+]",
    "jpeg": rb"\xff\xd8\xff",
    "picture": rb"\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\x00{4}",
    "video": rb"\x1a\x45\xdf\xa3|RIFF....AVI |....(ftyp(?!hei|mif1|avif)|moov|mdat|wide)"
    rb"|\x00\x00\x01[\xba\xb3]|OggS|FLV\x01|\x30\x26\xb2\x75|(G.{187}){3}|(....G.{187}){3}",
    "grid": rb"(?i)(\xef\xbb\xbf)?\s*(ncols|nrows|[xy]llc(orner|enter)|cellsize)\s",
}
READABLE_FORMATS = "FITS, PNG, JPEG, TIFF, WebP, GIF, BMP, a raster that GDAL reads, .npy or video"


class UnknownFormatError(KernelmatchError):
    """No reader knows the file's format. In a folder, such a file is left out."""


def detect_format(path: Path) -> str | None:
    """Return the name of the file's format, or None if only GDAL could tell."""
    with path.open("rb") as stream:
        start = stream.read(1024)
    if start.startswith((GZIP_MAGIC, BZIP2_MAGIC)):
        with explain_decode_errors(path.name), open_decompressed(path) as content:
            return "fits" if re.match(_SIGNATURES["fits"], content.read(80)) else None
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return (detect_unsupported_tiff(path) or kind) if kind == "tiff" else kind
    return None


def open_source(path: Path, selector: str, expects: ArrayKind) -> Source:
    """Read one file's header. `expects` is the kind of array that the operation takes."""
    name = f"{path.name}[{selector}]" if selector else path.name
    if path.stat().st_size == 0 or not path.is_file():
        problem = "is empty" if path.is_file() else "is a pipe or a device"
        raise KernelmatchError(f"{path} {problem}; give a file with an image in it")
    kind = detect_format(path)
    if kind is None:
        return RasterSource(name, path, _require_gdal_driver(path), expects, selector)
    if is_unsupported(kind):
        raise unsupported_format_error(path, kind)
    if kind == "fits":
        from kernelmatch.formats.fits import FitsSource

        return FitsSource(name, path, selector)
    if selector:
        raise no_such_part_error(path, selector)
    if kind == "npy":
        return NpySource(name, path, expects)
    if kind == "video":
        from kernelmatch.formats.video import VideoSource

        return VideoSource(name, path)
    if kind == "grid":
        return RasterSource(name, path, "AAIGrid", expects)
    return _open_picture(name, path, kind, expects)


def _open_picture(name: str, path: Path, kind: str, expects: ArrayKind) -> Source:
    """Use Pillow, unless it would lose georeferencing or the low bits of 16-bit samples."""
    from kernelmatch.formats.pictures import PictureSource, is_plain_tiff

    if kind == "tiff" and not is_plain_tiff(path):
        return RasterSource(name, path, "GTiff", expects)
    picture = PictureSource(name, path)
    # GDAL ignores EXIF orientation, so it cannot take over a picture that needs turning.
    if picture.is_reduced_to_8_bits and expects != "colour" and not picture.needs_turning:
        return RasterSource(name, path, "GTiff" if kind == "tiff" else "PNG", expects)
    return picture


def _require_gdal_driver(path: Path) -> str:
    has_gdal = find_spec("rasterio") is not None
    if has_gdal and (driver := gdal.driver_for(path)):
        return driver
    if path.suffix.lower() == ".asc":
        ascii_grid.check_header(path.name, path)  # This names the bad line, if there is one.
    hint = "" if has_gdal else f" (GDAL comes with the geo extra; {install_hint('geo')})"
    raise UnknownFormatError(
        f"{path} is damaged, or in no format that kernelmatch reads; give {READABLE_FORMATS}{hint}"
    )
