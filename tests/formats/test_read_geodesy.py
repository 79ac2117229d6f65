"""Rasters whose true cell sizes or holes differ from what their headers say."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from read_files import read

import kernelmatch as km

rasterio = pytest.importorskip("rasterio")

RAMP = np.tile(np.arange(20, dtype="f4"), (20, 1))
HEADER = "ncols 4\nnrows 4\nxllcorner 500000\nyllcorner 4100000\ncellsize 30\n"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def geotiff(values=RAMP, crs="EPSG:32616", corner=(7e5, 4e6), cell=30, scale=1):
    place = rasterio.Affine(cell, 0, corner[0], 0, -cell, corner[1])
    with rasterio.open("a.tif", "w", "GTiff", 20, 20, 1, crs, place, values.dtype) as raster:
        raster.write(values, 1)
        raster.scales = [scale]
    return "a.tif"


@pytest.mark.parametrize(
    ("crs", "corner", "ground"),
    [
        ("EPSG:3395", (1e6, 8362699), (10, 10)),
        ("EPSG:3857", (1e6, 8399738), (10, 10)),
        ("EPSG:4087", (1e6, 6679169), (10, 20)),
        ("EPSG:3031", (0, 200), (20.56, 20.56)),
        ("+proj=eqc +R=3396190", (1e6, 3556482), (10, 20)),
    ],
)
def test_a_crs_that_stretches_the_ground(crs, corner, ground):
    path = geotiff(RAMP * np.float32(ground[0] * np.tan(np.pi / 6)), crs, corner, 20)
    inputs = read(path, op="slope")
    assert (inputs.parameters["dx"], inputs.parameters["dy"]) == pytest.approx(ground, rel=0.005)
    assert_allclose(km.apply("slope", path)[1:-1, 1:-1], 30, atol=0.1)
    assert inputs.notes == ()


def test_a_local_projection_is_used_as_it_is():
    inputs = read(geotiff(), op="hillshade")
    assert (inputs.parameters, inputs.notes) == ({"dx": 30, "dy": 30}, ())


def test_mercator_is_corrected_even_near_the_equator():
    path = geotiff(crs="+proj=merc +R=6378137", corner=(0, 1e6))
    wanted = 30 / np.cosh((1e6 - 300) / 6378137)
    assert read(path, op="slope").parameters == pytest.approx({"dx": wanted, "dy": wanted})


@pytest.mark.parametrize(
    ("dtype", "void"),
    [("i2", -32768), ("f4", -9999), ("u2", 65535), ("f4", np.finfo("f4").min)],
)
def test_undeclared_voids(dtype, void):
    plain = np.full((20, 20), 300, dtype)
    plain[8:13, 8:13] = void
    path = geotiff(plain)
    (note,) = read(path, op="slope").notes
    wanted = np.full((20, 20), np.nan)
    wanted[1:-1, 1:-1], wanted[7:14, 7:14] = 0, np.nan
    nodata = float(note.rpartition("--nodata ")[2])
    assert_array_equal(km.apply("slope", path, nodata=nodata), wanted)
    assert_array_equal(km.apply("slope", plain, nodata=nodata), wanted)


def test_nodata_is_the_stored_number_of_a_scaled_raster():
    path = geotiff(RAMP.astype("i2"), scale=0.5)
    assert_array_equal(np.isnan(km.apply("stack_mean", path, nodata=3)), RAMP == 3)


def test_a_void_in_a_scaled_raster():
    path = geotiff(np.where(RAMP == 3, -32768, RAMP).astype("i2"), scale=0.5)
    assert read(path, op="slope").notes[0].endswith("--nodata -32768")


def test_a_sea_floor_is_no_void():
    assert read(geotiff(RAMP - 9999), op="slope").notes == ()


@pytest.mark.parametrize("line", ["NODATA -9999", "NODATA_value", "cellsize 10", "units metres"])
def test_a_header_line_that_cannot_be_understood(tmp_path, line):
    (tmp_path / "a.asc").write_text(f"{HEADER}{line}\n" + "5 5 5 -9999\n" * 4)
    with pytest.raises(km.KernelmatchError, match=rf"line 6 of a.asc .*\({line}\)"):
        read("a.asc", op="slope")


@pytest.mark.parametrize(("start", "indent"), [("", "  "), ("", "\t"), ("\n", ""), ("\ufeff", "")])
def test_an_untidy_grid_keeps_its_values_and_crs(tmp_path, start, indent):
    lines = (HEADER + "1 2 3 4\n" * 4).splitlines(keepends=True)
    (tmp_path / "a.asc").write_text(start + "".join(indent + line for line in lines), "utf-8")
    (tmp_path / "a.prj").write_text(rasterio.CRS.from_epsg(2227).to_wkt(version="WKT1_ESRI"))
    inputs = read("a.asc", op="slope")
    assert_array_equal(inputs.arrays[0], [[1, 2, 3, 4]] * 4)
    assert inputs.parameters == {"dx": 30, "dy": 30} and "foot" in inputs.notes[0]


def test_a_cell_size_that_an_operation_does_not_use():
    @km.operation(inputs=lambda shape, rng: rng.random(shape, "f4"))
    def rise(z, dx=1.0):
        return z / np.float32(dx)

    @km.implementation(rise, backend="numpy")
    def plain(device):
        return lambda out, z, dx: np.divide(z, np.float32(dx), out=out)

    with pytest.warns(UserWarning, match="not used by rise; add --param dx=30, or declare file_"):
        km.apply(rise, geotiff(), implementation=plain)
