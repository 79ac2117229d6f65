"""`apply` works through many frames: a night of exposures, stacks in bands, and video."""

import tracemalloc

import numpy as np
import pytest
from astropy.io import fits
from command_line import apply
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from kernelmatch.applying import chunk_reader
from kernelmatch.core import progress_display

RNG = np.random.default_rng(0)
FRAMES = RNG.integers(1000, 60000, (6, 37, 50)).astype(np.uint16)
PICTURES = RNG.integers(0, 4, (5, 20, 30, 3), np.uint8) * 60 + 10


@pytest.fixture
def traffic(backend, monkeypatch):
    """Record the shapes that are allocated, uploaded and downloaded on the backend."""
    seen = {"empty": [], "upload": [], "download": []}
    for name, shapes in seen.items():
        method = getattr(backend, name)

        def spy(first, second, method=method, shapes=shapes):
            shapes.append(getattr(first, "shape", first))
            return method(first, second)

        monkeypatch.setattr(backend, name, spy)
    return seen


def test_a_night_of_lights(backend, backend_with, traffic, tmp_path):
    (tmp_path / "night").mkdir()
    masters = {"bias": FRAMES[0] / 100, "dark": FRAMES[1] / 1000, "flat": FRAMES[2] / 3e4 + 1}
    for name, image in masters.items():
        fits.writeto(f"night/{name}.fits", image.astype("f4"), fits.Header({"EXPTIME": 60}))
    for n in (1, 2, 3):
        fits.writeto(f"night/light{n}.fit", FRAMES[2 + n], fits.Header({"EXPTIME": 30 * n}))
    by_name = [f"{name}=night/{name}.fits" for name in masters]
    options = ["--backend", backend_with("calibrate"), "--param", *by_name, "--out", "done"]
    assert "3 frames" in apply("calibrate", "--input", "night", *options)
    bias, dark, flat = masters.values()
    for n in (1, 2, 3):
        image, header = fits.getdata(f"done/light{n}.fit", header=True)
        wanted = (FRAMES[2 + n] - bias - n / 2 * dark) / (flat / flat.mean())
        assert_allclose(image, wanted, rtol=1e-5)
        assert header["EXPTIME"] == 30 * n
    if not backend.shares_host_memory:
        assert traffic["upload"].count((37, 50)) == 3 + 3
        assert traffic["empty"].count((37, 50)) == 3 + 3 * 3  # Masters, and three chunks' arrays.


def test_a_stack_of_mixed_files_in_bands(backend_with, tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", 7000)
    monkeypatch.setattr(progress_display, "SECONDS_BETWEEN_LINES", 0)
    fits.writeto("0.fits", FRAMES[:2])
    fits.writeto("1.fits.gz", FRAMES[2])
    fits.CompImageHDU(FRAMES[3]).writeto("2.fz")
    Image.fromarray(FRAMES[4]).save("3.png")
    np.save("4.npy", FRAMES[5])
    options = ["--backend", backend_with("stack_median")]
    printed = apply("stack_median", "--input", ".", "--out", "out/m.npy", *options)
    assert_array_equal(np.load("out/m.npy"), np.median(FRAMES, axis=0))
    assert "2 of 37 rows" in printed
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["m.npy"]


def peak_bytes(*arguments):
    tracemalloc.start()
    try:
        apply(*arguments, "--overwrite")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_a_stack_is_never_whole_in_memory(monkeypatch):
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", 1 << 20)
    cube = np.ones((100, 400, 400), np.uint16)
    np.save("cube.npy", cube)
    command = ("stack_mean", "--input", "cube.npy", "--out", "m.npy")
    apply(*command)
    assert peak_bytes(*command) < cube.nbytes / 3


def test_planes_stay_on_the_device(backend, backend_with, catalog, traffic):
    first, *others = map(Image.fromarray, PICTURES)
    first.save("film.png", save_all=True, append_images=others)
    options = ["--backend", backend_with("hsv", "most_saturated")]
    printed = apply("most_saturated", "--input", "film.png", "--out", "rows.csv", *options)
    assert "frames per second" in printed
    hsv, most_saturated = catalog.operation("hsv"), catalog.operation("most_saturated")
    wanted = [[n, *most_saturated(*hsv(rgb)[:2])] for n, rgb in enumerate(PICTURES)]
    assert_array_equal(np.loadtxt("rows.csv", int, delimiter=",", skiprows=1), wanted)
    if not backend.shares_host_memory:
        assert traffic["upload"].count((20, 30, 3)) == 5 and (20, 30) not in traffic["upload"]
        assert traffic["empty"].count((20, 30, 3)) == 3  # For the frames on their way at once.
        assert not {(3, 20, 30), (20, 30)} & {*traffic["download"]}


def test_memory_is_flat_over_a_longer_video():
    cv2 = pytest.importorskip("cv2")
    for count in (10, 100):
        writer = cv2.VideoWriter(f"{count}.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (320, 240))
        for _ in range(count):
            writer.write(cv2.resize(PICTURES[0], (320, 240)))
        writer.release()
    apply("histogram2d", "--input", "10.avi", "--out", "h.npy")
    short, long = (
        peak_bytes("histogram2d", "--input", f"{n}.avi", "--out", "h.npy") for n in (10, 100)
    )
    assert long < short + 1e6
    assert np.load("h.npy").sum(axis=(1, 2)).tolist() == [320 * 240] * 100


def test_a_row_for_each_picture_with_its_name_as_text(tmp_path):
    for name, rgb in zip(("=1+1.png", "b,c.png"), PICTURES, strict=False):
        Image.fromarray(rgb).save(name)
    apply("most_saturated", "--input", "*.png", "--out", "rows.csv")
    header, first, second = (tmp_path / "rows.csv").read_text().splitlines()
    assert header == "file,hue,saturation,row,column"
    assert first.startswith("'=1+1.png,") and second.startswith('"b,c.png",')


def test_saved_hsv_planes_serve_as_inputs():
    Image.fromarray(PICTURES[0]).save("a.png")
    apply("hsv", "--input", "a.png", "--out", "planes.tif")
    apply("histogram2d", "--input", "planes.tif", "--out", "two_steps.npy")
    apply("histogram2d", "--input", "a.png", "--out", "one_step.npy")
    assert_array_equal(np.load("two_steps.npy"), np.load("one_step.npy"))


def test_a_cube_gives_a_cube():
    fits.writeto("cube.fits", FRAMES, fits.Header({"OBJECT": "Vega"}))
    apply("log10", "--input", "cube.fits", "--out", "log.fits")
    cube, header = fits.getdata("log.fits", header=True)
    assert_allclose(cube, np.log10(FRAMES, dtype=float), rtol=1e-6)
    assert header["OBJECT"] == "Vega"
