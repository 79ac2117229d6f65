"""`kernelmatch apply` gives known values for real files, on every backend that is present."""

import csv

import numpy as np
import pytest
from astropy.io import fits
from command_line import apply
from numpy.testing import assert_allclose


@pytest.fixture
def run(backend_with, tmp_path):
    def on_backend(operation, *arguments, out):
        name = backend_with(operation)
        printed = apply(operation, "--backend", name, "--out", tmp_path / out, *arguments)
        assert f"{operation}/{name}/" in printed
        return tmp_path / out

    return on_backend


@pytest.fixture
def dem(real_data):
    """Return the options for the GeoTIFF, or for its heights as .npy where rasterio is absent."""
    path = real_data / "dem" / "meras_100m_dem.tif"
    if path.with_suffix(".npy").exists():
        return ["--input", path.with_suffix(".npy"), "--param", "dx=100", "--param", "dy=100"]
    pytest.importorskip("rasterio")
    return ["--input", path]


def test_calibrate(run, real_data):
    patterns = ("kelt-16*", "combined_bias*", "combined_dark*", "combined_flat*")
    out = run("calibrate", "--input", *(real_data / "astro" / p for p in patterns), out="a.fits")
    image = fits.getdata(out).astype(float)
    found = image.min(), image.max(), image.mean(), image[100, 100]
    assert found == pytest.approx((2.383639, 153.906529, 46.891986, 59.716694), abs=2e-4)


@pytest.mark.parametrize(("op", "wanted"), [("stack_mean", np.mean), ("stack_median", np.median)])
def test_stacks(run, real_data, op, wanted):
    folder = real_data / "astro" / "bias_stack"
    frames = np.array([fits.getdata(path) for path in folder.iterdir()], float)
    stacked = fits.getdata(run(op, "--input", folder, out="a.fits"))
    assert_allclose(stacked, wanted(frames, axis=0), rtol=2e-7)


def test_log10(run, real_data):
    path = real_data / "astro" / "a8280271.fits"
    logarithm = fits.getdata(run("log10", "--input", path, out="a.fits"))
    assert_allclose(logarithm, np.log10(fits.getdata(path), dtype=float), rtol=1e-6)


def test_slope(run, dem):
    slope = np.load(run("slope", *dem, out="a.npy")).astype(float)
    assert np.isnan(slope).sum() == 2525
    assert np.nanmean(slope) == pytest.approx(0.5501083, abs=1e-5)
    assert np.nanmax(slope) == pytest.approx(8.374224, abs=1e-3)


def test_hillshade(run, dem):
    shade = np.load(run("hillshade", *dem, out="a.npy"))
    assert (shade == 0).sum() == 2525
    assert shade[shade > 0].mean() == pytest.approx(180.52704, abs=1e-3)


@pytest.mark.slow
def test_photo(run, real_data):
    photo = ("--input", real_data / "photo" / "coffee.png")
    row = run("most_saturated", *photo, out="a.csv").read_text()
    assert row == "hue,saturation,row,column\n9,255,109,225\n"
    counts = np.load(run("histogram2d", *photo, out="a.npy"))
    assert (counts.sum(), counts[:, 255].sum()) == (400 * 600, 2897)


@pytest.mark.slow
def test_video(run, real_data):
    cv2 = pytest.importorskip("cv2")
    path = real_data / "video" / "flower.webm"
    out = run("most_saturated", "--input", path, "--param", "min_value=40", out="a.csv")
    rows = [list(map(int, row)) for row in list(csv.reader(out.read_text().splitlines()))[1:]]
    assert len(rows) == 150
    capture = cv2.VideoCapture(str(path))
    for number, found in enumerate(rows[:30]):
        hue, saturation, value = cv2.split(cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2HSV))
        saturation[value < 40] = 0
        place = np.unravel_index(saturation.argmax(), saturation.shape)
        assert found == [number, hue[place], saturation[place], *place]
