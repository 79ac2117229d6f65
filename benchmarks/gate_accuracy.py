"""Counts how often `kernelmatch gate` raises a false alarm, and catches a planted slowdown.

    python benchmarks/gate_accuracy.py cpu    NumPy, threshold 5%, 10% more work, 50 trials each way
    python benchmarks/gate_accuracy.py gpu    CuPy, threshold 1%, 3% more work, 5 trials each way

Every trial is the real command in a new process. The exit status is 1 if a target is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

# The slow version computes its first EXTRA rows twice, so it does that much more of the same work.
NUMPY = """
import numpy as np
import kernelmatch as km

@km.operation(inputs=lambda shape, rng: tuple(rng.random((2, *shape), np.float32)), rtol=1e-6)
def hypot(x, y):
    return np.hypot(x.astype(float), y).astype(np.float32)

@km.implementation("hypot", backend="numpy")
def plain(device):
    def kernel(out, x, y):
        rows = round(len(x) * EXTRA / 100)
        np.hypot(x[:rows], y[:rows], out=out[:rows])
        np.hypot(x, y, out=out)
    return kernel
"""

# Each element takes a chain of dependent steps, and the slow version EXTRA percent more of them.
# The chain has converged long before its end, so the result is the same.
CUPY = """
import numpy as np
import kernelmatch as km

@km.operation(inputs=lambda shape, rng: 1 + rng.random(shape, np.float32), rtol=1e-5)
def twice(x):
    return 2 * x

@km.implementation("twice", backend="cupy")
def plain(device):
    import cupy
    chain = cupy.ElementwiseKernel(
        "float32 x, int32 steps",
        "float32 out",
        "float y = 0; for (int k = 0; k < steps; k++) y = 0.5f * y + x; out = y;",
        "chain",
    )
    steps = np.int32(6400 + 64 * EXTRA)
    return lambda out, x: chain(x, steps, out)
"""


@dataclass(frozen=True)
class Mode:
    """The plug-in to gate on one kind of device, and the targets for it."""

    plugin: str
    extra_percent: int
    options: str
    trials: int
    max_false_alarm_rate: float
    min_catch_rate: float


MODES = {
    "cpu": Mode(NUMPY, 10, "--size 500x600", 50, 1 / 50, 45 / 50),
    "gpu": Mode(CUPY, 3, "--size 1024x1024 --scope kernel --threshold 1 --backend cupy", 5, 0, 1),
}


def trial(mode: Mode, folder: Path, new: str) -> dict[str, Any]:
    """Run the gate, and return its finding with the seconds that the command took."""
    command = [sys.executable, "-m", "kernelmatch", "gate", "--plugin", str(folder / f"{new}.py")]
    command += ["--base", str(folder / "base.py"), "--json", str(folder / "gate.json")]
    began = time.perf_counter()
    done = subprocess.run([*command, *mode.options.split()], capture_output=True, text=True)
    seconds = time.perf_counter() - began
    if done.returncode not in (0, 1) or not (folder / "gate.json").exists():
        sys.exit(done.stdout + done.stderr)
    finding = json.loads((folder / "gate.json").read_text())["cases"][0]
    (folder / "gate.json").unlink()
    if finding["ratio"] is None or done.returncode != (finding["verdict"] == "slower"):
        sys.exit(done.stdout + done.stderr)
    return {**finding, "seconds": seconds, "load": psutil.getloadavg()[0]}


def describe(found: dict[str, Any]) -> str:
    pairs = " ".join(f"{ratio:.4f}" for ratio in found["pair_ratios"])
    return (
        f"{found['verdict']:12} {found['ratio']:.4f} ({found['low']:.4f} to {found['high']:.4f}), "
        f"old {found['old_s'] * 1e3:.3f} ms, {found['seconds']:.1f} s, load {found['load']:.1f}, "
        f"pairs {pairs}"
    )


def spread(results: list[dict[str, Any]], key: str, digits: int) -> str:
    values = [result[key] for result in results]
    figures = (statistics.median(values), min(values), max(values))
    return "{} {} ({} to {})".format(key, *(f"{figure:.{digits}f}" for figure in figures))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--trials", type=int, help="each way")
    args = parser.parse_args()
    mode = MODES[args.mode]
    trials = args.trials or mode.trials
    results: dict[str, list[dict[str, Any]]] = {"identical": [], "planted": []}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for stem, extra in {"base": 0, "identical": 0, "planted": mode.extra_percent}.items():
            (folder / f"{stem}.py").write_text(mode.plugin.replace("EXTRA", str(extra)))
        for number in range(1, trials + 1):
            for kind, found in results.items():
                found.append(trial(mode, folder, kind))
                print(f"{number:2} {kind:9} {describe(found[-1])}", flush=True)
    print(f"\nOn {results['planted'][0]['device']}; medians, with their ranges:")
    alarms = {}
    for kind, found in results.items():
        verdicts = Counter(finding["verdict"] for finding in found)
        alarms[kind] = verdicts["slower"] / trials
        figures = [spread(found, *figure) for figure in (("ratio", 4), ("seconds", 1), ("load", 1))]
        print(f"{kind}: {dict(verdicts)}; {'; '.join(figures)}")
    met = (
        alarms["identical"] <= mode.max_false_alarm_rate
        and alarms["planted"] >= mode.min_catch_rate
    )
    print("Accuracy targets:", "met" if met else "MISSED")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
