"""Reads GeoTIFF, and every other local raster that rasterio opens."""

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
from kernelmatch.formats.errors import (
    explain_decode_errors,
    import_extra,
    no_such_part_error,
    require_length,
    require_utf8_name,
    unequal_pages_error,
)
from kernelmatch.formats.gdal import check_sidecars, open_raster, restricted_gdal, vrt_member_files
from kernelmatch.formats.geodesy import measure_cell_sizes
from kernelmatch.formats.source import ALL, Georeference, Source, mask_to_nan, with_nan
from kernelmatch.formats.truncation import require_not_truncated

# These are the formats that `recognise` finds by itself. None of them has named variables.
_WHY_GDAL_IS_NEEDED = {
    "AAIGrid": "is an ESRI grid",
    "GTiff": "is a GeoTIFF, has 16-bit colour, or is a TIFF that Pillow finds damaged or unusual",
    "PNG": "has 16-bit colour or alpha",
}


class RasterSource(Source):
    """A raster that GDAL reads. Each channel of each page is a frame, unless they are colours."""

    is_raster = True

    def __init__(
        self, name: str, path: Path, driver: str, expects: ArrayKind, selector: str = ""
    ) -> None:
        super().__init__(name, path)
        reason = _WHY_GDAL_IS_NEEDED.get(driver, "is a raster")
        import_extra("rasterio", "geo", f"{name} {reason}, which")
        require_utf8_name(path)
        self._path, self.selector = path.absolute(), selector
        self._driver: str | None = driver
        self._has_unchecked_text = driver == "AAIGrid"
        members = vrt_member_files(self._path) if driver == "VRT" else []
        check_sidecars(self._path)
        with explain_decode_errors(name), restricted_gdal():
            for file in (self._path, *members):
                require_not_truncated(file)
            self._pages = [self._find_dataset()]
            with open_raster(self._pages[0], self._driver) as raster:
                own_files = [file for file in map(Path, raster.files) if file.is_file()]
                self.extra_files = (*members, *own_files)
                self._read_structure(raster, expects)
                self._read_georeference(raster)

    def _find_dataset(self) -> str:
        """Return GDAL's name for the raster, which may be one variable of the file."""
        if self._driver == "AAIGrid":
            ascii_grid.check_header(self.name, self._path)
            if not ascii_grid.is_tidy(self._path):
                scratch = tempfile.mkdtemp(prefix="kernelmatch-")
                weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
                return str(ascii_grid.tidy_copy(self._path, Path(scratch)))
        if self._driver in _WHY_GDAL_IS_NEEDED:
            return str(self._path)
        with open_raster(self._path, self._driver) as file:
            variables = _subdatasets_by_name(file)
            if file.count and not variables:
                # NetCDF shows its only variable as the file itself.
                if self.selector not in ("", file.tags(1).get("NETCDF_VARNAME")):
                    raise no_such_part_error(self._path, self.selector)
                return str(self._path)
            if file.count and not self.selector:
                return str(self._path)
        self._driver = None  # Another driver may read the variables, as with HDF5.
        return self._choose_variable(variables)

    def _choose_variable(self, variables: dict[str, str]) -> str:
        if self.selector in variables:
            return variables[self.selector]
        if not self.selector and len(variables) == 1:
            return next(iter(variables.values()))
        if variables:
            fix = f"name one as {self._path.name}[NAME], from {', '.join(variables)}"
        else:
            fix = "give a file with an image in it"
        raise KernelmatchError(f"{self._path.name} holds {len(variables)} rasters; {fix}")

    def _read_structure(self, raster: Any, expects: ArrayKind) -> None:
        self.set_size(raster.height, raster.width)
        if self._driver == "ENVI":
            self._check_envi_length(raster)
        roles = [interpretation.name for interpretation in raster.colorinterp]
        # GDAL numbers the channels from 1.
        self._data_channels = [number for number, role in enumerate(roles, 1) if role != "alpha"]
        self._alpha_channel = roles.index("alpha") + 1 if "alpha" in roles else None
        self._expects_colour = expects == "colour"
        # On a map, a colour table only styles the channel, whose numbers are the data.
        uses_palette = roles[0] == "palette" and (self._expects_colour or not raster.crs)
        self._palette = raster.colormap(1) if uses_palette else None
        self.is_colour = bool(self._palette) or roles[:3] == ["red", "green", "blue"]
        if self._palette or (self.is_colour and self._expects_colour):
            self.colour_holes = self._read_colour_holes
        self._pages += self._find_later_pages(raster)
        self._frames_per_page = 1 if self.is_colour else len(self._data_channels)
        self.frame_count = len(self._pages) * self._frames_per_page
        self.scalings = tuple(set(zip(raster.scales, raster.offsets, strict=True)))
        self.written_by = raster.tags().get("TIFFTAG_SOFTWARE", "")

    def _read_georeference(self, raster: Any) -> None:
        has_transform = not raster.transform.is_identity
        gcps, gcp_crs = raster.gcps
        crs = raster.crs or gcp_crs
        if has_transform or crs or gcps or raster.rpcs or raster.nodata is not None:
            self.georeference = Georeference(
                crs=crs,
                transform=raster.transform if has_transform else None,
                nodata=raster.nodata,
                area_or_point=raster.tags().get("AREA_OR_POINT"),
                gcps=gcps or None,
                rpcs=raster.rpcs,
            )
        if has_transform:
            self.cell_sizes = measure_cell_sizes(raster)
            if not self.cell_sizes.problem:
                dx, dy = self.cell_sizes.at_rows(raster.height / 2).tolist()
                self.info = FileInfo(dx=dx, dy=dy)

    def _check_envi_length(self, raster: Any) -> None:
        """Raise if an ENVI file ends early, since GDAL would take the missing part for zeros."""
        header = raster.tags(ns="ENVI")
        if header.get("file_compression", "0") == "0":
            data_bytes = math.prod(self.size) * raster.count * np.dtype(raster.dtypes[0]).itemsize
            require_length(self.name, self._path, int(header.get("header_offset", 0)) + data_bytes)

    def _find_later_pages(self, first_page: Any) -> list[str]:
        """Return GDAL's names for a TIFF's pages after the first, which is all that it opens."""
        matches = [re.match(r"(?i)GTIFF_DIR:(\d+):", name) for name in first_page.subdatasets]
        pages = [f"GTIFF_DIR:{match[1]}:{self._path}" for match in matches if match][1:]
        for name in pages:
            with open_raster(name, self._driver) as page:
                if (page.shape, page.colorinterp) != (first_page.shape, first_page.colorinterp):
                    raise unequal_pages_error(self.name)
        return pages

    @contextmanager
    def _open_page(self, page: str) -> Iterator[Any]:
        with explain_decode_errors(self.name):
            if self._has_unchecked_text:
                ascii_grid.check_values(self.name, self._path, self.size)
                self._has_unchecked_text = False
            raster = open_raster(page, self._driver)
        try:
            yield raster
        finally:
            raster.close()

    def frames(self) -> Iterator[Array]:
        self.check_frame_size()
        for page in self._pages:
            with self._open_page(page) as raster:
                for index in range(self._frames_per_page):
                    yield self._read_window(raster, index, ALL, ALL)

    def read_bands(
        self, frame: int, windows: Iterable[slice], columns: slice = ALL
    ) -> Generator[Array, None, None]:
        page_index, index = divmod(frame, self._frames_per_page)
        with self._open_page(self._pages[page_index]) as raster:
            for rows in windows:
                yield self._read_window(raster, index, rows, columns)

    def _read_window(self, raster: Any, index: int, rows: slice, columns: slice) -> Array:
        """Read part of the frame that has this index within its page."""
        window = rows.indices(self.size[0])[:2], columns.indices(self.size[1])[:2]
        with explain_decode_errors(self.name), restricted_gdal():
            if self._palette:
                colours = [self._palette[entry][:3] for entry in range(len(self._palette))]
                return np.asarray(np.array(colours, np.uint8)[raster.read(1, window=window)])
            if not self.is_colour:
                return self._read_channel(raster, self._data_channels[index], window)
            if self._expects_colour:
                return np.asarray(raster.read([1, 2, 3], window=window)).transpose(1, 2, 0)
            planes = [self._read_channel(raster, channel, window) for channel in (1, 2, 3)]
            return np.stack(planes, axis=-1)

    def _read_channel(self, raster: Any, channel: int, window: Any) -> Array:
        values: Array = mask_to_nan(raster.read(channel, window=window, masked=True))
        if self._alpha_channel:  # GDAL turns alpha into a mask only for some dtypes and counts.
            values = with_nan(values, raster.read(self._alpha_channel, window=window) == 0)
        scale, offset = raster.scales[channel - 1], raster.offsets[channel - 1]
        if (scale, offset) != (1, 0):
            values = values.astype(np.float64) * scale + offset
        return values

    def _read_colour_holes(self, frame: int, rows: slice) -> Array:
        """Return the pixels whose colours are all missing. One is not enough: red has no green."""
        window = rows.indices(self.size[0])[:2], (0, self.size[1])
        with (
            self._open_page(self._pages[frame]) as raster,
            explain_decode_errors(self.name),
            restricted_gdal(),
        ):
            holes = ~raster.read_masks([1] if self._palette else [1, 2, 3], window=window).any(0)
            if self._alpha_channel:
                holes |= raster.read(self._alpha_channel, window=window) == 0
        return np.asarray(holes)


def _subdatasets_by_name(file: Any) -> dict[str, str]:
    """Return GDAL's full name for each variable of a file, such as NETCDF:"a.nc":z for z."""
    return {
        full_name.rpartition(":")[2].strip('/"'): full_name
        for key, full_name in file.tags(ns="SUBDATASETS").items()
        if key.endswith("_NAME")
    }
