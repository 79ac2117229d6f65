"""GeoTIFF, and every other local raster that rasterio opens."""

from __future__ import annotations

import math
import re
import shutil
import tempfile
import weakref
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import FileInfo
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ArrayKind
from kernelmatch.formats import ascii_grid
from kernelmatch.formats.gdal import check_sidecars, open_raster, restricted_gdal, vrt_member_files
from kernelmatch.formats.geodesy import measure_cell_sizes
from kernelmatch.formats.source import (
    ALL,
    Georeference,
    Source,
    damaged_file_error,
    explain_decode_errors,
    import_extra,
    mask_to_nan,
    no_such_part_error,
    require_utf8_name,
    unequal_pages_error,
    with_nan,
)
from kernelmatch.formats.truncation import require_not_truncated

KINDS = {
    "AAIGrid": "is an ESRI grid",
    "GTiff": "is a GeoTIFF, has 16-bit colour, or is a TIFF that Pillow finds damaged or unusual",
    "PNG": "has 16-bit colour or alpha",
}


class RasterSource(Source):
    is_raster = True

    def __init__(
        self, name: str, path: Path, driver: str, expects: ArrayKind, selector: str = ""
    ) -> None:
        super().__init__(name, path)
        import_extra("rasterio", "geo", f"{name} {KINDS.get(driver, 'is a raster')}, which")
        require_utf8_name(path)
        self._path, self.selector = path.absolute(), selector
        self._driver: str | None = driver
        self._unchecked_text = driver == "AAIGrid"
        members = vrt_member_files(self._path) if driver == "VRT" else []
        check_sidecars(self._path)
        with explain_decode_errors(name), restricted_gdal():
            for file in (self._path, *members):
                require_not_truncated(file)
            self._pages = [self._dataset()]
            with open_raster(self._pages[0], self._driver) as raster:
                self.extra_files = (*members, *(p for p in map(Path, raster.files) if p.is_file()))
                self._describe(raster, expects)

    def _dataset(self) -> str:
        """GDAL's name for the raster, which may be one variable of the file."""
        if self._driver == "AAIGrid":
            ascii_grid.check_header(self.name, self._path)
            if not ascii_grid.is_tidy(self._path):
                scratch = tempfile.mkdtemp(prefix="kernelmatch-")
                weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
                return str(ascii_grid.tidy_copy(self._path, Path(scratch)))
        if self._driver in KINDS:
            return str(self._path)
        with open_raster(self._path, self._driver) as whole:
            listed = whole.tags(ns="SUBDATASETS")
            parts = {
                value.rpartition(":")[2].strip('/"'): value
                for key, value in listed.items()
                if key.endswith("_NAME")
            }
            if whole.count and not parts:
                # NetCDF shows its only variable as the file itself.
                if self.selector not in ("", whole.tags(1).get("NETCDF_VARNAME")):
                    raise no_such_part_error(self._path, self.selector)
                return str(self._path)
            if whole.count and not self.selector:
                return str(self._path)
        chosen = self.selector or (next(iter(parts)) if len(parts) == 1 else "")
        if chosen not in parts:
            choice = f"name one as {self._path.name}[NAME], from {', '.join(parts)}"
            raise KernelmatchError(
                f"{self._path.name} holds {len(parts)} rasters; "
                + (choice if parts else "give a file with an image in it")
            )
        self._driver = None  # Another one may read the parts, as with HDF5.
        return str(parts[chosen])

    def _describe(self, raster: Any, expects: ArrayKind) -> None:
        self.set_size(raster.height, raster.width)
        if self._driver == "ENVI":
            self._check_length(raster)
        roles = [each.name for each in raster.colorinterp]
        self._bands = [n for n, role in enumerate(roles, 1) if role != "alpha"]
        self._alpha = roles.index("alpha") + 1 if "alpha" in roles else None
        # On a map, a colour table only styles the band, whose numbers are the data.
        painted = roles[0] == "palette" and (expects == "colour" or not raster.crs)
        self._palette = raster.colormap(1) if painted else None
        self.is_colour = bool(self._palette) or roles[:3] == ["red", "green", "blue"]
        self._wants_colour = expects == "colour"
        if self._palette or (self.is_colour and self._wants_colour):
            self.colour_holes = self._colour_holes
        self._pages += self._further_pages(raster)
        self.frame_count = len(self._pages) * (1 if self.is_colour else len(self._bands))
        self.scalings = tuple(set(zip(raster.scales, raster.offsets, strict=True)))
        self.written_by = raster.tags().get("TIFFTAG_SOFTWARE", "")
        placed = not raster.transform.is_identity
        gcps, gcp_crs = raster.gcps
        crs = raster.crs or gcp_crs
        if placed or crs or gcps or raster.rpcs or raster.nodata is not None:
            transform = raster.transform if placed else None
            meaning = raster.tags().get("AREA_OR_POINT")
            self.georeference = Georeference(
                crs, transform, raster.nodata, meaning, gcps or None, raster.rpcs
            )
        if placed:
            self.cell_sizes = measure_cell_sizes(raster)
            if not self.cell_sizes.problem:
                dx, dy = self.cell_sizes.at_rows(raster.height / 2).tolist()
                self.info = FileInfo(dx=dx, dy=dy)

    def _check_length(self, raster: Any) -> None:
        """GDAL takes the missing end of an ENVI file for zeros."""
        header = raster.tags(ns="ENVI")
        values = math.prod(self.size) * raster.count * np.dtype(raster.dtypes[0]).itemsize
        wanted, length = int(header.get("header_offset", 0)) + values, self._path.stat().st_size
        if length < wanted and header.get("file_compression", "0") == "0":
            raise damaged_file_error(
                self.name, f"it has {length:,} bytes and its header needs {wanted:,}"
            )

    def _further_pages(self, first: Any) -> list[str]:
        """GDAL shows only a TIFF's first page, and lists them all as GTIFF_DIR:page:path."""
        listed = [re.match(r"(?i)GTIFF_DIR:(\d+):", each) for each in first.subdatasets]
        pages = [f"GTIFF_DIR:{match[1]}:{self._path}" for match in listed if match][1:]
        for page in pages:
            with open_raster(page, self._driver) as other:
                if (other.shape, other.colorinterp) != (first.shape, first.colorinterp):
                    raise unequal_pages_error(self.name)
        return pages

    @contextmanager
    def _opened(self, page: str) -> Iterator[Any]:
        with explain_decode_errors(self.name):
            if self._unchecked_text:
                ascii_grid.check_values(self.name, self._path, self.size)
                self._unchecked_text = False
            raster = open_raster(page, self._driver)
        try:
            yield raster
        finally:
            raster.close()

    def frames(self) -> Iterator[Array]:
        self.check_frame_size()
        for page in self._pages:
            with self._opened(page) as raster:
                for index in range(self.frame_count // len(self._pages)):
                    yield self._read(raster, index, ALL, ALL)

    def read_bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        page, index = divmod(frame, self.frame_count // len(self._pages))
        with self._opened(self._pages[page]) as raster:
            for rows in windows:
                yield self._read(raster, index, rows, columns)

    def _read(self, raster: Any, index: int, rows: slice, columns: slice) -> Array:
        window = rows.indices(self.size[0])[:2], columns.indices(self.size[1])[:2]
        with explain_decode_errors(self.name), restricted_gdal():
            if self._palette:
                table = np.array(
                    [self._palette[n][:3] for n in range(len(self._palette))], np.uint8
                )
                return np.asarray(table[raster.read(1, window=window)])
            if not self.is_colour:
                return self._band(raster, self._bands[index], window)
            if self._wants_colour:
                return np.asarray(raster.read([1, 2, 3], window=window)).transpose(1, 2, 0)
            return np.stack([self._band(raster, band, window) for band in (1, 2, 3)], axis=-1)

    def _colour_holes(self, frame: int, rows: slice) -> Array:
        """A pixel is missing only if all its colours are: pure red has a green of 0."""
        window = rows.indices(self.size[0])[:2], (0, self.size[1])
        with (
            self._opened(self._pages[frame]) as raster,
            explain_decode_errors(self.name),
            restricted_gdal(),
        ):
            holes = ~raster.read_masks([1] if self._palette else [1, 2, 3], window=window).any(0)
            if self._alpha:
                holes |= raster.read(self._alpha, window=window) == 0
        return np.asarray(holes)

    def _band(self, raster: Any, band: int, window: Any) -> Array:
        values: Array = mask_to_nan(raster.read(band, window=window, masked=True))
        if self._alpha:  # GDAL makes a mask of it only for some types and band counts.
            values = with_nan(values, raster.read(self._alpha, window=window) == 0)
        scale, offset = raster.scales[band - 1], raster.offsets[band - 1]
        if (scale, offset) != (1, 0):
            values = values.astype(np.float64) * scale + offset
        return values
