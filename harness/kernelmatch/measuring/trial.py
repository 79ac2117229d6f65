"""The steps of one case, from opening its backend to the check after its timing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from kernelmatch.applying.apply_files import ApplyRequest
from kernelmatch.applying.implementation_choice import ImplementationPreference
from kernelmatch.backends import backend_class
from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND
from kernelmatch.core.machine import core_count
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.core.scopes import FIRST_CALL, FRESH, JOB, RESIDENT, STAGED, scope_to_sample
from kernelmatch.core.workers.time_limit import TimeLimit
from kernelmatch.measuring.backend_worker import BackendWorker, VerifiedResult
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.measuring.job_scope import prepare_job, sample_job
from kernelmatch.measuring.timing_loop import TurnLimits, TurnResult, round_sample
from kernelmatch.results.records import StageRecord, Timing
from kernelmatch.verification.problem import SLOW_CALL_SECONDS
from kernelmatch.workloads.planner import PreparedWorkload

_R = TypeVar("_R")
_LARGE_WORKLOAD_BYTES = 64 << 20


class Trial:
    """One case in progress. Its steps run in the worker of its `BackendClient`.

    A step raises WorkerError if it fails or an earlier one did, and a failure erases all times.
    With `is_brief`, the verifier makes fewer calls on the same inputs, as a search needs.
    """

    def __init__(
        self,
        client: BackendClient,
        implementation: ImplementationId,
        workload: PreparedWorkload,
        is_brief: bool = False,
    ) -> None:
        self.client, self.implementation, self.workload = client, implementation, workload
        self.failure: Failure | None = None
        self.failed_on_probes = False
        self.result = VerifiedResult()
        self.threads = 1 if self._is_generated_serial_code() else None
        """The threads that it uses. Not every scope counts them; None means the backend's count."""
        self.stages: tuple[StageRecord, ...] = ()
        self.host_step_shares: dict[str, float] = {}
        self.trial_seconds: float | None = None
        """How long its last trial call took. It is no sample, and is never recorded."""
        self.is_timed_once = False
        """Whether `verify_and_time_once` has done all that this case gets."""
        self.timings: dict[str, Timing] = {}
        """The timings by the scope that was sampled. On a CPU, one serves for several scopes."""
        self._is_brief = is_brief
        self._verified_in_pid: int | None = None
        self._job_prepared_in_pid: int | None = None

    def verify(self) -> None:
        """Open the backend, and verify the implementation on the probes and then the workload."""
        with self._recording_failure():
            self._verified_in_pid = None
            self._verify_probes()
            verify_workload = (
                BackendWorker.verify_workload_briefly
                if self._is_brief
                else BackendWorker.verify_workload
            )
            self.result = self.client.call(
                verify_workload, self.implementation, self.workload.folder
            )
            self._verified_in_pid = self.client.worker_pid

    def make_trial_call(self, limit: TimeLimit | None = None) -> None:
        """See how long a call on the workload takes, before any are spent on verifying it."""
        with self._recording_failure():
            self._verify_probes()
            name, workload = self.implementation, self.workload
            probe_settings = workload.settings if self.has_probes else None
            self.client.call(
                BackendWorker.prepare_trial_call, name, workload.folder, probe_settings
            )
            with self.client.limited(limit):
                self.trial_seconds = self.client.call(
                    BackendWorker.make_trial_call, name, workload.folder
                )

    @property
    def has_probes(self) -> bool:
        function = self.client.selection.wrapped_functions.get(self.implementation.operation)
        return function is None or function.has_probes

    @property
    def is_slow_baseline(self) -> bool:
        """Whether it is `numpy/plain`, on a workload whose reference is slow."""
        is_baseline = self.implementation.short_name == f"{BASELINE_BACKEND}/plain"
        return is_baseline and self.workload.is_slow

    def verify_and_time_once(self) -> None:
        """Verify a slow baseline with one call on the workload, which is its only sample too."""
        with self._recording_failure():
            self._verify_probes()
            self.result, seconds, self.threads = self.client.call(
                BackendWorker.verify_and_time_once, self.implementation, self.workload.folder
            )
        is_reference = self.implementation.operation in self.client.selection.wrapped_functions
        # A plug-in's baseline is other code, which may be much faster than its reference.
        if is_reference or seconds > SLOW_CALL_SECONDS / 2:
            self.is_timed_once = True
            self.timings[RESIDENT] = Timing((round_sample(seconds),), ("one_sample",))

    @property
    def is_verified(self) -> bool:
        """Whether it passed in the present worker. Another case's failure replaces the worker."""
        return self._is_present_worker(self._verified_in_pid)

    def forget_verification(self) -> None:
        self._verified_in_pid = None

    def sample(self, scope: str, limits: TurnLimits) -> TurnResult:
        """Take one turn's samples. The trial must be verified."""
        if scope == FIRST_CALL:
            return TurnResult(self.time_first_call().samples)
        if scope == JOB:
            self.prepare_job()
            with self._recording_failure():
                return self.client.call(sample_job, self.implementation, self.job_request, limits)
        with self._recording_failure():
            return self.client.call(
                BackendWorker.sample,
                self.implementation,
                self.workload.folder,
                scope,
                limits,
                self.client.workers.gpu_worker_count,
            )

    def time_stages(self, budget: SamplingBudget) -> None:
        with self._recording_failure():
            self.stages = self.client.call(
                BackendWorker.time_stages, self.implementation, self.workload.folder, budget
            )

    def time_host_steps(self) -> None:
        with self._recording_failure():
            self.host_step_shares = self.client.call(
                BackendWorker.time_host_steps, self.implementation, self.workload.folder
            )

    def verify_after_timing(self) -> None:
        with self._recording_failure():
            threads = self.client.call(
                BackendWorker.verify_after_timing, self.implementation, self.workload.folder
            )
            self.threads = threads or self.threads

    def time_first_call(self) -> Timing:
        """Time the compilation and the first launch, in a fresh worker with empty caches."""
        with self._recording_failure():
            cold_client = self.client.clone_with_cold_caches()
            try:
                seconds = cold_client.call(
                    BackendWorker.time_first_call, self.implementation, self.workload.folder
                )
            finally:
                cold_client.stop()
        self.timings[FIRST_CALL] = Timing((round_sample(seconds),))
        return self.timings[FIRST_CALL]

    def sampled_scope(self, scope: str) -> str | None:
        """Return the scope whose samples serve for `scope`, or None if the case lacks it."""
        if scope == JOB:
            return JOB if self.workload.is_users_files else None
        if scope == STAGED and self.workload.needs_host_staging:
            return STAGED
        is_host = BACKENDS[self.implementation.backend].is_host
        if scope == FRESH and is_host and not self.result.takes_outputs:
            return RESIDENT  # There is no buffer to allocate, so the two are the same call.
        return scope_to_sample(scope, is_host=is_host, is_gpu=self.client.is_gpu)

    def timings_for(self, scopes: Iterable[str]) -> dict[str, Timing]:
        """Return the timing that serves for each of these scopes, where there is one."""
        timings = {}
        for scope in scopes:
            sampled_scope = scope if scope in self.timings else self.sampled_scope(scope)
            if sampled_scope in self.timings:
                timings[scope] = self.timings[sampled_scope]
        return timings

    @cached_property
    def job_request(self) -> ApplyRequest:
        """The request with which `apply` would do this case's job."""
        selection, implementation = self.client.selection, self.implementation
        folder = Path(self.workload.folder, "results")
        files = selection.job_files(implementation.operation)
        assert files
        return ApplyRequest(
            implementation.operation,
            files.inputs,
            f"{folder}/",
            {**selection.settings, **files.named_inputs, **self.workload.settings},
            ImplementationPreference(implementation.backend, str(implementation), selection.device),
            overwrite=True,
            nodata=files.nodata,
        )

    def prepare_job(self) -> None:
        """Compile and verify for the `job` scope, once in each worker."""
        if not self._is_present_worker(self._job_prepared_in_pid):
            with self._recording_failure():
                self.client.call(prepare_job, self.implementation, self.job_request)
                self._job_prepared_in_pid = self.client.worker_pid

    def prepare_transfers(self) -> None:
        """Load what a staged round trip needs, for which its first turn would take seconds."""
        record = self.workload.record
        nbytes = max(array.nbytes for array in (*record.inputs, *record.results))
        with self._recording_failure():
            self.client.call(BackendWorker.prepare_transfers, nbytes)

    def _verify_probes(self) -> None:
        settings = self.workload.settings
        if failure := self.client.verify_probes(self.implementation, settings, self._is_brief):
            self.failed_on_probes = True
            raise WorkerError(self._reproduce_on_workload(failure))

    def _is_present_worker(self, pid: int | None) -> bool:
        return pid is not None and pid == self.client.worker_pid

    def _is_generated_serial_code(self) -> bool:
        implementation = self.implementation
        function = self.client.selection.wrapped_functions.get(implementation.operation)
        return (
            function is not None
            and implementation in function.automatic
            and implementation.name == backend_class(implementation.backend).serial_name
        )

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        if self.failure:
            raise WorkerError(self.failure)
        try:
            yield
        except WorkerError as error:
            if error.failure.kind == "unattributed":  # Another case may have caused it.
                raise
            self.failure = self.client.excuse_if_automatic(self.implementation, error.failure)
            self.timings = {}
            raise WorkerError(self.failure) from None

    def _reproduce_on_workload(self, probe_failure: Failure) -> Failure:
        """Return the same fault as the workload shows it, if it does. That tells the user more."""
        # Nobody will mend generated code, so its message is not worth a slow call.
        is_dear = self.workload.is_slow and self.client.is_automatic(
            self.implementation, probe_failure
        )
        if probe_failure.kind == "wrong" and not (self._is_brief or probe_failure.stage or is_dear):
            try:
                self.client.call(
                    BackendWorker.verify_workload, self.implementation, self.workload.folder
                )
            except WorkerError as error:
                if error.failure.fault == probe_failure.fault:
                    return error.failure
            self.client.stop()
        function = self.client.selection.wrapped_functions.get(self.implementation.operation)
        is_rival = function is not None and self.implementation in function.rivals
        if is_rival and probe_failure.kind == "error":
            with suppress(WorkerError):
                self.client.call(
                    BackendWorker.make_trial_call, self.implementation, self.workload.folder
                )
                fix = "it runs on your data, so raise km.Unsupported for the small test inputs"
                return replace(probe_failure, fix=f"{fix} that it cannot take")
        return probe_failure


def group_by_client(trials: Iterable[Trial]) -> dict[BackendClient, list[Trial]]:
    groups: dict[BackendClient, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.client, []).append(trial)
    return groups


def backends_at_once(trial: Trial) -> int:
    """Return how many backends may do untimed work on this trial's workload side by side."""
    cores = trial.client.selection.threads or core_count()
    # Large arrays are compared on all cores, and each call adds its temporary arrays to the memory.
    return max(1, cores // 2) if trial.workload.record.nbytes > _LARGE_WORKLOAD_BYTES else cores


def by_backend(trials: Sequence[Trial], work: Callable[[list[Trial]], _R]) -> list[_R]:
    """Do untimed work on each backend's trials of one workload, with the backends side by side."""
    if not trials:
        return []
    tasks = [partial(work, group) for group in group_by_client(trials).values()]
    return trials[0].client.workers.run_concurrently(tasks, backends_at_once(trials[0]))


def release_workloads(trials: Sequence[Trial]) -> None:
    """Free the buffers on which these were verified. To be timed again, they must pass again."""
    for client, group in group_by_client(trials).items():
        client.release_workload()
        for trial in group:
            trial.forget_verification()
