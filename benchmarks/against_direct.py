"""Whether restoring an input, or keeping a result, gets into the times.

    python benchmarks/against_direct.py [numpy|cupy]

`y += x` and a returning `x + y` are timed by `km.run`, and by a bare loop in this process. So is an
ordinary kernel with an `out`: on the smallest size, its excess is the floor of `km.run`'s clock.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import kernelmatch as km

SIZES = (1 << 14, 1 << 20, 1 << 24)
REPEATS = 3
SHARE = 0.05


def two_lines(shape: tuple[int, ...], rng: np.random.Generator) -> tuple[Any, Any]:
    return rng.random(shape, np.float32), rng.random(shape, np.float32)


def in_place(y: Any, x: Any) -> None:
    y += x


def returning(y: Any, x: Any) -> Any:
    return y + x


def filling(out: Any, y: Any, x: Any) -> None:
    np.add(y, x, out=out)


def by_kernelmatch(kernel: Callable[..., Any], backend: str) -> list[float]:
    updates = ("y",) if kernel is in_place else ()
    operation = km.operation(inputs=two_lines, reference_size=SIZES[-1], updates=updates)
    reference = operation(in_place if updates else returning)
    declare = km.implementation(
        reference, backend=backend, name="plain", returns=kernel is returning
    )
    run = km.run(reference, declare(lambda device: kernel), sizes=list(SIZES), scopes="resident")
    return list(run.to_frame().median_s)


def directly(kernel: Callable[..., Any], backend: str, size: int) -> float:
    arrays = two_lines((size,), np.random.default_rng(0))
    wait: Callable[[], object] = int  # NumPy has nothing to wait for.
    if backend == "cupy":
        import cupy

        arrays, wait = (
            (cupy.asarray(arrays[0]), cupy.asarray(arrays[1])),
            cupy.cuda.Device().synchronize,
        )
    out = [arrays[0].copy()] if kernel is filling else []
    call, samples, deadline = partial(kernel, *out, *arrays), [], time.perf_counter() + 0.2
    while time.perf_counter() < deadline:
        began = time.perf_counter()
        result = call()
        wait()
        samples.append(time.perf_counter() - began)
        del result
    return statistics.median(samples)


def main(backend: str = "numpy") -> None:
    print(f"{'kernel':10} {'elements':>10} {'km.run, µs':>11} {'direct, µs':>11} {'ratio':>6}")
    floor = None
    for kernel in (filling, in_place, returning):
        # In turns, since the host drifts by more than the difference.
        rounds = [
            (by_kernelmatch(kernel, backend), [directly(kernel, backend, size) for size in SIZES])
            for _ in range(REPEATS)
        ]
        for size, ours, bare in zip(SIZES, *np.median(rounds, axis=0), strict=True):
            floor = ours - bare if floor is None else floor
            met = min(abs(ours - bare), abs(ours - bare - floor)) <= SHARE * bare
            figures = f"{ours * 1e6:11.2f} {bare * 1e6:11.2f} {ours / bare:6.3f}"
            outcome = "" if kernel is filling else "met" if met else "MISSED"
            print(f"{kernel.__name__:10} {size:10} {figures} {outcome}")


if __name__ == "__main__":
    main(*sys.argv[1:])
