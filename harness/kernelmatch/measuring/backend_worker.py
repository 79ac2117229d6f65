"""The code that runs in a backend's worker process, where kernels are verified and timed."""

import gc
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.backends import backend_class, open_backend
from kernelmatch.backends.base import Backend
from kernelmatch.backends.cuda.nvml import disturbances
from kernelmatch.backends.cuda.pycuda_autoinit import use_primary_context_in_autoinit
from kernelmatch.core.arrays import Array
from kernelmatch.core.call_log import CallLog, observe_calls
from kernelmatch.core.definitions import Implementation, Kernel, Operation
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.core.workers.allocator import return_free_pages
from kernelmatch.core.workers.collector import rare_collections
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.measuring.bandwidth import measure_bus, measure_ceiling
from kernelmatch.measuring.host_step_shares import host_step_shares
from kernelmatch.measuring.loaded_workload import LoadedWorkload
from kernelmatch.measuring.process_state import ProcessState
from kernelmatch.measuring.samplers import device_sampler
from kernelmatch.measuring.single_call import SingleCallTimer
from kernelmatch.measuring.timing_loop import TurnLimits, TurnResult, sample_alone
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
from kernelmatch.verification.previews import preview_png, preview_text
from kernelmatch.verification.probes import Probes, probes_for
from kernelmatch.verification.transfers.staged import staged_transfers
from kernelmatch.verification.verifier import Verifier
from kernelmatch.workloads.problem_store import StoredProblem, load_probes, load_problem

_SLOW_CALL_SECONDS = 0.5
_GPU_STATUS_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class VerifiedResult:
    """Previews of a result that passed, its excused elements, and what its call declared."""

    result_png: str = ""
    result_text: str = ""
    excused: int = 0
    host_steps: tuple[str, ...] = ()
    borrowed: tuple[str, ...] = ()
    serial_loops: tuple[str, ...] = ()
    casts: tuple[str, ...] = ()
    takes_outputs: bool = True
    """If not, the kernel allocates whatever it returns, in every scope."""


class OnlyCall(NamedTuple):
    """The one call that both verifies and times a slow baseline."""

    result: VerifiedResult
    seconds: float
    threads: int


class BackendWorker:
    """Holds one open backend, its compiled kernels, and one workload at a time.

    A `BackendClient` calls its methods. They name a workload by the folder that stores it.
    """

    def __init__(self, step: ReportStep, backend: str, device: str | None) -> None:
        step(f"starting {backend}")
        self._step = step
        backend_class(backend).start_opening(device)
        with rare_collections():
            self._backend = open_backend(backend, device)
        if self._backend.pci_address:
            use_primary_context_in_autoinit(self._backend.pci_address)
        np.seterr(all="ignore")
        self._backend.settings.silence_small_input_warnings()
        self._backend.settings.start_measuring()
        self._kernels: dict[ImplementationId, CompiledKernel] = {}
        self._last_probes: tuple[object, Probes] | None = None
        self._workload: LoadedWorkload | None = None
        self._passed_many_calls: set[tuple[ImplementationId, Path]] = set()
        self._gpu_flags: tuple[Flag, ...] = ()
        self._gpu_flags_time = 0.0

    def load_plugins(
        self, sources: PluginSources, cached: Collection[ImplementationId], folder: Path
    ) -> None:
        """Call it before any step of a case. A plug-in may compile as it loads, on this device.

        The implementations in `cached` use the code cache, with temporary files in the folder.
        """
        self._cached, self._folder = cached, folder
        self._step("loading plug-ins")
        with rare_collections():
            self._catalog = load_catalog(sources)
        self._process_state = ProcessState()

    # The device

    def describe(self) -> BackendRecord:
        return self._backend.record

    def gpu_id(self) -> str:
        """Return the GPU's PCI address, or its name if that is unknown. A CPU gives ""."""
        device = self._backend.record.device
        if device is None or not device.is_gpu:
            return ""
        return self._backend.pci_address.lower() or device.name

    @rare_collections()
    def run_test_kernel(self) -> BackendRecord:
        self._step("compiling and launching a test kernel")
        self._backend.self_test()
        return self._backend.record

    def check_device_clock(self) -> None:
        """Test the clock now. Otherwise its first use tests it, however busy the device is then."""
        self._backend.device_timer()

    def require_healthy_device(self) -> None:
        """Raise if a kernel's error has damaged the buffers, or left the device unusable."""
        self._step("checking the device")
        self._process_state.switch_to(None)
        self._backend.synchronize()
        self._backend.to_host(self._backend.to_device(np.ones(1, np.uint8)))
        if self._workload:
            self._workload.last_writer = None
            require_no_stray_writes(self._workload.buffers)

    # The steps of a case, in order

    @rare_collections()
    def verify_probes(
        self,
        implementation: ImplementationId,
        settings: Mapping[str, Any],
        thorough: bool,
        stored: Path | None = None,
    ) -> list[str]:
        """Compile, verify on every probe (or on one, if not `thorough`), and return notes.

        If the planner has `stored` the probes, they need not be made again.
        """
        notes = self._verify_stages(implementation, settings) if thorough else []
        probes = self._probes(implementation.operation, settings, stored)
        with self._verifier(implementation) as verifier:
            if not thorough:
                verifier.verify_ordinary_probe(probes)
                return []
            probes = verifier.verify_probes(probes)
            notes += [f"{implementation} {note}" for note in verifier.verify_parameters(probes)]
        return notes

    def prepare_trial_call(
        self,
        implementation: ImplementationId,
        folder: Path,
        probe_settings: Mapping[str, Any] | None,
    ) -> None:
        """Do what must not count against the call's limit: upload, and compile in a new worker."""
        if implementation not in self._kernels and probe_settings is not None:
            self.verify_probes(implementation, probe_settings, thorough=False)
        self._load(folder)

    def make_trial_call(self, implementation: ImplementationId, folder: Path) -> float:
        workload = self._load(folder)
        workload.last_writer = None
        with self._verifier(implementation) as verifier:
            return verifier.time_unjudged_call(workload.buffers)

    def verify_workload(self, implementation: ImplementationId, folder: Path) -> VerifiedResult:
        stored, workload = load_problem(folder), self._load(folder)
        with self._verifier(implementation) as verifier:
            is_first_time = (implementation, folder) not in self._passed_many_calls
            if is_first_time:
                verifier.check_related(workload.buffers, stored.related)
            with observe_calls() as log:
                got = verifier.check(workload.buffers, stored.refill)
            result = _verified_result(stored, got, log)
            outputs = workload.buffers.bind_problem(self._kernel(implementation)).outputs
            if is_first_time:
                verifier.check_many_calls(workload.buffers, got)
        self._passed_many_calls.add((implementation, folder))
        workload.buffers.free_download_targets()
        workload.mark_verified(implementation)
        return replace(result, takes_outputs=bool(outputs))

    def verify_and_time_once(self, implementation: ImplementationId, folder: Path) -> OnlyCall:
        """Verify code that runs on the host with one call on the workload, and time that call."""
        stored, workload = load_problem(folder), self._load(folder)
        timer = SingleCallTimer()
        with self._verifier(implementation) as verifier:
            verifier.check_related(workload.buffers, stored.related)
            with observe_calls() as log:
                got = verifier.check_only_call(workload.buffers, timer)
        workload.buffers.free_download_targets()
        workload.mark_verified(implementation)
        return OnlyCall(_verified_result(stored, got, log), timer.seconds, timer.threads)

    def sample(
        self,
        implementation: ImplementationId,
        folder: Path,
        scope: str,
        limits: TurnLimits,
        own_gpu_processes: int,
    ) -> TurnResult:
        """Take one turn of a case that has passed `verify_workload`."""
        workload, kernel = self._load(folder), self._kernel(implementation)
        self._step(f"timing {scope}")
        turn = workload.sample(implementation, kernel, scope, limits)
        # For a slow kernel, checking this turn's result costs less than one more call later.
        if workload.last_writer and min(turn.samples) > _SLOW_CALL_SECONDS:
            workload.check_shared_buffers()
            with self._verifier(implementation) as verifier:
                verifier.check_last_call(workload.buffers)
            workload.checked_every_turn.add(implementation)
        if time.monotonic() - self._gpu_flags_time > _GPU_STATUS_INTERVAL_SECONDS:
            self._gpu_flags_time = time.monotonic()
            self._gpu_flags = disturbances(self._backend.pci_address, own_gpu_processes)
        return replace(turn, flags=turn.flags + self._gpu_flags)

    def time_stages(
        self, implementation: ImplementationId, folder: Path, budget: SamplingBudget
    ) -> tuple[StageRecord, ...]:
        workload, compiled = self._load(folder), self._kernel(implementation)
        if not isinstance(compiled.kernel, ChainKernel):
            return ()
        self._step("timing its stages")
        chain_call = workload.buffers.bind_problem(compiled)
        calls = chain_call.pass_arguments_to(compiled.kernel.stage_calls)
        workload.last_writer = None
        parts = self._catalog.implementation(implementation).parts
        return tuple(
            StageRecord(part.full_name, sample_alone(device_sampler(self._backend, call), budget))
            for part, call in zip(parts, calls, strict=True)
        )

    def time_host_steps(self, implementation: ImplementationId, folder: Path) -> dict[str, float]:
        """Return each host step's share of a call's time."""
        workload, compiled = self._load(folder), self._kernel(implementation)
        self._step("timing its host steps")
        call = workload.buffers.bind_problem(compiled)
        workload.last_writer = None
        return host_step_shares(call.run, self._backend.synchronize, workload.buffers.reset)

    def verify_after_timing(self, implementation: ImplementationId, folder: Path) -> int | None:
        """Verify once more. On a CPU, return the number of threads that the case used."""
        workload = self._load(folder)
        workload.check_shared_buffers()
        if implementation not in workload.checked_every_turn:
            with self._verifier(implementation) as verifier:
                if workload.last_writer == implementation:
                    verifier.check_last_call(workload.buffers)
                verifier.recheck(workload.buffers)
            workload.last_writer = implementation
        workload.buffers.free_download_targets()
        return workload.cpu_conditions.threads.get(implementation)

    def time_first_call(self, implementation: ImplementationId, folder: Path) -> float:
        """Time the compilation and the first launch. The worker must be fresh, with cold caches."""
        buffers = self._load(folder).buffers
        if not self._catalog.implementation(implementation).returns:
            for output in buffers.outputs(buffers.signature):
                self._backend.fill(output, 1)
        self._process_state.switch_to(implementation)
        self._backend.synchronize()
        start = time.perf_counter()
        call = buffers.bind_problem(self._kernel(implementation))
        call.run()
        self._backend.synchronize()
        seconds = time.perf_counter() - start
        with wrong_results_as_failures():
            got = buffers.read(call)
            if mismatch := buffers.problem.mismatch(got):
                raise wrong_values_error(buffers.problem, mismatch, got, " in a fresh process")
        return seconds

    def release_workload(self) -> None:
        """Free the workload's memory for the next backend."""
        self._process_state.switch_to(None)
        self._workload = None
        for kernel in self._kernels.values():
            kernel.release()
        gc.collect(1)
        self._backend.memory.release_unused()
        return_free_pages()

    def retained_memory(self) -> int:
        """Return the bytes of GPU memory that `release_workload` could not give back."""
        return self._backend.memory.retained_bytes()

    # Tuning, which verifies many configurations with fewer calls

    @rare_collections()
    def verify_probes_briefly(
        self, implementation: ImplementationId, settings: Mapping[str, Any]
    ) -> None:
        probes = self._probes(implementation.operation, settings)
        with self._verifier(implementation) as verifier:
            verifier.verify_probes_briefly(probes)

    def verify_workload_briefly(
        self, implementation: ImplementationId, folder: Path
    ) -> VerifiedResult:
        workload = self._load(folder)
        with self._verifier(implementation) as verifier:
            workload.buffers.enable_device_comparison()
            verifier.check_once(workload.buffers)
        workload.mark_verified(implementation)
        return VerifiedResult()

    def prepare_transfers(self, nbytes: int) -> None:
        self._step("compiling the loops that copy")
        self._process_state.switch_to(None)
        staged_transfers(self._backend).prepare(nbytes)

    def free_kernels(self, implementations: Collection[ImplementationId]) -> None:
        """Free these kernels, and whatever memory they hold."""
        for implementation in implementations:
            compiled = self._kernels.pop(implementation, None)
            if self._workload:
                if compiled:
                    self._workload.buffers.drop_aliases(compiled)
                self._workload.drop_samplers(implementation)
        gc.collect(1)

    # Timings of anything other than a kernel

    def time_ceiling(self, nbytes: int, budget: SamplingBudget) -> CeilingRecord:
        self._step("timing a plain copy")
        self._process_state.switch_to(None)
        return measure_ceiling(self._backend, nbytes, budget)

    def time_bus(self, budget: SamplingBudget) -> BusRecord:
        self._step("timing the bus")
        self._process_state.switch_to(None)
        return measure_bus(self._backend, budget)

    def begin_step(self, implementation: ImplementationId | None, step: str) -> Catalog:
        """Get ready for a step of `job_scope`, in this implementation's process state."""
        self._step(step)
        self._process_state.switch_to(implementation)
        if self._workload:
            self._workload.pipeline.reset()
        return self._catalog

    def _verify_stages(self, chain: ImplementationId, settings: Mapping[str, Any]) -> list[str]:
        """Verify each stage of a chain on its own probes, since a chain's have no edge cases."""
        stages, notes = self._catalog.operation(chain.operation).stages, []
        for stage, part in zip(stages, self._catalog.implementation(chain).parts, strict=False):
            try:
                parameters = stage.to_stage_parameters(settings) if stage.piped_dtypes else settings
                notes += self.verify_probes(part.id, parameters, thorough=True)
            except WorkerError as error:
                cause = f"its stage {part.id}: {error.failure.cause}"
                raise WorkerError(replace(error.failure, cause=cause, stage=part.id)) from None
        return notes

    def _probes(
        self, operation: str, settings: Mapping[str, Any], stored: Path | None = None
    ) -> Probes:
        key = operation, repr(settings)
        if self._last_probes is None or self._last_probes[0] != key:
            self._process_state.switch_to(None)
            definition = self._catalog.operation(operation)
            if stored:
                self._last_probes = key, load_probes(stored, definition, settings)
            else:
                self._last_probes = key, probes_for(definition, settings)
        return self._last_probes[1]

    def _kernel(self, implementation: ImplementationId) -> CompiledKernel:
        """Switch to the implementation's process state, and compile its kernel if need be."""
        self._process_state.switch_to(implementation)
        if implementation not in self._kernels:
            definition = self._catalog.implementation(implementation)
            operation = self._catalog.operation(implementation.operation)
            self._step("compiling")
            self._build(operation, definition, implementation)
        return self._kernels[implementation]

    def _stage_kernel(
        self, operation: Operation, part: Implementation
    ) -> tuple[Backend, CompiledKernel]:
        if part.id not in self._kernels:
            self._build(operation, part, part.id)
        return self._backend, self._kernels[part.id]

    def _build(
        self, operation: Operation, definition: Implementation, name: ImplementationId
    ) -> None:
        def wrap(kernel: Kernel) -> Kernel:
            if name not in self._cached:
                return kernel
            return self._backend.code_cache.wrap_for_timing(kernel, self._folder)

        self._kernels[name] = build_kernel(
            self._backend, operation, definition, self._stage_kernel, wrap
        )

    @contextmanager
    def _verifier(self, implementation: ImplementationId) -> Iterator[Verifier]:
        with wrong_results_as_failures(), self._backend.code_cache.discarded_on_error():
            yield Verifier(self._backend, self._kernel(implementation), self._step)
        self._backend.code_cache.save()

    def _load(self, folder: Path) -> LoadedWorkload:
        if self._workload is None or self._workload.folder != folder:
            self.release_workload()
            self._step("uploading the inputs")
            self._workload = LoadedWorkload(self._backend, self._catalog, folder)
        return self._workload


def _verified_result(stored: StoredProblem, got: Sequence[Array], log: CallLog) -> VerifiedResult:
    problem = stored.problem
    picture = preview_png(got[0], problem.expectation.wanted) if stored.has_pictures else ""
    excused = problem.count_excused(got)
    declared = tuple(log.host_seconds), tuple(log.borrowed), tuple(log.serial_loops)
    return VerifiedResult(picture, preview_text(*got), excused, *declared, tuple(log.casts))
