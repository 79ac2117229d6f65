"""A chain gives what its stages give one after another."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from backend_names import opened

import kernelmatch as km
from kernelmatch.applying import chunk_reader
from kernelmatch.verification.transfers import pipeline, staged

PLUGIN = Path(__file__).with_name("stage_plugins.py")
RNG = np.random.default_rng(0)
X, Y = 1 + RNG.random((2, 37, 53), np.float32)
LIBRARIES = ["numpy", "pyopencl", "pycuda", "cupy", "numba-cuda"]


def night(shape, count=5):
    lights = RNG.integers(1500, 60000, (count, *shape), np.uint16)
    levels = {"bias": 1000, "dark": 20, "flat": 30000}
    return lights, {k: v * (1 + RNG.random(shape, np.float32) / 20) for k, v in levels.items()}


def calibrated(lights, bias, dark, flat, scale=1.0):
    return (lights.astype(float) - bias - scale * dark) / (flat / flat.mean(dtype=float))


@pytest.mark.slow
@pytest.mark.parametrize("library", ["numpy", "pyopencl", "cupy"])
@pytest.mark.parametrize(
    ("name", "kwargs", "wanted"),
    [
        ("gain+gain", {"by": 3.0}, 9 * X),
        ("lift+gain", {"by": 1.0, "gain_by": 4.0}, 4 * (X + 1)),
        ("gain+lift", {}, 2 * X + 0.5),
        ("both+ratio", {}, (X + 1) / (3 * X)),
        ("gain+both", {}, (2 * X + 1, 6 * X)),
        ("gain+ratio", {"bottom": Y}, 2 * X / Y),
        ("lift+normalise", {}, (X + 0.5) / (X + 0.5).max()),
        ("gain+x+1", {}, 2 * X.astype(float) + 1),
        ("halve+gain+extremes", {}, 2 * np.array([X[::2, ::2].min(), X[::2, ::2].max()])),
    ],
)
def test_stages_of_every_shape(library, name, kwargs, wanted):
    opened(library)
    if "halve" in name and library == "pyopencl":
        pytest.skip("PyOpenCL's arrays have no strided copy")
    given = X.copy()
    got = km.apply(name, given, backend=library, plugins=PLUGIN, **kwargs)
    np.testing.assert_allclose(got, wanted, rtol=1e-6)
    assert np.asarray(got).dtype == np.asarray(wanted).dtype and np.array_equal(given, X)


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("shape", [(200, 64), (131, 37)], ids=["aligned", "odd"])
def test_a_night_in_staged_bands(library, shape, monkeypatch):
    opened(library)
    monkeypatch.setattr(pipeline, "CHUNK_BYTES", 40_000)
    monkeypatch.setattr(pipeline, "CHUNKS_PER_LARGE_CHUNK", 1)
    monkeypatch.setattr(staged, "MIN_STAGED_BYTES", 3000)
    lights, masters = night(shape)
    wanted = np.log10(calibrated(lights, **masters).mean(axis=0))
    for given in (lights, [*lights.astype(">u2")], lights.astype(np.float32)):
        got = km.apply("calibrate+stack_mean+log10", given, backend=library, **masters)
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_planes_go_to_the_next_stages_inputs(library):
    opened(library)
    picture = RNG.integers(0, 256, (33, 47, 3), np.uint8)
    hue, saturation, _ = km.apply("hsv", picture, min_value=99)
    wanted = km.apply("peak_hue", km.apply("histogram2d", hue, saturation))
    chain = km.chain("hsv", "histogram2d", "peak_hue")
    assert np.array_equal(km.apply(chain, picture, min_value=99, backend=library), wanted)


def saved_night(folder, exposures):
    lights, masters = night((48, 40), len(exposures))
    (folder / "lights").mkdir()
    for number, (light, seconds) in enumerate(zip(lights, exposures, strict=True)):
        fits.writeto(folder / f"lights/{number}.fits", light, fits.Header({"EXPTIME": seconds}))
    for name, master in masters.items():
        fits.writeto(folder / f"{name}.fits", master, fits.Header({"EXPTIME": 120}))
    return lights, masters, {name: folder / f"{name}.fits" for name in masters}


@pytest.mark.slow
def test_a_night_of_files_goes_in_bands_with_its_headers(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", 30_000)
    lights, masters, files = saved_night(tmp_path, [60] * 4)
    got = km.apply("calibrate+stack_median", tmp_path / "lights", **files)
    wanted = np.median(calibrated(lights, **masters, scale=0.5), axis=0)
    np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_frames_of_several_exposures_are_not_given_one_dark_scale(tmp_path):
    files = saved_night(tmp_path, [60, 60, 30])[2]
    with pytest.raises(
        km.KernelmatchError,
        match=r"0.fits needs dark_scale=0.5 and 2.fits needs 0.25.*apply calibrate first",
    ):
        km.apply("calibrate+stack_median", tmp_path / "lights", **files)


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("log10+hsv", {}, r"hsv cannot follow log10: its input rgb is uint8 \(H, W, 3\)"),
        ("both+gain", {}, "it takes 1 input.* and both gives 2"),
        ("log10+", {}, "empty stage"),
        ("log10+slop", {}, "no operation 'slop'.*slope"),
        (
            "halve+ratio",
            {"bottom": Y},
            "bottom of ratio is 37x53, but the stage before gives 19x27",
        ),
    ],
)
def test_stages_that_do_not_fit_are_named(name, kwargs, message):
    with pytest.raises(km.KernelmatchError, match=message):
        km.apply(name, X, plugins=PLUGIN, **kwargs)


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_stages_nodata_reaches_the_next_as_nan(library):
    opened(library)
    shade = km.apply("hillshade", X, backend=library)
    with np.errstate(all="ignore"):
        wanted = np.where(shade == 0, np.nan, np.log10(shade, dtype=float))
    np.testing.assert_allclose(km.apply("hillshade+log10", X, backend=library), wanted, rtol=1e-6)


@pytest.mark.slow
def test_every_stage_gives_its_input_warnings():
    lights, masters = night((40, 24), 4)
    with pytest.warns(UserWarning, match="in a stack of 4, sigma=3 keeps"):
        km.apply("calibrate+stack_clipped", lights, **masters)
    with pytest.warns(UserWarning, match="dark: this dark seems to hold the bias"):
        km.apply("stack_mean+calibrate", lights, **masters | {"dark": masters["bias"]})


def guarded_peak(x):
    try:
        return {"peak": float(x.max())}
    except BaseException:
        return {"peak": 1.0}


@pytest.mark.parametrize(
    "derive",
    [
        guarded_peak,
        lambda x: {"peak": x.max() if isinstance(x, np.ndarray) else 1},
        lambda x: {"peak": x.max() if type(x) is np.ndarray else 1},
        lambda x: {"peak": x},
    ],
)
def test_derive_gets_any_input_that_it_looks_at(derive):
    @km.operation(inputs=lambda shape, rng: 1 + rng.random(shape, np.float32), derive=derive)
    def normalised(x, *, peak):
        return x / np.float32(np.max(peak))

    @km.implementation(normalised, backend="numpy")
    def plain(device):
        return lambda out, x, peak: np.divide(x, np.float32(np.max(peak)), out=out)

    assert km.apply(normalised, X, implementation=plain).max() == 1
