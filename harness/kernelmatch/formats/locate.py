"""From the names that a user gives to sources. Content decides the format, not the suffix."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from kernelmatch.base.errors import KernelmatchError
from kernelmatch.formats.ndarrays import NpySource
from kernelmatch.formats.raw import BZIP2, GZIP, open_bytes
from kernelmatch.formats.source import Source, decoding
from kernelmatch.model.layout import Kind

SIGNATURES = {
    "fits": rb"SIMPLE\s*=",
    "npy": rb"\x93NUMPY",
    "tiff": rb"II[*+]\x00|MM\x00[*+]",
    "picture": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\x00{4}",
    "video": rb"\x1a\x45\xdf\xa3|RIFF....AVI |....(ftyp(?!hei|mif1|avif|crx )|moov|mdat|wide)"
    rb"|\x00\x00\x01[\xba\xb3]|OggS|FLV\x01|\x30\x26\xb2\x75|(G.{187}){3}|(....G.{187}){3}",
    "grid": rb"(?i)\s*(ncols|nrows|[xy]llc(orner|enter)|cellsize)\s",
}
FORMATS = "FITS, PNG, JPEG, TIFF, WebP, GIF, BMP, GeoTIFF, an ESRI ASCII grid, .npy or video"
IMAGE_SUFFIX = re.compile(
    r"(?i)\.(fits?|fts|fz|npy|png|jpe?g|tiff?|webp|gif|bmp|asc|mp4|mov|avi|mkv|webm)(\.gz|\.bz2)?$"
)
SIDECAR_SUFFIXES = (".ovr", ".msk", ".aux.xml")
"""What GDAL and desktop GIS add to a raster's name, for its overviews, mask and statistics."""


def open_sources(names: Sequence[str], expects: Kind, notes: list[str]) -> list[Source]:
    """Every file that the names stand for, with its header read. Skipped files get a note."""
    sources = []
    for name in names:
        try:
            paths, selector = _expand(os.fspath(name), notes)
            sources += [_open(path, selector, expects) for path in paths]
        except OSError as error:
            raise KernelmatchError(
                f"cannot read {error.filename or name}: {error.strerror}; check the name and "
                "its permissions"
            ) from None
    for source in sources:
        if not source.streams_rows:
            source.check_frame_size()
    return sources


def _expand(name: str, notes: list[str]) -> tuple[list[Path], str]:
    readings = [(name, "")]
    if picked := re.fullmatch(r"(.+)\[([^][]+)\]", name):
        readings.append((picked[1], picked[2]))
    readings = [(os.path.expanduser(text), selector) for text, selector in readings if text]  # noqa: PTH111
    for text, selector in readings:
        if Path(text).is_dir():
            return _images_among(list(Path(text).iterdir()), name, notes), selector
        if Path(text).exists():
            return [Path(text)], selector
    for text, selector in readings:
        if matches := glob.glob(text, recursive=True):  # noqa: PTH207
            return _images_among([Path(each) for each in matches], name, notes), selector
    if "://" in name:
        raise KernelmatchError(f"{name} is not a local file; download it first")
    cause = "matches no file" if re.search(r"[*?]", name) else "does not exist"
    raise KernelmatchError(f"{name or 'an empty name'} {cause}; give a file, a folder or a pattern")


def _images_among(entries: list[Path], name: str, notes: list[str]) -> list[Path]:
    visible = sorted((e for e in entries if not e.name.startswith(".")), key=_natural_order)
    images: list[Path] = []
    others: list[Path] = []
    for path in visible:
        if path.is_dir():
            continue
        # A broken frame.fits is kept, to be refused by name: a stack must not silently lose it.
        wanted = IMAGE_SUFFIX.search(path.name) or (path.is_file() and _format_of(path))
        (images if wanted and path.suffix not in SIDECAR_SUFFIXES else others).append(path)
    if not images:
        raise KernelmatchError(f"{name} holds no images; give {FORMATS}")
    if others:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        notes.append(f"not images, so left out: {', '.join(p.name for p in others[:3])}{more}")
    return images


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """frame2 before frame10."""
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def _format_of(path: Path) -> str | None:
    with path.open("rb") as stream:
        start = stream.read(1024)
    if start.startswith((GZIP, BZIP2)):
        with decoding(path.name), open_bytes(path) as expanded:
            return "fits" if re.match(SIGNATURES["fits"], expanded.read(80)) else None
    return next((k for k, sign in SIGNATURES.items() if re.match(sign, start, re.DOTALL)), None)


def _open(path: Path, selector: str, expects: Kind) -> Source:
    name = f"{path.name}[{selector}]" if selector else path.name
    if path.stat().st_size == 0 or not path.is_file():
        state = "is empty" if path.is_file() else "is a pipe or a device"
        raise KernelmatchError(f"{path} {state}; give a file with an image in it")
    kind = _format_of(path)
    if kind is None:
        raise KernelmatchError(f"{path} is in no format that kernelmatch reads; give {FORMATS}")
    if kind == "fits":
        from kernelmatch.formats.fits import FitsSource

        return FitsSource(name, path, selector)
    if selector:
        raise KernelmatchError(f"{path.name} is not FITS and has no extensions; drop [{selector}]")
    if kind == "npy":
        return NpySource(name, path, expects)
    if kind == "video":
        from kernelmatch.formats.video import VideoSource

        return VideoSource(name, path)
    from kernelmatch.formats.pictures import PictureSource, is_plain_tiff
    from kernelmatch.formats.rasters import RasterSource

    if kind == "picture" or (kind == "tiff" and is_plain_tiff(path)):
        return PictureSource(name, path)
    return RasterSource(name, path, "GTiff" if kind == "tiff" else "AAIGrid", expects)
