"""Ports and verifies NPBench's NumPy functions, unchanged, and counts how many run on the device.

    python benchmarks/npbench.py CHECKOUT [NAME...] [--backend pyopencl] [--jobs 16] [--shrink]

CHECKOUT is a clone of github.com/spcl/npbench. Each function goes through `km.verify`, with the
tolerance that kernelmatch measures for it. Exits 1 if all were run and a target is missed.
"""

import argparse
import json
import math
import runpy
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import kernelmatch as km
from kernelmatch.results.csv_rows import csv_rows_of

MIN_VERIFIED = {"pyopencl": 52, "cupy": 52}
MIN_ON_DEVICE = {"pyopencl": 44, "cupy": 48}
SHRUNK_ABOVE = 32
MAX_REASON = 300


class Outcome(NamedTuple):
    """What became of one function in one backend."""

    status: str
    reason: str = ""
    on_host: str = ""
    borrowed: str = ""
    serial: str = ""


class Attempt(NamedTuple):
    """One function's outcomes by backend, and the devices of the backends that could be opened."""

    outcomes: dict[str, Outcome]
    devices: dict[str, str]
    seconds: float


def shrunk(value: Any) -> Any:
    """Make a large integer small. Lengths that differ mostly stay different, and in order."""
    if type(value) is not int or value <= SHRUNK_ABOVE:
        return value
    return round(SHRUNK_ABOVE * (value / SHRUNK_ABOVE) ** (1 / 3))


def names_in(checkout: Path) -> list[str]:
    return sorted(path.stem for path in checkout.glob("bench_info/*.json"))


def problem(
    checkout: Path, name: str, preset: str, shrinks: bool = False
) -> tuple[str, str, tuple[Any, ...]]:
    """Return a function's file and name, and its arguments as NPBench makes them."""
    info = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
    stem = checkout / "npbench" / "benchmarks" / info["relative_path"] / info["module_name"]
    values = info["parameters"][preset]
    if shrinks:
        values = {key: shrunk(value) for key, value in values.items()}
    if init := info.get("init"):
        initialise = runpy.run_path(f"{stem}.py")[init["func_name"]]
        made = initialise(*(values[key] for key in init["input_args"]))
        names = init["output_args"]
        values |= zip(names, made if len(names) > 1 else [made], strict=True)
    return f"{stem}_numpy.py", info["func_name"], tuple(values[key] for key in info["input_args"])


def verify(args: argparse.Namespace, name: str) -> km.Run:
    file, function, inputs = problem(args.checkout, name, args.preset, args.shrink)
    with warnings.catch_warnings(action="ignore"):  # The table names the backends that are missing.
        return km.verify(
            f"{file}:{function}",
            inputs=inputs,
            backends=args.backends,
            implementations="ported",
            timeout=args.timeout,
        )


def print_outcomes(run: km.Run) -> None:
    """Hand the outcomes to the parent. A run file would have # for the numbers in a reason."""
    rows = [row for row in csv_rows_of(run) if row.implementation == "ported"]
    outcomes = {row.backend: [getattr(row, key) for key in Outcome._fields] for row in rows}
    devices = {backend.name: backend.label for backend in run.backends if backend.device}
    print(f"\n{json.dumps([outcomes, devices])}")


def attempt(args: argparse.Namespace, name: str, deadline: float) -> Attempt:
    """Verify one function in a process of its own, which can be stopped when its time is up."""
    began = time.perf_counter()
    allowed = min(args.timeout, deadline - began)
    command = [sys.executable, __file__, str(args.checkout), name, "--child"]
    command += ["--preset", args.preset, "--timeout", str(args.timeout)]
    command += [f"--backend={backend}" for backend in args.backends]
    command += ["--shrink"] if args.shrink else []
    found, devices, absent = {}, {}, Outcome("missing", "the run has no case for its port")
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=max(allowed, 0))
    except subprocess.TimeoutExpired:
        absent = Outcome("timed out", f"it was given {max(allowed, 0):.0f} s")
    else:
        if done.returncode:
            absent = Outcome("refused", (done.stderr.strip().splitlines() or ["it crashed"])[-1])
        else:
            found, devices = json.loads(done.stdout.splitlines()[-1])
    outcomes = {backend: Outcome(*found.get(backend, absent)) for backend in args.backends}
    return Attempt(outcomes, devices, time.perf_counter() - began)


def table_misses(backend: str, attempts: dict[str, Attempt]) -> Iterator[str]:
    devices = {own.devices[backend] for own in attempts.values() if backend in own.devices}
    outcomes = {name: own.outcomes[backend] for name, own in attempts.items()}
    if not devices and any(own.devices for own in attempts.values()):
        print(f"\n## {backend} is unavailable")
        return
    print(f"\n## {backend}, on {', '.join(sorted(devices)) or 'no device'}\n")
    print("| function | status | host steps | borrowed | serial loops | seconds | reason |")
    print("|---|---|---|---|---|--:|---|")
    for name, own in outcomes.items():
        cells = [name, own.status, own.on_host, own.borrowed, own.serial]
        cells += [f"{attempts[name].seconds:.0f}", own.reason[:MAX_REASON]]
        print(f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |")
    verified = [own for own in outcomes.values() if own.status == "ok"]
    on_device = [own for own in verified if not own.on_host]
    print()
    for label, count, least in (
        ("ported and verified", len(verified), MIN_VERIFIED.get(backend)),
        ("wholly on the device", len(on_device), MIN_ON_DEVICE.get(backend)),
    ):
        print(f"- {count} of {len(outcomes)} are {label}{f' (target: {least})' if least else ''}.")
        if least and count < least:
            yield f"{backend}: {count} are {label}, and the target is {least}"
    serial = sum("one thread" in own.serial for own in on_device)
    print(f"- Of those, {serial} run a loop in one thread, and {len(on_device) - serial} do not.")


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("names", nargs="*", help="the functions to try; by default, all")
    parser.add_argument("--backend", dest="backends", action="append", help="may be repeated")
    parser.add_argument("--preset", default="S", choices=("S", "M", "L", "paper"))
    parser.add_argument("--shrink", action="store_true", help="use small sizes, for a slow CPU")
    parser.add_argument("--jobs", type=int, default=1, help="the functions to verify at a time")
    parser.add_argument("--timeout", type=float, default=120, help="the seconds for a function")
    parser.add_argument("--budget", type=float, default=math.inf, help="the seconds for all")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    args.backends = args.backends or [*MIN_VERIFIED]
    known = names_in(args.checkout)
    if not known:
        parser.error(f"{args.checkout} has no bench_info/*.json; give a clone of spcl/npbench")
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"NPBench has no {', '.join(unknown)}; it has {', '.join(known)}")
    args.is_whole, args.names = not args.names, args.names or known
    return args


def main() -> int:
    args = parsed_arguments()
    if args.child:
        print_outcomes(verify(args, *args.names))
        return 0
    deadline = time.perf_counter() + args.budget

    def reported(name: str) -> Attempt:
        result = attempt(args, name, deadline)
        statuses = ", ".join(f"{key} {own.status}" for key, own in result.outcomes.items())
        print(f"{name}: {statuses} ({result.seconds:.0f} s)", file=sys.stderr, flush=True)
        return result

    with ThreadPoolExecutor(args.jobs) as pool:
        attempts = dict(zip(args.names, pool.map(reported, args.names), strict=True))
    shrinking = f", with each integer n > {SHRUNK_ABOVE} shrunk to ∛({SHRUNK_ABOVE}² n)"
    print(f"# NPBench at preset {args.preset}{shrinking if args.shrink else ''}")
    misses = [miss for backend in args.backends for miss in table_misses(backend, attempts)]
    if args.is_whole and misses:
        print("", *(f"Missed: {miss}" for miss in misses), sep="\n")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
