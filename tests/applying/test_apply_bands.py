"""An image that is processed in overlapping bands gives the same result in less memory."""

import tracemalloc

import numpy as np
import pytest
from astropy.io import fits
from command_line import apply
from numpy.testing import assert_array_equal

import kernelmatch as km
from kernelmatch.applying import chunk_reader
from kernelmatch.core import progress_display
from kernelmatch.core.selection import Selection
from kernelmatch.formats import source
from kernelmatch.workloads.plan import make_plan
from kernelmatch.workloads.user_inputs import read_inputs

RNG = np.random.default_rng(0)
HEIGHTS = (100 + 6 * RNG.random((83, 70))).astype("f4")
HEIGHTS[RNG.random(HEIGHTS.shape) < 0.01] = np.nan


def geotiff(name, values, **options):
    rasterio = pytest.importorskip("rasterio")
    place = rasterio.Affine(1, 0, 500_000, 0, -1, 4_000_000)
    with rasterio.open(
        name, "w", "GTiff", *values.shape[::-1], 1, "EPSG:32616", place, values.dtype, **options
    ) as raster:
        raster.write(values, 1)
    return name


def blur(halo):
    def smooth(image, radius=2):
        padded = np.pad(image, ((radius, radius), (0, 0)), "reflect")
        return sum(padded[n : n + len(image)] for n in range(2 * radius + 1))

    operation = km.operation(inputs=lambda shape, rng: rng.random(shape, "f4"), halo=halo)(smooth)

    @km.implementation(operation, backend="numpy")
    def plain(device):
        return lambda out, image, radius: np.copyto(out, smooth(image, radius))

    return operation, plain


@pytest.mark.slow
@pytest.mark.parametrize("operation", ["slope", "hillshade"])
@pytest.mark.parametrize("band_bytes", [1, 25_000])
def test_bands_equal_the_whole(backend_with, operation, band_bytes, monkeypatch):
    name = backend_with(operation)
    whole = km.apply(operation, HEIGHTS, backend=name)
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", band_bytes)
    monkeypatch.setattr(progress_display, "SECONDS_BETWEEN_LINES", 0)
    np.save("a.npy", HEIGHTS)
    assert "of 83 rows" in apply(operation, "--input", "a.npy", "--out", "b.npy", "--backend", name)
    assert_array_equal(np.load("b.npy"), whole, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("operation", ["slope", "hillshade", "log10"])
@pytest.mark.parametrize("out", ["fits", "fits.gz", "npy", "png", "csv", "tif"])
@pytest.mark.parametrize("shape", [(83, 70), (1, 83, 70)])
def test_every_writer_gives_the_same_from_bands(operation, out, shape, monkeypatch):
    fits.writeto("a.fits", HEIGHTS.reshape(shape), fits.Header({"OBJECT": "hill"}))
    apply(operation, "--input", "a.fits", "--out", f"whole.{out}")
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", 25_000)
    apply(operation, "--input", "a.fits", "--out", f"bands.{out}")
    if "fits" in out:
        assert fits.FITSDiff(f"whole.{out}", f"bands.{out}", ignore_comments=["*"]).identical
    else:
        with open(f"whole.{out}", "rb") as whole, open(f"bands.{out}", "rb") as bands:  # noqa: PTH123
            assert whole.read() == bands.read()


@pytest.mark.parametrize("operation", ["slope", "hillshade"])
@pytest.mark.parametrize("nodata", [-9999, 0, None])
def test_a_geotiff_in_bands(operation, nodata, monkeypatch):
    rasterio = pytest.importorskip("rasterio")
    heights = HEIGHTS.copy()
    heights[70:] = 100  # A slope of 0, which a nodata of 0 would hide, turns up late.
    heights = heights if nodata is None else np.nan_to_num(heights, nan=nodata)
    geotiff("a.tif", heights, nodata=nodata, tiled=True, blockxsize=16, blockysize=16)
    apply(operation, "--input", "a.tif", "--out", "whole.tif")
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", 25_000)
    apply(operation, "--input", "a.tif", "--out", "bands.tif")
    with rasterio.open("whole.tif") as whole, rasterio.open("bands.tif") as bands:
        assert_array_equal(bands.read(), whole.read(), strict=True)
        assert_array_equal(bands.nodata, whole.nodata)
        assert (bands.crs, bands.transform) == (whole.crs, whole.transform)
        assert bands.read_masks(1)[75, 30] and not bands.read_masks(1)[0, 0]


def test_a_focal_operation_of_the_user(monkeypatch):
    operation, plain = blur(halo=2)
    np.save("a.npy", HEIGHTS)
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", 10_000)
    assert_array_equal(km.apply(operation, "a.npy", implementation=plain), operation(HEIGHTS))


@pytest.mark.slow
def test_a_false_halo_is_refused():
    operation, plain = blur(halo=1)
    for call in (
        lambda: km.apply(operation, HEIGHTS, implementation=plain),
        lambda: km.verify(operation, plain),
    ):
        with pytest.raises(km.KernelmatchError, match=r"halo=1, but .* rows further away"):
            call()
    operation, plain = blur(halo=40)
    with pytest.raises(km.KernelmatchError, match="halo=40, but"):
        km.apply(operation, HEIGHTS, implementation=plain, radius=41)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["npy", "fits", "tif"])
def test_an_image_is_never_whole_in_memory(kind, monkeypatch):
    heights = np.tile(HEIGHTS, (30, 20))
    {"npy": np.save, "fits": fits.writeto, "tif": geotiff}[kind](f"a.{kind}", heights)
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", 1 << 20)
    monkeypatch.setattr(source, "MAX_PIXELS", heights.size - 1)
    command = ("slope", "--input", f"a.{kind}", "--out", f"b.{kind}", "--overwrite")
    apply(*command)
    tracemalloc.start()
    try:
        apply(*command)
        assert tracemalloc.get_traced_memory()[1] < heights.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_run_crops_a_raster_far_larger_than_memory(catalog):
    geotiff("corner.tif", HEIGHTS)
    with open("huge.vrt", "w") as stream:  # noqa: PTH123
        stream.write(
            '<VRTDataset rasterXSize="900000" rasterYSize="900000">'
            '<VRTRasterBand dataType="Float32" band="1"><SimpleSource>'
            '<SourceFilename relativeToVRT="1">corner.tif</SourceFilename>'
            '<SrcRect xOff="0" yOff="0" xSize="70" ySize="83"/>'
            '<DstRect xOff="0" yOff="0" xSize="70" ySize="83"/>'
            "</SimpleSource></VRTRasterBand></VRTDataset>"
        )
    with pytest.raises(km.KernelmatchError, match="smaller size with --size"):
        make_plan(catalog, Selection(operations=("slope",), inputs=("huge.vrt",)))
    inputs = read_inputs(catalog, catalog.operation("slope"), ["huge.vrt"], crop_to=(40, 50))
    assert_array_equal(inputs.arrays[0], HEIGHTS[:40, :50])
    chosen = {"backends": "numpy", "implementations": "plain", "sizes": "40x50"}
    run = km.verify("slope", inputs="huge.vrt", nodata=float(HEIGHTS[1, 1]), **chosen)
    assert "cropped from 900000x900000" in run.workloads[0].notes
