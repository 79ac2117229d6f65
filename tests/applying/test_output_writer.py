"""`kernelmatch apply` writes each format with its header, and overwrites nothing unasked."""

import gzip
import os

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from command_line import apply
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from kernelmatch import KernelmatchError

VALUES = np.random.default_rng(0).integers(1, 60000, (12, 20)).astype(np.uint16)
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 10.0, "CDELT1": -1e-3, "CDELT2": 1e-3}


@pytest.fixture(autouse=True)
def input_files(in_tmp_path):
    np.save("a.npy", VALUES)


@pytest.mark.parametrize("unit", [fits.PrimaryHDU, fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize("out", ["b.FIT", "b.fits.gz"])
def test_fits_keeps_the_header_and_nothing_stale(unit, out):
    image = unit(VALUES, fits.Header({**SKY, "OBJECT": "M 31", "DATAMAX": 60000}))
    image.header["BLANK"] = int(VALUES[0, 0]) - 32768
    image.header.add_history("taken")
    image.writeto("é\n.fits" if os.name == "posix" else "é.fits", checksum=True)
    apply("log10", "--input", "é*.fits", "--out", out)
    with fits.open(out, checksum=True) as units:
        units.verify("exception")
        header, data = units[0].header, units[0].data
        assert np.isnan(data[0, 0])
        assert_allclose(data[1:], np.log10(VALUES[1:], dtype=float), rtol=1e-6)
    assert not {"BZERO", "BSCALE", "BLANK", "CHECKSUM", "DATASUM", "DATAMAX"} & set(header)
    assert header["OBJECT"] == "M 31"
    assert header["HISTORY"][0] == "taken" and "log10/numpy/" in header["HISTORY"][1]
    assert WCS(header).wcs.compare(WCS(fits.Header(SKY)).wcs)


def test_a_sloppy_header_gives_a_valid_one(tmp_path):
    fits.writeto("a.fits", VALUES, fits.Header({"AAAAAAAA": 1, "BBBBBBBB": 2}))
    sloppy = (tmp_path / "a.fits").read_bytes()
    sloppy = sloppy.replace(b"AAAAAAAA=      ", b"CCD-TEMP= -5 \xb0C").replace(
        b"B" * 8, b"GAIN e/s"
    )
    (tmp_path / "a.fits").write_bytes(sloppy)
    assert "left out ('GAIN E/S')" in apply("log10", "--input", "a.fits", "--out", "b.fits")
    with fits.open("b.fits") as units:
        units.verify("exception")
        assert units[0].header["CCD-TEMP"].startswith("-5")


def test_a_histogram_has_no_wcs():
    fits.writeto("a.fits", (VALUES % 180).astype("u1"), fits.Header(SKY))
    apply("histogram2d", "--input", "a.fits", "a.fits", "--out", "b.fits")
    counts, header = fits.getdata("b.fits", header=True)
    assert (counts.sum(), counts.dtype.name, "CTYPE1" in header) == (VALUES.size, "uint32", False)


@pytest.mark.parametrize(
    ("operation", "nodata", "wanted"),
    [
        ("slope", -9999, -9999),
        ("slope", 0, np.nan),
        ("slope", None, np.nan),
        ("hillshade", -9999, 0),
    ],
)
def test_geotiff_keeps_its_grid(operation, nodata, wanted):
    rasterio = pytest.importorskip("rasterio")
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -20, 4e6)}
    with rasterio.open("a.tif", "w", "GTiff", 20, 12, 1, dtype="int16", nodata=nodata, **grid) as a:
        a.write(np.full((12, 20), 7, "int16"), 1)
    apply(operation, "--input", "a.tif", "--out", "b.tif")
    with rasterio.open("b.tif") as result:
        assert (result.crs, result.transform) == (grid["crs"], grid["transform"])
        assert_array_equal(result.nodata, wanted)
        holes = result.read(1, masked=True).mask
    assert holes[0].all() and not holes[1:-1, 1:-1].any()


def test_south_up_is_the_same_ground():
    rasterio = pytest.importorskip("rasterio")
    for name, step in (("north", 1), ("south", -1)):
        grid = {"dtype": "uint16", "transform": rasterio.Affine(30, 0, 0, 0, -20 * step, 0)}
        with rasterio.open(f"{name}.tif", "w", "GTiff", 20, 12, 1, **grid) as raster:
            raster.write(VALUES[::step] // 1000, 1)
        apply("hillshade", "--input", f"{name}.tif", "--out", f"{name}.npy")
    assert_allclose(np.load("south.npy")[::-1], np.load("north.npy"), atol=1)


def test_other_formats():
    for out in ("b.npy", "b.csv", "b.tif", "b.png"):
        apply("log10", "--input", "a.npy", "--out", out)
    wanted = np.load("b.npy")
    assert_allclose(wanted, np.log10(VALUES, dtype=float), rtol=1e-6)
    assert_array_equal(np.loadtxt("b.csv", np.float32, delimiter=","), wanted)
    assert_array_equal(Image.open("b.tif"), wanted)
    levels = np.asarray(Image.open("b.png")).ravel()[wanted.argsort(axis=None)]
    assert (levels[0], levels[-1]) == (0, 255) and (np.diff(levels.astype(int)) >= 0).all()


def test_nothing_is_overwritten_unasked(tmp_path):
    (tmp_path / "b.npy").write_text("mine")
    with pytest.raises(KernelmatchError, match="--overwrite"):
        apply("log10", "--input", "a.npy", "--out", "b.npy")
    assert (tmp_path / "b.npy").read_text() == "mine"
    apply("log10", "--input", "a.npy", "--out", "b.npy", "--overwrite")
    assert np.load("b.npy").shape == VALUES.shape


@pytest.mark.parametrize("out", ["a.npy", "./x/../a.npy", "link.npy", "./", "new/../a.npy"])
def test_an_input_is_never_overwritten(tmp_path, out):
    (tmp_path / "x").mkdir()
    os.link("a.npy", "link.npy")
    with pytest.raises(KernelmatchError, match="is an input"):
        apply("log10", "--input", "a.npy", "--out", out, "--overwrite")
    assert_array_equal(np.load("a.npy"), VALUES)


def test_a_failure_midway_leaves_the_old_result(tmp_path):
    fits.writeto("cube.fits", np.stack([VALUES] * 30))
    (tmp_path / "cut.gz").write_bytes(
        gzip.compress((tmp_path / "cube.fits").read_bytes(), 0)[:9000]
    )
    (tmp_path / "b.fits").write_text("mine")
    before = set(tmp_path.iterdir())
    with pytest.raises(KernelmatchError, match="truncated"):
        apply("log10", "--input", "cut.gz", "--out", "b.fits", "--overwrite")
    assert set(tmp_path.iterdir()) == before and (tmp_path / "b.fits").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("log10 --input a.npy --out b.xyz", "cannot tell a format"),
        ("log10 --input a.npy a.npy --out b.fits", "give a .npy file, or a folder"),
        ("log10 --input a.npy a.npy --out b/", "both be written"),
        ("log10 --input a.npy --out a.npy/b.npy", "cannot write"),
        ("log10 --out b.npy", "no input"),
        ("log10 --input a.npy --out b.npy --param dx=1", "no parameter 'dx'"),
        ("log10 --input a.npy --out b.npy --backend numpi", "did you mean numpy"),
        ("log10 --input a.npy --out b.npy --implementation plane", "did you mean plain"),
        ("slope --input a.npy --out b.npy --param dx=wide", "must be a number"),
        ("calibrate --input a.npy --out b.npy", "--param bias=FILE"),
        ("most_saturated --input a.npy --out b.png", "use .csv or .npy"),
    ],
)
def test_bad_usage(command, cause, tmp_path):
    with pytest.raises(KernelmatchError, match=cause):
        apply(*command.split())
    assert [path.name for path in tmp_path.iterdir()] == ["a.npy"]
