"""Checks that restoring an input, or keeping a result, does not get into the times.

    python benchmarks/against_direct.py [numpy|cupy]

`y += x` and a returning `x + y` are timed by `km.run`, and by a bare loop. So is an ordinary kernel
with an `out`: on the smallest size, its excess is the floor of `km.run`'s clock.

The bare loop runs inside a competing implementation, so that it has the same arrays and is timed in
the same rounds. Otherwise, where an array starts within a cache line can double a CPU's time.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km

SIZES = (1 << 14, 1 << 20, 1 << 24)
REPEATS = 5
MAX_RELATIVE_ERROR = 0.05
LOOP_SECONDS = 0.004


def two_vectors(shape: tuple[int, ...], rng: np.random.Generator) -> tuple[Any, Any]:
    return rng.random(shape, np.float32), rng.random(shape, np.float32)


def in_place(y: Any, x: Any) -> None:
    y += x


def returning(y: Any, x: Any) -> Any:
    return y + x


def filling(out: Any, y: Any, x: Any) -> None:
    np.add(y, x, out=out)


def time_in_a_bare_loop(kernel: Callable[..., Any], folder: str, *arrays: Any) -> Any:
    """Time the kernel in a bare loop, which restores nothing; then give the right result."""
    first = arrays[0]
    if first.size in SIZES:
        synchronize = (lambda: None) if isinstance(first, np.ndarray) else first.device.synchronize
        # Only the in-place kernel's input is saved, since a copy takes memory that a result reuses.
        call, saved = partial(kernel, *arrays), first.copy() if kernel is in_place else None
        samples: list[float] = []
        deadline = time.perf_counter() + LOOP_SECONDS
        while len(samples) < 4 or time.perf_counter() < deadline:
            began = time.perf_counter()
            result = call()
            synchronize()
            samples.append(time.perf_counter() - began)
            del result
        if saved is not None:
            first[...] = saved
        with Path(folder, str(first.size)).open("a") as log:
            print(statistics.median(samples[1:]), file=log)
    return kernel(*arrays)


def time_both_ways(kernel: Callable[..., Any], backend: str) -> list[tuple[float, float]]:
    """Return the seconds a call by `km.run` and by the bare loop, for each size."""
    updates = ("y",) if kernel is in_place else ()
    operation = km.operation(inputs=two_vectors, reference_size=SIZES[-1], updates=updates)
    reference = operation(in_place if updates else returning)
    declare = partial(km.implementation, reference, backend=backend, returns=kernel is returning)
    with tempfile.TemporaryDirectory() as folder:
        plain = declare(name="plain")(lambda device: kernel)
        loop = declare(name="loop")(lambda device: partial(time_in_a_bare_loop, kernel, folder))
        run = km.run(reference, plain, loop, sizes=list(SIZES), scopes="resident")
        assert run.ok, run.summary()
        bare = [float(np.median(np.loadtxt(Path(folder, str(size))))) for size in SIZES]
    ours = run.to_frame().query("implementation == 'plain'").median_s
    return list(zip(ours, bare, strict=True))


def main(backend: str = "numpy") -> None:
    print(f"{'kernel':10} {'elements':>10} {'km.run, µs':>11} {'direct, µs':>11} {'ratio':>6}")
    floor = None
    for kernel in (filling, in_place, returning):
        repeats = np.array([time_both_ways(kernel, backend) for _ in range(REPEATS)])
        for size, pairs in zip(SIZES, repeats.swapaxes(0, 1), strict=True):
            ours, bare = sorted(pairs, key=lambda pair: pair[0] / pair[1])[REPEATS // 2]
            floor = ours - bare if floor is None else floor
            met = min(abs(ours - bare), abs(ours - bare - floor)) <= MAX_RELATIVE_ERROR * bare
            figures = f"{ours * 1e6:11.2f} {bare * 1e6:11.2f} {ours / bare:6.3f}"
            outcome = "met" if met else "MISSED"
            if kernel is filling:  # It only gives the floor, and has no target.
                outcome = ""
            print(f"{kernel.__name__:10} {size:10} {figures} {outcome}")


if __name__ == "__main__":
    main(*sys.argv[1:])
