"""FITS results, which keep the input's header and so its WCS."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from kernelmatch.files.fits import COLOUR_KEYS, FitsSource, leniently
from kernelmatch.files.result import Result

STALE = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|NEXTEND|[PG]COUNT|GROUPS|INHERIT|EXT(NAME|VER|LEVEL)|"
    r"BZERO|BSCALE|Z?BLANK|CHECKSUM|DATASUM|ZHECKSUM|ZDATASUM|DATAM(IN|AX)|CBLACK|CWHITE"
)
"""Cards that describe how the input was stored, or the range of its values."""
WCS = re.compile(
    r"(C(TYPE|UNIT|RPIX|RVAL|DELT|ROTA)\d|(CD|PC|PV|PS)\d_\d+|WCS(AXES|NAME))[A-Z]?|[AB]P?_.*"
)


def write_fits(result: Result, path: Path) -> None:
    values = result.planes if result.is_rgb else np.atleast_1d(result.values)
    if values.dtype in (np.bool_, np.float16):
        values = values.astype(np.uint8 if values.dtype == bool else np.float32)
    source = result.source
    if isinstance(source, FitsSource) and source.stored_shape[-2:] != values.shape == source.size:
        # An axis of length 1 was dropped from among the image's own; the WCS still counts it.
        fitting = source.count == 1 and len(source.stored_shape) > 2
        values = values.reshape(source.stored_shape) if fitting else values
    with leniently():
        unit = fits.PrimaryHDU(values)
        for card in _kept_cards(result):
            unit.header.append(card, end=True)
        if result.operation.nodata is not None and values.dtype.kind in "iu":
            unit.header["BLANK"] = int(result.operation.nodata) - int(unit.header.get("BZERO", 0))
        unit.header.add_history(result.history.encode("unicode_escape").decode("ascii"))
        unit.writeto(path.absolute(), output_verify="silentfix+ignore", overwrite=True)


def _kept_cards(result: Result) -> list[Any]:
    if result.source.header is None:
        return []
    kept, dropped = [], []
    for card in result.source.header.copy().cards:
        moved = WCS.fullmatch(card.keyword) and not result.on_source_grid
        recoloured = card.keyword in COLOUR_KEYS and result.source.rgb_planes
        if STALE.fullmatch(card.keyword) or moved or recoloured:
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
