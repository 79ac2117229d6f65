"""The commands in docs/walkthroughs.md give the right answers on made-up files."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from command_line import apply
from manual import ROOT, code_blocks, commands
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from kernelmatch.cli.commands import app

PAGE = (ROOT / "docs" / "walkthroughs.md").read_text(encoding="utf-8")
OPENING, NIGHT, VIDEO, TERRAIN = PAGE.split("\n## ")


def follow(section):
    languages, sources = zip(*code_blocks(section), strict=True)
    assert set(languages) == {"sh"} and not code_blocks(OPENING), "an example would not be run"
    for program, verb, *arguments in commands("".join(sources)):
        assert program == "kernelmatch"
        if verb == "apply":
            apply(*arguments)
        else:
            quickly = ["--backend", "numpy", "--scope", "roundtrip"]
            result = CliRunner().invoke(app, [verb, *arguments, *quickly], catch_exceptions=False)
            assert result.exit_code == 0, result.output


def test_night():
    rng = np.random.default_rng(0)
    bias, current, sky = (rng.uniform(low, 2 * low, (16, 24)) for low in (1000, 5, 3000))
    response = rng.uniform(0.8, 1.2, sky.shape)
    response /= response.mean()
    kinds = {"biases": (0, 0), "darks": (120, 0), "flats": (2, 20000), "lights": (60, sky)}
    for folder, (seconds, light) in kinds.items():
        Path(folder).mkdir()
        for n in range(3):
            frame = (bias + seconds * current + light * response).round().astype(np.uint16)
            frame[n, n] = 65535  # A cosmic ray.
            fits.writeto(f"{folder}/{n}.fit", frame, fits.Header({"EXPTIME": seconds}))
    follow(NIGHT)
    assert_allclose(fits.getdata("night.fits"), sky, atol=3)
    assert_allclose(fits.getdata("stacked.fits"), sky, atol=3)
    assert Path("night.png").read_bytes().startswith(b"\x89PNG")


def test_video():
    cv2 = pytest.importorskip("cv2")
    writer = cv2.VideoWriter("film.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 10, (64, 48))
    for bgr in ((0, 220, 0), (220, 0, 0)):
        frame = np.full((48, 64, 3), (0, 0, 20), np.uint8)
        frame[16:32, 16:32] = bgr
        writer.write(frame)
    writer.release()
    follow(VIDEO)
    rows = np.genfromtxt("hues.csv", int, delimiter=",", names=True)
    assert f"`{','.join(rows.dtype.names)}`" in VIDEO
    assert_allclose(rows["hue"], [60, 120], atol=6)
    assert_allclose(np.genfromtxt("peaks.csv", int, delimiter=",")[1:, 1], [60, 120], atol=6)
    assert np.load("histograms.npy").shape == (2, 180, 256)


@pytest.mark.slow
def test_terrain():
    rasterio = pytest.importorskip("rasterio")
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -20, 4e6)}
    with rasterio.open("dem.tif", "w", "GTiff", 9, 7, 1, dtype="int16", **grid) as raster:
        raster.write(np.tile(10 * np.arange(9, dtype="int16"), (7, 1)), 1)
    follow(TERRAIN)
    with rasterio.open("slope.tif") as slope, rasterio.open("shade.tif") as shade:
        assert_allclose(slope.read(1)[1:-1, 1:-1], 45, atol=1e-3)
        assert_allclose(shade.read(1)[1:-1, 1:-1], 1 + 254 * np.cos(np.radians(15)), atol=1)
