"""FITS results, which keep the input's header and so its WCS."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from kernelmatch.formats.fits import COLOUR_KEYS, FitsSource, card_text, leniently
from kernelmatch.formats.result import Result

STALE = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|NEXTEND|[PG]COUNT|GROUPS|INHERIT|EXT(NAME|VER|LEVEL)|"
    r"BZERO|BSCALE|Z?BLANK|CHECKSUM|DATASUM|ZHECKSUM|ZDATASUM|DATAM(IN|AX)|CBLACK|CWHITE"
)
"""Cards that describe how the input was stored, or the range of its values."""
WCS = re.compile(
    r"(C(TYPE|UNIT|RPIX|RVAL|DELT|ROTA)\d|(CD|PC|PV|PS)\d_\d+|WCS(AXES|NAME))[A-Z]?|[AB]P?_.*"
)
HIGHER_AXES = re.compile(
    r"(C(TYPE|UNIT|RPIX|RVAL|DELT|ROTA)[3-9]|(CD|PC|PV|PS)0*[3-9]_\d+|(CD|PC)\d+_0*[3-9]|WCSAXES)"
    r"[A-Z]?"
)
DISTORTION_TABLES = re.compile(r"(C[PQ](DIS|ERR)|D[PQ])\d|D2IM|AXISCORR|NPOLEXT")
"""Cards that point to other extensions. WCS readers fail when those are missing."""
DISTORTION_KINDS = ("CPDIS1", "CPDIS2", "D2IMDIS1", "D2IMDIS2")


def write_fits(result: Result, path: Path) -> None:
    values = result.planes if result.is_rgb else np.atleast_1d(result.values)
    if values.dtype in (np.bool_, np.float16):
        values = values.astype(np.uint8 if values.dtype == bool else np.float32)
    source = result.source
    collapsed = False
    if isinstance(source, FitsSource) and len(source.stored_shape) > 2:
        if values.shape == source.shape:
            # Reading dropped or merged axes, but the WCS knows each axis by its number.
            values = values.reshape(source.stored_shape)
        collapsed = values.shape == source.stored_shape[-2:]
    with leniently():
        unit = fits.PrimaryHDU(values)
        for card in _kept_cards(result, collapsed):
            unit.header.append(card, end=True)
        if result.operation.nodata is not None and values.dtype.kind in "iu":
            unit.header["BLANK"] = int(result.operation.nodata) - int(unit.header.get("BZERO", 0))
        unit.header.add_history(result.history.encode("unicode_escape").decode("ascii"))
        unit.writeto(path.absolute(), output_verify="silentfix+ignore", overwrite=True)


def _kept_cards(result: Result, collapsed: bool) -> list[Any]:
    """`collapsed` says that a cube has become one image."""
    if result.source.header is None:
        return []
    kept, dropped = [], []
    tabulated = any(
        card_text(result.source.header, key).lower() == "lookup" for key in DISTORTION_KINDS
    )
    for card in result.source.header.copy().cards:
        moved = WCS.fullmatch(card.keyword) and not result.on_source_grid
        recoloured = card.keyword in COLOUR_KEYS and result.source.rgb_planes
        gone = collapsed and HIGHER_AXES.fullmatch(card.keyword)
        if STALE.fullmatch(card.keyword) or moved or recoloured or gone:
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
