"""Turns the files, folders and patterns that a user names into sources, leaving out non-images."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ArrayKind
from kernelmatch.formats.gdal import is_vrt
from kernelmatch.formats.recognise import (
    READABLE_FORMATS,
    UnknownFormatError,
    detect_format,
    open_source,
)
from kernelmatch.formats.source import Source
from kernelmatch.formats.unsupported_formats import is_unsupported, unsupported_format_error

IMAGE_SUFFIX = re.compile(
    r"(?i)\.(fits?|fts|fz|npy|png|jpe?g|tiff?|webp|gif|bmp|asc|mp4|mov|avi|mkv|webm)(\.gz|\.bz2)?$"
)
SIDECAR_SUFFIXES = (".ovr", ".msk", ".aux.xml")
"""What GDAL and desktop GIS add to a raster's name, for its overviews, mask and statistics."""
_OVERVIEW_SUFFIXES = (*SIDECAR_SUFFIXES, ".aux", ".rrd")
_PREVIEW_MARK = re.compile(r"(?i)[-_. ]?(thn|thumb(nail)?|preview|small)$")


def open_sources(names: Sequence[str], expects: ArrayKind, notes: list[str]) -> list[Source]:
    """Read the header of every image that the names stand for. Skipped files get a note."""
    sources = []
    for name in map(os.fspath, names):
        try:
            path, selector, entries = resolve_name(name)
            if entries is None:
                sources.append(open_source(Path(path), selector, expects))
            else:
                sources += _open_images_among(entries, name, selector, expects, notes)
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
    """What a name such as lights/*.fits[SCI] refers to."""

    path: str
    """The name without its selector."""
    selector: str
    entries: list[Path] | None
    """The visible files of a folder or a pattern, or None if the path is a single file."""


def resolve_name(name: str) -> ResolvedName:
    """Find a name on disk. Brackets at its end are a selector, unless they are part of a path."""
    interpretations = [(name, "")] if name else []
    if match := re.fullmatch(r"(.+)\[([^][]+)\]", name):
        interpretations.append((match[1], match[2]))
    candidates = [(os.path.expanduser(path), selector) for path, selector in interpretations]  # noqa: PTH111
    for path, selector in candidates:
        if Path(path).is_dir():
            return ResolvedName(path, selector, _visible_files(Path(path).iterdir()))
        if Path(path).exists():
            return ResolvedName(path, selector, None)
    for pattern, selector in candidates:
        if matches := glob.glob(pattern, recursive=True):  # noqa: PTH207
            return ResolvedName(pattern, selector, _visible_files(map(Path, matches)))
    if "://" in name or name.startswith("/vsi"):
        raise KernelmatchError(f"{name} is not a local file; download it first")
    cause = "matches no file" if re.search(r"[*?]", name) else "does not exist"
    raise KernelmatchError(f"{name or 'an empty name'} {cause}; give a file, a folder or a pattern")


def _visible_files(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if not path.name.startswith(".") and not path.is_dir()]


def _open_images_among(
    entries: list[Path], name: str, selector: str, expects: ArrayKind, notes: list[str]
) -> list[Source]:
    """Open the images among the files of a folder or a pattern, in natural order."""
    files = sorted(entries, key=_natural_sort_key)
    formats = {
        path: detect_format(path) if path.is_file() else None
        for path in files
        if not path.name.endswith(_OVERVIEW_SUFFIXES)
    }
    unsupported = {path: kind for path, kind in formats.items() if kind and is_unsupported(kind)}
    unsupported_stems = {path.with_suffix("") for path in unsupported}

    images: dict[Path, Source] = {}
    camera_jpegs, unrecognised = [], []
    for path, kind in formats.items():
        if path in unsupported:
            continue
        if kind == "jpeg" and path.with_suffix("") in unsupported_stems:
            camera_jpegs.append(path)  # A camera saves a JPEG beside each raw file.
        elif kind or IMAGE_SUFFIX.search(path.name):
            # A broken frame.fits is opened too, and raises: a stack must not silently lose it.
            images[path] = open_source(path, selector, expects)
        elif path.is_file():
            unrecognised.append(path)
    images |= _open_rasters_among(unrecognised, list(images.values()), selector, expects)
    if unsupported and not images:
        raise unsupported_format_error(*next(iter(unsupported.items())))
    if not images:
        raise KernelmatchError(f"{name} holds no images; give {READABLE_FORMATS}")

    for kind in dict.fromkeys(unsupported.values()):
        paths = [path for path in unsupported if unsupported[path] == kind]
        _note_left_out(f"{kind}, which is not read", paths, notes)
    _note_left_out("previews", camera_jpegs, notes)
    accounted_for = {*images, *unsupported, *camera_jpegs}
    _note_left_out("not images", [path for path in files if path not in accounted_for], notes)
    sources = [images[path] for path in files if path in images]
    return sources if expects == "colour" else _without_previews(sources, notes)


def _open_rasters_among(
    paths: list[Path], images: list[Source], selector: str, expects: ArrayKind
) -> dict[Path, Source]:
    """Try GDAL on the files that were not recognised, beside the `images` that were."""
    rasters: dict[Path, Source] = {}
    errors: dict[Path, KernelmatchError] = {}
    # If an image has a .hdr file, GDAL would read every file with the same stem as pixels.
    image_stems = {image.path.with_suffix("") for image in images if image.path}
    for path in paths:
        if path.with_suffix("") in image_stems:
            continue
        try:
            source = open_source(path, selector, expects)
        except KernelmatchError as error:
            errors[path] = error
            continue
        # GDAL takes even a table of numbers for a raster, so beside other images one needs a CRS.
        if not images or (source.georeference and source.georeference.crs):
            rasters[path] = source
    # A file that fails is damaged if others with its suffix are rasters. That does not hold for
    # .adf, which all the files of one ArcInfo grid have.
    raster_suffixes = {path.suffix for path in rasters} - {".adf", ""}
    for path, failure in errors.items():
        is_known_format = not isinstance(failure, UnknownFormatError)
        if path.suffix in raster_suffixes or (is_known_format and not images and not rasters):
            raise failure
    return _without_duplicates(rasters, images)


def _without_duplicates(rasters: dict[Path, Source], images: list[Source]) -> dict[Path, Source]:
    """Keep one source for each set of files.

    A raster that has several files opens from more than one, and a VRT repeats the tiles beside it.
    """
    mosaics = {path for path in rasters if is_vrt(path)}
    sidecars = {
        file
        for path, source in rasters.items()
        for file in source.extra_files
        if path not in mosaics and file != path.absolute()
    }

    def preference(path: Path) -> tuple[bool, bool, int]:
        return path in mosaics, path.absolute() in sidecars, -path.stat().st_size

    used_files = {image.path.resolve() for image in images if image.path}
    kept = {}
    for path in sorted(rasters, key=preference):
        files = {file.resolve() for file in (path, *rasters[path].extra_files)}
        if files.isdisjoint(used_files):
            kept[path] = rasters[path]
        used_files |= files
    return kept


def _without_previews(
    sources: list[Source], notes: list[str], by_name_only: bool = False
) -> list[Source]:
    """Drop each 8-bit picture that is named after better data, and each JPEG among FITS files."""
    pictures = {source for source in sources if _is_8_bit_picture(source)}
    jpegs = {source for source in pictures if source.path and detect_format(source.path) == "jpeg"}
    deep_names = {_base_name(source) for source in sources if source not in pictures}
    lossless_names = {_base_name(source) for source in pictures - jpegs}
    is_among_fits = not by_name_only and any(source.header is not None for source in sources)
    previews = {source for source in pictures if _base_name(source) in deep_names}
    previews |= {jpeg for jpeg in jpegs if is_among_fits or _base_name(jpeg) in lossless_names}
    paths = [source.path for source in sources if source in previews and source.path]
    _note_left_out("previews", paths, notes)
    return [source for source in sources if source not in previews]


def _is_8_bit_picture(source: Source) -> bool:
    return source.bit_depth is not None and source.bit_depth <= 8 and not source.is_video


def _base_name(source: Source) -> Path:
    """Return its path without suffixes or preview mark, so a.fit and a_thn.jpg both give a."""
    assert source.path is not None
    stem = _PREVIEW_MARK.sub("", IMAGE_SUFFIX.sub("", source.path.name))
    return source.path.parent / IMAGE_SUFFIX.sub("", stem)


def _note_left_out(reason: str, paths: list[Path], notes: list[str]) -> None:
    if paths:
        names = ", ".join(path.name for path in paths[:3])
        more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
        notes.append(f"{reason}, so left out: {names}{more}")


def _natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    """Sort frame2 before frame10. Splitting puts the runs of digits at the odd indices."""
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)
