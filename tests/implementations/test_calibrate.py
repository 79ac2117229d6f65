"""Tests the reference, tolerance and parameters of calibrate."""

import numpy as np
import pytest
from astropy import units
from astropy.io import fits

import kernelmatch as km
from kernelmatch.verification.compare import find_mismatch
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.problem import solve

KELT_16 = [
    "kelt-16-b-S001-R001-C084-r.fit.gz",
    "combined_bias.fit.gz",
    "combined_dark_90.000.fit.gz",
    "combined_flat_filter_r.fit.gz",
]


@pytest.fixture
def calibrate(catalog):
    return catalog.operation("calibrate")


@pytest.fixture
def near_zero(calibrate):
    inputs = generate(calibrate, calibrate.edge_cases["results near zero"], (200, 300))
    return solve(calibrate, "a frame with no light", inputs)


def answer(calibrate, *arrays, **settings):
    inputs = km.Inputs(tuple(np.asarray(array, np.float32) for array in arrays))
    return solve(calibrate, "a test", inputs, settings).expectation.wanted


def test_the_reference_agrees_with_ccdproc(calibrate):
    ccdproc = pytest.importorskip("ccdproc")
    arrays = generate(calibrate, calibrate.inputs, (40, 50)).arrays
    raw, bias, dark, flat = (ccdproc.CCDData(a.astype(float), unit="adu") for a in arrays)
    exposures = {"data_exposure": 30 * units.s, "dark_exposure": 100 * units.s}
    signal = ccdproc.subtract_dark(ccdproc.subtract_bias(raw, bias), dark, scale=True, **exposures)
    wanted = ccdproc.flat_correct(signal, flat).data
    np.testing.assert_allclose(answer(calibrate, *arrays, dark_scale=0.3), wanted, rtol=1e-7)


def test_the_kelt_16_check_values(calibrate, real_data):
    result = answer(calibrate, *(fits.getdata(real_data / "astro" / name) for name in KELT_16))
    found = result.min(), result.max(), result.mean(dtype=float), result[100, 100]
    assert found == pytest.approx([2.383639, 153.906529, 46.891986, 59.716694], rel=3e-7)


def test_a_bad_pixel_in_the_flat_spoils_only_itself(calibrate):
    flat = [[1, 5, np.nan, np.inf, 0]]
    result = answer(calibrate, [[100] * 5], [[101] * 5], [[4] * 5], flat)
    np.testing.assert_array_equal(result, [[-10, -2, np.nan, 0, -np.inf]])


@pytest.mark.parametrize("flat", [[0, 0], [np.nan, np.inf], [-1, 1]])
def test_a_flat_with_no_mean_to_divide_by_is_refused(calibrate, flat):
    with pytest.raises(km.KernelmatchError, match="raw, bias, dark, flat"):
        answer(calibrate, [[1, 1]], [[0, 0]], [[0, 0]], [flat])


@pytest.mark.parametrize(
    ("raw", "dark", "wanted"),
    [(30, 120, {"dark_scale": 0.25}), (None, 120, {}), (30, None, {}), (30, 0, {})],
)
def test_the_dark_is_scaled_only_when_both_exposures_are_known(calibrate, raw, dark, wanted):
    infos = [km.FileInfo(exposure) for exposure in (raw, 0, dark, 5)]
    assert calibrate.file_parameters(*infos) == wanted


def test_the_tolerance_allows_float32_subtractions_in_any_order(near_zero):
    raw, bias, dark, flat = near_zero.arrays
    scaled, gain = near_zero.parameters["dark_scale"] * dark, near_zero.parameters["flat_mean"]
    for signal in (raw - bias - scaled, raw - scaled - bias, raw - (bias + scaled)):
        assert find_mismatch(signal / (flat / gain), near_zero.expectation) is None


def test_the_tolerance_is_close_to_what_float32_loses(near_zero):
    raw, bias, dark, flat = near_zero.arrays
    signal = raw - (bias + near_zero.parameters["dark_scale"] * dark)
    error = signal / (flat / near_zero.parameters["flat_mean"]) - near_zero.expectation.wanted
    assert np.max(np.abs(error) / near_zero.expectation.atol) > 0.2
    off = near_zero.expectation.wanted + np.float32(0.01)
    assert find_mismatch(off, near_zero.expectation).count == off.size
