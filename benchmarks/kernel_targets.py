"""Checks a reference run on an H100 against the project's targets, and prints its figures.

    kernelmatch run --preset reference --out reference.json
    python benchmarks/kernel_targets.py reference.json

The table is the one in docs/figures.md. Exits 1 if a target is missed.
"""

import math
import statistics
import sys
from collections.abc import Iterator

import pandas as pd

import kernelmatch as km
from kernelmatch.core.units import format_seconds, format_three_digits

LIBRARIES = ["pycuda", "pyopencl", "cupy", "numba-cuda"]
# The targets are microseconds in the `kernel` scope. The first is for the best library on the
# default dataset, and the second is for every library on every dataset.
TARGETS = {
    "log10": (45, 45),
    "calibrate": (110, 116),
    "stack_mean": (188, 200),
    "stack_median": (230, 400),
    "stack_clipped": (380, 500),
    "hsv": (18, 26),
    "histogram2d": (13, 18),
    "most_saturated": (7.5, 9),
    "peak_hue": (6, 8),
    "slope": (56, 70),
    "hillshade": (33, 36),
}


def microseconds(rows: pd.DataFrame, implementation: str) -> list[float]:
    """Return each library's time, which is infinite if its case has none."""
    chosen = rows[(rows["implementation"] == implementation) & (rows["scope"] == "kernel")]
    times = dict(zip(chosen["backend"], chosen["median_s"] * 1e6, strict=True))
    return [times.get(library, math.inf) for library in LIBRARIES]


def table_row(label: str, target: str, rows: pd.DataFrame) -> str:
    def best(scope: str, kind: str) -> str:
        chosen = rows[(rows["scope"] == scope) & (rows["device_kind"] == kind)]
        return format_seconds(chosen["median_s"].min())

    def cell(tuned: float, plain: float) -> str:
        beside = f" / {format_three_digits(plain)}" if math.isfinite(plain) else ""
        return f"**{format_three_digits(tuned)}**{beside}"

    numpy = rows[(rows["backend"] == "numpy") & (rows["implementation"] == "plain")]
    pairs = zip(microseconds(rows, "tuned"), microseconds(rows, "plain"), strict=True)
    cells = [
        label,
        target,
        *(cell(tuned, plain) for tuned, plain in pairs),
        best("roundtrip", "gpu"),
        best("roundtrip_staged", "gpu"),
        best("roundtrip_pinned", "gpu"),
        best("kernel", "cpu"),
        format_seconds(numpy[numpy["scope"] == "kernel"]["median_s"].min()),
    ]
    return f"| {' | '.join(cells)} |"


def kernel_misses(frame: pd.DataFrame) -> Iterator[str]:
    for operation, (best_target, general_target) in TARGETS.items():
        timed = frame[(frame["operation"] == operation) & frame["median_s"].notna()]
        if timed.empty:
            yield f"{operation} was not timed"
        for index, (dataset, rows) in enumerate(timed.groupby("dataset", sort=False)):
            label = f"`{operation}`, {dataset!s}"
            limit = general_target if index else best_target
            print(table_row(label, f"{limit} / {general_target}", rows))
            tuned = microseconds(rows, "tuned")
            if min(tuned) > limit or max(tuned) > general_target:
                yield f"{label} took {min(tuned):.1f} to {max(tuned):.1f} µs"


def log10_misses(run: km.Run, frame: pd.DataFrame) -> Iterator[str]:
    rows = frame[(frame["operation"] == "log10") & (frame["implementation"] == "tuned")]
    tuned = microseconds(rows, "tuned")
    apart = max(tuned) / min(tuned) - 1
    (bus,) = (bus for bus in run.buses if bus.operation == "log10")
    copies = sum(statistics.median(t.samples) for t in (bus.upload_pinned, bus.download_pinned))
    over = rows[rows["scope"] == "roundtrip_pinned"]["median_s"].max() / copies - 1
    print(f"\nTuned log10: the libraries are {apart:.1%} apart. The slowest pinned round trip is")
    print(f"{over:.1%} over a pinned upload plus download ({format_seconds(copies)}).")
    if apart > 0.03:
        yield "the libraries are over 3% apart on log10"
    if over > 0.1:
        yield "the pinned round trip is over 10% slower than its copies"


def main() -> int:
    run = km.load(sys.argv[1])
    frame = run.to_frame()
    misses = [*kernel_misses(frame), *log10_misses(run, frame)]
    for miss in misses:
        print(f"MISSED: {miss}")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
