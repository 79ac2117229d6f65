"""From the names that a user gives to sources, without the other files that lie among them."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ArrayKind
from kernelmatch.formats import unsupported_formats as unreadable
from kernelmatch.formats.gdal import is_vrt
from kernelmatch.formats.recognise import FORMATS, UnknownFormatError, detect_format, open_source
from kernelmatch.formats.source import Source

IMAGE_SUFFIX = re.compile(
    r"(?i)\.(fits?|fts|fz|npy|png|jpe?g|tiff?|webp|gif|bmp|asc|mp4|mov|avi|mkv|webm)(\.gz|\.bz2)?$"
)
SIDECAR_SUFFIXES = (".ovr", ".msk", ".aux.xml")
"""What GDAL and desktop GIS add to a raster's name, for its overviews, mask and statistics."""
OVERVIEW_SUFFIXES = (*SIDECAR_SUFFIXES, ".aux", ".rrd")
PREVIEW_MARK = re.compile(r"(?i)[-_. ]?(thn|thumb(nail)?|preview|small)$")


def open_sources(names: Sequence[str], expects: ArrayKind, notes: list[str]) -> list[Source]:
    """Every file that the names stand for, with its header read. Skipped files get a note."""
    sources = []
    for name in names:
        try:
            sources += _open_all(os.fspath(name), expects, notes)
        except OSError as error:
            raise KernelmatchError(
                f"cannot read {error.filename or name}: {error.strerror}; check the name and "
                "its permissions"
            ) from None
    if expects == "stack":  # The shell may have expanded a pattern.
        sources = _without_previews(sources, notes, by_name_only=True)
    for source in sources:
        if not source.can_stream_rows:
            source.check_frame_size()
    return sources


class ResolvedName(NamedTuple):
    path: str
    """The name without its selector."""
    selector: str
    entries: list[Path] | None
    """The visible files of a folder or a pattern. None where the place is one file."""


def resolve_name(name: str) -> ResolvedName:
    readings = [(name, "")]
    if picked := re.fullmatch(r"(.+)\[([^][]+)\]", name):
        readings.append((picked[1], picked[2]))
    readings = [(os.path.expanduser(text), selector) for text, selector in readings if text]  # noqa: PTH111
    for text, selector in readings:
        if Path(text).is_dir():
            return ResolvedName(text, selector, _visible(Path(text).iterdir()))
        if Path(text).exists():
            return ResolvedName(text, selector, None)
    for text, selector in readings:
        if matches := glob.glob(text, recursive=True):  # noqa: PTH207
            return ResolvedName(text, selector, _visible(map(Path, matches)))
    if "://" in name or name.startswith("/vsi"):
        raise KernelmatchError(f"{name} is not a local file; download it first")
    cause = "matches no file" if re.search(r"[*?]", name) else "does not exist"
    raise KernelmatchError(f"{name or 'an empty name'} {cause}; give a file, a folder or a pattern")


def _visible(entries: Iterable[Path]) -> list[Path]:
    return [each for each in entries if not each.name.startswith(".") and not each.is_dir()]


def _open_all(name: str, expects: ArrayKind, notes: list[str]) -> list[Source]:
    place, selector, entries = resolve_name(name)
    if entries is None:
        return [open_source(Path(place), selector, expects)]
    return _images_among(entries, name, selector, expects, notes)


def _images_among(
    entries: list[Path], name: str, selector: str, expects: ArrayKind, notes: list[str]
) -> list[Source]:
    files = sorted(entries, key=_natural_order)
    candidates = [path for path in files if not path.name.endswith(OVERVIEW_SUFFIXES)]
    kinds = {path: detect_format(path) if path.is_file() else None for path in candidates}
    refused = {path: kind for path, kind in kinds.items() if kind and kind in unreadable.REFUSALS}
    # A camera saves a JPEG beside each raw file.
    shots = {path.with_suffix("") for path in refused}
    twins = [p for p, kind in kinds.items() if kind == "jpeg" and p.with_suffix("") in shots]
    # A broken frame.fits is kept, to be refused by name: a stack must not silently lose it.
    found = {
        path: open_source(path, selector, expects)
        for path, kind in kinds.items()
        if (kind or IMAGE_SUFFIX.search(path.name)) and path not in refused and path not in twins
    }
    unknown = [
        path for path, kind in kinds.items() if not kind and path not in found and path.is_file()
    ]
    found |= _rasters_among(unknown, list(found.values()), selector, expects)
    if refused and not found:
        raise unreadable.refusal(*next(iter(refused.items())))
    if not found:
        raise KernelmatchError(f"{name} holds no images; give {FORMATS}")
    for kind in dict.fromkeys(refused.values()):
        _left_out(f"{kind}, which is not read", [p for p in refused if refused[p] == kind], notes)
    _left_out("previews", twins, notes)
    told = {*found, *refused, *twins}
    _left_out("not images", [path for path in files if path not in told], notes)
    sources = [found[path] for path in files if path in found]
    return sources if expects == "colour" else _without_previews(sources, notes)


def _rasters_among(
    paths: list[Path], images: list[Source], selector: str, expects: ArrayKind
) -> dict[Path, Source]:
    """GDAL takes even a table of numbers for a raster, so beside other images one needs a CRS."""
    rasters: dict[Path, Source] = {}
    refusals: dict[Path, KernelmatchError] = {}
    # GDAL would read any file as pixels that has the name of a .hdr beside it.
    stems = {source.path.with_suffix("") for source in images if source.path}
    for path in (each for each in paths if each.with_suffix("") not in stems):
        try:
            source = open_source(path, selector, expects)
        except KernelmatchError as error:
            refusals[path] = error
            continue
        if not images or (source.georeference and source.georeference.crs):
            rasters[path] = source
    suffixes = {path.suffix for path in rasters} - {".adf", ""}  # An ArcInfo grid's files share it.
    for path, refusal in refusals.items():
        is_known = not isinstance(refusal, UnknownFormatError)
        if path.suffix in suffixes or (is_known and not images and not rasters):
            raise refusal
    return _once_each(rasters, images)


def _once_each(rasters: dict[Path, Source], images: list[Source]) -> dict[Path, Source]:
    """A raster of several files opens from more than one, and a VRT repeats the tiles beside it."""
    mosaics = {path for path in rasters if is_vrt(path)}
    sidecars = {
        part
        for path, source in rasters.items()
        for part in source.extra_files
        if path not in mosaics and part != path.absolute()
    }
    taken = {source.path.resolve() for source in images if source.path}
    kept = {}
    for path in sorted(
        rasters, key=lambda p: (p in mosaics, p.absolute() in sidecars, -p.stat().st_size)
    ):
        own = {each.resolve() for each in (path, *rasters[path].extra_files)}
        if own.isdisjoint(taken):
            kept[path] = rasters[path]
        taken |= own
    return kept


def _without_previews(
    sources: list[Source], notes: list[str], by_name_only: bool = False
) -> list[Source]:
    """An 8-bit picture is a preview if it is named after deeper data, or is a JPEG among FITS."""

    def is_picture(source: Source) -> bool:
        return source.bit_depth is not None and source.bit_depth <= 8 and not source.is_video

    def subject(source: Source) -> Path:
        assert source.path is not None
        stem = PREVIEW_MARK.sub("", IMAGE_SUFFIX.sub("", source.path.name))
        return source.path.parent / IMAGE_SUFFIX.sub("", stem)

    def is_jpeg(source: Source) -> bool:
        return source.path is not None and detect_format(source.path) == "jpeg"

    pictures = {source: is_jpeg(source) for source in sources if is_picture(source)}
    deep = {subject(source) for source in sources if source not in pictures}
    lossless = {subject(source) for source, lossy in pictures.items() if not lossy}
    among_fits = not by_name_only and any(source.header is not None for source in sources)
    previews = [
        source
        for source, lossy in pictures.items()
        if subject(source) in deep or (lossy and (among_fits or subject(source) in lossless))
    ]
    _left_out("previews", [source.path for source in previews if source.path], notes)
    dropped = set(previews)
    return [source for source in sources if source not in dropped]


def _left_out(reason: str, paths: list[Path], notes: list[str]) -> None:
    if paths:
        more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
        notes.append(f"{reason}, so left out: {', '.join(p.name for p in paths[:3])}{more}")


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """frame2 before frame10."""
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)
