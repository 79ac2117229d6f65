"""Measures `kernelmatch apply` against its limits: memory, scaling, ccdproc and long video.

Every figure is for a fresh process, with start-up, reading and writing. It needs the dev and video
extras, and about 3.5 GB of scratch space. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from astropy.io import fits

from kernelmatch.core.machine import core_count, cpu_name
from kernelmatch.core.units import format_bytes

# ccdproc is given float32, since its default of float64 would double its work.
CCDPROC = """
import sys, ccdproc
ccdproc.combine(sys.argv[2:], sys.argv[1], method="median", unit="adu", dtype="float32")
"""


@dataclass(frozen=True)
class Usage:
    """The time and memory that one command took."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int


def measure(label: str, *command: str | Path) -> Usage:
    """Run the command, and return its usage. Its children's peaks are added to its own."""
    os.sync()  # Otherwise this command would wait for the last one's writes.
    before, started = os.times(), time.perf_counter()
    child = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peaks: dict[int, int] = {}
    while child.poll() is None:
        with suppress(psutil.Error, OSError):
            for process in (child, *child.children(recursive=True)):
                peaks[process.pid] = max(peaks.get(process.pid, 0), peak_so_far(process))
        time.sleep(0.05)
    if child.returncode:
        raise SystemExit(f"{label} ended with status {child.returncode}")
    busy = sum(os.times()[2:4]) - sum(before[2:4])
    usage = Usage(time.perf_counter() - started, busy, sum(peaks.values()))
    times = f"{usage.seconds:7.1f} s ({busy:5.1f} s of CPU, load {psutil.getloadavg()[0]:.1f})"
    print(f"{label:<34}{times}{format_bytes(usage.peak_bytes):>10}", flush=True)
    return usage


def peak_so_far(process: psutil.Process) -> int:
    """Return the process's peak memory on Linux, and its present size elsewhere."""
    if sys.platform == "linux":
        status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
        return int(status.split()[0]) * 1024 if status else 0
    return int(process.memory_info().rss)


def apply(label: str, operation: str, inputs: list[Path], out: Path) -> Usage:
    command = ("-m", "kernelmatch", "apply", operation, "--overwrite", "--out", out)
    return measure(f"{operation}, {label}", sys.executable, *command, "--input", *inputs)


def print_outcome(claim: str, holds: bool) -> bool:
    print(f"  {'met' if holds else 'MISSED'}: {claim}", flush=True)
    return holds


def stacks(folder: Path, side: int) -> list[bool]:
    rng = np.random.default_rng(0)
    frames = [folder / f"frame{number:03}.fits" for number in range(100)]
    for path in frames:
        fits.writeto(path, rng.integers(1000, 3000, (side, side), np.uint16))
    out, ccdproc_out = folder / "stack.fits", folder / "ccdproc.fits"
    met = []
    for operation in ("stack_mean", "stack_median"):
        few, many = (apply(f"{n} frames", operation, frames[:n], out) for n in (10, 100))
        growth = many.seconds / few.seconds
        met.append(print_outcome("100 frames in under 2 GB", many.peak_bytes < 2e9))
        met.append(print_outcome(f"{growth:.1f} times as long as 10, of at most 12", growth <= 12))
    ours = apply("25 frames", "stack_median", frames[:25], out)
    theirs = measure(
        "ccdproc.combine, 25 frames", sys.executable, "-c", CCDPROC, ccdproc_out, *frames[:25]
    )
    ratio = theirs.seconds / ours.seconds
    same = np.array_equal(fits.getdata(out), fits.getdata(ccdproc_out))
    met.append(print_outcome(f"{ratio:.1f} times as fast as ccdproc, of at least 3", ratio >= 3))
    return [*met, print_outcome("every pixel equals ccdproc's", same)]


def video(folder: Path) -> list[bool]:
    import cv2

    coarse = np.random.default_rng(0).integers(0, 256, (18, 32, 3), np.uint8)
    picture = cv2.resize(coarse, (1280, 720))
    peaks = []
    for count in (300, 3000):
        path = folder / f"{count}.mp4"
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 30, (1280, 720))
        for number in range(count):
            writer.write(np.roll(picture, number, axis=1))
        writer.release()
        usage = apply(f"{count} frames", "most_saturated", [path], folder / "rows.csv")
        peaks.append(usage.peak_bytes)
    growth = peaks[1] / peaks[0]
    return [print_outcome(f"{growth:.2f} times the memory for 10 times the video", growth < 1.1)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", help="a folder on disk; by default the temporary one")
    parser.add_argument("--side", type=int, default=4096, help="each frame's height and width")
    options = parser.parse_args()
    print(f"{cpu_name()}, {core_count()} cores")
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        met = [*stacks(Path(folder), options.side), *video(Path(folder))]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
