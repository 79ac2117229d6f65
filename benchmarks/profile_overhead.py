"""Checks how much `kernelmatch profile` slows array-bound scripts, and how long rivals take.

    python benchmarks/profile_overhead.py

Each script runs plainly and under the profiler in turns, and is timed as a whole process, so the
saving of its arguments counts. Exits 1 on a miss.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kernelmatch.profiling.script_run import run_script

ROUNDS = 5
MAX_OVERHEAD, MAX_RIVALS_SECONDS = 0.2, 20.0
MEMORY_LIMIT = 10**9

_SMOOTH = """
import numpy as np

def smooth(u):
    return (u + np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)) / 5

def simulate(u, steps):
    for _ in range(steps):
        u[...] = smooth(u)
    return u
"""
SCRIPTS = {
    "a time loop at 1024x1024": f"{_SMOOTH}\nsimulate(np.random.rand(1024, 1024), 400)",
    "3,000 calls at 384x384, after importing SciPy, Astropy and Matplotlib": (
        f"import astropy.io.fits, matplotlib.pyplot, scipy.ndimage\n{_SMOOTH}\n"
        "simulate(np.random.rand(384, 384), 3_000)"
    ),
    "30,000 calls at 128x128": f"{_SMOOTH}\nsimulate(np.random.rand(128, 128), 30_000)",
    "five passes over a 400 MB stack": """
import numpy as np

def subtract(stack, bias): return stack - bias
def divide(stack, flat): return stack / flat
def clip(stack): return np.clip(stack, 0, 0.9)
def stretch(stack): return np.sqrt(stack)
def combine(stack): return np.median(stack, axis=0)

stack = np.random.default_rng(0).random((25, 2000, 2000), np.float32)
combine(stretch(clip(divide(subtract(stack, stack[0] / 9), stack[1] + 1))))
""",
}
RIVALS = f"""{_SMOOTH}
import numba

def padded(u, steps):
    for _ in range(steps):
        p = np.pad(u, 1, "wrap")
        u[...] = (u + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) / 5
    return u

def summed(u, steps):
    for _ in range(steps):
        u[...] = sum((np.roll(u, by, axis) for axis in (0, 1) for by in (1, -1)), u) / 5
    return u

@numba.njit
def jitted(u, steps):
    n, m = u.shape
    for _ in range(steps):
        v = u.copy()
        for i in range(n):
            for j in range(m):
                around = v[i - 1, j] + v[(i + 1) % n, j] + v[i, j - 1] + v[i, (j + 1) % m]
                u[i, j] = (v[i, j] + around) / 5
    return u

def make(n):
    return np.random.default_rng(0).random((n, n)), 10
"""
_COMPARISON = """
import kernelmatch as km
from rivals import *

vary, rivals = {"dtype": ["float32", "float64"]}, [padded, summed, jitted]
run = km.run(
    simulate, inputs=make, sizes=[64, 256, 512], vary=vary, rivals=rivals, implementations="rivals"
)
assert [case.status for case in run.cases] == ["ok"] * 24
run.summary(), run.plot()
"""


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def profiled(script: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        profile = run_script(str(script), (), Path(folder), MEMORY_LIMIT).profile
        assert profile and max(profile.functions, key=lambda own: own.seconds).kept_call


def main() -> int:
    misses = 0
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")
        plain = partial(subprocess.run, [sys.executable, script], check=True)
        for name, source in SCRIPTS.items():
            script.write_text(source)
            pairs = [
                (seconds_of(plain), seconds_of(partial(profiled, script))) for _ in range(ROUNDS)
            ]
            before, after = map(statistics.median, zip(*pairs, strict=True))
            print(f"{name}: {before:.2f} s, profiled {after:.2f} s ({after / before - 1:+.0%})")
            misses += after > (1 + MAX_OVERHEAD) * before
        Path(folder, "rivals.py").write_text(RIVALS)
        script.write_text(_COMPARISON)
        seconds = seconds_of(plain)
        print(f"three rivals at three sizes and two dtypes: {seconds:.1f} s")
    return int(misses > 0 or seconds > MAX_RIVALS_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
