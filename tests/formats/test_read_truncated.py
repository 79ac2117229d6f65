"""A raster whose end is cut off is refused, whatever the program does with logging."""

import logging
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from read_files import read

import kernelmatch as km

rasterio = pytest.importorskip("rasterio")

VALUES = np.arange(48, dtype="float32").reshape(6, 8)
VALUES[0] = -1234.5
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
VRT = """<VRTDataset rasterXSize="8" rasterYSize="6"><VRTRasterBand dataType="Float32" band="1">
<SimpleSource><SourceFilename relativeToVRT="1">a.tif</SourceFilename></SimpleSource>
</VRTRasterBand></VRTDataset>"""


@pytest.fixture(autouse=True)
def without_logging(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logging.disable(logging.CRITICAL)
    yield
    logging.disable(logging.NOTSET)


def geotiff(holes, **options):
    """The holes are declared last, so GDAL puts them at the end of the file."""
    with rasterio.open(
        "a.tif", "w", "GTiff", 8, 6, 1, dtype="float32", **PLACE, **options
    ) as raster:
        raster.write(VALUES, 1)
    internal = rasterio.Env(GDAL_TIFF_INTERNAL_MASK=holes == "mask")
    with internal, rasterio.open("a.tif", "r+") as raster:
        if holes == "nodata":
            raster.nodata = -1234.5
        else:
            raster.write_mask(VALUES >= 0)
    return Path("a.tif.msk" if holes == "mask file" else "a.tif")


@pytest.mark.parametrize("holes", ["nodata", "mask", "mask file"])
@pytest.mark.parametrize("options", [{}, {"bigtiff": "yes", "endianness": "big"}])
def test_no_cut_gives_other_values(holes, options):
    path = geotiff(holes, **options)
    whole = path.read_bytes()
    assert np.isnan(read("a.tif").arrays[0][0]).all()
    for kept in range(len(whole) - 6, 8, -13):
        path.write_bytes(whole[:kept])
        with pytest.raises(km.KernelmatchError, match="truncated or damaged"):
            read("a.tif")


def test_a_cut_tile_of_a_mosaic():
    path = geotiff("nodata")
    Path("a.vrt").write_text(VRT)
    assert_array_equal(read("a.vrt").arrays[0], VALUES)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(km.KernelmatchError, match=r"a\.tif is truncated"):
        read("a.vrt")


def test_cut_metadata_beside_a_raster():
    geotiff("nodata")
    Path("a.tif.aux.xml").write_text('<PAMDataset><PAMRasterBand band="1"><NoDataValue>9</NoD')
    with pytest.raises(km.KernelmatchError, match=r"a\.tif\.aux\.xml is truncated"):
        read("a.tif")
