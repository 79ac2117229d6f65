"""FITS images. astropy parses the headers and expands tiles; plain data are read in bands."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from kernelmatch.core.array_pool import pooled_empty
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import FileInfo
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.raw_frames import RawFrames, open_bytes
from kernelmatch.formats.source import (
    Source,
    damaged_file_error,
    explain_decode_errors,
    with_nan,
    without_unit_axes,
)

BLOCK = 2880
DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
EXPOSURE_KEYS = ("EXPTIME", "EXPOSURE")
COLOUR_KEYS = ("CTYPE3", "COLORSPC", "CSPACE")


@contextmanager
def ignore_fits_warnings() -> Iterator[None]:
    """Capture software breaks the standard in ways that astropy can read, and warns of each."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@dataclass(frozen=True)
class _Unit:
    """A header and where its data start."""

    index: int
    header: Any
    offset: int

    @property
    def tiled(self) -> bool:
        return self.header.get("ZIMAGE") is True

    @property
    def extname(self) -> str:
        return str(self.header.get("EXTNAME", "" if self.index else "PRIMARY")).strip().upper()

    @property
    def is_preview(self) -> bool:
        return self.extname in ("THUMBNAIL", "THUMB", "PREVIEW")

    def axes(self, prefix: str = "") -> tuple[int, ...]:
        count = int(self.header[f"{prefix}NAXIS"])
        return tuple(int(self.header[f"{prefix}NAXIS{n}"]) for n in range(count, 0, -1))

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Empty unless it holds an image."""
        if not self.tiled and str(self.header.get("XTENSION", "IMAGE")).strip() != "IMAGE":
            return ()
        shape = self.axes("Z" if self.tiled else "")
        return shape if all(shape) else ()

    @property
    def data_bytes(self) -> int:
        count = math.prod(self.axes()) if self.axes() else 0
        heap = int(self.header.get("PCOUNT", 0))
        return abs((count + heap) * int(self.header["BITPIX"])) // 8

    def matches(self, selector: str) -> bool:
        name, _, version = (part.strip(" '\"") for part in selector.upper().partition(","))
        if name.isdecimal() and not version:
            return self.index == int(name)
        return name == self.extname and version in ("", str(self.header.get("EXTVER", 1)))


def _units(stream: io.BufferedIOBase) -> Iterator[_Unit]:
    index = position = 0
    while True:
        stream.seek(position)
        first = stream.read(BLOCK)
        if index and not first.startswith(b"XTENSION"):
            return
        blocks = [first]
        while not any(blocks[-1][n : n + 8].rstrip(b" \0") == b"END" for n in range(0, BLOCK, 80)):
            blocks.append(stream.read(BLOCK))
            if not blocks[-1]:
                raise EOFError("a header has no END card")
        position += BLOCK * len(blocks)
        text = b"".join(blocks).replace(b"\0", b" ").decode("ascii", "replace")
        unit = _Unit(index, fits.Header.fromstring(text.replace("\ufffd", "?")), position)
        yield unit
        index += 1
        position += -(-unit.data_bytes // BLOCK) * BLOCK


def _images_after(units: Iterator[_Unit]) -> str:
    """The first few, by name. Damage past the image that is wanted does not spoil that image."""
    names = []
    with suppress(EOFError, KeyError, TypeError, ValueError, fits.VerifyError):
        for unit in islice((each for each in units if each.image_shape), 3):
            names.append(f"[{unit.index}] {unit.extname}".rstrip())
    return ", ".join(names)


class FitsSource(Source):
    def __init__(self, name: str, path: Path, selector: str) -> None:
        super().__init__(name, path)
        self._path, self.selector = path, selector
        with explain_decode_errors(name), ignore_fits_warnings(), open_bytes(path) as stream:
            plain = isinstance(stream, io.BufferedReader)
            primary, self._unit = self._choose(_units(stream), selector, look_further=plain)
            self.stored_shape = self._unit.image_shape
            self.set_shape(without_unit_axes(self.stored_shape))
            self._describe(primary)
        self.can_seek_rows = plain and not self._unit.tiled
        if self.can_seek_rows:
            self._raw.check_length()
        elif plain and path.stat().st_size < self._unit.offset + self._unit.data_bytes:
            raise damaged_file_error(name, "the compressed tiles end early")

    def _choose(
        self, units: Iterator[_Unit], selector: str, look_further: bool
    ) -> tuple[_Unit, _Unit]:
        seen: list[_Unit] = []
        for unit in units:
            seen.append(unit)
            if unit.image_shape and (unit.matches(selector) if selector else not unit.is_preview):
                others = _images_after(units) if look_further and not selector else ""
                if others or (unit.index and not selector):
                    self.notes.append(
                        f"{self.name}: read extension {unit.index} {unit.extname}".rstrip()
                        + (f"; it has other images, which are not used ({others})" * bool(others))
                    )
                return seen[0], unit
        images = [f"[{u.index}] {u.extname}".rstrip() for u in seen if u.image_shape]
        if images:
            lack = f"no image [{selector}]" if selector else "only a preview"
            raise KernelmatchError(f"{self._path.name} has {lack}; choose from {', '.join(images)}")
        holds = "only tables" if len(seen) > 1 else "only a header"
        raise KernelmatchError(f"{self.name} holds {holds} and no image; give a FITS image")

    def _describe(self, primary: _Unit) -> None:
        own = self._unit.header
        bitpix = own["ZBITPIX" if self._unit.tiled else "BITPIX"]
        if bitpix not in DTYPES:
            raise damaged_file_error(self.name, f"BITPIX is {bitpix}")
        self._raw = RawFrames(
            self.name,
            self._path,
            self._unit.offset,
            self.frame_count,
            self.size,
            np.dtype(DTYPES[bitpix]),
        )
        self._zero = self._scaling("BZERO") or 0
        self._scale = self._scaling("BSCALE")
        if self._scale == 0:
            raise KernelmatchError(f"{self.name} has BSCALE = 0; correct or remove that card")
        self._blank = self._scaling("BLANK") if bitpix > 0 else None
        if self._unit.tiled:
            with self._tiles() as unit:
                own = unit.header
            if bitpix > 0 and self._blank is None:
                self._blank = self._scaling("ZBLANK")
        self.header = own.copy()
        if self._unit.index and own.get("INHERIT") is not False and not primary.image_shape:
            self.header.extend(primary.header, unique=True)
        band, kind = (card_text(self.header, key) or None for key in ("FILTER", "IMAGETYP"))
        self.info = FileInfo(exposure=self._exposure(), filter=band, frame_type=kind)
        if (order := card_text(self.header, "ROWORDER").upper()) in ("TOP-DOWN", "BOTTOM-UP"):
            self.row_order = order
        history = "".join(map(str, self.header.get("HISTORY", ())))
        self.written_by = history.rpartition("kernelmatch ")[2]
        self.has_rgb_planes = self.frame_count == 3 and any(
            "RGB" in card_text(self.header, key).upper() for key in COLOUR_KEYS
        )
        third_axis = card_text(self.header, "CTYPE3").upper()
        self.may_be_rgb = self.frame_count == 3 and third_axis in ("", "LINEAR", "PIXEL")

    def _scaling(self, key: str) -> float | None:
        text = card_text(self._unit.header, key)
        number = _number(text)
        if text and number is None:
            raise KernelmatchError(
                f"{self.name} has {key} = {text}, which is not a number; correct that card"
            )
        return number

    def _exposure(self) -> float | None:
        for key in EXPOSURE_KEYS:
            seconds = _number(card_text(self.header, key).removesuffix("s"))
            if seconds is not None and seconds >= 0:
                return float(seconds)
        return None

    @contextmanager
    def _tiles(self) -> Iterator[Any]:
        # An open file and not its name, which astropy would fetch if it looked like a URL.
        with (
            self._path.open("rb") as stream,
            fits.open(
                stream, memmap=False, do_not_scale_image_data=True, ignore_missing_simple=True
            ) as units,
        ):
            yield units[self._unit.index]

    def frames(self) -> Iterator[Array]:
        return map(self._physical, self._expanded() if self._unit.tiled else self._raw.frames())

    def _expanded(self) -> Iterator[Array]:
        with explain_decode_errors(self.name), ignore_fits_warnings(), self._tiles() as unit:
            if self.stored_shape[-2:] != self.size:
                yield from unit.data.reshape(self.frame_count, *self.size)
            else:
                for index in np.ndindex(self.stored_shape[:-2]):
                    yield unit.section[(*index, slice(None), slice(None))]

    def read_band(self, frame: int, rows: slice) -> Array:
        return self._physical(self._raw.band(frame, rows))

    def _physical(self, stored: Array) -> Array:
        values = stored
        scale = self._scale or 1
        sign_bit = 1 << (8 * stored.itemsize - 1)
        if scale == 1 and stored.dtype.kind == "i" and self._zero == sign_bit:
            unsigned = np.dtype(f"u{stored.itemsize}")
            bits = stored.view(unsigned.newbyteorder(stored.dtype.byteorder))
            values = np.bitwise_xor(bits, sign_bit, out=pooled_empty(stored.shape, unsigned))
        elif scale != 1 or self._zero:
            values = stored.astype(np.float64) * scale + float(self._zero)
        return values if self._blank is None else with_nan(values, stored == self._blank)


def card_text(header: Any, key: str) -> str:
    """A card's value as text, even if the card cannot be parsed; empty if it has none."""
    if key not in header:
        return ""
    try:
        value = header[key]
    except fits.VerifyError:
        header.cards[key].verify("silentfix")
        value = header[key]
    # astropy leaves the sign in the value when no space follows it.
    return "" if value is None else str(value).strip().removeprefix("=")


def _number(text: str) -> float | None:
    """Capture software quotes numbers, and writes them with the decimal comma of its locale."""
    try:
        return int(text)
    except ValueError:
        pass
    try:
        number = float(text.replace(",", ".").upper().replace("D", "E"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
