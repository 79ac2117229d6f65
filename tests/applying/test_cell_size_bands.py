"""Slopes match analytic surfaces on rasters whose cells change size with the latitude."""

import numpy as np
import pytest
from astropy.io import fits
from command_line import apply
from numpy.testing import assert_allclose, assert_array_equal

import kernelmatch as km
from kernelmatch.applying import chunk_reader

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore:.*cells are in degrees")

RADIUS = 6_378_137.0
SPHERICAL_MERCATOR = f"+proj=merc +R={RADIUS}"
RISE = np.tan(np.radians(30))
HEIGHT, WIDTH = 60, 9
INNER = np.s_[..., 1:-1, 1:-1]


def geotiff(values, crs, left, top, dx, dy):
    planes = values.reshape(-1, *values.shape[-2:]).astype("f4")
    count, height, width = planes.shape
    place = rasterio.Affine(dx, 0, left, 0, -dy, top)
    with rasterio.open(
        "a.tif", "w", "GTiff", width, height, count, crs, place, "float32"
    ) as raster:
        raster.write(planes)
    return "a.tif"


def eastward_ramp(top=75.0, step=0.5, bands=1):
    """It rises by 30 degrees along each parallel, and is level along its middle meridian."""
    latitudes = np.radians(top - step * (np.arange(HEIGHT) + 0.5))[:, None]
    east = RADIUS * np.cos(latitudes) * np.radians(0.001) * (np.arange(WIDTH) - WIDTH // 2)
    return geotiff(np.stack([RISE * east] * bands), "EPSG:4326", 10, top, 0.001, step)


def mercator_ramp(cell):
    """It rises by 30 degrees to the north, from about 60 degrees north."""
    north = 8.4e6 - cell * (np.arange(HEIGHT) + 0.5)
    latitudes = np.arctan(np.sinh(north / RADIUS))
    heights = RISE * RADIUS * (latitudes - latitudes.mean())
    return geotiff(np.tile(heights[:, None], WIDTH), SPHERICAL_MERCATOR, 0, 8.4e6, cell, cell)


@pytest.mark.parametrize("cell", [20, 2000, 80_000])
def test_a_ramp_in_mercator(cell):
    assert_allclose(km.apply("slope", mercator_ramp(cell))[INNER], 30, atol=0.03)


@pytest.mark.parametrize(("top", "step"), [(75, 0.5), (-20, 1), (0, -1.4), (45, 1.5), (61, 0.01)])
def test_a_ramp_over_many_latitudes(top, step):
    path = eastward_ramp(top, step)
    assert_allclose(km.apply("slope", path)[INNER], 30, atol=0.03)
    shade = km.apply("hillshade", path, azimuth=270, altitude=30)
    assert_allclose(shade[INNER], 1 + 254 * np.cos(np.radians(30)), atol=1)


def test_each_backend_takes_new_sizes_for_each_band(backend_with):
    name = backend_with("slope")
    assert_allclose(km.apply("slope", eastward_ramp(), backend=name)[INNER], 30, atol=0.03)
    assert_allclose(km.apply("slope", mercator_ramp(2000), backend=name)[INNER], 30, atol=0.03)


def test_rows_that_are_centred_on_the_poles():
    flat = geotiff(np.ones((181, WIDTH)), "EPSG:4326", 0, 90.5, 1, 1)
    assert_array_equal(km.apply("slope", flat)[INNER], 0)


@pytest.mark.slow
@pytest.mark.parametrize("band_bytes", [chunk_reader.BAND_BYTES, 3000])
@pytest.mark.parametrize("bands", [1, 2])
def test_every_format_and_every_band_of_a_raster(band_bytes, bands, monkeypatch):
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", band_bytes)
    path = eastward_ramp(bands=bands)
    for out in ("b.npy", "b.npz", "b.fits", "b.tif"):
        apply("slope", "--input", path, "--out", out)
    with rasterio.open("b.tif") as raster, np.load("b.npz") as archive:
        assert (raster.crs, raster.count) == ("EPSG:4326", bands)
        for slope in (np.load("b.npy"), archive["out"], fits.getdata("b.fits"), raster.read()):
            assert_allclose(slope[INNER], 30, atol=0.03)


def test_a_chain_and_a_folder(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / eastward_ramp()).rename("in/degrees.tif")
    (tmp_path / mercator_ramp(50_000)).rename("in/mercator.tif")
    apply("slope+log10", "--input", "in", "--out", "out/")
    for name in ("degrees", "mercator"):
        with rasterio.open(f"out/{name}.tif") as raster:
            assert_allclose(10 ** raster.read()[INNER], 30, atol=0.03)


def test_what_the_user_sets_holds_for_every_row():
    with rasterio.open(path := mercator_ramp(80_000)) as raster:
        heights = raster.read(1)
    wanted = km.apply("slope", heights, dx=7.0, dy=9e4)
    assert_array_equal(km.apply("slope", path, dx=7.0, dy=9e4), wanted)
    assert_allclose(km.apply("slope", path, dy=9e4), wanted, atol=1e-3)
    assert_allclose(km.apply("slope", path, dx=7.0)[INNER], 30, atol=0.03)


def cell_width(**declarations):
    @km.operation(
        inputs=lambda shape, rng: rng.random(shape, "f4"),
        file_parameters=lambda file: {"metres": file.dx} if file.dx else {},
        **declarations,
    )
    def width(heights, metres=1.0):
        return heights * 0 + np.float32(metres)

    @km.implementation(width, backend="numpy")
    def plain(device):
        return lambda out, heights, metres: out.fill(float(metres))

    return lambda path, **parameters: km.apply(width, path, implementation=plain, **parameters)


def test_a_plugin_gets_each_rows_size():
    latitudes = np.radians(75 - 0.02 * (np.arange(HEIGHT) + 0.5))
    widths = cell_width(by_rows=True)(eastward_ramp(step=0.02))
    assert_allclose(widths[:, 0], 111.31949 * np.cos(latitudes), rtol=0.001)


def test_without_bands_one_size_must_be_nearly_right():
    width = cell_width()
    with pytest.raises(km.KernelmatchError, match=r"cannot go in bands.*or set metres"):
        width(eastward_ramp())
    assert_array_equal(width(eastward_ramp(), metres=5.0), 5)
    assert_allclose(width(eastward_ramp(60.3, 0.01)), 111.31949 / 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("crs", "left", "top", "cell"),
    [
        ("EPSG:3031", 0, 3e6, 400_000),
        (f"+proj=sinu +R={RADIUS}", 5e6, 6e6, 500),
        ("ESRI:54009", -1.8e7, 9e6, 300_000),
    ],
)
def test_a_distortion_along_the_rows_is_refused(crs, left, top, cell):
    path = geotiff(np.ones((HEIGHT, HEIGHT)), crs, left, top, cell / 4, cell / 4)
    with pytest.raises(km.KernelmatchError, match=r"distorts.*gdalwarp, or set dx and dy"):
        km.apply("slope", path)
    assert_array_equal(km.apply("slope", path, dx=1, dy=1)[INNER], 0)
    assert_array_equal(km.apply("stack_mean", path), 1)
