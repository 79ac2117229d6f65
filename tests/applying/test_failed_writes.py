"""A write that fails names the user's file and the cause, and leaves nothing behind."""

import errno
import os
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from command_line import apply

import kernelmatch as km
from kernelmatch.applying import chunk_reader
from kernelmatch.core.atomic_write import atomic_path

rasterio = pytest.importorskip("rasterio")

# The values fill whole FITS blocks, so no padding follows that could reveal a short write.
VALUES = np.random.default_rng(0).uniform(1, 900, (180, 300)).astype("f4")
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
PLUGIN = """
import numpy as np
import kernelmatch as km

def heights(shape, rng):
    return 900 * rng.random(shape, "f4")

@km.operation(inputs=heights, by_rows=True)
def high(x):
    return x > 400

@km.implementation(high, backend="numpy")
def compare(device):
    return lambda out, x: np.greater(x, 400, out=out)

@km.operation(inputs=heights)
def large_and_small(x):
    return x * 2, x[:2, :2] * 2

@km.implementation(large_and_small, backend="numpy", returns=True)
def plain(device):
    return lambda x: large_and_small(x)
"""


@pytest.fixture(autouse=True)
def input_files(in_tmp_path):
    Path("out").mkdir()
    Path("mine.py").write_text(PLUGIN)
    np.save("a.npy", VALUES)
    with rasterio.open("a.tif", "w", "GTiff", 300, 180, 1, dtype="float32", **PLACE) as raster:
        raster.write(np.where(VALUES < 90, np.nan, VALUES), 1)


@contextmanager
def file_size_limit(nbytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def assert_fails(name, limit, *arguments):
    with pytest.raises(km.KernelmatchError) as raised, file_size_limit(limit):
        apply(*arguments)
    assert str(raised.value).startswith(f"cannot write {name}: {os.strerror(errno.EFBIG)}; raise")
    assert not list(Path("out").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("band_bytes", [chunk_reader.BAND_BYTES, 400_000])
@pytest.mark.parametrize("source", ["a.npy", "a.tif"])
@pytest.mark.parametrize("suffix", ["fits", "fits.gz", "tif", "png", "npy", "npz", "csv"])
def test_every_format(suffix, source, band_bytes, monkeypatch):
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", band_bytes)
    out = Path(f"out/b.{suffix}")
    apply(*(command := ("log10", "--input", source, "--out", out)))
    length = out.stat().st_size
    out.unlink()
    for limit in (length // 2, length - 20):
        assert_fails(out, limit, *command)


def test_the_mask_at_the_end_of_a_geotiff_in_bands(monkeypatch):
    monkeypatch.setattr(chunk_reader, "BAND_BYTES", 200_000)
    out = Path("out/b.tif")
    apply(*(command := ("high", "--plugin", "mine.py", "--input", "a.tif", "--out", out)))
    length = out.stat().st_size
    out.unlink()
    for limit in np.linspace(VALUES.size, length - 1, 8, dtype=int):
        assert_fails(out, limit, *command)


@pytest.mark.parametrize("frames", [1, 3])
def test_the_one_of_several_results_that_failed(frames):
    np.save("a.npy", np.stack([VALUES] * frames).squeeze())
    command = ("large_and_small", "--plugin", "mine.py", "--input", "a.npy", "--out", "out/")
    assert_fails("out/a_out0.npy", 100_000, *command)


@pytest.mark.parametrize(
    ("number", "fix"),
    [(errno.ENOSPC, "free some space"), (errno.EACCES, "may write"), (errno.EROFS, "may write")],
)
def test_the_fix_suits_the_cause(number, fix):
    Path("out/run.json").write_text("old")
    refusal = pytest.raises(km.KernelmatchError, match=f"run.json: {os.strerror(number)}; .*{fix}")
    with refusal, atomic_path(Path("out/run.json")) as partial:
        partial.write_text("new")
        raise OSError(number, os.strerror(number))
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"]


def test_the_longest_name_can_be_written():
    apply("log10", "--input", "a.npy", "--out", name := "b" * 251 + ".npy")
    assert np.load(name).shape == VALUES.shape
