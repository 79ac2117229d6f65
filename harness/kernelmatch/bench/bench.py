"""The worker that holds one backend: it compiles, verifies and times implementations."""

import gc
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.backends import open_backend
from kernelmatch.base.errors import UnavailableError
from kernelmatch.base.machine import move_to_core
from kernelmatch.base.units import format_bytes
from kernelmatch.bench.ceilings import measure_bus, measure_ceiling
from kernelmatch.bench.clocks import Sampler
from kernelmatch.bench.faults import name_wrong_values
from kernelmatch.bench.loop import collector_paused, measure
from kernelmatch.bench.rig import Rig
from kernelmatch.bench.samplers import SAMPLERS
from kernelmatch.bench.starvation import unstarved
from kernelmatch.bench.verifier import Verifier, WrongResultError
from kernelmatch.model.definitions import Kernel
from kernelmatch.model.failure import Failure, WorkerError
from kernelmatch.model.identity import ImplementationId
from kernelmatch.model.presets import Budget
from kernelmatch.model.scopes import FRESH, SCOPES
from kernelmatch.model.sources import Sources
from kernelmatch.operations.compare import find_mismatch
from kernelmatch.operations.previews import difference_png, preview_png, preview_text
from kernelmatch.operations.probes import Probes, probes_for
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.runs.records import BackendRecord, Bus, Ceiling, Timing
from kernelmatch.workers.worker import Step
from kernelmatch.workloads.storage import fetch

# The guarded arrays, and either the verifier's snapshot or the fresh round trip's arrays.
_DEVICE_COPIES = 2


@dataclass(frozen=True)
class Checked:
    """What a right implementation gave."""

    result_png: str = ""
    result_text: str = ""


@dataclass
class _Loaded:
    """The workload on the device. It stays there for all of the backend's implementations."""

    folder: Path
    rig: Rig
    samplers: dict[tuple[ImplementationId, str], Sampler] = field(default_factory=dict)
    copies: dict[str, Timing] = field(default_factory=dict)
    """They do not depend on the implementation, so they are timed once."""


class Bench:
    """Workloads go by their folders."""

    def __init__(self, step: Step, sources: Sources, backend: str, device: str | None) -> None:
        step(f"starting {backend}")
        self._step = step
        self._backend = open_backend(backend, device)
        self._kernels: dict[ImplementationId, Kernel] = {}
        self._probes: dict[str, Probes] = {}
        self._loaded: _Loaded | None = None
        np.seterr(all="ignore")
        self._backend.allow_small_inputs()
        # After the backend, so that a file that compiles as it loads finds the chosen device.
        step("loading plug-ins")
        self._catalog = load_catalog(sources)

    def describe(self) -> BackendRecord:
        return self._backend.record

    def prove(self) -> BackendRecord:
        self._step("compiling and launching a test kernel")
        self._backend.prove()
        return self._backend.record

    def screen(self, name: ImplementationId, settings: Mapping[str, Any], thorough: bool) -> None:
        """Compile, and verify on the operation's probes, or else on one of them."""
        if name.operation not in self._probes:
            operation = self._catalog.operation(name.operation)
            self._probes = {name.operation: probes_for(operation, settings)}
        probes = self._probes[name.operation]
        with self._verifier(name) as verifier:
            if thorough:
                verifier.screen(probes)
            else:
                verifier.check(Rig(self._backend, probes.ordinary))

    def check(self, name: ImplementationId, folder: Path) -> Checked:
        """Verify on a workload."""
        stored, rig = fetch(folder), self._load(folder).rig
        with self._verifier(name) as verifier:
            verifier.check(rig, stored.refill)
        wanted = stored.problem.expectation.wanted
        picture = preview_png(rig.host_output, wanted) if stored.pictured else ""
        return Checked(picture, preview_text(rig.host_output))

    def recheck(self, name: ImplementationId, folder: Path, call_again: bool = True) -> None:
        """Verify after timing. `name` must be the implementation that ran last."""
        with self._verifier(name) as verifier:
            verifier.recheck(self._load(folder).rig, call_again)

    def measure(
        self, name: ImplementationId, folder: Path, scope: str, budget: Budget, own_processes: int
    ) -> Timing:
        """All of the samples of a case that `check` has passed."""
        copies = self._load(folder).copies
        if scope in copies:
            return copies[scope]
        beat = partial(self._step, f"timing {scope}")
        once = partial(measure, self._sampler(name, folder, scope), budget, beat)
        timing = unstarved(once) if self._backend.shares_host_memory else once()
        if scope == FRESH:
            self._backend.release()
        timing = Timing(timing.samples, timing.flags + self._backend.disturbances(own_processes))
        return copies.setdefault(scope, timing) if SCOPES[scope].kind == "copy" else timing

    def sample(
        self,
        name: ImplementationId,
        folder: Path,
        scope: str,
        seconds: float,
        core: int | None,
        own_processes: int,
    ) -> Timing:
        """Samples for about this long, and at least one, starting on a core if one is given."""
        sampler = self._sampler(name, folder, scope)
        move_to_core(core)
        deadline = time.perf_counter() + seconds
        with collector_paused():
            samples = [sampler()]
            while time.perf_counter() < deadline:
                samples.append(sampler())
        return Timing(tuple(samples), sampler.flags + self._backend.disturbances(own_processes))

    def first_call(self, name: ImplementationId, folder: Path) -> float:
        """Only true in a fresh worker with cold caches."""
        rig = self._load(folder).rig
        self._backend.fill(rig.output, 1)
        self._backend.wait()
        began = time.perf_counter()
        rig.call_of(self._kernel(name))()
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

    def _sampler(self, name: ImplementationId, folder: Path, scope: str) -> Sampler:
        self._step(f"timing {scope}")
        loaded = self._load(folder)
        if (name, scope) not in loaded.samplers:
            loaded.samplers[name, scope] = SAMPLERS[scope](loaded.rig, self._kernel(name))
        return loaded.samplers[name, scope]

    def _kernel(self, name: ImplementationId) -> Kernel:
        if name not in self._kernels:
            implementation = self._catalog.implementations[name]
            self._step("compiling")
            self._kernels[name] = implementation(self._backend.device)
        return self._kernels[name]

    @contextmanager
    def _verifier(self, name: ImplementationId) -> Iterator[Verifier]:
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
        failure = Failure("wrong", str(wrong), "", "", wrong.fault, result, difference)
        raise WorkerError(failure) from None
