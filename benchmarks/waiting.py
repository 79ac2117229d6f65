"""Checks how long a user waits for `km.run`, and how much memory it takes, against a release.

    mkdir ../release && git archive 3566343c | tar -x -C ../release
    python benchmarks/waiting.py ../release

Each figure is for a whole script that runs the README's `ndvi` in NumPy, Numba and PyOpenCL on two
cores. The two versions take turns, and each time is the median of its repeats. Memory is the
peak of the summed proportional set sizes of all processes, so a shared page counts once. Keep
the machine otherwise idle: other work takes the second core, which only one version may be using.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from py_compile import PycInvalidationMode

import psutil

from kernelmatch.backends import cold_cache_environment

CORES = 2
REPEATS = 3
SMALL, LARGE = ("uint16", "1024", "1024"), ("float32", "2560", "4096")
POLL_SECONDS = 0.02
TARGETS = {
    "Cold caches, 1024x1024 (s)": 1 / 2,
    "The same again (s)": 1 / 3,
    "Peak memory, two 42 MB inputs (GB)": 1 / 2,
}
SCRIPT = """
import sys

import numpy as np

import kernelmatch as km


def ndvi(nir, red):
    nir, red = nir.astype(np.float32), red.astype(np.float32)
    total = nir + red
    index = (nir - red) / total
    return np.where(total > 0, index, 0)


rng, shape = np.random.default_rng(0), tuple(map(int, sys.argv[2:]))
nir, red = rng.integers(1, 9000, (2, *shape), np.uint16).astype(sys.argv[1])
run = km.run(ndvi, inputs=(nir, red), backends=["numpy", "numba-cpu", "pyopencl"])
assert all(case.status == "ok" and case.timings for case in run.cases), run.summary()
"""


def start(checkout: Path, folder: Path, inputs: tuple[str, ...]) -> psutil.Popen:
    """Start the script on this checkout, with every cache in the folder."""
    names = iter(range(100))
    caches = cold_cache_environment(lambda: folder / str(next(names)))
    del caches["PYOPENCL_NO_CACHE"]
    caches |= {"XDG_CACHE_HOME": str(folder), "KERNELMATCH_CACHE_DIR": str(folder / "kernelmatch")}
    if not (script := folder / "script.py").exists():  # Writing it again would count as an edit.
        script.write_text(SCRIPT)
    environment = {**os.environ, **caches, "PYTHONPATH": str(checkout / "harness")}
    return psutil.Popen([sys.executable, script, *inputs], cwd=folder, env=environment)


def require_success(process: psutil.Popen) -> None:
    if status := process.wait():
        raise subprocess.CalledProcessError(status, process.args)


def seconds_of_run(checkout: Path, folder: Path) -> float:
    began = time.perf_counter()
    require_success(start(checkout, folder, SMALL))
    return time.perf_counter() - began


def peak_gigabytes(checkout: Path, folder: Path) -> float:
    process, peak = start(checkout, folder, LARGE), 0
    while process.poll() is None:
        total = 0
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += member.memory_full_info().pss
        peak = max(peak, total)
        time.sleep(POLL_SECONDS)
    require_success(process)
    return peak / 1e9


def cold_and_warm_seconds(checkout: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        return [seconds_of_run(checkout, Path(folder)) for _ in range(2)]


def main() -> int:
    checkouts = Path(sys.argv[1]).resolve(), Path(__file__).resolve().parents[1]
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    for checkout in checkouts:  # An installed package has its bytecode.
        compileall.compile_dir(checkout / "harness", quiet=1)
        for folder in ("implementations", "datasets"):  # A date could hide a quick edit of these.
            by_hash = PycInvalidationMode.CHECKED_HASH
            compileall.compile_dir(checkout / folder, quiet=1, invalidation_mode=by_hash)
    repeats = [[*map(cold_and_warm_seconds, checkouts)] for _ in range(REPEATS)]
    rows = [
        [statistics.median(pair[side][row] for pair in repeats) for side in (0, 1)]
        for row in (0, 1)
    ]
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        rows.append([*map(peak_gigabytes, checkouts, (Path(first), Path(second)))])
    print(f"{'':36} {'release':>8} {'now':>8} {'ratio':>6} {'target':>7}")
    missed = 0
    for (name, target), (release, now) in zip(TARGETS.items(), rows, strict=True):
        is_met = now <= target * release
        missed += not is_met
        figures = f"{release:8.2f} {now:8.2f} {now / release:6.2f} {target:7.2f}"
        print(f"{name:36} {figures} {'met' if is_met else 'MISSED'}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
