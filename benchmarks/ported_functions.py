"""Checks the ports of seven NumPy functions against their targets, at 4096x4096.

    python benchmarks/ported_functions.py [FUNCTION...] [--cold ndvi] [--out RUN.json]
    python benchmarks/ported_functions.py --from RUN.json [--from RUN.json] --cold ""

The GPU targets are for an H100, and the CPU's is for 16 cores. Exits 1 if one is missed.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import kernelmatch as km
from kernelmatch.backends import cold_cache_environment
from kernelmatch.core.units import format_seconds

FILE = Path(__file__).resolve().with_name("numpy_functions.py")
FUNCTIONS = ["ndvi", "stretch", "haversine", "laplacian", "mean3x3", "threshold", "rms"]
PORTS = [f"{library}/ported" for library in ("pycuda", "pyopencl", "cupy", "numba-cuda")]
CUPY, TORCH, CPU_PORT, NUMPY = "cupy/as_is", "torch/compiled", "numba-cpu/ported", "numpy/plain"
TIMED = [*PORTS, CUPY, TORCH, CPU_PORT, NUMPY]
MIN_OVER_CUPY, MIN_OVER_NUMPY = 3, 5
MAX_BEHIND_TORCH, MAX_BEHIND_BEST = 1.1, 1.25
MAX_COLD_SECONDS = 60
RATIOS = [
    f"CuPy / best port (≥ {MIN_OVER_CUPY})",
    "best port / torch",
    f"worst / best port (≤ {MAX_BEHIND_BEST})",
    f"NumPy / CPU port (≥ {MIN_OVER_NUMPY})",
]


def seconds_of(rows: pd.DataFrame) -> dict[str, float]:
    """Return each implementation's time. It is NaN if there is none on the right kind of device."""
    times = dict.fromkeys(TIMED, math.nan)
    for row in rows[rows["scope"] == "kernel"].to_dict("records"):
        name = f"{row['backend']}/{row['implementation']}"
        if (row["device_kind"] == "cpu") == (name in (CPU_PORT, NUMPY)):
            times[name] = row["median_s"]
    return times


def table_misses(frame: pd.DataFrame) -> Iterator[str]:
    print(f"| function | {' | '.join([*TIMED, *RATIOS])} |")
    print(f"|---|{'--:|' * (len(TIMED) + len(RATIOS))}")
    against_torch = []
    for function, rows in frame.groupby("operation", sort=False):
        times = seconds_of(rows)
        ports = [times[name] for name in PORTS if not math.isnan(times[name])]
        best, worst = min(ports, default=math.nan), max(ports, default=math.nan)
        over_cupy, over_numpy = times[CUPY] / best, times[NUMPY] / times[CPU_PORT]
        against_torch.append(best / times[TORCH])
        cells = ["-" if math.isnan(times[name]) else format_seconds(times[name]) for name in TIMED]
        ratios = (over_cupy, against_torch[-1], worst / best, over_numpy)
        cells += ["-" if math.isnan(ratio) else f"{ratio:.2f}" for ratio in ratios]
        print(f"| {function!s} | {' | '.join(cells)} |")
        met = {
            "a verified port in each GPU library": len(ports) == len(PORTS),
            RATIOS[0]: over_cupy >= MIN_OVER_CUPY,
            RATIOS[2]: worst / best <= MAX_BEHIND_BEST,
            RATIOS[3]: over_numpy >= MIN_OVER_NUMPY,
        }
        if missed := [target for target, is_met in met.items() if not is_met]:
            yield f"{function!s}: {'; '.join(missed)}"
    mean = math.exp(statistics.fmean(map(math.log, against_torch)))
    print(f"\nBest port / torch, geometric mean (≤ {MAX_BEHIND_TORCH}): {mean:.2f}")
    if not mean <= MAX_BEHIND_TORCH:
        yield "the geometric mean against torch.compile"
    left_out = frame[frame["status"] != "ok"].drop_duplicates(["backend", "reason"])
    for row in left_out.to_dict("records"):
        print(f"{row['operation']}/{row['backend']}/{row['implementation']}: {row['reason']}")


def cold_misses(function: str) -> Iterator[str]:
    """Time the whole command, with every library, the report, and empty compiler caches."""
    with tempfile.TemporaryDirectory() as folder:
        empty = cold_cache_environment(lambda: tempfile.mkdtemp(dir=folder))
        command = [sys.executable, "-m", "kernelmatch", "run", f"{FILE}:{function}"]
        command += ["--out", str(Path(folder, "run.json"))]
        began = time.perf_counter()
        done = subprocess.run(command, env=os.environ | empty, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if done.returncode:
            yield f"the cold command exited with {done.returncode}: {done.stderr[-2000:]}"
            return
        cases = km.load(Path(folder, "run.json")).to_frame()
    timed = cases[cases["status"] == "ok"].drop_duplicates(["backend", "implementation"])
    print(
        f"\n`kernelmatch run {FILE.name}:{function}`, caches cold (< {MAX_COLD_SECONDS} s): "
        f"{seconds:.1f} s, with {len(timed)} implementations timed"
    )
    if seconds >= MAX_COLD_SECONDS:
        yield "the cold command's time"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", default=FUNCTIONS)
    parser.add_argument("--cold", default="ndvi", help='the function to time cold, or ""')
    parser.add_argument("--only-cold", action="store_true", help="leave out the table")
    parser.add_argument("--size", default="4096x4096")
    parser.add_argument("--out", help="where to save the run")
    parser.add_argument("--from", dest="saved", action="append", help="a saved run to show instead")
    args = parser.parse_args()
    misses: list[str] = []
    if not args.only_cold:
        runs = [km.load(path) for path in args.saved or ()] or [
            km.run(
                [f"{FILE}:{function}" for function in args.functions],
                implementations=TIMED,
                sizes=args.size,
                scopes="kernel",
                out=args.out,
            )
        ]
        print(f"{runs[0].environment.cores} cores; {sum(r.elapsed_s for r in runs):.0f} s\n")
        misses += table_misses(pd.concat([run.to_frame() for run in runs]))
    if args.cold:
        misses += cold_misses(args.cold)
    for miss in misses:
        print(f"Missed: {miss}")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
