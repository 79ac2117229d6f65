"""Which implementation to apply."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from kernelmatch.backends import open_backend
from kernelmatch.backends.base import Backend
from kernelmatch.base.errors import KernelmatchError, UnavailableError
from kernelmatch.base.units import format_seconds
from kernelmatch.model.definitions import Implementation, Operation
from kernelmatch.model.names import BACKENDS, suggest
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.runs.records import Run, parse_size
from kernelmatch.runs.statistics import summarise
from kernelmatch.workloads.binding import cached_layout

WORTH_COMPILING = 8_000_000_000
"""Bytes of input, from which Numba is likely to win back the seconds that it spends compiling."""
DEVICE_BACKENDS = ("cupy", "pycuda", "numba-cuda", "pyopencl")
NAME_RANKS = {"tuned": 0, "plain": 2, "library": 3}
OWN_NAME_RANK = 1
"""An implementation with a name of its own was written to beat the plain one."""


@dataclass(frozen=True)
class Wish:
    """What the user said about the implementation."""

    backend: str | None = None
    implementation: str | None = None
    device: str | None = None
    run: Run | None = None


@dataclass(frozen=True)
class Choice:
    operation: Operation
    implementation: Implementation
    backend: Backend
    reason: str

    def describe(self) -> str:
        device = self.backend.record.device
        place = device.label if device else self.backend.device.name
        return f"{self.implementation.full_name} on {place}: {self.reason}"


def choose(
    catalog: Catalog, operation: Operation, wish: Wish, size: tuple[int, int], nbytes: int
) -> Choice:
    """The best candidate whose backend opens. `nbytes` is all the input that it will see."""
    candidates = _candidates(catalog, operation, wish)
    if wish.run is not None:
        ranked = _by_run(operation, candidates, wish.run, size)
    else:
        ranked = _by_rule(operation, candidates, wish, nbytes)
    absent: dict[str, UnavailableError] = {}
    for implementation, reason in ranked:
        try:
            backend = open_backend(implementation.backend, wish.device)
        except UnavailableError as error:
            absent[implementation.backend] = error
            continue
        if absent and wish.run is not None:
            reason += f"; faster there but unavailable here: {', '.join(absent)}"
        return Choice(operation, implementation, backend, reason)
    causes = " or ".join(f"{name} ({error.cause})" for name, error in absent.items())
    fix = next(iter(absent.values())).fix if len(absent) == 1 else "see `kernelmatch doctor`"
    raise UnavailableError(f"{operation.name} cannot run on {causes}", fix)


def choose_via(
    catalog: Catalog, main: Choice, wish: Wish, size: tuple[int, int], nbytes: int
) -> Choice:
    """On the main operation's backend if that was named or has its own memory: planes stay put."""
    via = catalog.operation(main.operation.via or "")
    name = main.implementation.backend
    offered = any(each.backend == name for each in catalog.implementations_of(via.name))
    if offered and (wish.backend or not main.backend.shares_host_memory):
        found = choose(catalog, via, Wish(name, device=wish.device), size, nbytes)
        return Choice(via, found.implementation, found.backend, f"feeds {main.operation.name}")
    return choose(catalog, via, Wish(), size, nbytes)


def _candidates(catalog: Catalog, operation: Operation, wish: Wish) -> list[Implementation]:
    found = catalog.implementations_of(operation.name)
    if not found:
        raise KernelmatchError(
            f"{operation.name} has no implementation; declare one with @km.implementation, "
            "and load it as a plug-in"
        )
    if wish.backend is not None:
        if wish.backend not in BACKENDS:
            raise KernelmatchError(
                f"there is no backend {wish.backend!r}; {suggest(wish.backend, BACKENDS)}"
            )
        offered = [each.backend for each in found]
        if wish.backend not in offered:
            raise KernelmatchError(
                f"{operation.name} has no implementation for {wish.backend}; "
                f"choose from {', '.join(dict.fromkeys(offered))}"
            )
        found = [each for each in found if each.backend == wish.backend]
    if (name := wish.implementation) is not None:
        known = [each.full_name if "/" in name else each.name for each in found]
        found = [each for each in found if name in (each.name, each.full_name)]
        if not found:
            where = f" for {wish.backend}" if wish.backend else ""
            raise KernelmatchError(
                f"{operation.name} has no implementation {name!r}{where}; {suggest(name, known)}"
            )
    return found


def _by_rule(
    operation: Operation, candidates: list[Implementation], wish: Wish, nbytes: int
) -> Iterator[tuple[Implementation, str]]:
    cpu = ["numba-cpu", "numpy"] if nbytes >= WORTH_COMPILING else ["numpy", "numba-cpu"]
    eight_bit = all(each.dtype == "uint8" for each in cached_layout(operation).inputs)
    cpu.insert(0 if eight_bit else len(cpu), "opencv")  # Its home ground, with nothing to compile.
    order = (*cpu, *DEVICE_BACKENDS)
    if wish.device is not None:  # A device that is absent must not quietly become the CPU.
        candidates = [each for each in candidates if each.backend not in cpu] or candidates

    def rank(each: Implementation) -> tuple[int, int]:
        return order.index(each.backend), NAME_RANKS.get(each.name, OWN_NAME_RANK)

    for each in sorted(candidates, key=rank):
        if wish.implementation or wish.backend or wish.device:
            yield each, "as asked"
        elif each.backend in DEVICE_BACKENDS:
            yield each, "there is no CPU implementation here"
        else:
            yield each, "a default, not measured"


def _by_run(
    operation: Operation, candidates: list[Implementation], run: Run, size: tuple[int, int]
) -> Iterator[tuple[Implementation, str]]:
    known = {each.full_name: each for each in candidates}
    cases = [case for case in run.cases if case.full_name in known]
    faulty = {case.full_name for case in cases if case.status in ("wrong", "failed")}
    timed = [c for c in cases if "roundtrip" in c.timings and c.full_name not in faulty]
    if not timed:
        raise KernelmatchError(
            f"that run has no round-trip time for a matching implementation of {operation.name}; "
            f"make one with `kernelmatch run {operation.name} --input ... --out RUN.json`"
        )

    def distance(recorded: str) -> float:
        return abs(math.log(math.prod(parse_size(recorded)) / math.prod(size)))

    # One workload, because times on different inputs cannot be compared. Its first is natural.
    nearest = min(timed, key=lambda case: distance(case.size))
    medians = {
        case.full_name: summarise(case.timings["roundtrip"].samples).median
        for case in timed
        if case.workload_key == nearest.workload_key
    }
    devices = {each.name: each.device.label for each in run.backends if each.device}
    for name in sorted(medians, key=medians.__getitem__):
        time, there = format_seconds(medians[name]), devices[known[name].backend]
        yield known[name], f"fastest with transfer in the run ({time} at {nearest.size} on {there})"
