"""From a file to its source. Content decides the format, not the suffix."""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError, install_hint
from kernelmatch.core.shape_rule import ArrayKind
from kernelmatch.formats import ascii_grid, gdal
from kernelmatch.formats import unsupported_formats as unreadable
from kernelmatch.formats.ndarrays import NpySource
from kernelmatch.formats.rasters import RasterSource
from kernelmatch.formats.raw_frames import BZIP2, GZIP, open_bytes
from kernelmatch.formats.source import Source, explain_decode_errors, no_such_part_error

SIGNATURES = {
    **unreadable.SIGNATURES,
    "fits": rb"SIMPLE\s*=",
    "npy": rb"\x93NUMPY",
    "tiff": rb"II[*+]\x00|MM\x00[*+]",
    "jpeg": rb"\xff\xd8\xff",
    "picture": rb"\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\x00{4}",
    "video": rb"\x1a\x45\xdf\xa3|RIFF....AVI |....(ftyp(?!hei|mif1|avif)|moov|mdat|wide)"
    rb"|\x00\x00\x01[\xba\xb3]|OggS|FLV\x01|\x30\x26\xb2\x75|(G.{187}){3}|(....G.{187}){3}",
    "grid": rb"(?i)(\xef\xbb\xbf)?\s*(ncols|nrows|[xy]llc(orner|enter)|cellsize)\s",
}
FORMATS = "FITS, PNG, JPEG, TIFF, WebP, GIF, BMP, a raster that GDAL reads, .npy or video"


class UnknownFormatError(KernelmatchError):
    """In a folder, such a file is left out."""


def detect_format(path: Path) -> str | None:
    """None leaves it to GDAL."""
    with path.open("rb") as stream:
        start = stream.read(1024)
    if start.startswith((GZIP, BZIP2)):
        with explain_decode_errors(path.name), open_bytes(path) as expanded:
            return "fits" if re.match(SIGNATURES["fits"], expanded.read(80)) else None
    kind = next((k for k, sign in SIGNATURES.items() if re.match(sign, start, re.DOTALL)), None)
    return (unreadable.unreadable_tiff(path) or kind) if kind == "tiff" else kind


def open_source(path: Path, selector: str, expects: ArrayKind) -> Source:
    name = f"{path.name}[{selector}]" if selector else path.name
    if path.stat().st_size == 0 or not path.is_file():
        state = "is empty" if path.is_file() else "is a pipe or a device"
        raise KernelmatchError(f"{path} {state}; give a file with an image in it")
    kind = detect_format(path)
    if kind is None:
        return RasterSource(name, path, _driver_for(path), expects, selector)
    if kind in unreadable.REFUSALS:
        raise unreadable.refusal(path, kind)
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
    from kernelmatch.formats.pictures import PictureSource, is_plain_tiff

    if kind == "tiff" and not is_plain_tiff(path):
        return RasterSource(name, path, "GTiff", expects)
    picture = PictureSource(name, path)
    if picture.is_reduced_to_8_bits and expects != "colour" and not picture.turned:
        return RasterSource(name, path, "GTiff" if kind == "tiff" else "PNG", expects)
    return picture


def _driver_for(path: Path) -> str:
    has_gdal = find_spec("rasterio") is not None
    if has_gdal and (driver := gdal.driver_for(path)):
        return driver
    if path.suffix.lower() == ".asc":
        ascii_grid.check_header(path.name, path)
    hint = "" if has_gdal else f" (GDAL comes with the geo extra; {install_hint('geo')})"
    raise UnknownFormatError(
        f"{path} is damaged, or in no format that kernelmatch reads; give {FORMATS}{hint}"
    )
