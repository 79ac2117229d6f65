"""A raster's values, holes and georeference survive from the input to the written result."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from command_line import apply
from numpy.testing import assert_array_equal

import kernelmatch as km
from kernelmatch.applying import chunk_reader
from kernelmatch.formats import source

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 10.0, "CDELT1": -1e-3}
RNG = np.random.default_rng(0)
VALUES = RNG.integers(1, 256, (3, 40, 50)).astype("f4")
HOLES = RNG.random(VALUES.shape) < 0.1
FUNCTIONS = """
import numpy as np
def high(x): return x > 100
def level(x): return np.nan_to_num(x).astype(np.uint8)
def higher(x, y): return x > y
def both(x): return x > 100, x * 2
def brightest(x): return np.nan_to_num(x).argmax(axis=0)
def mean(x): return x.mean(axis=0)
def pair_last(x): return np.stack([x, -x], axis=-1)
def pair_first(x): return np.stack([x, -x])
def steps(x): return x[:, 1:] - x[:, :-1]
def missing(x): return np.isnan(x)
def coarse(x): return x[::2, ::2]
def same(x): return x + 1
def half(x): return x.astype(np.float16)
"""
PLUGIN = """
import numpy as np
import kernelmatch as km

@km.operation(inputs=lambda shape, rng: 9 * rng.random(shape, "f4"), by_rows=True, nodata={nodata})
def cast(x):
    return np.nan_to_num(x).astype("{dtype}")

@km.implementation(cast, backend="numpy")
def plain(device):
    return lambda out, x: np.copyto(out, cast(x))
"""


@pytest.fixture(autouse=True)
def input_files(in_tmp_path):
    Path("mine.py").write_text(FUNCTIONS)


@pytest.fixture
def in_bands(monkeypatch):
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", 8000)
    monkeypatch.setattr(source, "PIECE_PIXELS", 700)


def geotiff(name, values, holes=False, nodata=-9999, **options):
    planes = np.where(holes, nodata or 0, values).astype(values.dtype)
    count, height, width = (1, *planes.shape)[-3:]
    options = {"dtype": planes.dtype, "nodata": nodata, **PLACE, **options}
    with rasterio.open(name, "w", "GTiff", width, height, count, **options) as raster:
        raster.write(planes.reshape(count, height, width))
    return name


def written(name="b.tif"):
    with rasterio.open(name) as raster:
        assert (raster.crs, raster.transform) == (PLACE["crs"], PLACE["transform"])
        return raster.read(masked=True).squeeze()


def assert_result(got, values, holes):
    assert_array_equal(np.ma.getmaskarray(got), holes)
    assert_array_equal(got.data[~holes], values[~holes])


def cast(dtype, nodata=None):
    path = Path(f"cast_{dtype}.py")
    path.write_text(PLUGIN.format(dtype=dtype, nodata=nodata))
    return "cast", "--plugin", path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "declared", "nodata"),
    [
        ("f4", None, None),
        ("f4", None, -9999),
        ("f8", None, np.nan),
        ("f4", None, np.finfo("f4").min),
        ("u1", 255, None),
        ("i2", -1, -9999),
        ("i4", None, None),
    ],
)
def test_rows_of_zeros_survive_bands(in_bands, dtype, declared, nodata):
    values = np.ones((40, 2100), "f4")
    values[8:20] = values[-5:] = 0
    apply(
        *cast(dtype, declared), "--input", geotiff("a.tif", values, nodata=nodata), "--out", "b.tif"
    )
    assert_result(written(), values, np.zeros(values.shape, bool))


def test_rows_of_holes_stay_holes_when_nodata_is_given_up(in_bands):
    values, holes = np.full((40, 2100), 10, "f4"), np.zeros((40, 2100), bool)
    values[20:25], holes[3:12], holes[30:] = 1, True, True
    apply("log10", "--input", geotiff("a.tif", values, holes, 0), "--out", "b.tif")
    assert_result(written(), np.log10(values), holes)


def test_a_value_next_to_nodata_is_no_hole():
    values = np.full((5, 6), np.nextafter(np.float32(-9999), 0) / 2)
    apply("mine.py:both", "--input", geotiff("a.tif", values), "--out", "out/")
    assert written("out/a_out1.tif").count() == values.size


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_a_bool_result_keeps_its_holes(dtype):
    path = geotiff("a.tif", VALUES[0].astype(dtype), HOLES[0])
    apply("mine.py:high", "--input", path, "--out", "b.tif")
    assert_result(written(), VALUES[0] > 100, HOLES[0])
    assert_array_equal(np.isnan(km.apply("stack_mean", "b.tif")), HOLES[0])
    assert sorted(path.name for path in Path().glob("*tif*")) == ["a.tif", "b.tif"]


@pytest.mark.parametrize("dtype", ["u1", "i8", "bool"])
def test_holes_in_bands(in_bands, dtype):
    holes = HOLES[0] | (np.arange(40) > 20)[:, None]
    for out in ("b.tif", "b.fits"):
        apply(*cast(dtype), "--input", geotiff("a.tif", VALUES[0], holes), "--out", out)
    assert_result(written(), VALUES[0].astype(dtype), holes)
    wanted = np.where(holes, np.nan, VALUES[0].astype(dtype))
    assert_array_equal(fits.getdata("b.fits"), wanted)


def test_holes_of_every_input_and_of_the_nodata_option():
    first, second = (geotiff(f"{n}.tif", VALUES[n], HOLES[n]) for n in range(2))
    apply("mine.py:higher", "--input", first, second, "--nodata", 7, "--out", "b.tif")
    assert_result(written(), VALUES[0] > VALUES[1], (HOLES | (VALUES == 7))[:2].any(axis=0))


def test_each_of_several_results():
    apply("mine.py:both", "--input", geotiff("a.tif", VALUES[0], HOLES[0]), "--out", "out/")
    assert_result(written("out/a_out0.tif"), VALUES[0] > 100, HOLES[0])
    assert_result(written("out/a_out1.tif"), VALUES[0] * 2, HOLES[0])


@pytest.mark.parametrize(("lowest", "dtype"), [(1, "uint8"), (0, "int16")])
def test_each_band_keeps_its_own_holes(lowest, dtype):
    values = np.where(VALUES == 1, RNG.integers(lowest, 2, VALUES.shape), VALUES).astype("f4")
    apply("mine.py:level", "--input", geotiff("a.tif", values, HOLES), "--out", "b.tif")
    assert_result(written(), values, HOLES)
    assert written().dtype == dtype


def test_one_band_from_several_has_the_holes_of_each():
    apply("mine.py:brightest", "--input", geotiff("a.tif", VALUES, HOLES), "--out", "b.tif")
    assert_result(written(), VALUES.argmax(axis=0), HOLES.any(axis=0))


@pytest.mark.slow
@pytest.mark.parametrize("banded", [False, True])
@pytest.mark.parametrize("first", ["slope", "hillshade"])
def test_a_chain_keeps_the_holes_that_a_stage_makes(request, first, banded):
    if banded:
        request.getfixturevalue("in_bands")
    path = geotiff("a.tif", VALUES[0], HOLES[0] & HOLES[1])
    apply(first, "--input", path, "--out", "first.tif")
    apply(f"{first}+mine.py:level", "--input", path, "--out", "b.tif")
    alone = written("first.tif")
    assert_result(written(), alone.filled(0).astype("u1"), alone.mask)


def test_a_stack_that_fills_holes_leaves_none():
    paths = [geotiff(f"{n}.tif", VALUES[n], HOLES[n]) for n in range(2)]
    apply("stack_mean+mine.py:high", "--input", *paths, "--out", "b.tif")
    assert_array_equal(written().mask, HOLES[0] & HOLES[1])


def test_fits_keeps_what_a_function_puts_into_holes():
    fits.writeto("a.fits", np.where(HOLES[0], np.nan, VALUES[0]))
    for out in ("b.fits", "b.fits.gz"):
        apply("mine.py:missing", "--input", "a.fits", "--out", out)
        assert_array_equal(fits.getdata(out), HOLES[0])
        assert_array_equal(fits.getdata(out, "MASK"), HOLES[0])


@pytest.mark.slow
def test_cells_of_a_resampled_raster_must_be_given():
    ramp = geotiff("a.tif", np.tile(np.arange(50, dtype="f4") * 30, (40, 1)))
    with pytest.raises(km.KernelmatchError, match=r"coarse changes the shape .* dx=SIZE dy=SIZE"):
        km.apply("mine.py:coarse+slope", ramp)
    assert km.apply("mine.py:coarse+slope", ramp, dx=60, dy=60)[5, 5] == pytest.approx(45)
    assert km.apply("mine.py:same+slope", ramp)[5, 5] == pytest.approx(45)


def test_a_colour_operation_keeps_the_holes_of_a_mosaic():
    colours = VALUES.astype("u1")
    colours[1, :9] = 0
    holes = np.broadcast_to(HOLES[0], HOLES.shape)
    apply("hsv", "--input", geotiff("a.tif", colours, holes, 0), "--out", "b.tif")
    assert_result(written(), km.apply("hsv", colours.transpose(1, 2, 0)), holes)


@pytest.mark.parametrize("out", ["b.fits", "b.tif"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "i1"])
def test_holes_without_a_grid(out, dtype):
    wanted = np.where(HOLES[0], np.nan, VALUES[0] // 2)
    fits.writeto("a.fits", wanted)
    apply(*cast(dtype), "--input", "a.fits", "--out", out)
    assert_array_equal(km.apply("stack_mean", out), wanted)


@pytest.mark.parametrize("name", ["pair_first", "pair_last"])
def test_another_number_of_bands_keeps_the_georeference(name):
    wanted = np.stack([VALUES[0], -VALUES[0]])
    fits.writeto("a.fits", VALUES[0], fits.Header(SKY))
    printed = apply(f"mine.py:{name}", "--input", geotiff("a.tif", VALUES[0]), "--out", "b.tif")
    printed += apply(f"mine.py:{name}", "--input", "a.fits", "--out", "b.fits")
    assert_array_equal(written(), wanted)
    assert_array_equal(fits.getdata("b.fits"), wanted)
    assert WCS(fits.getheader("b.fits")).has_celestial and "has no" not in printed


def test_a_mean_over_bands_keeps_the_georeference():
    apply("mine.py:mean", "--input", geotiff("a.tif", VALUES), "--out", "b.tif")
    assert_array_equal(written(), VALUES.mean(axis=0))


def test_an_unknown_grid_is_not_guessed():
    fits.writeto("a.fits", VALUES[0], fits.Header(SKY))
    assert "has no WCS" in apply("mine.py:steps", "--input", "a.fits", "--out", "b.fits")
    printed = apply("mine.py:steps", "--input", geotiff("a.tif", VALUES[0]), "--out", "b.tif")
    assert "has no CRS" in printed and "CTYPE1" not in fits.getheader("b.fits")
    with rasterio.open("b.tif") as raster:
        assert raster.crs is None and raster.transform.is_identity


def test_the_georeference_may_come_from_a_later_input():
    np.save("a.npy", VALUES[0])
    apply("mine.py:higher", "--input", "a.npy", geotiff("a.tif", VALUES[1]), "--out", "b.tif")
    assert_array_equal(written(), VALUES[0] > VALUES[1])


def test_half_precision_is_widened():
    apply("mine.py:half", "--input", geotiff("a.tif", VALUES[0], HOLES[0]), "--out", "b.tif")
    assert_result(written(), VALUES[0], HOLES[0])
