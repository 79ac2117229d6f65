"""Reading GeoTIFFs and ASCII grids."""

import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from read_files import read

from kernelmatch import KernelmatchError

rasterio = pytest.importorskip("rasterio")
Affine = rasterio.Affine

HEIGHTS = np.arange(100, 135, dtype=np.float32).reshape(5, 7)
NORTH_UP = Affine(30, 0, 500_000, 0, -20, 4_000_000)
GRID = "ncols 3\nnrows 2\nxllcorner 0\nyllcorner 0\ncellsize 5\nNODATA_value -9999\n"


@pytest.fixture
def geotiff(tmp_path):
    def write(values=HEIGHTS, transform=NORTH_UP, crs="EPSG:32633", scale=1, **options):
        path = tmp_path / "dem.tif"
        with rasterio.open(
            path, "w", "GTiff", 7, 5, 1, crs, transform, values.dtype, **options
        ) as raster:
            raster.write(values, 1)
            raster.scales = [scale]
        return path

    return write


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "f4", "f8"])
@pytest.mark.parametrize("options", [{}, {"compress": "lzw", "tiled": True, "bigtiff": "yes"}])
def test_types_and_layouts(geotiff, dtype, options):
    inputs = read(geotiff(HEIGHTS.astype(dtype), nodata=103, **options), op="slope")
    assert_array_equal(inputs.arrays[0], np.where(HEIGHTS == 103, np.nan, HEIGHTS))
    assert (inputs.parameters, inputs.notes) == ({"dx": 30, "dy": 20}, ())


@pytest.mark.parametrize("nodata", [-9999, np.finfo(np.float64).min])
def test_nan_holes_beside_another_nodata(geotiff, nodata):
    values = HEIGHTS.astype(float)
    values[0, :2] = np.nan, nodata
    assert np.isnan(read(geotiff(values, nodata=nodata)).arrays[0]).sum() == 2


def test_a_scale_is_applied(geotiff):
    assert_array_equal(read(geotiff(HEIGHTS.astype("i2"), scale=0.25)).arrays[0], HEIGHTS / 4)


def test_south_up_keeps_its_rows(geotiff):
    path = geotiff(transform=Affine(30, 0, 0, 0, 20, 0))
    inputs = read(path, op="hillshade")
    assert_array_equal(inputs.arrays[0], HEIGHTS)
    assert inputs.parameters == {"dx": 30, "dy": -20}
    assert "use dy=-10" in read(path, op="hillshade", dy=10).notes[0]


@pytest.mark.parametrize("crs", ["EPSG:4326", None])
def test_cells_in_degrees(geotiff, crs):
    path = geotiff(transform=Affine(0.001, 0, 10, 0, -0.001, 60.0025), crs=crs)
    inputs = read(path, op="slope")
    metres = 111.31949
    assert inputs.parameters == pytest.approx({"dx": metres * math.cos(math.pi / 3), "dy": metres})
    assert len(inputs.notes) == 1 and "degrees" in inputs.notes[0]
    assert read(path).notes == ()


def test_a_rotated_grid_is_refused_where_cells_matter(geotiff):
    path = geotiff(transform=Affine(30, 5, 0, 5, -30, 0))
    with pytest.raises(KernelmatchError, match="rotated"):
        read(path, op="slope")
    assert_array_equal(read(path).arrays[0], HEIGHTS)


def test_truncated(geotiff):
    path = geotiff()
    for kept in (path.stat().st_size - 50, 20):
        path.write_bytes(path.read_bytes()[:kept])
        with pytest.raises(KernelmatchError, match="truncated or damaged"):
            read(path)


def test_without_the_extra(geotiff, monkeypatch):
    path = geotiff()
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(KernelmatchError, match=r'pip install ".\[geo\]"'):
        read(path)


@pytest.mark.parametrize(
    "text",
    [
        GRID + "1 2.5 3\n4 -9999 6\n",
        (GRID + "1 2.5 3\n4 -9999 6").upper().replace("\n", "\r\n"),
        (GRID + "1 2.5 3\n4 -9999 6\n").replace("\n", "\r"),
        GRID.replace(" ", "\t") + "1\t2,5\t3 4\n-9999\t6\n\n",
    ],
)
def test_ascii_grids(tmp_path, text):
    (tmp_path / "dem.txt").write_bytes(text.encode())
    inputs = read(tmp_path / "dem.txt", op="slope")
    assert_array_equal(inputs.arrays[0], [[1, 2.5, 3], [4, np.nan, 6]])
    assert inputs.parameters == {"dx": 5, "dy": 5}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 2 3\n4 5\n", "5 values where its header promises 6"),
        ("1 2 3 0\n4 5 6 0\n", "8 values"),
        ("1 2 3\n4 n/a 6\n", "line 8 of dem.asc has 'n/a'"),
    ],
)
def test_bad_ascii_grids(tmp_path, body, cause):
    (tmp_path / "dem.asc").write_text(GRID + body)
    with pytest.raises(KernelmatchError, match=cause):
        read(tmp_path / "dem.asc", op="slope")
