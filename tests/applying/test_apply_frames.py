"""`apply` leaves out, refuses or warns about astronomical frames that do not belong together."""

import logging
import struct
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from command_line import apply
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import kernelmatch as km
from kernelmatch.applying import chunk_reader
from kernelmatch.workloads.user_inputs import read_inputs

RAMP = np.arange(32 * 48).reshape(32, 48)
PLANES = np.stack([RAMP + 1000, RAMP + 2000, RAMP + 6000]).astype("u2")


@pytest.fixture
def for_run(catalog):
    return lambda name, *paths, **more: read_inputs(catalog, catalog.operation(name), paths, more)


def level(value, dtype="u2"):
    return np.full((32, 48), value, dtype)


def frame(name, values, **cards):
    Path(name).parent.mkdir(exist_ok=True)
    fits.writeto(name, values, fits.Header(cards), overwrite=True)
    return name


def result_of(operation, *arguments):
    printed = apply(operation, "--input", *arguments, "--out", "out.fits", "--overwrite")
    return fits.getdata("out.fits"), printed


def calibrated(light, **masters):
    pairs = (f"{k}={v}" for k, v in {"bias": 0, "dark": 0, "flat": 1, **masters}.items())
    return result_of("calibrate", light, "--param", *pairs)


def camera_file(name, tags):
    Image.fromarray(level(7, "u1")).save(name, "TIFF", tiffinfo=tags)
    return name


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("renamed.tif", {254: 1, 50706: b"\1\4\0\0"}, "camera raw.*convert it"),
        ("a.nef", {254: 1}, "camera raw.*convert it"),
        ("a.tif", {254: 1, 330: 8}, "thumbnail.*convert it"),
        ("a.cr2", b"II*\0\x10\0\0\0CR\2\0", "camera raw.*convert it"),
        ("a.cr3", b"\0\0\0\x18ftypcrx ", "camera raw.*convert it"),
        ("a.ser", b"LUCAM-RECORDER" + struct.pack("<3i", 0, 0, 0), "SER.*as FITS"),
        ("a.xisf", b"XISF0100", "XISF.*as FITS"),
    ],
)
def test_formats_that_are_named_and_refused(name, content, words, for_run):
    if isinstance(content, dict):
        camera_file(name, content)
    else:
        Path(name).write_bytes(content + bytes(200))
    Image.fromarray(level(40, "u1")).save(Path(name).with_suffix(".jpg"))
    for given in (name, "."):
        with pytest.raises(km.KernelmatchError, match=words):
            km.apply("stack_median", given)
        with pytest.raises(km.KernelmatchError, match=words):
            for_run("log10", given)


def test_raw_files_beside_their_conversions_are_left_out():
    camera_file("a.dng", {254: 1, 50706: b"\1\4\0\0"})
    frame("a.fit", level(2048))
    image, printed = result_of("stack_mean", ".")
    assert (image == 2048).all() and "camera raw, which is not read, so left out: a.dng" in printed


@pytest.mark.parametrize("preview", ["{}.jpg", "{}_thn.jpg", "{}.fit.png"])
@pytest.mark.parametrize("by_shell", [False, True])
def test_previews_are_left_out(preview, by_shell, for_run):
    for n in range(3):
        frame(f"night/{n}.fit", level(2000))
        Image.fromarray(level(40, "u1")).save("night/" + preview.format(n))
    names = sorted(map(str, Path("night").iterdir())) if by_shell else ["night"]
    image, printed = result_of("stack_mean", *names)
    assert (image == 2000).all() and fits.getval("out.fits", "NCOMBINE") == 3
    assert "previews, so left out" in printed and "from 3 frames" in printed
    assert "3 frames used" in for_run("stack_mean", *names).notes


def test_a_picture_that_is_no_preview_is_stacked_with_a_warning(caplog):
    Image.fromarray(level(40, "u1")).save("b.png")
    with pytest.warns(UserWarning, match="8-bit pictures"), caplog.at_level(logging.INFO):
        assert (km.apply("stack_mean", [frame("a.fit", level(2000)), "b.png"]) == 1020).all()
    assert "2 frames used" in caplog.text


def test_a_thumbnail_before_the_image_is_passed_over():
    small = level(7, "u1")[:4, :6]
    units = [fits.ImageHDU(small, name="THUMBNAIL"), fits.ImageHDU(level(2000), name="SCI")]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto("a.fit")
    assert_array_equal(result_of("stack_mean", "a.fit")[0], level(2000))
    full = Image.fromarray(level(2000))
    full.encoderinfo = {"tiffinfo": {254: 0}}
    Image.fromarray(small).save("a.tif", save_all=True, append_images=[full], tiffinfo={254: 1})
    assert_array_equal(km.apply("stack_mean", "a.tif"), level(2000))


@pytest.mark.parametrize("band_bytes", [1 << 30, 5000])
@pytest.mark.parametrize("suffix", ["fit", "fit.gz"])
def test_colour_frames_are_stacked_plane_by_plane(backend, band_bytes, suffix, monkeypatch):
    if backend.name in ("opencv", "torch", "jax"):
        pytest.skip(f"{backend.name} has no stack")
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", band_bytes)
    for n in range(3):
        frame(f"colour/{n}.{suffix}", PLANES + n)
    image, printed = result_of("stack_mean", "colour", "--backend", backend.name)
    assert_allclose(image, PLANES + 1, rtol=1e-6)
    assert "from 3 frames" in printed and fits.getval("out.fits", "CTYPE3") == "RGB"


def test_colour_pictures_are_stacked_and_grey_ones_stay_grey():
    rgb = (PLANES.transpose(1, 2, 0) % 251).astype("u1")
    for name, values in {"a": rgb * 0, "b": rgb, "grey": rgb[..., [0, 0, 0]]}.items():
        Image.fromarray(values).save(f"{name}.png")
    assert_array_equal(result_of("stack_mean", "a.png", "b.png")[0], PLANES % 251 / 2)
    assert_array_equal(km.apply("stack_mean", "grey.png"), rgb[..., 0])
    with pytest.raises(km.KernelmatchError, match="single band, and other frames are in colour"):
        km.apply("stack_mean", ["b.png", frame("c.fit", level(1))])


def test_cubes_that_say_what_their_planes_are_stay_frames():
    names = [frame(f"{n}.fit", PLANES, CTYPE3="TIME") for n in range(2)]
    assert_array_equal(result_of("stack_mean", *names)[0], RAMP + 3000)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bit_colour_keeps_its_depth(suffix):
    cv2 = pytest.importorskip("cv2")
    pytest.importorskip("rasterio")
    cv2.imwrite(f"a.{suffix}", PLANES[::-1].transpose(1, 2, 0))
    apply("stack_mean", "--input", f"a.{suffix}", "--out", "b.tif")
    assert_array_equal(result_of("stack_mean", "b.tif")[0], PLANES)


def test_colour_frames_are_calibrated_plane_by_plane(backend_with):
    name = backend_with("calibrate")
    dark, flat = PLANES // 10, PLANES + np.uint16(500)
    for n in (1, 2):
        frame(f"lights/{n}.fit", PLANES * n)
    masters = (
        f"bias={frame('b.fit', level(9))} dark={frame('d.fit', dark)} flat={frame('f.fit', flat)}"
    )
    options = ("--backend", name, "--out", "done/", "--param", *masters.split())
    apply("calibrate", "--input", "lights", *options)
    gain = flat / flat.mean(axis=(1, 2), keepdims=True)
    for n in (1, 2):
        assert_allclose(fits.getdata(f"done/{n}.fit"), (PLANES * n - 9.0 - dark) / gain, rtol=1e-5)


@pytest.mark.parametrize(("key", "other"), [("FILTER", "Ha"), ("IMAGETYP", "Dark Frame")])
def test_a_stack_of_different_kinds(key, other, for_run):
    names = [frame(f"{n}.fit", level(9), **{key: v}) for n, v in enumerate(("R", "r", other))]
    assert "differs" not in result_of("stack_mean", *names[:2])[1]
    assert f"{key} differs" in result_of("stack_mean", *names)[1]
    assert key not in fits.getheader("out.fits")
    assert f"{key} differs" in for_run("stack_median", *names).notes[0]


@pytest.mark.parametrize("band_bytes", [1 << 30, 5000])
def test_row_order_is_followed(band_bytes, monkeypatch, for_run):
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", band_bytes)
    light = frame("light.fit", PLANES[0], ROWORDER="TOP-DOWN")
    dark = frame("dark.fit", RAMP[::-1].astype("u2"), ROWORDER="BOTTOM-UP")
    image, printed = calibrated(light, dark=dark)
    assert (image == 1000).all() and "flipped" in printed
    assert_array_equal(result_of("stack_mean", light, dark)[0], RAMP + 500)
    assert fits.getval("out.fits", "ROWORDER") == "TOP-DOWN"
    assert_array_equal(for_run("stack_mean", light, dark).arrays[0][1], RAMP)


@pytest.mark.parametrize(
    ("light", "bias", "dark", "warning"),
    [
        (1600, 500, 100, ""),
        (0.2, 0.01, 0.001, ""),
        (1600, 0, 600 / 65535, "dark.fit: it seems scaled to 0..1"),
        (0.2, 500, 0, "bias.fit: it is in counts"),
        (400, 2000, 0, "bias.fit: it is far above"),
        (1600, 500, 600, "dark.fit: this dark seems to hold the bias"),
    ],
)
def test_masters_on_the_wrong_level(light, bias, dark, warning, for_run):
    levels = {"light": light, "bias": bias, "dark": dark, "flat": 0.5}
    names = [frame(f"{k}.fit", level(v, "f4"), EXPTIME=60) for k, v in levels.items()]
    printed = calibrated(names[0], bias=names[1], dark=names[2], flat=names[3])[1]
    assert warning in printed and ("Note" in printed) == bool(warning)
    assert warning in " ".join(for_run("calibrate", *names).notes)


def test_masters_of_the_wrong_kind():
    light = frame("light.fit", level(1600), FILTER="Ha")
    flat = frame("flat.fit", level(9), FILTER="R", IMAGETYP="Flat Field")
    dark = frame("dark.fit", level(9), FILTER="B", IMAGETYP="Dark Frame")
    printed = calibrated(light, dark=dark, flat=flat)[1]
    assert "flat.fit: its FILTER is R" in printed and printed.count(": its ") == 1
    assert "flat.fit: its IMAGETYP" in calibrated(light, dark=flat)[1]
    assert "seems" not in calibrated(light, dark=0.5)[1]


def test_a_stack_of_unequal_exposures_has_none(for_run):
    darks = [frame(f"darks/{s}.fit", level(2 * s), EXPTIME=s, EXPOSURE=s) for s in (10, 60, 300)]
    apply("stack_median", "--input", "darks", "--out", "dark.fit")
    light = frame("light.fit", level(1600), EXPTIME=60)
    image, printed = calibrated(light, dark="dark.fit")
    assert (image == 1480).all() and "With dark_scale=1\n" in printed
    assert "With dark_scale=6\n" in calibrated(light, dark=darks[0])[1]
    assert "dark_scale=6.0" in for_run("calibrate", light, light, darks[0], light).notes


def test_the_mean_of_the_flat_can_be_set(backend_with):
    name = backend_with("calibrate")
    inputs = {"bias": 0, "dark": 0, "flat": level(4), "backend": name}
    assert_allclose(km.apply("calibrate", level(1600), **inputs, flat_mean=1), 400)
    assert_allclose(km.apply("calibrate", level(1600), **inputs), 1600)
    for bad in (0, "mean"):
        with pytest.raises(km.KernelmatchError, match="finite number other than 0"):
            km.apply("calibrate", level(1600), **inputs, flat_mean=bad)


@pytest.mark.parametrize("band_bytes", [1 << 30, 5000])
@pytest.mark.parametrize(("zero_at", "warned"), [(1000, True), (500, False)])
def test_a_result_that_is_mostly_nan(zero_at, warned, band_bytes, monkeypatch):
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", band_bytes)
    name = frame("a.fit", (RAMP - zero_at).astype("f4"))
    assert ("mostly NaN" in result_of("log10", name)[1]) == warned


@pytest.mark.parametrize("card", ["CNAME3", "CRDER3", "CSYER3", "CRDER3A"])
def test_the_stack_of_a_cube_has_two_axes(card):
    value = "time" if card == "CNAME3" else 0.1
    cube = frame("a.fit", PLANES[:2], CTYPE1="RA---TAN", CTYPE2="DEC--TAN", **{card: value})
    result_of("stack_mean", cube)
    header = fits.getheader("out.fits")
    assert card not in header and WCS(header).naxis == 2
