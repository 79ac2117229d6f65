"""Checks what a call of a ported module costs beyond its kernels, and how soon it has a result.

    python benchmarks/ported_modules.py [--backend NAME]... [PROGRAM=SIZE]...

On the CPU, a small call of the module and of `km.apply` takes turns with the same kernels, launched
as `run` launches them. On a GPU, the module's call is set beside the times that `km.run`
reports: `resident` on the library's arrays, and `roundtrip_fresh`, which allocates too, on NumPy's.
The first result is timed in a second process, from after the library's import. Exits 1 on a miss.
"""

import argparse
import importlib
import itertools
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import programs

import kernelmatch as km
from kernelmatch.backends import open_backend

CPU = "numba-cpu"
LIBRARY_MODULES = {
    CPU: "numba",
    "pycuda": "pycuda.gpuarray",
    "pyopencl": "pyopencl.array",
    "cupy": "cupy",
    "numba-cuda": "numba.cuda",
}
CPU_SIZES = {"unwarp": 32, "heat": 16, "gray_scott": 16}
GPU_SIZES = {"heat": 512, "nbody": 1024, "attention": 2048, "unwarp": 2048}
SMALL_SIZE, SAMPLING_SECONDS = 64, 1.0
FIRST_RESULT = """
import time, {library}, programs
arguments = programs.{name}_examples({size})
began = time.perf_counter()
import {module}
{module}.{name}(*arguments)
print(time.perf_counter() - began)
"""


class Figure(NamedTuple):
    """A measurement, and the most that it may be."""

    what: str
    value: float
    target: float
    detail: str = ""


def module_name(name: str, backend: str) -> str:
    return f"{name}_{backend.replace('-', '_')}"


def examples(name: str, size: int) -> Sequence[Any]:
    made: Sequence[Any] = getattr(programs, f"{name}_examples")(size)
    return made


def write_module(folder: Path, name: str, backend: str) -> None:
    maker = f"{programs.__file__}:{name}_examples"
    options = "--examples", maker, "--size", str(SMALL_SIZE), "--backend", backend
    command = "port", f"{programs.__file__}:{name}", *options
    out = "--out", f"{module_name(name, backend)}.py"
    subprocess.run(
        [sys.executable, "-m", "kernelmatch", *command, *out],
        cwd=folder,
        check=True,
        stdout=subprocess.DEVNULL,
    )


def first_result_seconds(folder: Path, name: str, backend: str) -> float:
    module, library = module_name(name, backend), LIBRARY_MODULES[backend]
    script = FIRST_RESULT.format(library=library, name=name, size=SMALL_SIZE, module=module)
    paths = f"import sys; sys.path += {[str(folder), str(Path(programs.__file__).parent)]}"
    return float(subprocess.check_output([sys.executable, "-c", paths + script]))


def medians(*calls: Callable[[], object]) -> list[float]:
    """Time the calls in turns, so that a change in the machine's speed reaches them all."""
    samples: list[list[float]] = [[] for _ in calls]
    for call in calls * 3:
        call()
    deadline = time.perf_counter() + SAMPLING_SECONDS
    while time.perf_counter() < deadline:
        for call, own in zip(calls, samples, strict=True):
            began = time.perf_counter()
            call()
            own.append(time.perf_counter() - began)
    return [*map(statistics.median, samples)]


def kernels_of(module: Any, call: Callable[[], object]) -> Callable[[], object]:
    """Return what launches the call's kernels as a run does, on arrays that are ready."""
    ((guard, build),), calls = module._port.variants, list[Any]()
    module._port.variants = [(guard, lambda device: lambda *args: calls.append(args))]
    with suppress(TypeError):  # It has got no results.
        call()
    module._port.variants = [(guard, build)]
    device = module.PortDevice()
    kernel = partial(build(device), *calls[0])
    # The first call has made the working arrays, so later ones ask only for their results.
    results = itertools.cycle(kernel())
    device.empty = lambda shape, dtype: next(results)
    return kernel


def on_cpu(folder: Path, name: str, size: int) -> list[Figure]:
    sys.path.append(str(folder))
    module, arguments = importlib.import_module(module_name(name, CPU)), examples(name, size)
    call = partial(getattr(module, name), *arguments)
    applied = partial(km.apply, getattr(programs, name), *arguments, backend=CPU)
    bare, in_module, in_apply = medians(kernels_of(module, call), call, applied)
    detail = f"over {bare * 1e6:.0f} µs of kernels"
    return [
        Figure("a call (µs)", (in_module - bare) * 1e6, 30, detail),
        Figure("km.apply (µs)", (in_apply - bare) * 1e6, 150, detail),
    ]


def on_gpu(folder: Path, name: str, size: int, library: str, run: km.Run) -> list[Figure]:
    sys.path.append(str(folder))
    backend, arguments = open_backend(library), examples(name, size)
    if not backend.device.is_gpu:
        raise SystemExit(f"{library} has no GPU here")
    backend.activate()
    function = getattr(importlib.import_module(module_name(name, library)), name)
    resident = [backend.to_device(a) if isinstance(a, np.ndarray) else a for a in arguments]

    def call_and_wait() -> None:
        function(*resident)
        backend.synchronize()

    (case,) = (case for case in run.cases if case.backend == library)
    figures = []
    for scope, call in (
        ("resident", call_and_wait),
        ("roundtrip_fresh", partial(function, *arguments)),
    ):
        (seconds,), reported = medians(call), statistics.median(case.timings[scope].samples)
        detail = f"{seconds * 1e3:.3f} against {reported * 1e3:.3f} ms on {backend.device.name}"
        figures.append(Figure(f"a call over {scope}", seconds / reported, 1.1, detail))
    return figures


def in_new_process(measure: Callable[..., list[Figure]], *args: Any) -> list[Figure]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *args).result()


def measure(
    folder: Path, backends: Sequence[str], sizes: dict[str, int]
) -> Iterator[tuple[str, str, Figure]]:
    def prepare(name: str, backend: str) -> None:
        write_module(folder, name, backend)
        first_result_seconds(folder, name, backend)

    pairs = [(name, backend) for name in sizes for backend in backends]
    with ThreadPoolExecutor(multiprocessing.cpu_count()) as pool:
        [*pool.map(prepare, *zip(*pairs, strict=True))]
    for name, size in sizes.items():
        if CPU not in backends:
            function, maker = (getattr(programs, own) for own in (name, f"{name}_examples"))
            scopes = ["resident", "roundtrip_fresh"]
            run = km.run(
                function,
                inputs=maker,
                sizes=size,
                backends=backends,
                implementations="ported",
                scopes=scopes,
            )
        for backend in backends:
            seconds = first_result_seconds(folder, name, backend)
            yield name, backend, Figure("the first result (s)", seconds, 1)
            details = (
                (on_cpu, folder, name, size)
                if backend == CPU
                else (on_gpu, folder, name, size, backend, run)
            )
            yield from ((name, backend, figure) for figure in in_new_process(*details))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", metavar="PROGRAM=SIZE")
    parser.add_argument("--backend", action="append", choices=LIBRARY_MODULES)
    arguments = parser.parse_args()
    chosen = {name: int(size) for name, size in (word.split("=") for word in arguments.sizes)}
    backends, is_met = arguments.backend or [CPU], True
    on_gpus = [backend for backend in backends if backend != CPU]
    for group, sizes in ([CPU] if CPU in backends else [], CPU_SIZES), (on_gpus, GPU_SIZES):
        with tempfile.TemporaryDirectory() as folder:
            for name, backend, own in (
                measure(Path(folder), group, chosen or sizes) if group else ()
            ):
                verdict = "met" if own.value <= own.target else "MISSED"
                is_met &= own.value <= own.target
                figure = f"{own.value:7.2f}  (at most {own.target:g}: {verdict})  {own.detail}"
                print(f"{name:11} {backend:11} {own.what:28} {figure}", flush=True)
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
