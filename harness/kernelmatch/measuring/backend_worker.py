"""The worker that holds one backend: it compiles, verifies and times implementations."""

import gc
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.backends import backend_class, open_backend
from kernelmatch.backends.base import Backend
from kernelmatch.backends.cuda.nvml import disturbances
from kernelmatch.core.definitions import Implementation, Operation
from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.core.scopes import FRESH, SCOPES, STAGED
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.measuring.bandwidth import measure_bus, measure_ceiling
from kernelmatch.measuring.clocks import Sampler
from kernelmatch.measuring.cpu_conditions import CpuConditions
from kernelmatch.measuring.gpu_conditions import sample_gpu_turn
from kernelmatch.measuring.process_state import ProcessState
from kernelmatch.measuring.samplers import SAMPLERS, device_sampler
from kernelmatch.measuring.thread_usage import run_queue_seconds
from kernelmatch.measuring.timing_loop import TurnLimits, TurnResult, sample_alone, sample_turn
from kernelmatch.plugins.catalog import Catalog, load_catalog
from kernelmatch.results.records import BackendRecord, BusRecord, CeilingRecord, Flag, StageRecord
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.build import build_kernel
from kernelmatch.verification.chain_kernel import ChainKernel
from kernelmatch.verification.diagnosis import (
    require_no_stray_writes,
    wrong_results_as_failures,
    wrong_values_error,
)
from kernelmatch.verification.guarded_buffers import GuardedBuffers, require_device_memory
from kernelmatch.verification.previews import preview_png, preview_text
from kernelmatch.verification.probes import Probes, probes_for
from kernelmatch.verification.transfers.pipeline import TransferPipeline
from kernelmatch.verification.transfers.staged import staged_transfers
from kernelmatch.verification.verifier import Verifier, WrongResultError
from kernelmatch.workloads.problem_store import load_problem

_WITH_OWN_BUFFERS = (FRESH, STAGED)
_SLOW_CALL_SECONDS = 0.5
_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class VerifiedResult:
    """What a right implementation gave."""

    result_png: str = ""
    result_text: str = ""
    excused: int = 0


@dataclass
class _Loaded:
    """The workload on the device. It stays there for all of the backend's implementations."""

    folder: Path
    rig: GuardedBuffers
    conveyor: TransferPipeline
    samplers: dict[tuple[ImplementationId, str], Sampler] = field(default_factory=dict)
    cpu: CpuConditions = field(default_factory=CpuConditions)
    scope: str = ""
    last: ImplementationId | None = None
    """Whose result the output holds."""
    unchecked: set[ImplementationId] = field(default_factory=set)
    """Those that have run since the inputs and the guards were last looked at."""
    judged: set[ImplementationId] = field(default_factory=set)
    """Those so slow that each of their turns is checked."""


class BackendWorker:
    """Workloads go by their folders."""

    def __init__(
        self, step: ReportStep, sources: PluginSources, backend: str, device: str | None
    ) -> None:
        step(f"starting {backend}")
        self._step = step
        backend_class(backend).start_opening(device)
        self._backend = open_backend(backend, device)
        self._kernels: dict[ImplementationId, CompiledKernel] = {}
        self._probes: tuple[object, Probes] | None = None
        self._loaded: _Loaded | None = None
        self._repeated: set[tuple[ImplementationId, Path]] = set()
        np.seterr(all="ignore")
        self._backend.settings.silence_small_input_warnings()
        self._backend.settings.start_measuring()
        # After the backend, so that a file that compiles as it loads finds the chosen device.
        step("loading plug-ins")
        self._catalog = load_catalog(sources)
        self._surroundings = ProcessState()
        self._looked: tuple[float, tuple[Flag, ...]] = (0.0, ())

    def describe(self) -> BackendRecord:
        return self._backend.record

    def gpu_id(self) -> str:
        """What tells its GPU from the host's others, as far as that is known; empty on a CPU."""
        device = self._backend.record.device
        if device is None or not device.is_gpu:
            return ""
        return self._backend.pci_address.lower() or device.name

    def run_test_kernel(self) -> BackendRecord:
        self._step("compiling and launching a test kernel")
        self._backend.self_test()
        return self._backend.record

    def check_device_clock(self) -> None:
        """Otherwise that happens when it is first needed, however busy the device is then."""
        self._backend.device_timer()

    def prepare_transfers(self, nbytes: int) -> None:
        self._step("compiling the loops that copy")
        self._surroundings.switch_to(None)
        staged_transfers(self._backend).prepare(nbytes)

    def verify_probes(
        self, name: ImplementationId, settings: Mapping[str, Any], thorough: bool
    ) -> list[str]:
        """Compile, and verify on the operation's probes, or else on one. Returns notes."""
        notes = self._screen_stages(name, settings) if thorough else []
        probes = self._probes_of(name.operation, settings)
        with self._verifier(name) as verifier:
            if not thorough:
                verifier.verify_ordinary_probe(probes)
                return []
            probes = verifier.verify_probes(probes)
            return notes + [f"{name} {note}" for note in verifier.verify_parameters(probes)]

    def _screen_stages(self, chain: ImplementationId, settings: Mapping[str, Any]) -> list[str]:
        """Only a chain's stages have edge cases."""
        links, notes = self._catalog.operation(chain.operation).stages, []
        for link, part in zip(links, self._catalog.implementation(chain).parts, strict=False):
            try:
                notes += self.verify_probes(
                    part.id,
                    link.to_stage_parameters(settings) if link.piped_dtypes else settings,
                    True,
                )
            except WorkerError as error:
                cause = f"its stage {part.id}: {error.failure.cause}"
                raise WorkerError(replace(error.failure, cause=cause, stage=part.id)) from None
        return notes

    def verify_probes_briefly(self, name: ImplementationId, settings: Mapping[str, Any]) -> None:
        """As `screen`, briefly."""
        probes = self._probes_of(name.operation, settings)
        with self._verifier(name) as verifier:
            verifier.verify_probes_briefly(probes)

    def verify_workload_briefly(self, name: ImplementationId, folder: Path) -> VerifiedResult:
        """As `check`, briefly."""
        loaded = self._load(folder)
        with self._verifier(name) as verifier:
            loaded.rig.enable_device_comparison()
            verifier.check_once(loaded.rig)
        loaded.last = name
        loaded.unchecked.clear()
        return VerifiedResult()

    def verify_workload(self, name: ImplementationId, folder: Path) -> VerifiedResult:
        """Verify on a workload."""
        stored, loaded = load_problem(folder), self._load(folder)
        with self._verifier(name) as verifier:
            got, problem = verifier.check(loaded.rig, stored.refill), stored.problem
            picture = preview_png(got[0], problem.expectation.wanted) if stored.has_pictures else ""
            checked = VerifiedResult(picture, preview_text(*got), problem.count_excused(got))
            if (name, folder) not in self._repeated:
                verifier.check_many_calls(loaded.rig, got)
        self._repeated.add((name, folder))
        loaded.last = name
        loaded.unchecked.clear()
        return checked

    def sample(
        self, name: ImplementationId, folder: Path, scope: str, allowance: TurnLimits, on_gpu: int
    ) -> TurnResult:
        """One turn of a case that `check` has passed. `on_gpu` counts our own processes there."""
        loaded, backend, kernel = self._load(folder), self._backend, self._kernel(name)
        self._step(f"timing {scope}")
        loaded.unchecked.add(name)
        if loaded.scope != scope and loaded.scope in _WITH_OWN_BUFFERS:
            # Not between its own turns, which would time an empty pool.
            loaded.conveyor.reset()
            backend.memory.release_unused()
        loaded.scope = scope
        if (name, scope) not in loaded.samplers:
            with wrong_results_as_failures():
                sampler = SAMPLERS[scope](loaded.rig, loaded.rig.bind_problem(kernel))
            loaded.samplers[name, scope] = sampler
        waited = run_queue_seconds if backend.device_timer() is None else None
        take = partial(sample_turn, loaded.samplers[name, scope], waited=waited)
        is_call = SCOPES[scope].kind != "copy"
        if backend.device.is_gpu:
            stint = sample_gpu_turn(scope, take, allowance)
        elif is_call:
            turn = partial(take, allowance)
            stint = loaded.cpu.take(name, turn, allowance.core, after_rival=loaded.last != name)
        else:
            stint = take(allowance)
        loaded.last = name if is_call and scope not in _WITH_OWN_BUFFERS else None
        if loaded.last and min(stint.samples) > _SLOW_CALL_SECONDS:  # A later call would cost more.
            self._blame_nobody_for_a_rival(loaded)
            with self._verifier(name) as verifier:
                verifier.check_last_call(loaded.rig)
            loaded.judged.add(name)
        if time.monotonic() - self._looked[0] > _SECONDS_BETWEEN_LOOKS:
            self._looked = time.monotonic(), disturbances(backend.pci_address, on_gpu)
        return replace(stint, flags=stint.flags + self._looked[1])

    def verify_after_timing(self, name: ImplementationId, folder: Path) -> int | None:
        """Verify after timing. Returns how many threads it used, on a CPU."""
        loaded = self._load(folder)
        self._blame_nobody_for_a_rival(loaded)
        if name not in loaded.judged:
            with self._verifier(name) as verifier:
                if loaded.last == name:
                    verifier.check_last_call(loaded.rig)
                verifier.recheck(loaded.rig)
            loaded.last = name
        return loaded.cpu.threads.get(name)

    def time_stages(
        self, name: ImplementationId, folder: Path, budget: SamplingBudget
    ) -> tuple[StageRecord, ...]:
        """Time each stage of a chain alone."""
        loaded, compiled = self._load(folder), self._kernel(name)
        if not isinstance(compiled.kernel, ChainKernel):
            return ()
        self._step("timing its stages")
        calls, loaded.last = (
            loaded.rig.bind_problem(compiled).pass_arguments_to(compiled.kernel.stage_calls),
            None,
        )
        return tuple(
            StageRecord(part.full_name, sample_alone(device_sampler(self._backend, call), budget))
            for part, call in zip(self._catalog.implementation(name).parts, calls, strict=True)
        )

    def begin_step(self, name: ImplementationId | None, step: str) -> Catalog:
        """For work that is done beside the bench, in that implementation's surroundings."""
        self._step(step)
        self._surroundings.switch_to(name)
        if self._loaded:
            self._loaded.conveyor.reset()
        return self._catalog

    def time_first_call(self, name: ImplementationId, folder: Path) -> float:
        """Only true in a fresh worker with cold caches."""
        rig, is_filled = self._load(folder).rig, not self._catalog.implementation(name).returns
        for output in rig.outputs(rig.signature) if is_filled else ():
            self._backend.fill(output, 1)
        self._surroundings.switch_to(name)
        self._backend.synchronize()
        began = time.perf_counter()
        call = rig.bind_problem(self._kernel(name))
        call.run()
        self._backend.synchronize()
        seconds = time.perf_counter() - began
        with wrong_results_as_failures():
            if mismatch := rig.problem.mismatch(got := rig.read(call)):
                raise wrong_values_error(rig.problem, mismatch, got, " in a fresh process")
        return seconds

    def time_ceiling(self, nbytes: int, budget: SamplingBudget) -> CeilingRecord:
        self._step("timing a plain copy")
        self._surroundings.switch_to(None)
        return measure_ceiling(self._backend, nbytes, budget)

    def time_bus(self, budget: SamplingBudget) -> BusRecord:
        self._step("timing the bus")
        self._surroundings.switch_to(None)
        return measure_bus(self._backend, budget)

    def release_workload(self) -> None:
        """Free the workload's memory for the next backend."""
        self._surroundings.switch_to(None)
        self._loaded = None
        for kernel in self._kernels.values():
            kernel.release()
        gc.collect(1)
        self._backend.memory.release_unused()

    def retained_memory(self) -> int:
        """Bytes of the GPU that `release` could not give back."""
        return self._backend.memory.retained_bytes()

    def require_healthy_device(self) -> None:
        """After a kernel has raised. A device that has faulted fails every request from then on."""
        self._step("checking the device")
        self._surroundings.switch_to(None)
        self._backend.synchronize()
        self._backend.to_host(self._backend.to_device(np.ones(1, np.uint8)))
        if self._loaded:
            self._loaded.last = None
            require_no_stray_writes(self._loaded.rig)

    def free_kernels(self, names: Collection[ImplementationId]) -> None:
        """Free these kernels, and whatever memory they hold."""
        for name in names:
            if (compiled := self._kernels.pop(name, None)) and self._loaded:
                self._loaded.rig.drop_aliases(compiled)
        if loaded := self._loaded:
            loaded.samplers = {k: each for k, each in loaded.samplers.items() if k[0] not in names}
        gc.collect(1)

    def _probes_of(self, operation: str, settings: Mapping[str, Any]) -> Probes:
        if self._probes is None or self._probes[0] != (operation, repr(settings)):
            self._surroundings.switch_to(None)
            probes = probes_for(self._catalog.operation(operation), settings)
            self._probes = (operation, repr(settings)), probes
        return self._probes[1]

    def _blame_nobody_for_a_rival(self, loaded: _Loaded) -> None:
        if len(loaded.unchecked) > 1:
            try:
                require_no_stray_writes(loaded.rig)
            except WrongResultError as wrong:
                raise WorkerError(Failure("unattributed", str(wrong))) from None
        loaded.unchecked.clear()

    def _kernel(self, name: ImplementationId) -> CompiledKernel:
        """Ready to be called."""
        self._surroundings.switch_to(name)
        if name not in self._kernels:
            implementation = self._catalog.implementation(name)
            operation = self._catalog.operation(name.operation)
            self._step("compiling")
            self._kernels[name] = build_kernel(self._backend, operation, implementation, self._part)
        return self._kernels[name]

    def _part(self, operation: Operation, part: Implementation) -> tuple[Backend, CompiledKernel]:
        if part.id not in self._kernels:
            self._kernels[part.id] = build_kernel(self._backend, operation, part, self._part)
        return self._backend, self._kernels[part.id]

    @contextmanager
    def _verifier(self, name: ImplementationId) -> Iterator[Verifier]:
        with wrong_results_as_failures():
            yield Verifier(self._backend, self._kernel(name), self._step)

    def _load(self, folder: Path) -> _Loaded:
        if self._loaded is None or self._loaded.folder != folder:
            self.release_workload()
            self._step("uploading the inputs")
            problem = (stored := load_problem(folder)).problem
            require_device_memory(self._backend, problem.signature)
            conveyor = TransferPipeline(self._backend, self._catalog.operation(stored.operation))
            self._loaded = _Loaded(
                folder, GuardedBuffers(self._backend, problem, conveyor), conveyor
            )
        return self._loaded
