"""Compares `kernelmatch tune` with Kernel Tuner on a 5-point stencil: the time, and the pick.

Needs a GPU, CuPy and the kernel_tuner package. Each tool is a whole command in a fresh process with
empty compiler caches, checks every configuration against the answer, and draws no chart. All the
configurations are then measured again, at length, to know the best. Exits 1 if a target is missed.
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km
from kernelmatch.backends import cold_cache_environment

SIDE = 4096
SPACE = {
    "block_size_x": [256, 32, 64, 128],
    "block_size_y": [1, 2, 4, 8, 16],
    "rows": [1, 2, 4, 8, 16],
}
MAX_THREADS = 1024
MIN_SPEEDUP, MAX_LOSS = 3.0, 0.02
TOLERANCE = 1e-5

SOURCE = """
extern "C" __global__ void stencil(float *__restrict__ out, const float *__restrict__ x,
                                   int height, int width) {
    int column = blockIdx.x * block_size_x + threadIdx.x;
    int first = (blockIdx.y * block_size_y + threadIdx.y) * rows;
    #pragma unroll
    for (int row = first; row < first + rows; row++) {
        if (row >= height || column >= width) return;
        int i = row * width + column;
        bool inside = row > 0 && row < height - 1 && column > 0 && column < width - 1;
        out[i] = inside ? 0.2f * (x[i] + x[i - 1] + x[i + 1] + x[i - width] + x[i + width]) : x[i];
    }
}
"""


def noise(shape: tuple[int, ...], rng: np.random.Generator) -> Any:
    return rng.random(shape, np.float32)


@km.operation(inputs=noise, atol=TOLERANCE)
def stencil(x: Any) -> Any:
    out = x.copy()
    out[1:-1, 1:-1] = 0.2 * (
        x[1:-1, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] + x[:-2, 1:-1] + x[2:, 1:-1]
    )
    return out


@km.implementation(stencil, backend="cupy", tune=SPACE)
def tiled(device: km.Device, block_size_x: int, block_size_y: int, rows: int) -> km.Kernel:
    import cupy

    if block_size_x * block_size_y > MAX_THREADS:
        raise km.Unsupported(f"a block has at most {MAX_THREADS} threads")
    options = f"-Dblock_size_x={block_size_x}", f"-Dblock_size_y={block_size_y}", f"-Drows={rows}"
    launch = cupy.RawKernel(SOURCE, "stencil", options)

    def kernel(out: Any, x: Any) -> None:
        height, width = x.shape
        grid = -(-width // block_size_x), -(-height // (block_size_y * rows))
        launch(grid, (block_size_x, block_size_y), (out, x, np.int32(height), np.int32(width)))

    return kernel


def configuration_text(values: dict[str, int]) -> str:
    return " ".join(f"{name}={values[name]}" for name in SPACE)


def run_kernel_tuner(report: str) -> None:
    from kernel_tuner import tune_kernel

    x = noise((SIDE, SIDE), np.random.default_rng(0))
    results, _ = tune_kernel(
        "stencil",
        SOURCE,
        (SIDE, SIDE),
        [np.zeros_like(x), x, np.int32(SIDE), np.int32(SIDE)],
        SPACE,
        grid_div_y=["block_size_y", "rows"],
        restrictions=[f"block_size_x * block_size_y <= {MAX_THREADS}"],
        answer=[stencil(x), None, None, None],
        atol=TOLERANCE,
        lang="cupy",
        quiet=True,
    )
    best = min(results, key=lambda result: result["time"])
    Path(report).write_text(json.dumps([configuration_text(best), len(results)]))


def cold_seconds(*command: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        caches = cold_cache_environment(partial(tempfile.mkdtemp, dir=folder))
        caches["KERNELMATCH_CACHE_DIR"] = folder
        began = time.perf_counter()
        subprocess.run([sys.executable, *command], env=os.environ | caches, check=True)
        return time.perf_counter() - began


def careful_times() -> dict[str, float]:
    """Return each configuration's median of 300 samples, taken in rounds with a cold L2 cache."""
    from kernelmatch.backends import open_backend
    from kernelmatch.measuring.samplers import device_sampler

    backend = open_backend("cupy", None)
    x = backend.to_device(noise((SIDE, SIDE), np.random.default_rng(0)))
    out, samplers = backend.empty(x.shape, x.dtype), {}
    for values in itertools.product(*SPACE.values()):
        if values[0] * values[1] <= MAX_THREADS:
            call = partial(tiled.build(backend.device, *values), out, x)
            samplers[configuration_text(dict(zip(SPACE, values, strict=True)))] = device_sampler(
                backend, call
            )
    samples: dict[str, list[float]] = {name: [] for name in samplers}
    for _ in range(20):
        for name, sampler in samplers.items():
            samples[name] += [sampler() for _ in range(15)]
    return {name: statistics.median(times) for name, times in samples.items()}


def main() -> int:
    # Without this, whichever tool went first would pay for reading the libraries from the disk.
    cold_seconds("-c", "import cupy, kernel_tuner, numba; cupy.arange(2) + 1")
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "run.json"), Path(folder, "theirs.json")
        options = f"--size={SIDE}x{SIDE}", f"--plugin={__file__}", f"--out={ours}", "--no-report"
        our_seconds = cold_seconds("-m", "kernelmatch", "tune", *options)
        print(f"kernelmatch took {our_seconds:.1f} s", flush=True)
        their_seconds = cold_seconds(__file__, str(theirs))
        print(f"Kernel Tuner took {their_seconds:.1f} s", flush=True)
        run, (their_pick, their_count) = km.load(ours), json.loads(theirs.read_text())
    times, our_pick = careful_times(), run.searches[0].best
    best, our_count = min(times.values()), sum(bool(case.timings) for case in run.cases)
    print(f"The best of {len(times)} is {min(times, key=times.__getitem__)}: {best * 1e6:.2f} us")
    for tool, pick, timed in (
        ("kernelmatch", our_pick, our_count),
        ("Kernel Tuner", their_pick, their_count),
    ):
        print(f"{tool} timed {timed} and picked {pick}: {times[pick] / best - 1:.2%} slower")
    ratio = their_seconds / our_seconds
    is_met = ratio >= MIN_SPEEDUP and times[our_pick] <= best * (1 + MAX_LOSS)
    is_met = is_met and our_count == len(times)
    print(f"{ratio:.2f} times as fast as Kernel Tuner: {'met' if is_met else 'MISSED'}")
    return 0 if is_met else 1


if __name__ == "__main__":
    if sys.argv[1:]:
        run_kernel_tuner(sys.argv[1])
    else:
        sys.exit(main())
