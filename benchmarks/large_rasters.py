"""Measures `kernelmatch apply slope` on rasters larger than memory, and against `gdaldem slope`.

Every figure is for a fresh process, with start-up, reading and writing. It needs the dev and geo
extras, gdaldem, and about 22 GB of scratch space. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from apply_limits import Usage, measure, print_outcome

from kernelmatch.core.machine import core_count, cpu_name
from kernelmatch.core.units import format_bytes

TILE = 512
NODATA = -9999
MAX_BYTES = 1e9
MAX_GROWTH = 12  # Ten times the cells may take this many times as long.


def write_terrain(path: Path, side: int) -> Path:
    """Write a tiled float32 GeoTIFF of hills with rough ground and a few holes."""
    rng = np.random.default_rng(0)
    across = 300 * np.sin(np.arange(side, dtype=np.float32) / 90)
    rough = 1000 + across + 4 * rng.random((TILE, side), np.float32)
    holes = rng.random(rough.shape, np.float32) < 1e-4
    transform = rasterio.Affine(10, 0, 250_000, 0, -10, 5_000_000)
    options = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "bigtiff": "IF_SAFER"}
    with rasterio.open(
        path, "w", "GTiff", side, side, 1, "EPSG:32633", transform, "float32", NODATA, **options
    ) as raster:
        for top in range(0, side, TILE):
            rows = np.arange(top, min(top + TILE, side), dtype=np.float32)
            heights = rough[: len(rows)] + 200 * np.cos(rows / 70)[:, None]
            heights[holes[: len(rows)]] = NODATA
            raster.write(heights, 1, window=((top, top + len(rows)), (0, side)))
    return path


def slope(label: str, source: Path, out: Path, *options: str) -> Usage:
    out.unlink(missing_ok=True)
    command = ("-m", "kernelmatch", "apply", "slope", "--input", source, "--out", out)
    return measure(label, sys.executable, *command, *options)


def largest_difference(first: Path, second: Path) -> float:
    """Both mark holes with the same number, so a misplaced hole shows too."""
    with rasterio.open(first) as one, rasterio.open(second) as other:
        tops = range(0, one.height, TILE)
        windows = (((top, min(top + TILE, one.height)), (0, one.width)) for top in tops)
        return max(
            float(np.abs(one.read(1, window=at) - other.read(1, window=at)).max()) for at in windows
        )


def against_gdaldem(folder: Path, side: int, rounds: int) -> list[bool]:
    source, out, gdaldem_out = (
        write_terrain(folder / "dem.tif", side),
        folder / "a.tif",
        folder / "b.tif",
    )
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(slope(f"kernelmatch, {side:,}", source, out).seconds)
        gdaldem_out.unlink(missing_ok=True)
        theirs.append(
            measure(f"gdaldem, {side:,}", "gdaldem", "slope", source, gdaldem_out).seconds
        )
    ratio = statistics.median(ours) / statistics.median(theirs)
    difference = largest_difference(out, gdaldem_out)
    for path in (source, out, gdaldem_out):
        path.unlink()
    return [
        print_outcome(f"{ratio:.2f} of gdaldem's time, of at most 1", ratio <= 1),
        print_outcome(
            f"within {difference:.4f} degrees of gdaldem, of at most 0.01", difference <= 0.01
        ),
    ]


def scaling(folder: Path, side: int) -> list[bool]:
    """Time two sizes by default and on NumPy, since by default the larger job goes to Numba."""
    usages: dict[str, list[Usage]] = {"default": [], "numpy": []}
    for length in (round(side / math.sqrt(10)), side):
        source, out = write_terrain(folder / "dem.tif", length), folder / "slope.tif"
        for name, measurements in usages.items():
            options = () if name == "default" else ("--backend", name)
            measurements.append(slope(f"kernelmatch, {length:,}, {name}", source, out, *options))
        source.unlink()
        out.unlink()
    met = []
    for name, (tenth, full) in usages.items():
        growth, peak = full.seconds / tenth.seconds, format_bytes(full.peak_bytes)
        cpu = full.cpu_seconds / tenth.cpu_seconds
        claim = f"{name}: {growth:.1f} times as long as a tenth ({cpu:.1f} in CPU time)"
        met.append(print_outcome(f"{name}: {peak}, of at most 1 GB", full.peak_bytes < MAX_BYTES))
        met.append(print_outcome(f"{claim}, of at most {MAX_GROWTH}", growth <= MAX_GROWTH))
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", help="a folder on disk; by default the temporary one")
    parser.add_argument("--side", type=int, default=50_000, help="the largest raster's side")
    parser.add_argument("--gdaldem-side", type=int, default=16_000, help="its raster's side")
    parser.add_argument("--rounds", type=int, default=3, help="how often each program runs")
    options = parser.parse_args()
    print(f"{cpu_name()}, {core_count()} cores")
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        met = against_gdaldem(Path(name), options.gdaldem_side, options.rounds)
        met += scaling(Path(name), options.side)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
