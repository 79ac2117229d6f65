"""Writes results as FITS, keeping the input's header and so its world coordinates (WCS)."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from kernelmatch.core.arrays import Array
from kernelmatch.formats.fits_headers import (
    COLOUR_KEYS,
    DTYPES_BY_BITPIX,
    EXPOSURE_KEYS,
    card_text,
    ignore_fits_warnings,
)
from kernelmatch.formats.result_holes import all_input_holes, has_unmarked_holes, with_nodata
from kernelmatch.formats.writable_result import WritableResult

# These cards describe how the input was stored, or the range of its values.
_STORAGE_CARD = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|NEXTEND|[PG]COUNT|GROUPS|INHERIT|EXT(NAME|VER|LEVEL)|"
    r"BZERO|BSCALE|Z?BLANK|CHECKSUM|DATASUM|ZHECKSUM|ZDATASUM|DATAM(IN|AX)|CBLACK|CWHITE"
)
_PER_AXIS = "C(TYPE|UNIT|RPIX|RVAL|DELT|ROTA|NAME|RDER|SYER|ZPHS|PERI)"
_WCS_CARD = re.compile(rf"({_PER_AXIS}\d|(CD|PC|PV|PS)\d_\d+|WCS(AXES|NAME))[A-Z]?|[AB]P?_.*")
_HIGHER_AXIS_CARD = re.compile(
    rf"({_PER_AXIS}[3-9]|(CD|PC|PV|PS)0*[3-9]_\d+|(CD|PC)\d+_0*[3-9]|WCSAXES)[A-Z]?"
    r"|(CD|PC)(00[3-9]00\d|00\d00[3-9])"
)
# These cards point to other extensions, and WCS readers fail when those are missing.
_DISTORTION_TABLE_CARD = re.compile(r"(C[PQ](DIS|ERR)|D[PQ])\d|D2IM|AXISCORR|NPOLEXT")
_DISTORTION_KIND_KEYS = ("CPDIS1", "CPDIS2", "D2IMDIS1", "D2IMDIS2")
_KEYS_BY_FILE_INFO_FIELD = {
    "exposure": EXPOSURE_KEYS,
    "filter": ("FILTER",),
    "frame_type": ("IMAGETYP",),
}


def write_fits(result: WritableResult, path: Path) -> None:
    header = result.source.header
    has_wcs = header is not None and any(map(_WCS_CARD.fullmatch, header))
    if has_wcs and not result.on_source_grid:
        result.note_lost_coordinates("WCS")
    mask = None
    if has_unmarked_holes(result):
        stages = result.operation.stages
        last_operation = stages[-1].operation if stages else result.operation
        if last_operation.plain_function:
            # BLANK would replace values that the function gave on purpose, as `np.isnan` does.
            mask = all_input_holes(result)
        else:
            result = with_nodata(result)
    big_endian_dtype = result.values.dtype.newbyteorder(">")
    is_fits_dtype = big_endian_dtype in map(np.dtype, DTYPES_BY_BITPIX.values())
    is_compressed = path.suffix.lower() == ".gz"
    if result.is_streamed and is_fits_dtype and not is_compressed and mask is None:
        _write_in_bands(result, path)
    else:
        _write_whole(result, path, has_wcs, mask)
    if not is_compressed:
        _check_length(path, hdu_count=1 if mask is None else 2)


def _check_length(path: Path, hdu_count: int) -> None:
    """Raise if the file is short. astropy uses `ndarray.tofile`, which misses a failed flush."""
    with ignore_fits_warnings(), path.open("rb") as stream:
        for _ in range(hdu_count):
            data_bytes = fits.Header.fromfile(stream).data_size_padded
            if path.stat().st_size < stream.seek(data_bytes, os.SEEK_CUR):
                raise OSError("its last rows were not written")


def _write_whole(result: WritableResult, path: Path, has_wcs: bool, mask: Array | None) -> None:
    # A WCS describes the last two axes, and viewers expect colours on the first.
    values = np.atleast_1d(result.channels_first if has_wcs or result.is_rgb else result.array)
    if values.dtype == np.bool_:
        values = values.astype(np.uint8)
    elif values.dtype == np.float16:
        values = values.astype(np.float32)
    if _needs_stored_shape(result):
        values = values.reshape(result.source.stored_shape)
    with ignore_fits_warnings():
        hdus = fits.HDUList([_primary_hdu(result, values, values.shape)])
        if mask is not None:
            planes = mask[0] if len(mask) == 1 else mask
            hdus.append(fits.ImageHDU(planes.astype(np.uint8), name="MASK"))
        hdus.writeto(path.absolute(), output_verify="silentfix+ignore", overwrite=True)


def _write_in_bands(result: WritableResult, path: Path) -> None:
    shape = result.source.stored_shape if _needs_stored_shape(result) else result.values.shape
    with ignore_fits_warnings():
        placeholder = np.zeros([1] * len(shape), result.values.dtype)
        header = _primary_hdu(result, placeholder, shape).header
        header.update({f"NAXIS{axis}": length for axis, length in enumerate(reversed(shape), 1)})
        stream = fits.StreamingHDU(str(path.absolute()), header)
    with stream:
        for _, planes in result.bands():
            stream.write(planes)


def _needs_stored_shape(result: WritableResult) -> bool:
    """Return whether to restore the axes that reading dropped, since a WCS goes by axis number."""
    stored_shape, shape = result.source.stored_shape, result.values.shape
    matches_input = shape[-2:] == result.source.size and math.prod(shape) == math.prod(stored_shape)
    return len(stored_shape) > 2 and matches_input and not result.is_rgb


def _primary_hdu(result: WritableResult, values: Array, shape: tuple[int, ...]) -> Any:
    hdu = fits.PrimaryHDU(values)
    for card in _cards_to_copy(result, shape):
        hdu.header.append(card, end=True)
    if result.nodata is not None:
        hdu.header["BLANK"] = int(result.nodata) - int(hdu.header.get("BZERO", 0))
    if result.stacked_frames is not None:
        hdu.header["NCOMBINE"] = result.stacked_frames
    if result.is_colour and shape[:-2] == (3,):
        hdu.header["CTYPE3"] = "RGB"
    hdu.header.add_history(result.history.encode("unicode_escape").decode("ascii"))
    return hdu


def _cards_to_copy(result: WritableResult, shape: tuple[int, ...]) -> list[Any]:
    """Return the input's cards that are valid, and still true of a result of this shape."""
    source = result.source
    if source.header is None:
        return []
    has_distortion_tables = any(
        card_text(source.header, key).lower() == "lookup" for key in _DISTORTION_KIND_KEYS
    )
    cards, invalid_keywords = [], []
    for card in source.header.copy().cards:
        if _is_stale(card.keyword, result, shape):
            continue
        if has_distortion_tables and _DISTORTION_TABLE_CARD.match(card.keyword):
            result.notes.append(
                f"{source.name}: its distortion tables are not copied, so the result's "
                "WCS is without them"
            )
            continue
        try:
            card.verify("silentfix+exception")
            cards.append(fits.Card.fromstring(card.image))
        except (fits.VerifyError, ValueError):
            invalid_keywords.append(ascii(card.keyword))
    if invalid_keywords:
        result.notes.append(
            f"{source.name}: cards that FITS forbids are left out ({', '.join(invalid_keywords)})"
        )
    return cards


def _is_stale(keyword: str, result: WritableResult, shape: tuple[int, ...]) -> bool:
    stored_shape = result.source.stored_shape
    has_lost_higher_axes = len(stored_shape) > 2 and shape != stored_shape
    return bool(
        _STORAGE_CARD.fullmatch(keyword)
        or (_WCS_CARD.fullmatch(keyword) and not result.on_source_grid)
        or (_HIGHER_AXIS_CARD.fullmatch(keyword) and has_lost_higher_axes)
        or (keyword in COLOUR_KEYS and result.source.has_rgb_planes)
        or any(keyword in _KEYS_BY_FILE_INFO_FIELD[field] for field in result.disputed_fields)
    )
