"""Times the ports of whole programs beside unchanged CuPy, hand-written JAX and Numba's own njit.

    python benchmarks/port_speed.py [NAME...] [--npbench CHECKOUT] [--route cupy/ported]

The programs are those of programs.py at their FULL sizes, or else NPBench's at preset S. A time is
the median of the host's clock around a call and a wait, with the data resident. Routes are compiled
side by side, and then timed one at a time. The targets are for an H100. Exits 1 if one is missed.
"""

import argparse
import inspect
import math
import multiprocessing
import os
import runpy
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import npbench
import numpy as np
import programs

import kernelmatch as km
from kernelmatch.backends import open_backend
from kernelmatch.compiler import write_ports
from kernelmatch.core.arrays import Array
from kernelmatch.core.machine import core_count

GPU_PORTS = [f"{library}/ported" for library in ("pycuda", "pyopencl", "cupy", "numba-cuda")]
CUPY, JAX, CPU_PORT = "cupy/as_is", "jax/by_hand", "numba-cpu/ported"
COPIES = "a copy for each step"
NJIT = ["numba-cpu/njit", "numba-cpu/njit_parallel"]
MAX_SAMPLES, SAMPLING_SECONDS = 15, 0.2
HOPELESS = {("horizon", CUPY): "it would launch a kernel for each of 268 million elements"}

Times = dict[str, float | str]
"""For each route, its seconds or the reason that it has none."""


class Program:
    """A function, its arguments, and what NumPy makes of them."""

    def __init__(self, name: str, checkout: Path | None) -> None:
        if checkout:
            file, function_name, values = npbench.problem(checkout, name, "S")
            self.function = reference = runpy.run_path(file)[function_name]
        else:
            values = getattr(programs, f"{name}_examples")(programs.FULL[name])
            self.function = getattr(programs, name)
            reference = getattr(programs, f"{name}_jitted", self.function)
        bound = inspect.signature(self.function).bind(*values)
        bound.apply_defaults()
        kinds = np.ndarray | np.generic | int | float
        self.name = name
        self.arguments = {k: v for k, v in bound.arguments.items() if isinstance(v, kinds)}
        self.arrays = {k: v for k, v in self.arguments.items() if isinstance(v, np.ndarray)}
        self.parameters = {k: v for k, v in self.arguments.items() if k not in self.arrays}
        after = {key: array.copy() for key, array in self.arrays.items()}
        answer = reference(**after, **self.parameters)
        self.is_tuple = isinstance(answer, tuple)
        returned = answer if self.is_tuple else () if answer is None else (answer,)
        self.outputs = [np.asarray(a) for a in returned if all(a is not b for b in after.values())]
        self.updated = {k: a for k, a in after.items() if not np.array_equal(a, self.arrays[k])}

    def require_right(self, results: list[Array]) -> None:
        """Check coarsely, since rivals may fuse multiply-adds. `kernelmatch verify` is strict."""
        for got, wanted in zip(results, [*self.outputs, *self.updated.values()], strict=True):
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            is_close = np.isclose(got, wanted, rtol=1e-3, atol=1e-4 * scale, equal_nan=True)
            if got.shape != wanted.shape or is_close.mean() < 0.999:
                raise ValueError("its result is wrong")


class Route:
    """A program in one library, with its data on that library's device."""

    def __init__(self, program: Program, route: str) -> None:
        library, _, kind = route.partition("/")
        self._program, self._backend = program, open_backend(library)
        backend = self._backend
        backend.activate()
        backend.settings.silence_small_input_warnings()
        if backend.device.is_gpu == (library == "numba-cpu"):
            raise ValueError(f"{backend.device.name} is no GPU")
        self._inputs = {k: backend.to_device(a.copy()) for k, a in program.arrays.items()}
        self._originals = {k: backend.to_device(program.arrays[k]) for k in program.updated}
        if kind == "ported":
            kernel = self._port(library)
        else:
            assert backend.numpy_compiler
            dtypes = [output.dtype for output in program.outputs]
            kernel = backend.numpy_compiler.compile(program.function, dtypes, serial=kind == "njit")
        self._call = partial(kernel, *self._inputs.values(), **program.parameters)

    def _port(self, library: str) -> Callable[..., Any]:
        program, backend = self._program, self._backend
        ports = write_ports(program.function, program.arguments, "timed")
        with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
            print(ports.text, file=file, flush=True)
            given = {"np": np, "km": km, ports.globals_name: ports.globals}
            module = runpy.run_path(file.name, given)
        kernel = module[f"timed_{library.replace('-', '_')}"](backend.device)
        outputs = tuple(backend.empty(output.shape, output.dtype) for output in program.outputs)
        out = [outputs] if program.is_tuple and outputs else outputs

        def call(*inputs: Any, **parameters: Any) -> Any:
            kernel(*out, *inputs, **parameters)
            return outputs

        return call

    def seconds(self) -> float:
        for key, original in self._originals.items():
            self._backend.copy(self._inputs[key], original)
        self._backend.synchronize()
        began = time.perf_counter()
        self._answer = self._call()
        self._backend.synchronize()
        return time.perf_counter() - began

    def results(self) -> list[Array]:
        outputs = self._answer if isinstance(self._answer, tuple) else (self._answer,)
        arrays = [*outputs, *(self._inputs[key] for key in self._program.updated)]
        return [np.asarray(a) if np.isscalar(a) else self._backend.to_host(a) for a in arrays]


class JaxRoute:
    """The program as programs_in_jax.py has it. Its parameters are static."""

    def __init__(self, program: Program) -> None:
        import jax
        import programs_in_jax

        if jax.default_backend() != "gpu":
            raise ValueError("JAX has no GPU")
        function = partial(getattr(programs_in_jax, program.name), **program.parameters)
        self._call = partial(jax.jit(function), *map(jax.device_put, program.arrays.values()))
        self._wait = jax.block_until_ready

    def seconds(self) -> float:
        began = time.perf_counter()
        self._answer = self._wait(self._call())
        return time.perf_counter() - began

    def results(self) -> list[Array]:
        return [*map(np.asarray, self._answer)]


def seconds_of_copies(array: Array, count: int) -> float:
    """Return the time of so many passes over memory, each of which reads and writes the array."""
    backend, samples = open_backend("cupy"), []
    backend.activate()
    pair = [backend.to_device(array) for _ in range(2)]
    for _ in range(MAX_SAMPLES):
        began = time.perf_counter()
        for _ in range(count):
            backend.memory.copy_at_peak_bandwidth(*pair)
            pair.reverse()
        backend.synchronize()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)


_PREPARED: dict[str, tuple[Program, dict[str, Route | JaxRoute]]] = {}


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:150]}"


def prepare(name: str, checkout: Path | None, routes: list[str]) -> Times:
    """Compile a program's routes in this process, and return the reasons of those that fail."""
    warnings.simplefilter("ignore")
    began = time.perf_counter()
    program, failures = Program(name, checkout), Times()
    _PREPARED[name] = program, {}
    for route in routes:
        try:
            if reason := HOPELESS.get((name, route)):
                raise ValueError(reason)
            prepared = JaxRoute(program) if route == JAX else Route(program, route)
            prepared.seconds()
            _PREPARED[name][1][route] = prepared
        except Exception as error:  # Each library has its own ways to refuse a function.
            failures[route] = _reason(error)
    print(f"{name} is ready ({time.perf_counter() - began:.0f} s)", file=sys.stderr)
    return failures


def measure(name: str) -> Times:
    """Time each route, and check the result of its last call."""
    (program, routes), times = _PREPARED.pop(name), Times()
    for route, prepared in routes.items():
        samples = [prepared.seconds()]
        while sum(samples) < SAMPLING_SECONDS and len(samples) < MAX_SAMPLES:
            samples.append(prepared.seconds())
        try:
            program.require_right(prepared.results())
            times[route] = statistics.median(samples)
        except ValueError as error:
            times[route] = _reason(error)
    if name == "heat" and "cupy/ported" in routes:
        times[COPIES] = seconds_of_copies(program.arrays["u"], int(program.parameters["steps"]))
    return times


def all_times(args: argparse.Namespace) -> dict[str, Times]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    context = multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, context) for _ in args.names[: core_count()]]
    pool_of = {name: pools[number % len(pools)] for number, name in enumerate(args.names)}
    futures = [pool_of[n].submit(prepare, n, args.npbench, args.routes) for n in args.names]
    times = dict(zip(args.names, (future.result() for future in futures), strict=True))
    print(f"| ms | {' | '.join(args.routes)} |\n|---|{'--:|' * len(args.routes)}")
    for name in args.names:
        times[name] |= pool_of[name].submit(measure, name).result()
        print_row(name, times[name], args.routes)
    for pool in pools:
        pool.shutdown(wait=False)  # Each takes a second or two to close its libraries.
    return times


def speed_ups(times: dict[str, Times], ours: list[str], rivals: list[str]) -> dict[str, float]:
    """Return the best rival's time over our best, for each program that has both."""

    def best(own: Times, routes: list[str]) -> float:
        timed = (seconds for route in routes if isinstance(seconds := own.get(route), float))
        return min(timed, default=math.nan)

    ratios = {name: best(own, rivals) / best(own, ours) for name, own in times.items()}
    return {name: ratio for name, ratio in ratios.items() if not math.isnan(ratio)}


def misses(times: dict[str, Times], is_npbench: bool) -> Iterator[str]:
    mean: Callable[..., float] = statistics.geometric_mean
    targets = [("Best port against CuPy, mean", GPU_PORTS, [CUPY], mean, 3.75 if is_npbench else 9)]
    if not is_npbench:
        targets += [
            *((f"{port} against CuPy, mean", [port], [CUPY], mean, 4) for port in GPU_PORTS),
            ("Best port against JAX, mean", GPU_PORTS, [JAX], mean, 2),
            ("Best port against JAX, least", GPU_PORTS, [JAX], min, 0.8),
            (f"heat against {COPIES}", GPU_PORTS, [COPIES], min, 1 / 1.25),
            (f"{CPU_PORT} against njit, least", [CPU_PORT], NJIT, min, 1 / 1.1),
        ]
    print("\n| Speed-up | Programs | Target | Measured |\n|---|--:|--:|--:|")
    for label, ours, rivals, summary, target in targets:
        ratios = speed_ups(times, ours, rivals)
        measured = summary(ratios.values()) if ratios else math.nan
        print(f"| {label} | {len(ratios)} | {target:.3g} | {measured:.3g} |")
        if not measured >= target:
            yield label


def print_row(name: str, times: Times, routes: list[str]) -> None:
    cells = (f"{1e3 * t:.4g}" if isinstance(t := times[r], float) else "-" for r in routes)
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_reasons(times: dict[str, Times]) -> None:
    print()
    for name, own in times.items():
        for route, reason in own.items():
            if isinstance(reason, str):
                print(f"- {name}, {route}: {reason}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="the programs to time; by default, all")
    parser.add_argument("--npbench", type=Path, help="a clone of github.com/spcl/npbench")
    parser.add_argument("--route", dest="routes", action="append", help="may be repeated")
    args = parser.parse_intermixed_args()
    args.names = args.names or (
        npbench.names_in(args.npbench) if args.npbench else [*programs.FULL]
    )
    args.routes = args.routes or [
        *GPU_PORTS,
        CUPY,
        *([] if args.npbench else [JAX, CPU_PORT, *NJIT]),
    ]
    times = all_times(args)
    print_reasons(times)
    missed = [*misses(times, bool(args.npbench))]
    print("", *(f"Missed: {label}" for label in missed), sep="\n", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
