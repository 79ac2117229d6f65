"""Reads FITS images. Plain data are read directly, and astropy expands compressed tiles."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from kernelmatch.core.array_pool import pooled_empty
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import FileInfo
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.errors import damaged_file_error, explain_decode_errors
from kernelmatch.formats.fits_headers import (
    COLOUR_KEYS,
    DTYPES_BY_BITPIX,
    EXPOSURE_KEYS,
    Hdu,
    card_text,
    ignore_fits_warnings,
    parse_number,
    read_hdus,
)
from kernelmatch.formats.raw_frames import RawFrames, open_decompressed
from kernelmatch.formats.source import Source, with_nan, without_unit_axes


class FitsSource(Source):
    """One image or cube in a FITS file, with BZERO, BSCALE and BLANK applied."""

    def __init__(self, name: str, path: Path, selector: str) -> None:
        super().__init__(name, path)
        self._path, self.selector = path, selector
        with explain_decode_errors(name), ignore_fits_warnings(), open_decompressed(path) as stream:
            is_zipped = not isinstance(stream, io.BufferedReader)
            primary, self._hdu = self._choose_hdu(read_hdus(stream), is_zipped)
            self.stored_shape = self._hdu.image_shape
            self.set_shape(without_unit_axes(self.stored_shape))
            self._read_encoding()
            self._read_metadata(primary)
        self.can_seek_rows = not is_zipped and not self._hdu.is_tile_compressed
        if self.can_seek_rows:
            self._raw.check_length()
        elif not is_zipped and path.stat().st_size < self._hdu.data_offset + self._hdu.data_bytes:
            raise damaged_file_error(name, "the compressed tiles end early")

    def _choose_hdu(self, hdus: Iterator[Hdu], is_zipped: bool) -> tuple[Hdu, Hdu]:
        """Return the primary unit and the one that holds the wanted image."""
        seen: list[Hdu] = []
        for hdu in hdus:
            seen.append(hdu)
            if not hdu.image_shape:
                continue
            if self.selector and hdu.matches(self.selector):
                return seen[0], hdu
            if not self.selector and not hdu.is_preview:
                # In a zipped file, looking for other images would mean expanding this one.
                self._note_default_choice(hdu, [] if is_zipped else _next_image_labels(hdus))
                return seen[0], hdu
        if labels := [hdu.label for hdu in seen if hdu.image_shape]:
            problem = f"no image [{self.selector}]" if self.selector else "only a preview"
            raise KernelmatchError(
                f"{self._path.name} has {problem}; choose from {', '.join(labels)}"
            )
        content = "only tables" if len(seen) > 1 else "only a header"
        raise KernelmatchError(f"{self.name} holds {content} and no image; give a FITS image")

    def _note_default_choice(self, hdu: Hdu, other_images: list[str]) -> None:
        note = f"read extension {hdu.index} {hdu.extname}".rstrip()
        if other_images:
            unused = ", ".join(other_images)
            self.add_note(f"{note}; it has other images, which are not used ({unused})")
        elif hdu.index > 0:
            self.add_note(note)

    def _read_encoding(self) -> None:
        """Read the cards that say how the values are stored."""
        hdu = self._hdu
        bitpix = hdu.header["ZBITPIX" if hdu.is_tile_compressed else "BITPIX"]
        if bitpix not in DTYPES_BY_BITPIX:
            raise damaged_file_error(self.name, f"BITPIX is {bitpix}")
        dtype = np.dtype(DTYPES_BY_BITPIX[bitpix])
        self._raw = RawFrames(
            self.name, self._path, hdu.data_offset, self.frame_count, self.size, dtype
        )
        self._bzero = self._numeric_card("BZERO") or 0
        bscale = self._numeric_card("BSCALE")
        if bscale == 0:
            raise KernelmatchError(f"{self.name} has BSCALE = 0; correct or remove that card")
        self._bscale = 1 if bscale is None else bscale
        self._blank = None
        if dtype.kind != "f":
            self._blank = self._numeric_card("BLANK")
            if self._blank is None and hdu.is_tile_compressed:
                self._blank = self._numeric_card("ZBLANK")

    def _read_metadata(self, primary: Hdu) -> None:
        """Read the cards that describe the image. An extension may inherit the primary's."""
        own_header = self._hdu.header
        if self._hdu.is_tile_compressed:
            with self._open_compressed_hdu() as compressed:
                own_header = compressed.header
        self.header = header = own_header.copy()
        may_inherit = self._hdu.index > 0 and own_header.get("INHERIT") is not False
        if may_inherit and not primary.image_shape:
            header.extend(primary.header, unique=True)
        self.info = FileInfo(
            exposure=_exposure_seconds(header),
            filter=card_text(header, "FILTER") or None,
            frame_type=card_text(header, "IMAGETYP") or None,
        )
        row_order = card_text(header, "ROWORDER").upper()
        if row_order in ("TOP-DOWN", "BOTTOM-UP"):
            self.row_order = row_order
        history = "".join(map(str, header.get("HISTORY", ())))
        self.written_by = history.rpartition("kernelmatch ")[2]
        if self.frame_count == 3:
            colour_labels = (card_text(header, key).upper() for key in COLOUR_KEYS)
            self.has_rgb_planes = any("RGB" in label for label in colour_labels)
            self.may_be_rgb = card_text(header, "CTYPE3").upper() in ("", "LINEAR", "PIXEL")

    def _numeric_card(self, key: str) -> float | None:
        text = card_text(self._hdu.header, key)
        number = parse_number(text)
        if text and number is None:
            raise KernelmatchError(
                f"{self.name} has {key} = {text}, which is not a number; correct that card"
            )
        return number

    @contextmanager
    def _open_compressed_hdu(self) -> Iterator[Any]:
        # astropy gets an open file, since it would download a name that looked like a URL.
        with (
            self._path.open("rb") as stream,
            fits.open(
                stream, memmap=False, do_not_scale_image_data=True, ignore_missing_simple=True
            ) as hdus,
        ):
            yield hdus[self._hdu.index]

    def frames(self) -> Iterator[Array]:
        stored = self._expand_tiles() if self._hdu.is_tile_compressed else self._raw.frames()
        return map(self._to_physical, stored)

    def read_band(self, frame: int, rows: slice) -> Array:
        return self._to_physical(self._raw.read_band(frame, rows))

    def _expand_tiles(self) -> Iterator[Array]:
        with (
            explain_decode_errors(self.name),
            ignore_fits_warnings(),
            self._open_compressed_hdu() as hdu,
        ):
            if self.stored_shape[-2:] != self.size:
                yield from hdu.data.reshape(self.frame_count, *self.size)
            else:
                for index in np.ndindex(self.stored_shape[:-2]):
                    yield hdu.section[(*index, slice(None), slice(None))]

    def _to_physical(self, stored: Array) -> Array:
        values = stored
        sign_bit = 1 << (8 * stored.itemsize - 1)
        if self._bscale == 1 and stored.dtype.kind == "i" and self._bzero == sign_bit:
            # This is how FITS stores unsigned integers. Flipping the sign bit adds BZERO exactly.
            unsigned = np.dtype(f"u{stored.itemsize}")
            bits = stored.view(unsigned.newbyteorder(stored.dtype.byteorder))
            values = np.bitwise_xor(bits, sign_bit, out=pooled_empty(stored.shape, unsigned))
        elif self._bscale != 1 or self._bzero != 0:
            values = stored.astype(np.float64) * self._bscale + float(self._bzero)
        return values if self._blank is None else with_nan(values, stored == self._blank)


def _next_image_labels(hdus: Iterator[Hdu]) -> list[str]:
    """Return the labels of the next few images. Damage there does not spoil the wanted image."""
    labels = []
    with suppress(EOFError, KeyError, TypeError, ValueError, fits.VerifyError):
        for image in islice((hdu for hdu in hdus if hdu.image_shape), 3):
            labels.append(image.label)
    return labels


def _exposure_seconds(header: Any) -> float | None:
    for key in EXPOSURE_KEYS:
        seconds = parse_number(card_text(header, key).removesuffix("s"))
        if seconds is not None and seconds >= 0:
            return float(seconds)
    return None
