"""Times whole jobs against the scripts that people run today. It needs a GPU and 16 cores.

    python benchmarks/whole_jobs.py [staged] [apply] [night] [files] [memory] [video]

With no name, it runs them all. It makes 2.5 GB of files, which `--keep` saves for the next time.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import kernelmatch as km

LIBRARIES = ("pycuda", "pyopencl", "cupy", "numba-cuda")
SHAPE, FRAMES, VIDEO_FRAMES = (4096, 4096), 32, 3000
NIGHT = "calibrate+stack_median"
MASTERS = {"bias": 1000, "dark": 12, "flat": 30000}
APPLY = [sys.executable, "-m", "kernelmatch", "apply", "--overwrite"]

USUAL_NIGHT = """
import glob, numpy as np
from astropy.io import fits
bias, dark, flat = (fits.getdata(f"{name}.fits") for name in ("bias", "dark", "flat"))
flat = flat / flat.mean()
lights = sorted(glob.glob("lights/*.fits"))
frames = [(fits.getdata(path).astype(np.float32) - bias - dark) / flat for path in lights]
fits.writeto("usual.fits", np.median(frames, axis=0), overwrite=True)
"""
DECODING = """
import cv2
capture = cv2.VideoCapture("film.mp4")
while (frame := capture.read())[0]:
    pass
"""
USUAL_VIDEO = """
import cv2, numpy as np
capture, counts = cv2.VideoCapture("film.mp4"), []
while (frame := capture.read())[0]:
    hsv = cv2.cvtColor(frame[1], cv2.COLOR_BGR2HSV)
    counts.append(cv2.calcHist([hsv], [0, 1], None, [180, 256], [0, 180, 0, 256]))
np.save("usual.npy", np.array(counts, np.uint32))
"""


def print_ratio(what: str, slow: float, fast: float, min_ratio: float) -> None:
    outcome = "met" if slow / fast >= min_ratio else "MISSED"
    times = f"{slow * 1e3:9.1f} / {fast * 1e3:8.1f} ms"
    print(
        f"{what:52} {times} = {slow / fast:5.2f} (at least {min_ratio:.2f}) {outcome}", flush=True
    )


def time_in_rounds(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Return each call's median time. The calls take turns, and the first round only warms up."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            samples[name].append(time.perf_counter() - began)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def medians(run: km.Run) -> Any:
    assert run.ok, run.summary()
    return run.to_frame().groupby(["backend", "scope"]).median_s.min()


def run_command(folder: Path, *args: str) -> tuple[float, int]:
    """Run a command, and return its seconds and the peak memory of it and its workers."""
    began, peak = time.perf_counter(), 0
    with psutil.Popen(args, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.02)
    assert process.returncode == 0, args
    return time.perf_counter() - began, peak


@cache
def night_arrays(shape: tuple[int, int]) -> tuple[Any, dict[str, Any]]:
    def light(seed: int) -> Any:
        return np.random.default_rng(seed).integers(1400, 1600, shape, np.uint16)

    with ThreadPoolExecutor() as pool:
        lights = np.stack([*pool.map(light, range(FRAMES))])
    noise = np.random.default_rng(0).random(shape, np.float32)
    return lights, {name: level * (1 + noise / 50) for name, level in MASTERS.items()}


def night_files(folder: Path, shape: tuple[int, int] = SHAPE, frames: int = FRAMES) -> list[str]:
    """Write a night's FITS files if need be, and return the arguments of `apply` for it."""
    from astropy.io import fits

    args = [NIGHT, "--out", "ours.fits", "--param", *(f"{n}={n}.fits" for n in MASTERS)]
    if (folder / "flat.fits").exists():
        return args
    lights, masters = night_arrays(shape)
    for name in ("lights", "many"):
        (folder / name).mkdir()
    with ThreadPoolExecutor() as pool:
        paths = [folder / f"lights/{number:02}.fits" for number in range(frames)]
        list(pool.map(fits.writeto, paths, lights))
    for number in range(10 * frames):
        (folder / f"many/{number:03}.fits").hardlink_to(paths[number % frames])
    for name, master in masters.items():
        fits.writeto(folder / f"{name}.fits", master)
    return args


def staged(folder: Path) -> None:
    scopes = ["roundtrip", "roundtrip_staged"]
    options: Any = {"backends": LIBRARIES, "implementations": "tuned", "scopes": scopes}
    times = medians(km.run("log10", preset="reference", **options))
    for library in LIBRARIES:
        plain, fast = times[library][scopes]
        print_ratio(f"log10, {library}: round trip / staged", plain, fast, 2.5)


def apply(folder: Path) -> None:
    x = 1 + np.random.default_rng(0).random(SHAPE, np.float32)
    calls = {name: partial(km.apply, "log10", x, backend=name) for name in LIBRARIES}
    times = time_in_rounds(
        {"np": lambda: np.log10(x), "default": lambda: km.apply("log10", x), **calls}, 15
    )
    print_ratio("np.log10 / km.apply, by default", times["np"], times["default"], 1 / 1.1)
    for library in LIBRARIES:
        print_ratio(f"np.log10 / km.apply, {library}", times["np"], times[library], 2)


def night(folder: Path) -> None:
    """The CPU is given its best chance: the frames as they are stored, or widened beforehand."""
    lights, masters = night_arrays(SHAPE)
    options: Any = {"backends": ["numba-cpu", "cupy"], "scopes": ["resident", "roundtrip_staged"]}
    times = medians(km.run(NIGHT, inputs=lights, parameters=masters, **options))
    gpu = times["cupy"]["roundtrip_staged"]
    print_ratio(
        "night, staged: Numba on the CPU / CuPy", times["numba-cpu"]["roundtrip_staged"], gpu, 3
    )
    print_ratio(
        "  the same, the CPU's frames float32 already", times["numba-cpu"]["resident"], gpu, 3
    )


def files(folder: Path) -> None:
    from astropy.io import fits

    args = [*APPLY, *night_files(folder), "--input", "lights"]
    usual = run_command(folder, sys.executable, "-c", USUAL_NIGHT)[0]
    for label, backend_args in (("by default", []), ("cupy", ["--backend", "cupy"])):
        _, (seconds, peak) = (run_command(folder, *args, *backend_args) for _ in range(2))
        print_ratio(f"night of files, script / {label} ({peak / 1e9:.2f} GB)", usual, seconds, 6)
        ours, wanted = (fits.getdata(folder / f"{name}.fits") for name in ("ours", "usual"))
        np.testing.assert_allclose(ours, wanted, rtol=1e-5)


def memory(folder: Path) -> None:
    args = [*APPLY, *night_files(folder), "--input", "many"]
    for label, backend_args in (("by default", []), ("cupy", ["--backend", "cupy"])):
        peak = run_command(folder, *args, *backend_args)[1]
        outcome = "met" if peak < 2e9 else "MISSED"
        print(f"{10 * FRAMES} frames, {label}: {peak / 1e9:.2f} GB (under 2) {outcome}")


def video(folder: Path) -> None:
    if not (folder / "film.mp4").exists():
        make_film(folder / "film.mp4")
    args = [*APPLY, "histogram2d", "--input", "film.mp4", "--out", "ours.npy"]
    decoding = run_command(folder, sys.executable, "-c", DECODING)[0]
    usual = run_command(folder, sys.executable, "-c", USUAL_VIDEO)[0]
    make_film(folder / "short.mp4", 60)
    for label, backend_args in (("by default", []), ("cupy", ["--backend", "cupy"])):
        # A short film fills the caches first.
        run_command(folder, *(arg.replace("film", "short") for arg in args), *backend_args)
        seconds = run_command(folder, *args, *backend_args)[0]
        if backend_args:
            print_ratio("video: decoding alone / cupy", decoding, seconds, 1 / 2)
        else:
            print_ratio(f"video: the OpenCV loop / {label}", usual, seconds, 1.5)
        assert np.array_equal(np.load(folder / "ours.npy"), np.load(folder / "usual.npy"))


def make_film(path: Path, frames: int = VIDEO_FRAMES) -> None:
    """Write a slow pan over matplotlib's photograph."""
    import cv2
    from matplotlib.cbook import get_sample_data

    photo = cv2.imread(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    photo = cv2.resize(photo, (2200, 2600))
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 30, (1920, 1080))
    for number in range(frames):
        top, left = number // 2, number // 12
        writer.write(photo[top : top + 1080, left : left + 1920])
    writer.release()


PARTS = {part.__name__: part for part in (staged, apply, night, files, memory, video)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        for part in options.parts or PARTS:
            PARTS[part](folder)


if __name__ == "__main__":
    main()
