"""FITS results, which keep the input's header and so its WCS."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from kernelmatch.core.arrays import Array
from kernelmatch.formats.fits import (
    COLOUR_KEYS,
    DTYPES,
    EXPOSURE_KEYS,
    card_text,
    ignore_fits_warnings,
)
from kernelmatch.formats.result_holes import has_unmarked_holes, input_holes, with_nodata
from kernelmatch.formats.writable_result import WritableResult

STALE = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|NEXTEND|[PG]COUNT|GROUPS|INHERIT|EXT(NAME|VER|LEVEL)|"
    r"BZERO|BSCALE|Z?BLANK|CHECKSUM|DATASUM|ZHECKSUM|ZDATASUM|DATAM(IN|AX)|CBLACK|CWHITE"
)
"""Cards that describe how the input was stored, or the range of its values."""
PER_AXIS = "C(TYPE|UNIT|RPIX|RVAL|DELT|ROTA|NAME|RDER|SYER|ZPHS|PERI)"
WCS = re.compile(rf"({PER_AXIS}\d|(CD|PC|PV|PS)\d_\d+|WCS(AXES|NAME))[A-Z]?|[AB]P?_.*")
HIGHER_AXES = re.compile(
    rf"({PER_AXIS}[3-9]|(CD|PC|PV|PS)0*[3-9]_\d+|(CD|PC)\d+_0*[3-9]|WCSAXES)[A-Z]?"
    r"|(CD|PC)(00[3-9]00\d|00\d00[3-9])"
)
CARDS_FOR = {"exposure": EXPOSURE_KEYS, "filter": ("FILTER",), "frame_type": ("IMAGETYP",)}
DISTORTION_TABLES = re.compile(r"(C[PQ](DIS|ERR)|D[PQ])\d|D2IM|AXISCORR|NPOLEXT")
"""Cards that point to other extensions. WCS readers fail when those are missing."""
DISTORTION_KINDS = ("CPDIS1", "CPDIS2", "D2IMDIS1", "D2IMDIS2")


def write_fits(result: WritableResult, path: Path) -> None:
    header = result.source.header
    has_wcs = header is not None and any(map(WCS.fullmatch, header))
    if has_wcs and not result.on_source_grid:
        result.note_lost_coordinates("WCS")
    links, mask = result.operation.stages, None
    if has_unmarked_holes(result):
        # BLANK would replace values that a user's function gave on purpose, as `np.isnan` does.
        if (links[-1].operation if links else result.operation).plain_function:
            mask = np.concatenate([holes for _, holes in input_holes(result)], axis=1)
        else:
            result = with_nodata(result)
    storable = result.values.dtype.newbyteorder(">") in map(np.dtype, DTYPES.values())
    is_compressed = path.suffix.lower() == ".gz"
    if result.is_streamed and storable and not is_compressed and mask is None:
        _stream(result, path)
    else:
        _write_whole(result, path, has_wcs, mask)
    if not is_compressed:
        _check_length(path, units=1 if mask is None else 2)


def _check_length(path: Path, units: int) -> None:
    """astropy writes with NumPy's `tofile`, which does not notice that its last bytes were lost."""
    with ignore_fits_warnings(), path.open("rb") as stream:
        for _ in range(units):
            data_bytes = fits.Header.fromfile(stream).data_size_padded
            if path.stat().st_size < stream.seek(data_bytes, os.SEEK_CUR):
                raise OSError("its last rows were not written")


def _write_whole(result: WritableResult, path: Path, has_wcs: bool, mask: Array | None) -> None:
    # A WCS describes the last two axes, and viewers expect colours on the first.
    values = np.atleast_1d(result.channels_first if has_wcs or result.is_rgb else result.array)
    if values.dtype in (np.bool_, np.float16):
        values = values.astype(np.uint8 if values.dtype == bool else np.float32)
    if _keeps_axes(result):
        values = values.reshape(result.source.stored_shape)
    with ignore_fits_warnings():
        units = fits.HDUList([_unit(result, values, values.shape)])
        if mask is not None:
            planes = mask[0] if len(mask) == 1 else mask
            units.append(fits.ImageHDU(planes.astype(np.uint8), name="MASK"))
        units.writeto(path.absolute(), output_verify="silentfix+ignore", overwrite=True)


def _keeps_axes(result: WritableResult) -> bool:
    """Reading dropped or merged axes, but the WCS knows each axis by its number."""
    stored, shape = result.source.stored_shape, result.values.shape
    whole = shape[-2:] == result.source.size and math.prod(shape) == math.prod(stored)
    return len(stored) > 2 and whole and not result.is_rgb


def _stream(result: WritableResult, path: Path) -> None:
    shape = result.source.stored_shape if _keeps_axes(result) else result.values.shape
    with ignore_fits_warnings():
        header = _unit(result, np.zeros([1] * len(shape), result.values.dtype), shape).header
        header.update({f"NAXIS{n}": length for n, length in enumerate(reversed(shape), 1)})
        stream = fits.StreamingHDU(str(path.absolute()), header)
    with stream:
        for _, planes in result.bands():
            stream.write(planes)


def _unit(result: WritableResult, values: Array, shape: tuple[int, ...]) -> Any:
    stored = result.source.stored_shape
    unit = fits.PrimaryHDU(values)
    for card in _kept_cards(result, collapsed=len(stored) > 2 and shape != stored):
        unit.header.append(card, end=True)
    if result.nodata is not None:
        unit.header["BLANK"] = int(result.nodata) - int(unit.header.get("BZERO", 0))
    if result.stacked_frames is not None:
        unit.header["NCOMBINE"] = result.stacked_frames
    if result.is_colour and shape[:-2] == (3,):
        unit.header["CTYPE3"] = "RGB"
    unit.header.add_history(result.history.encode("unicode_escape").decode("ascii"))
    return unit


def _kept_cards(result: WritableResult, collapsed: bool) -> list[Any]:
    """`collapsed` says that a cube has lost or changed its further axes."""
    if result.source.header is None:
        return []
    kept, dropped = [], []
    disputed = {key for fact in result.disputed_fields for key in CARDS_FOR[fact]}
    tabulated = any(
        card_text(result.source.header, key).lower() == "lookup" for key in DISTORTION_KINDS
    )
    for card in result.source.header.copy().cards:
        moved = WCS.fullmatch(card.keyword) and not result.on_source_grid
        recoloured = card.keyword in COLOUR_KEYS and result.source.has_rgb_planes
        gone = collapsed and HIGHER_AXES.fullmatch(card.keyword)
        if STALE.fullmatch(card.keyword) or moved or recoloured or gone or card.keyword in disputed:
            continue
        if tabulated and DISTORTION_TABLES.match(card.keyword):
            result.notes.append(
                f"{result.source.name}: its distortion tables are not copied, so the result's "
                "WCS is without them"
            )
            continue
        try:
            card.verify("silentfix+exception")
            kept.append(fits.Card.fromstring(card.image))
        except (fits.VerifyError, ValueError):
            dropped.append(ascii(card.keyword))
    if dropped:
        result.notes.append(
            f"{result.source.name}: cards that FITS forbids are left out ({', '.join(dropped)})"
        )
    return kept
