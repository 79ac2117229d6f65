"""Reads the headers of a FITS file, putting up with the mistakes that capture software makes."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from astropy.io import fits

DTYPES_BY_BITPIX = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
EXPOSURE_KEYS = ("EXPTIME", "EXPOSURE")
COLOUR_KEYS = ("CTYPE3", "COLORSPC", "CSPACE")
_BLOCK_BYTES, _CARD_BYTES = 2880, 80


@contextmanager
def ignore_fits_warnings() -> Iterator[None]:
    """Silence astropy, which warns of each breach of the standard that it can read anyway."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@dataclass(frozen=True)
class Hdu:
    """One header and data unit (HDU) of a FITS file, whose data have not been read."""

    index: int
    header: Any
    data_offset: int

    @property
    def is_tile_compressed(self) -> bool:
        return self.header.get("ZIMAGE") is True

    @property
    def extname(self) -> str:
        return str(self.header.get("EXTNAME", "" if self.index else "PRIMARY")).strip().upper()

    @property
    def label(self) -> str:
        return f"[{self.index}] {self.extname}".rstrip()

    @property
    def is_preview(self) -> bool:
        return self.extname in ("THUMBNAIL", "THUMB", "PREVIEW")

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of its image, or () if it holds none."""
        if self.is_tile_compressed:
            shape = self._shape("ZNAXIS")
        elif str(self.header.get("XTENSION", "IMAGE")).strip() == "IMAGE":
            shape = self._shape("NAXIS")
        else:
            return ()
        return shape if all(shape) else ()

    @property
    def data_bytes(self) -> int:
        shape = self._shape("NAXIS")
        element_count = math.prod(shape) if shape else 0
        heap_size = int(self.header.get("PCOUNT", 0))
        return abs((element_count + heap_size) * int(self.header["BITPIX"])) // 8

    def matches(self, selector: str) -> bool:
        """Return whether a selector such as "3", "SCI" or "SCI,2" names this unit."""
        name, _, version = (part.strip(" '\"") for part in selector.upper().partition(","))
        if name.isdecimal() and not version:
            return self.index == int(name)
        return name == self.extname and version in ("", str(self.header.get("EXTVER", 1)))

    def _shape(self, key: str) -> tuple[int, ...]:
        axis_count = int(self.header[key])
        return tuple(int(self.header[f"{key}{axis}"]) for axis in range(axis_count, 0, -1))


def read_hdus(stream: io.BufferedIOBase) -> Iterator[Hdu]:
    """Yield the file's units in turn. Each header is read only when it is asked for."""
    index = position = 0
    while True:
        stream.seek(position)
        blocks = [stream.read(_BLOCK_BYTES)]
        if index > 0 and not blocks[0].startswith(b"XTENSION"):
            return
        while not _has_end_card(blocks[-1]):
            blocks.append(stream.read(_BLOCK_BYTES))
            if not blocks[-1]:
                raise EOFError("a header has no END card")
        position += _BLOCK_BYTES * len(blocks)
        text = b"".join(blocks).replace(b"\0", b" ").decode("ascii", "replace")
        hdu = Hdu(index, fits.Header.fromstring(text.replace("\ufffd", "?")), position)
        yield hdu
        index += 1
        position += hdu.data_bytes + -hdu.data_bytes % _BLOCK_BYTES  # Data are padded to a block.


def _has_end_card(block: bytes) -> bool:
    keywords = (block[start : start + 8] for start in range(0, _BLOCK_BYTES, _CARD_BYTES))
    return any(keyword.rstrip(b" \0") == b"END" for keyword in keywords)


def card_text(header: Any, key: str) -> str:
    """Return a card's value as text, even if the card is malformed, or "" if there is none."""
    if key not in header:
        return ""
    try:
        value = header[key]
    except fits.VerifyError:
        header.cards[key].verify("silentfix")
        value = header[key]
    # astropy leaves the equals sign in the value when no space follows it.
    return "" if value is None else str(value).strip().removeprefix("=")


def parse_number(text: str) -> float | None:
    """Return the finite number in a card's text, which may have a decimal comma, or else None."""
    with suppress(ValueError):
        return int(text)
    try:
        number = float(text.replace(",", ".").upper().replace("D", "E"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
