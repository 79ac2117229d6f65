"""GeoTIFF and ESRI ASCII grids, through rasterio."""

from __future__ import annotations

import logging
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.base.arrays import Array
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.formats.source import (
    Grid,
    Source,
    damaged,
    decoding,
    needed,
    unequal_pages,
    unmasked,
    with_nan,
)
from kernelmatch.model.definitions import FileInfo
from kernelmatch.model.layout import Kind

METRES_PER_DEGREE = 111_319.49
LARGEST_LIKELY_DEGREES = 0.01
WEB_MERCATOR = "Pseudo-Mercator"
FEET, METRES = re.compile(r"(?i)f[eo]{2}t|\bft"), re.compile(r"(?i)^(m|met(re|er)s?)$")
GRID_KEYWORDS = ("ncols", "nrows", "xll", "yll", "cellsize", "dx", "dy", "nodata")


@contextmanager
def _refusing_lost_tags(name: str) -> Iterator[None]:
    """When a file's end is cut off, and its CRS or nodata with it, GDAL only logs a warning."""
    losses: list[str] = []

    def watch(record: logging.LogRecord) -> bool:
        lost = "IO error" in record.getMessage()
        losses.extend([record.getMessage()] * lost)
        return not lost

    logger = logging.getLogger("rasterio._env")
    logger.addFilter(watch)
    try:
        yield
    finally:
        logger.removeFilter(watch)
    if losses:
        raise damaged(name, "some of its tags lie past its end")


def _metres_per_degree(crs: Any) -> float:
    """The Earth's ellipsoids differ too little to matter; those of Mars or the Moon do not."""
    found = re.search(r'(?:SPHEROID|ELLIPSOID)\["[^"]*",([\d.]+)', crs.to_wkt()) if crs else None
    metres = math.radians(float(found[1])) if found else METRES_PER_DEGREE
    return METRES_PER_DEGREE if math.isclose(metres, METRES_PER_DEGREE, rel_tol=0.01) else metres


def _mixed_units(crs: Any, heights: str) -> str:
    """GDAL gives a band the unit of a vertical CRS, if it has none of its own."""
    cells = crs.linear_units if crs.is_projected else "metre"
    if FEET.search(heights) and METRES.search(cells):
        return f"its heights are in {heights}, which needs z_factor=0.3048"
    if METRES.search(heights) and FEET.search(cells):
        return f"its heights are in {heights}, which needs z_factor=3.28084"
    return ""


class RasterSource(Source):
    def __init__(self, name: str, path: Path, driver: str, expects: Kind) -> None:
        super().__init__(name, path)
        self._path, self._driver = path, driver
        kind = (
            "an ESRI grid"
            if driver == "AAIGrid"
            else "a GeoTIFF, or a TIFF that Pillow finds damaged or unusual"
        )
        self._rasterio = needed("rasterio", "geo", f"{name} is {kind}, which")
        with _refusing_lost_tags(name), self._opened() as raster:
            self.set_size(raster.height, raster.width)
            roles = [each.name for each in raster.colorinterp]
            self._bands = [n for n, role in enumerate(roles, 1) if role != "alpha"]
            self._alpha = roles.index("alpha") + 1 if "alpha" in roles else None
            # On a map, a colour table only styles the band, whose numbers are the data.
            painted = roles[0] == "palette" and (expects == "colour" or not raster.crs)
            self._palette = raster.colormap(1) if painted else None
            self.colour = bool(self._palette) or roles[:3] == ["red", "green", "blue"]
            self._pages = self._pages_of(raster)
            self.count = len(self._pages) * (1 if self.colour else len(self._bands))
            self.made_by = raster.tags().get("TIFFTAG_SOFTWARE", "")
            placed = not raster.transform.is_identity
            gcps, gcp_crs = raster.gcps
            crs = raster.crs or gcp_crs
            if placed or crs or gcps or raster.rpcs or raster.nodata is not None:
                transform = raster.transform if placed else None
                meaning = raster.tags().get("AREA_OR_POINT")
                self.grid = Grid(crs, transform, raster.nodata, meaning, gcps or None, raster.rpcs)
            if placed:
                self._measure_cells(raster)

    def _pages_of(self, first: Any) -> list[int]:
        """GDAL shows only a TIFF's first page, and lists them all as GTIFF_DIR:page:path."""
        listed = [re.match(r"(?i)GTIFF_DIR:(\d+):", each) for each in first.subdatasets]
        pages = [int(match[1]) for match in listed if match]
        for page in pages[1:]:
            with self._opened(page) as other:
                if (other.shape, other.colorinterp) != (first.shape, first.colorinterp):
                    raise unequal_pages(self.name)
        return [1, *pages[1:]]

    @contextmanager
    def _opened(self, page: int = 1) -> Iterator[Any]:
        # An absolute path and one driver: GDAL would otherwise follow URLs and virtual rasters.
        # Left to guess an ASCII grid's type, it can choose integers and cut the decimals.
        settings = {"AAIGRID_DATATYPE": "Float64", "GDAL_CACHEMAX": 64 << 20}
        with decoding(self.name), warnings.catch_warnings(), self._rasterio.Env(**settings):
            warnings.simplefilter("ignore")
            path = self._path.absolute()
            name = path if page == 1 else f"GTIFF_DIR:{page}:{path}"
            with self._rasterio.open(name, driver=self._driver) as raster:
                yield raster

    def _measure_cells(self, raster: Any) -> None:
        transform, crs = raster.transform, raster.crs
        dx, dy = transform.a, -transform.e
        if abs(transform.b) > 1e-9 * abs(dx) or abs(transform.d) > 1e-9 * abs(dy):
            self.cell_problem = "is a rotated grid; make it north-up first, with gdalwarp"
            return
        west, south, east, north = raster.bounds
        on_globe = max(abs(south), abs(north)) <= 90.5 and max(abs(west), abs(east)) <= 360.5
        guessed = not crs and on_globe and max(abs(dx), abs(dy)) < LARGEST_LIKELY_DEGREES
        if guessed or (crs and crs.is_geographic):
            if not on_globe:
                self.cell_problem = "says degrees but lies off the globe; correct its CRS"
                return
            degrees = math.degrees(crs.units_factor[1]) if crs else 1.0
            latitude = degrees * (north + south) / 2
            metres = degrees * _metres_per_degree(crs)
            dx *= metres * math.cos(math.radians(latitude))
            dy *= metres
            cells = "it has no CRS and its cells look like" if guessed else "cells are in"
            self.cell_note = (
                f"{cells} degrees; taken as {abs(dx):.4g} by {abs(dy):.4g} m "
                f"at latitude {latitude:.4g}, with heights in metres"
            )
        elif crs and crs.is_projected and crs.linear_units_factor[1] != 1:
            self.cell_note = f"cells are in {crs.linear_units}; heights are taken in the same unit"
        elif crs and WEB_MERCATOR in crs.to_wkt():
            self.cell_note = "Web Mercator cells are larger than the ground that they cover"
        if crs and (warning := _mixed_units(crs, raster.units[0] or "")):
            self.cell_note = "; ".join(filter(None, [self.cell_note, warning]))
        self.info = FileInfo(dx=dx, dy=dy)

    def frames(self) -> Iterator[Array]:
        if self._driver == "AAIGrid":
            self._check_text()
        for page in self._pages:
            yield from self._frames_of(page)

    def _frames_of(self, page: int) -> Iterator[Array]:
        with self._opened(page) as raster:
            if self._palette:
                table = np.array(
                    [self._palette[n][:3] for n in range(len(self._palette))], np.uint8
                )
                yield table[raster.read(1)]
            elif self.colour:
                yield np.moveaxis(raster.read([1, 2, 3]), 0, -1)
            else:
                for band in self._bands:
                    values = unmasked(raster.read(band, masked=True))
                    if self._alpha:  # GDAL makes a mask of it only for some types and band counts.
                        values = with_nan(values, raster.read(self._alpha) == 0)
                    scale, offset = raster.scales[band - 1], raster.offsets[band - 1]
                    scaled = (scale, offset) != (1, 0)
                    yield values.astype(np.float64) * scale + offset if scaled else values

    def _check_text(self) -> None:
        """GDAL reads a word as 0 and ignores surplus values, which would shift every row."""
        count = 0
        with decoding(self.name), self._path.open(encoding="latin-1") as stream:
            for number, line in enumerate(stream, 1):
                if not count and line.lstrip().lower().startswith(GRID_KEYWORDS):
                    continue
                try:
                    count += len(list(map(float, line.replace(",", ".").split())))
                except ValueError as error:
                    value = str(error).partition(": ")[2][:40]
                    raise KernelmatchError(
                        f"line {number} of {self.name} has {value}, which is not a number; "
                        "separate values with spaces, and mark holes with the NODATA_value"
                    ) from None
        if count != math.prod(self.size):
            raise KernelmatchError(
                f"{self.name} has {count:,} values where its header promises "
                f"{math.prod(self.size):,}; it is truncated or its ncols and nrows are wrong"
            )
