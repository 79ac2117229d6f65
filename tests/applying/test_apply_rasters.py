"""`apply` handles what GIS software puts in and beside a raster."""

from pathlib import Path

import numpy as np
import pytest
from command_line import apply
from numpy.testing import assert_allclose, assert_array_equal

import kernelmatch as km

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
Affine = rasterio.Affine

HEIGHTS = np.arange(100, 135, dtype=np.uint16).reshape(5, 7)
NORTH_UP = Affine(30, 0, 500_000, 0, -20, 4_000_000)


def geotiff(name="a.tif", values=HEIGHTS, transform=NORTH_UP, crs="EPSG:32611", **options):
    height, width = values.shape
    with rasterio.open(
        name, "w", "GTiff", width, height, 1, crs, transform, values.dtype, **options
    ) as raster:
        raster.write(values, 1)
    return name


def test_every_page_is_a_frame():
    geotiff(values=HEIGHTS * 1.0)
    geotiff(values=HEIGHTS * 3.0, append_subdataset="YES")
    assert_array_equal(km.apply("stack_mean", "a.tif"), HEIGHTS * 2)
    geotiff(values=HEIGHTS[1:] * 1.0, append_subdataset="YES")
    with pytest.raises(km.KernelmatchError, match="differ in size or kind"):
        km.apply("stack_mean", "a.tif")


def test_a_colour_table_does_not_hide_the_numbers():
    with rasterio.open(geotiff(), "r+") as raster:
        raster.write_colormap(1, {n: (n, 0, 0, 255) for n in range(256)})
    assert_array_equal(km.apply("stack_mean", "a.tif"), HEIGHTS)
    assert (km.apply("hsv", "a.tif")[1] == 255).all()


@pytest.mark.parametrize("far", [(30, 0, 500_210, 0, -20, 4e6), (30, 0, 5e5, 0, 20, 3_999_900)])
def test_rasters_on_different_grids_are_not_combined(far):
    near = geotiff("near.tif", transform=Affine(30, 0, 500_000.3, 0, -20, 4e6))
    assert_array_equal(km.apply("stack_mean", [geotiff(), near]), HEIGHTS)
    with pytest.raises(km.KernelmatchError, match="different grids"):
        km.apply("stack_mean", [near, geotiff(transform=Affine(*far))])


def test_degrees_on_mars():
    geotiff(transform=Affine(0.01, 0, 0, 0, -0.01, 0.025), crs="ESRI:104905")
    apply("slope", "--input", "a.tif", "--out", "b.npy")
    cell = np.radians(0.01) * 3_396_190
    assert_allclose(np.load("b.npy"), km.apply("slope", HEIGHTS, dx=cell, dy=cell), rtol=1e-5)


@pytest.mark.parametrize(
    ("crs", "factor"),
    [("EPSG:26911+6360", "0.3048"), ("EPSG:2227+5703", "3.28084"), ("EPSG:2227+6360", "")],
)
def test_heights_in_another_unit_than_the_cells(crs, factor):
    printed = apply("slope", "--input", geotiff(crs=crs), "--out", "b.npy")
    assert (f"z_factor={factor}" in printed) == bool(factor)


def test_control_points_and_a_bare_crs_are_kept():
    points = [rasterio.control.GroundControlPoint(r, c, c, -r) for r, c in [(0, 0), (0, 7), (5, 0)]]
    apply("log10", "--input", geotiff(transform=None, gcps=points), "--out", "b.tif")
    apply("log10", "--input", geotiff(transform=None), "--out", "c.tif")
    with rasterio.open("b.tif") as placed, rasterio.open("c.tif") as bare:
        assert [(p.x, p.y) for p in placed.gcps[0]] == [(p.x, p.y) for p in points]
        assert placed.gcps[1] == bare.crs == "EPSG:32611"


def test_old_overviews_and_statistics_go_with_the_old_result():
    command = ("slope", "--input", geotiff(), "--out", "b.tif")
    for name in ("b.tif.ovr", "b.tif.aux.xml"):
        Path(name).write_text("old")
    with pytest.raises(km.KernelmatchError, match=r"b\.tif\.ovr exists"):
        apply(*command)
    apply(*command, "--overwrite")
    assert sorted(path.name for path in Path().iterdir()) == ["a.tif", "b.tif"]


def test_an_overview_that_is_the_input_stays():
    with pytest.raises(km.KernelmatchError, match="is an input"):
        apply("slope", "--input", geotiff("b.tif.ovr"), "--out", "b.tif", "--overwrite")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_an_alpha_band_marks_holes(dtype):
    valid = HEIGHTS != 110
    with rasterio.open("a.tif", "w", "GTiff", 7, 5, 2, None, NORTH_UP, dtype, alpha="YES") as out:
        out.write(np.stack([HEIGHTS * valid, 255 * valid]).astype(dtype))
    assert_array_equal(km.apply("stack_mean", "a.tif"), np.where(valid, HEIGHTS, np.nan))
