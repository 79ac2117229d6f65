"""Compares the `kernel` reading, and the time taken to get it, with NVBench's.

Needs a GPU, CuPy and the cuda-bench package. Both tools time log10/cupy/plain, each as a whole
command in a fresh process. Exits 1 if a target is missed.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import kernelmatch as km

SIDES = (256, 1024, 4096, 8192)
MAX_RELATIVE_ERROR, MAX_ERROR_SECONDS = 0.02, 0.5e-6


def run_nvbench(report: str) -> None:
    import cupy
    from cuda import bench

    from kernelmatch.core.ids import ImplementationId
    from kernelmatch.core.plugin_sources import PluginSources
    from kernelmatch.plugins.catalog import load_catalog

    catalog = load_catalog(PluginSources())
    build = catalog.implementations[ImplementationId("log10", "cupy", "plain")]
    kernel = build(km.Device("", is_gpu=True, multiprocessors=0))

    def log10(state: Any) -> None:
        side = state.get_int64("side")
        # This resembles a CCD frame's sky. The kernel's time does not depend on the values.
        image = 1000 + 100 * cupy.sin(cupy.arange(side * side, dtype=cupy.float32))
        image = image.reshape(side, side)
        out = cupy.empty_like(image)
        kernel(out, image)
        cupy.cuda.runtime.deviceSynchronize()
        with cupy.cuda.Stream.from_external(state.get_stream()):
            state.exec(lambda launch: kernel(out, image))

    bench.register(log10).add_int64_axis("side", SIDES)
    bench.run_all_benchmarks(["nvbench", "--json", report, "--quiet"])


def nvbench_medians(report: Path) -> list[float]:
    return [
        float(summary["data"][0]["value"])
        for state in json.loads(report.read_text())["benchmarks"][0]["states"]
        for summary in state["summaries"]
        if summary["tag"] == "nv/cold/time/gpu/median"
    ]


def seconds_for(*args: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *args], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.json"), Path(folder, "nvbench.json")
        our_seconds = seconds_for(
            *("-m", "kernelmatch", "run", "log10", "--implementation", "log10/cupy/plain"),
            *(f"--size={side}x{side}" for side in SIDES),
            *("--scope", "kernel", "--no-report", "--out", str(ours)),
        )
        their_seconds = seconds_for(__file__, str(theirs))
        frame, their_medians = km.load(ours).to_frame(), nvbench_medians(theirs)
    print(f"{frame['device'][0]}\n     size  kernelmatch     NVBench  difference")
    met = our_seconds <= their_seconds / 2
    for size, our, their in zip(frame["size"], frame["median_s"], their_medians, strict=True):
        agrees = abs(our - their) <= max(MAX_ERROR_SECONDS, MAX_RELATIVE_ERROR * their)
        met &= agrees
        figures = f"{our * 1e6:9.2f} µs {their * 1e6:8.2f} µs {(our - their) * 1e6:+8.2f} µs"
        print(f"{size:>9} {figures}  {'agrees' if agrees else 'DIFFERS'}")
    print(f"whole command: {our_seconds:.1f} s against {their_seconds:.1f} s")
    return 0 if met else 1


if __name__ == "__main__":
    if sys.argv[1:]:
        run_nvbench(sys.argv[1])
    else:
        sys.exit(main())
