"""The worker that holds one backend: it compiles, verifies and times implementations."""

from __future__ import annotations

import gc
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.backends import open_backend
from kernelmatch.backends.smoke import prove
from kernelmatch.base.errors import UnavailableError
from kernelmatch.base.units import format_bytes
from kernelmatch.bench.ceilings import measure_bus, measure_ceiling
from kernelmatch.bench.clocks import Sampler
from kernelmatch.bench.faults import name_wrong_values
from kernelmatch.bench.loop import Budget, collector_paused, measure
from kernelmatch.bench.rig import Rig
from kernelmatch.bench.samplers import COPY_SCOPES, Scopes, measured_as
from kernelmatch.bench.starvation import unstarved
from kernelmatch.bench.verifier import Verifier, WrongResultError
from kernelmatch.model.definitions import Kernel
from kernelmatch.model.failure import Failure, WorkerError
from kernelmatch.model.sources import Sources
from kernelmatch.operations.compare import find_mismatch
from kernelmatch.operations.previews import difference_png, preview_png, preview_text
from kernelmatch.operations.probes import Probes, probes_for
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.runs.records import BackendRecord, Bus, Ceiling, Flag, Timing
from kernelmatch.workers.worker import Step
from kernelmatch.workloads.storage import fetch

# The guarded arrays, and either the verifier's snapshot or the fresh round trip's arrays.
_DEVICE_COPIES = 2
_SLOW_CALL_SECONDS = 0.5


@dataclass(frozen=True)
class Checked:
    """What a right implementation gave."""

    result_png: str = ""
    result_text: str = ""
    timings: dict[str, Timing] = field(default_factory=dict)


class _Loaded:
    """The workload on the device. It stays there for all of the backend's implementations."""

    def __init__(self, folder: Path, rig: Rig) -> None:
        self.folder, self.rig, self.scopes = folder, rig, Scopes(rig)
        self.copies: dict[str, Timing] = {}
        self.samplers: dict[tuple[str, str], Sampler] = {}


class Bench:
    """Implementations go by their full names, and workloads by their folders."""

    def __init__(self, step: Step, sources: Sources, backend: str, device: str | None) -> None:
        step(f"starting {backend}")
        self._step = step
        self._backend = open_backend(backend, device)
        self._kernels: dict[str, Kernel] = {}
        self._probes: dict[str, Probes] = {}
        self._loaded: _Loaded | None = None
        np.seterr(all="ignore")
        # After the backend, so that a file that compiles as it loads finds the chosen device.
        step("loading plug-ins")
        self._catalog = load_catalog(sources)

    def prove(self) -> BackendRecord:
        self._step("compiling and launching a test kernel")
        prove(self._backend)
        return self._backend.record

    def screen(self, name: str, settings: Mapping[str, Any]) -> None:
        """Compile, and verify on the operation's probes."""
        probes = self._probes_of(name, settings)
        with self._verifier(name) as verifier:
            verifier.screen(probes)

    def warm(self, name: str, settings: Mapping[str, Any]) -> None:
        """Compile, and verify on one probe, what another worker has screened."""
        probes = self._probes_of(name, settings)
        with self._verifier(name) as verifier:
            verifier.check(Rig(self._backend, probes.ordinary))

    def check(self, name: str, folder: Path) -> Checked:
        """Verify on a workload."""
        stored, rig = fetch(folder), self._load(folder).rig
        with self._verifier(name) as verifier:
            verifier.check(rig, stored.refill)
        wanted = stored.problem.expectation.wanted
        picture = preview_png(rig.host_output, wanted) if stored.pictured else ""
        return Checked(picture, preview_text(rig.host_output))

    def measure(
        self, name: str, folder: Path, scopes: Sequence[str], budget: Budget, own_processes: int
    ) -> Checked:
        """Verify, time, and verify again."""
        checked = self.check(name, folder)
        loaded, backend = self._load(folder), self._backend
        # Copies do not depend on the implementation, so they are timed once for the backend.
        taken = dict(loaded.copies)
        for scope in scopes:
            method = measured_as(scope, backend)
            if method is None:
                continue
            if method not in taken:
                taken[method] = self._time(name, loaded, method, budget, own_processes)
            checked.timings[scope] = taken[method]
        loaded.copies = {scope: taken[scope] for scope in COPY_SCOPES if scope in taken}
        slow = any(min(each.samples) > _SLOW_CALL_SECONDS for each in taken.values())
        self.recheck(name, folder, call_again=not slow)
        return checked

    def recheck(self, name: str, folder: Path, call_again: bool = True) -> None:
        """Verify after timing. `name` must be the implementation that ran last."""
        with self._verifier(name) as verifier:
            verifier.recheck(self._load(folder).rig, call_again)

    def sample(self, name: str, folder: Path, scope: str, seconds: float = 0.0) -> list[float]:
        """Samples for about this long, and at least one, of a case that `check` has passed."""
        self._step(f"timing {scope}")
        loaded = self._load(folder)
        if (name, scope) not in loaded.samplers:
            loaded.samplers[name, scope] = loaded.scopes.sampler(scope, self._kernel(name))
        sampler, deadline = loaded.samplers[name, scope], time.perf_counter() + seconds
        with collector_paused():
            samples = [sampler()]
            while time.perf_counter() < deadline:
                samples.append(sampler())
        return samples

    def measured_as(self, scope: str) -> str | None:
        return measured_as(scope, self._backend)

    def first_call(self, name: str, folder: Path) -> float:
        """Only true in a fresh worker with cold caches."""
        rig = self._load(folder).rig
        self._backend.fill(rig.output.array, 1)
        self._backend.wait()
        began = time.perf_counter()
        rig.bind(self._kernel(name))()
        self._backend.wait()
        seconds = time.perf_counter() - began
        with _reported():
            got = rig.read_output()
            if mismatch := find_mismatch(got, rig.problem.expectation):
                fault = f"{name_wrong_values(mismatch)} in a fresh process"
                raise WrongResultError(fault, rig.problem, mismatch, got)
        return seconds

    def ceiling(self, nbytes: int, budget: Budget) -> Ceiling:
        self._step("timing a plain copy")
        return measure_ceiling(self._backend, nbytes, budget)

    def bus(self, budget: Budget) -> Bus:
        self._step("timing the bus")
        return measure_bus(self._backend, budget)

    def release(self) -> None:
        """Free the workload's memory for the next backend."""
        self._loaded = None
        gc.collect(1)
        self._backend.release()

    def _time(self, name: str, loaded: _Loaded, scope: str, budget: Budget, own: int) -> Timing:
        def beat() -> None:
            self._step(f"timing {scope}")

        beat()
        once = partial(measure, loaded.scopes.sampler(scope, self._kernel(name)), budget, beat)
        timing = unstarved(once) if self._backend.shares_host_memory else once()
        if scope == "roundtrip_fresh":
            self._backend.release()
        return Timing(timing.samples, timing.flags + self._disturbances(own))

    def _disturbances(self, own_processes: int) -> tuple[Flag, ...]:
        if not self._backend.pci_address:
            return ()
        from kernelmatch.backends.nvml import disturbances

        return disturbances(self._backend.pci_address, own_processes)

    def _probes_of(self, name: str, settings: Mapping[str, Any]) -> Probes:
        operation = self._catalog.implementations[name].operation
        if operation not in self._probes:
            self._probes = {operation: probes_for(self._catalog.operation(operation), settings)}
        return self._probes[operation]

    def _kernel(self, name: str) -> Kernel:
        if name not in self._kernels:
            implementation = self._catalog.implementations[name]
            self._step("compiling")
            self._kernels[name] = implementation(self._backend.device)
        return self._kernels[name]

    @contextmanager
    def _verifier(self, name: str) -> Iterator[Verifier]:
        with _reported():
            yield Verifier(self._backend, self._kernel(name), self._step)

    def _load(self, folder: Path) -> _Loaded:
        if self._loaded is None or self._loaded.folder != folder:
            self.release()
            self._step("uploading the inputs")
            problem = fetch(folder).problem
            self._require_room([a.nbytes for a in (*problem.arrays, problem.expectation.wanted)])
            self._loaded = _Loaded(folder, Rig(self._backend, problem))
        return self._loaded

    def _require_room(self, sizes: list[int]) -> None:
        backend = self._backend
        for what, need, limit in (
            ("device memory", _DEVICE_COPIES * sum(sizes), backend.free_memory()),
            ("device memory in one array", max(sizes), backend.largest_array()),
        ):
            if need > limit:
                raise UnavailableError(
                    f"this size needs {format_bytes(need)} of {what}, "
                    f"and the limit is {format_bytes(limit)}",
                    "choose a smaller size",
                )


@contextmanager
def _reported() -> Iterator[None]:
    """Turn a wrong result into plain data, with its pictures."""
    try:
        yield
    except WrongResultError as wrong:
        wanted = wrong.problem.expectation.wanted
        result = "" if wrong.got is None else preview_png(wrong.got, wanted)
        difference = "" if wrong.mask is None else difference_png(wrong.mask)
        raise WorkerError(Failure("wrong", str(wrong), "", result, difference)) from None
