"""Reading FITS files, including the malformed ones that capture software writes."""

import bz2
import gzip

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_array_equal
from read_files import read

from kernelmatch import KernelmatchError
from kernelmatch.workloads.user_inputs import input_bytes

VALUES = np.arange(1, 36).reshape(5, 7)


def by_hand(path, *cards, shape=(5, 7), data=None):
    """Write a 16-bit file with cards that astropy would refuse to write, and no final padding."""
    axes = [f"NAXIS{n}  = {length}" for n, length in enumerate(reversed(shape), 1)]
    lines = ["SIMPLE  = T", "BITPIX  = 16", f"NAXIS   = {len(shape)}", *axes, *cards, "END"]
    header = "".join(line.ljust(80) for line in lines).ljust(2880).encode("latin-1")
    path.write_bytes(header + (VALUES.astype(">i2").tobytes() if data is None else data))
    return path


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_every_bitpix(tmp_path, dtype):
    fits.writeto(tmp_path / "a.fits", VALUES.astype(dtype))
    inputs = read(tmp_path / "a.fits")
    assert_array_equal(inputs.arrays[0], VALUES.astype(np.float32), strict=True)
    assert inputs.notes == ()


def test_scaling_and_blank(tmp_path):
    path = by_hand(tmp_path / "a", "BZERO   = 1.0D2", "BSCALE  = 0.5", "BLANK   = 3")
    assert_array_equal(read(path).arrays[0], np.where(VALUES == 3, np.nan, 100 + VALUES / 2))


def test_blank_in_unsigned_data(tmp_path):
    path = by_hand(tmp_path / "a", "BZERO   = 32768", "BLANK   = 3")
    assert_array_equal(read(path).arrays[0], np.where(VALUES == 3, np.nan, 32768 + VALUES))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
def test_compressed_files_under_any_name(tmp_path, compress):
    (tmp_path / "A.JPG").write_bytes(compress(by_hand(tmp_path / "a").read_bytes()))
    assert_array_equal(read(tmp_path / "A.JPG").arrays[0], VALUES)


@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f4"])
@pytest.mark.parametrize("zipped", [False, True])
def test_tile_compression(tmp_path, dtype, zipped):
    cube = np.stack([VALUES, VALUES + 1000]).astype(dtype)
    lossless = {"compression_type": "GZIP_2", "quantize_level": 0} if dtype == "f4" else {}
    path = tmp_path / ("a.fz.gz" if zipped else "a.fz")
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(cube, **lossless)]).writeto(path)
    assert_array_equal(read(path, op="stack_mean").arrays[0], cube)


def test_blank_in_tiles(tmp_path):
    unit = fits.CompImageHDU(VALUES.astype("i2"))
    unit.header["BLANK"] = 3
    unit.writeto(tmp_path / "a.fz")
    assert_array_equal(read(tmp_path / "a.fz").arrays[0], np.where(VALUES == 3, np.nan, VALUES))


def test_extensions(tmp_path):
    images = [fits.ImageHDU(VALUES * n, name="SCI", ver=n) for n in (1, 2)]
    table = fits.BinTableHDU(Table({"a": [1]}))
    fits.HDUList([fits.PrimaryHDU(), table, *images]).writeto(path := tmp_path / "m.fits")
    default = read(path)
    assert_array_equal(default.arrays[0], VALUES)
    assert "extension 2 SCI; it has other images" in default.notes[0]
    for name in (f"{path}[SCI,2]", f"{path}[sci, 2]", f"{path}[3]", f"{tmp_path}/*.fits[3]"):
        assert_array_equal(read(name).arrays[0], 2 * VALUES)
    with pytest.raises(KernelmatchError, match=r"no image \[ERR\]; choose from \[2\] SCI"):
        read(f"{path}[ERR]")


@pytest.mark.parametrize("shape", [(1, 1, 5, 7), (5, 7, 1), (5, 1, 7)])
def test_axes_of_length_one(tmp_path, shape):
    assert_array_equal(read(by_hand(tmp_path / "a", shape=shape)).arrays[0], VALUES)


@pytest.mark.parametrize(
    "card",
    ["EXPTIME = 30.0", "EXPOSURE= 30", "EXPTIME = '30.0'", "EXPTIME = 30,0", "exptime = 30 / s"],
)
def test_exposures_in_sloppy_headers(tmp_path, card):
    light = by_hand(tmp_path / "light", "CCD-TEMP= -10 \xb0C", "DATE-OBS= 2020-01-01T1", card)
    dark = by_hand(tmp_path / "dark", "EXPTIME = 60")
    assert read(light, dark, dark, dark, op="calibrate").parameters == {"dark_scale": 0.5}


def test_a_missing_exposure_is_noted_where_it_matters(tmp_path):
    silent, timed = by_hand(tmp_path / "silent"), by_hand(tmp_path / "timed", "EXPTIME = 60")
    assumption = "silent: no exposure time is given, so assuming dark_scale=1.0"
    assert assumption in read(silent, timed, timed, timed, op="calibrate").notes
    assert assumption not in read(timed, silent, timed, silent, op="calibrate").notes
    assert assumption not in read(*[silent] * 4, op="calibrate", dark_scale=2).notes


def test_the_exposure_comes_from_the_primary_header_too(tmp_path):
    primary = fits.PrimaryHDU(header=fits.Header({"EXPTIME": 15}))
    fits.HDUList([primary, fits.ImageHDU(VALUES)]).writeto(light := tmp_path / "light.fits")
    dark = by_hand(tmp_path / "dark", "EXPTIME = 60")
    assert read(light, dark, dark, dark, op="calibrate").parameters == {"dark_scale": 0.25}


def test_cubes(catalog, tmp_path):
    cube = np.stack([VALUES] * 4)
    fits.writeto(path := tmp_path / "cube.fits", cube)
    frame = by_hand(tmp_path / "frame")
    assert read(path, frame, op="stack_mean").arrays[0].shape == (5, 5, 7)
    assert input_bytes(catalog, catalog.operation("stack_mean"), [str(path)]) == 4 * cube.size
    assert read(path).notes == ("cube.fits: only its first frame is used, except in a job",)


def test_colour_cubes(tmp_path):
    planes = np.stack([VALUES, 2 * VALUES, 3 * VALUES])
    fits.writeto(
        path := tmp_path / "c", (planes * 257).astype("u2"), fits.Header({"CTYPE3": "RGB"})
    )
    assert_array_equal(read(path, op="hsv").arrays[0], np.moveaxis(planes, 0, -1))
    stack = read(path, op="stack_mean")
    assert_array_equal(stack.arrays[0], planes[:1] * 257)
    assert "only the red plane" in stack.notes[0]


def test_refusals(tmp_path):
    fits.BinTableHDU(Table({"a": [1]})).writeto(tmp_path / "table")
    whole = by_hand(tmp_path / "whole").read_bytes()
    (tmp_path / "cut.gz").write_bytes(gzip.compress(whole)[:-12])
    (tmp_path / "headless").write_bytes(whole[:100])
    by_hand(tmp_path / "cut", data=b"12")
    by_hand(tmp_path / "huge", shape=(50_000, 50_000))
    (tmp_path / "huge.gz").write_bytes(gzip.compress((tmp_path / "huge").read_bytes()))
    by_hand(tmp_path / "zero", "BZERO   = 'lots'")
    causes = {
        "table": "only tables",
        "cut": "truncated",
        "cut.gz": "truncated",
        "headless": "truncated",
        "huge": "truncated",
        "huge.gz": "past the limit of 2,000,000,000",
        "zero": "BZERO = lots",
    }
    for name, cause in causes.items():
        with pytest.raises(KernelmatchError, match=cause):
            read(tmp_path / name)
