"""Checks that kernelmatch's time for a NumPy function is within 25% of a user's own loop.

    python benchmarks/against_warmed_loop.py

Each loop runs in a process of its own. The settled one has first computed with a large array, as a
long-running program has. The fresh one has not, and shows what the allocator's state is worth.
"""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelmatch as km

SIDES = (256, 512, 1024, 2304)
REPEATS = 3
MAX_RELATIVE_ERROR = 0.25
LOOP_SECONDS = 0.3


def normalised_difference(a: Any, b: Any) -> Any:
    return (a - b) / (a + b)


def advect(density: Any, speed: Any) -> Any:
    flux = density * speed + 0.5 * density**2
    mean = 0.25 * (density[2:, 1:-1] + density[:-2, 1:-1] + density[1:-1, 2:] + density[1:-1, :-2])
    across, down = flux[1:-1, 2:] - flux[1:-1, :-2], flux[2:, 1:-1] - flux[:-2, 1:-1]
    moved = np.zeros_like(density)
    moved[1:-1, 1:-1] = mean - 0.01 * (across + down)
    return moved


def correlation(a: Any, b: Any) -> Any:
    a, b = a - a.mean(), b - b.mean()
    return (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())


def inputs_of(side: int) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    return rng.uniform(1, 2, (side, side)), rng.uniform(1, 2, (side, side))


def loop_seconds(function: Callable[..., Any], side: int, is_settled: bool) -> float:
    if is_settled:
        np.ones((1900, 1900)).sum()
    inputs = inputs_of(side)
    samples: list[float] = []
    latest = [None]  # A program holds one result while it computes the next.
    deadline = time.perf_counter() + LOOP_SECONDS
    while len(samples) < 10 or time.perf_counter() < deadline:
        began = time.perf_counter()
        latest[0] = function(*inputs)
        samples.append(time.perf_counter() - began)
    return statistics.median(samples[len(samples) // 2 :])


def time_three_ways(function: Callable[..., Any], side: int) -> list[float]:
    """Return the seconds a call by `km.run`, in the settled loop and in the fresh one."""
    run = km.run(function, inputs=inputs_of(side), backends="numpy", scopes="resident")
    assert run.ok, run.summary()
    (ours,) = run.to_frame().median_s
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        loops = [pool.apply(loop_seconds, (function, side, state)) for state in (True, False)]
    return [ours, *loops]


def main() -> int:
    print(f"{'function':22} {'side':>5} {'km.run':>8} {'settled':>8} {'fresh':>8}  (ms)  ratio")
    missed = 0
    for function in (normalised_difference, advect, correlation):
        for side in SIDES:
            repeats = [time_three_ways(function, side) for _ in range(REPEATS)]
            ours, settled, fresh = 1e3 * np.median(repeats, axis=0)
            is_met = abs(ours - settled) <= MAX_RELATIVE_ERROR * settled
            missed += not is_met
            figures = f"{ours:8.3f} {settled:8.3f} {fresh:8.3f} {ours / settled:12.2f}"
            outcome = "met" if is_met else "MISSED"
            print(f"{function.__name__:22} {side:5} {figures} {outcome}", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
