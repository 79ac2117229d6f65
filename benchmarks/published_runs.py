"""Makes the runs in results/published, and prints what each one cost. Allow 20 minutes.

    python benchmarks/published_runs.py FOLDER [reference] [sweep] [night] [video] [ndvi]

The inputs are made up in FOLDER, and each run becomes FOLDER/NAME.json. Compilers' caches start
empty for each. `ndvi` is the README's function, taken from that page.
"""

import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from whole_jobs import MASTERS, NIGHT, SHAPE, make_film, night_arrays, night_files

from kernelmatch.backends import cold_cache_environment

HERE = Path(__file__).resolve().parent


def reference(folder: Path) -> list[str]:
    return ["--preset", "reference"]


def sweep(folder: Path) -> list[str]:
    return ["--preset", "sweep"]


def night(folder: Path) -> list[str]:
    night_files(folder, (2048, 2048), frames=16)  # The NumPy baseline is most of the cost.
    night_arrays.cache_clear()
    return [NIGHT, "--input", "lights", "--param", *(f"{name}={name}.fits" for name in MASTERS)]


def video(folder: Path) -> list[str]:
    make_film(folder / "film.mp4", 50)  # The NumPy baseline takes a quarter of a second a frame.
    return ["hsv+histogram2d+peak_hue", "--input", "film.mp4"]


def ndvi(folder: Path) -> list[str]:
    readme = (HERE.parent / "README.md").read_text(encoding="utf-8")
    (folder / "mine.py").write_text(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0])
    for seed, band in enumerate(("nir", "red")):
        counts = np.random.default_rng(seed).integers(0, 10_000, SHAPE, np.uint16)
        Image.fromarray(counts).save(folder / f"{band}.tif")
    return ["mine.py:ndvi", "--input", "nir.tif", "red.tif"]


# Each function makes a run's inputs in the folder, and returns its arguments.
RUNS = {prepare.__name__: prepare for prepare in (reference, sweep, night, video, ndvi)}


def main(folder_name: str, *names: str) -> int:
    folder, status = Path(folder_name), 0
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or RUNS:
        args = [*RUNS[name](folder), "--out", f"{name}.json"]
        print(f"== kernelmatch run {' '.join(args)}", flush=True)
        with tempfile.TemporaryDirectory() as empty:
            cold = cold_cache_environment(partial(tempfile.mkdtemp, dir=empty))
            cold["KERNELMATCH_CACHE_DIR"] = empty
            command = [sys.executable, str(HERE / "preset_cost.py"), *args]
            status = max(status, subprocess.call(command, cwd=folder, env=os.environ | cold))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
