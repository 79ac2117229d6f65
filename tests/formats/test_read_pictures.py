"""Reading pictures through Pillow, and video that OpenCV wrote."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from read_files import read

from kernelmatch import KernelmatchError
from kernelmatch.workloads.user_inputs import input_bytes

RGB = np.random.default_rng(0).integers(0, 256, (18, 24, 3), np.uint8)
GREY = RGB[..., 0]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "BMP"])
def test_colour_and_grey_by_content(tmp_path, kind):
    Image.fromarray(RGB).save(path := tmp_path / "a.FITS", kind, lossless=True)
    assert_array_equal(read(path, op="hsv").arrays[0], RGB, strict=True)
    with pytest.raises(KernelmatchError, match="in colour"):
        read(path)
    Image.fromarray(GREY).save(path, kind, lossless=True)
    assert_array_equal(read(path).arrays[0], GREY.astype(np.float32), strict=True)
    assert_array_equal(read(path, op="hsv").arrays[0], np.dstack([GREY] * 3))


@pytest.mark.parametrize("kind", ["PNG", "GIF", "TIFF"])
def test_a_palette_gives_colours_and_not_indices(tmp_path, kind):
    picture = Image.fromarray(RGB).quantize(16)
    picture.save(tmp_path / "a", kind)
    assert_array_equal(read(tmp_path / "a", op="hsv").arrays[0], picture.convert("RGB"))


def test_alpha_is_dropped(tmp_path):
    Image.fromarray(np.dstack([RGB, GREY // 4])).save(tmp_path / "a.png")
    inputs = read(tmp_path / "a.png", op="hsv")
    assert_array_equal(inputs.arrays[0], RGB)
    assert inputs.notes == ("a.png: alpha dropped",)
    Image.fromarray(np.dstack([GREY, GREY // 4])).save(tmp_path / "a.png")
    assert_array_equal(read(tmp_path / "a.png").arrays[0], GREY)


def test_cmyk(tmp_path):
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "a.jpg")
    assert_allclose(read(tmp_path / "a.jpg", op="hsv").arrays[0][4, 4], (255, 0, 0), atol=2)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bit_grey(tmp_path, kind):
    deep = GREY.astype(np.uint16) * 257
    Image.fromarray(deep).save(tmp_path / "a", kind)
    assert_array_equal(read(tmp_path / "a").arrays[0], deep)
    assert_array_equal(read(tmp_path / "a", op="hsv").arrays[0][..., 1], GREY)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_colour(tmp_path, suffix):
    cv2 = pytest.importorskip("cv2")
    cv2.imwrite(path := str(tmp_path / f"a.{suffix}"), RGB[..., ::-1].astype(np.uint16) * 257)
    inputs = read(path, op="hsv")
    assert_array_equal(inputs.arrays[0], RGB)
    assert "scaled to 8 bits" in inputs.notes[0]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_rotation(tmp_path, kind, orientation, turns):
    ramp = np.add.outer(np.arange(16) * 3, np.arange(24) * 8).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(ramp).save(tmp_path / "a", kind, exif=exif, lossless=True)
    stack = read(tmp_path / "a", op="stack_mean").arrays[0]
    assert_allclose(stack[0], np.rot90(ramp, turns), atol=4 if kind == "JPEG" else 0)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"])
@pytest.mark.parametrize("order", ["LITTLE", "BIG"])
@pytest.mark.parametrize("compress", ["none", "deflate"])
@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_plain_tiffs_of_every_type(tmp_path, dtype, order, compress):
    rasterio = pytest.importorskip("rasterio")
    limits = np.iinfo(dtype if dtype[0] != "f" else "i4")
    values = np.linspace(limits.min, limits.max, 35).reshape(5, 7).astype(dtype)
    options = {"dtype": values.dtype, "endianness": order, "compress": compress}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 7, 5, 1, **options) as raster:
        raster.write(values, 1)
    assert_array_equal(read(tmp_path / "a.tif").arrays[0], values.astype(np.float32))


def test_a_float_tiff_stack_needs_no_rasterio(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    cube = np.moveaxis(RGB, -1, 0).astype(np.float32) / 7
    first, *others = map(Image.fromarray, cube)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert_array_equal(read(tmp_path / "a.tif", op="stack_mean").arrays[0], cube)


def test_colour_goes_through_hsv_with_its_settings(catalog, tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "a.png")
    inputs = read(path, op="histogram2d", min_value=200)
    assert_array_equal(inputs.arrays, catalog.operation("hsv")(RGB, min_value=200)[:2])
    assert inputs.notes == (
        "a.png: passed through hsv first",
        "hsv is not timed; run hsv+histogram2d to include it",
    )
    assert input_bytes(catalog, catalog.operation("histogram2d"), [str(path)]) == 2 * GREY.size


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "GIF"])
def test_truncated_pictures(tmp_path, kind):
    Image.fromarray(np.tile(RGB, (4, 4, 1))).save(path := tmp_path / "a", kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(KernelmatchError, match="damaged"):
        read(path, op="hsv")


@pytest.mark.parametrize(("suffix", "codec"), [("avi", "MJPG"), ("mp4", "mp4v"), ("mkv", "MJPG")])
def test_video(tmp_path, monkeypatch, suffix, codec):
    cv2 = pytest.importorskip("cv2")
    path = tmp_path / f"film.{suffix}"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 10, (32, 16))
    for blue in range(0, 200, 10):
        writer.write(np.full((16, 32, 3), (blue, 100, 200), np.uint8))
    writer.release()
    inputs = read(path, op="hsv")
    assert_allclose(inputs.arrays[0][8, 8], (200, 100, 0), atol=8)
    assert inputs.notes == (f"{path.name}: only its first frame is used, except in a job",)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(KernelmatchError, match="truncated"):
        read(path, op="hsv")
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(KernelmatchError, match=r'pip install ".\[video\]"'):
        read(path, op="hsv")
