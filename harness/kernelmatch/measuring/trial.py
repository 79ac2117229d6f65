"""One case, from its backend's opening to its last check."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from kernelmatch.applying.apply_files import ApplyRequest
from kernelmatch.applying.implementation_choice import ImplementationPreference
from kernelmatch.backends import backend_class
from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.core.scopes import FIRST_CALL, JOB, STAGED, scope_to_sample
from kernelmatch.measuring.backend_worker import BackendWorker, VerifiedResult
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.measuring.job_scope import prepare_job, sample_job
from kernelmatch.measuring.timing_loop import TurnLimits, TurnResult
from kernelmatch.results.records import StageRecord, Timing
from kernelmatch.workloads.planner import PreparedWorkload


class Trial:
    """Each step raises WorkerError if it or an earlier one failed. A failure wipes the times."""

    def __init__(
        self,
        station: BackendClient,
        name: ImplementationId,
        workload: PreparedWorkload,
        is_brief: bool = False,
    ) -> None:
        """`is_brief`: fewer calls verify it, on the same inputs. That is for a search's losers."""
        self._is_brief = is_brief
        self.client, self.implementation, self.workload = station, name, workload
        self.failure: Failure | None = None
        self.failed_on_probes = False
        self.result = VerifiedResult()
        adopted = station.selection.wrapped_functions.get(name.operation)
        is_route = adopted is not None and name in adopted.automatic
        is_serial = is_route and name.name == backend_class(name.backend).serial_name
        self.threads = 1 if is_serial else None
        """Until it is measured, which not every scope does. None stands for the backend's."""
        self._verified_in: int | None = None
        self._job_ready_in: int | None = None
        self.stages: tuple[StageRecord, ...] = ()
        self.timings: dict[str, Timing] = {}
        """By the scope that was measured, which on a CPU serves for several."""

    def measured_as(self, scope: str) -> str | None:
        if scope == JOB:
            return JOB if self.workload.is_users_files else None
        if scope == STAGED and self.workload.is_staged_on_host:
            return STAGED
        is_host = BACKENDS[self.implementation.backend].is_host
        return scope_to_sample(scope, is_host=is_host, is_gpu=self.client.is_gpu)

    def timings_in(self, scopes: Iterable[str]) -> dict[str, Timing]:
        known = self.timings
        found = {
            scope: known.get(scope) or known.get(self.measured_as(scope) or "") for scope in scopes
        }
        return {scope: timing for scope, timing in found.items() if timing}

    def verify(self) -> None:
        """Open the backend, screen the implementation, and check it on the workload."""
        with self._step():
            self._verified_in = None
            if screened := self.client.verify_probes(
                self.implementation, self.workload.settings, self._is_brief
            ):
                self.failed_on_probes = True
                raise WorkerError(self._on_real_data(screened))
            check = (
                BackendWorker.verify_workload_briefly
                if self._is_brief
                else BackendWorker.verify_workload
            )
            self.result = self.client.call(check, self.implementation, self.workload.folder)
            self._verified_in = self.client.worker_pid

    @property
    def is_verified(self) -> bool:
        """In the worker that would time it, which a rival's failure may have replaced since."""
        return self._verified_in is not None and self._verified_in == self.client.worker_pid

    def sample(self, scope: str, allowance: TurnLimits) -> TurnResult:
        """One turn, once it is verified."""
        if scope == FIRST_CALL:
            return TurnResult(self.time_first_call().samples)
        if scope == JOB:
            self.prepare_job()
            with self._step():
                return self.client.call(
                    sample_job, self.implementation, self.job_request, allowance
                )
        with self._step():
            where, on_gpu = (
                (self.implementation, self.workload.folder, scope),
                self.client.workers.gpu_worker_count,
            )
            return self.client.call(BackendWorker.sample, *where, allowance, on_gpu)

    @cached_property
    def job_request(self) -> ApplyRequest:
        """What `apply` would be asked, to do this case's job."""
        selection, name = self.client.selection, self.implementation
        folder = Path(self.workload.folder, "results")
        files = selection.job_files(name.operation)
        assert files
        return ApplyRequest(
            name.operation,
            files.inputs,
            f"{folder}/",
            {**selection.settings, **files.named_inputs, **self.workload.settings},
            ImplementationPreference(name.backend, str(name), selection.device),
            overwrite=True,
            nodata=files.nodata,
        )

    def prepare_job(self) -> None:
        if self._job_ready_in is None or self._job_ready_in != self.client.worker_pid:
            with self._step():
                self.client.call(prepare_job, self.implementation, self.job_request)
                self._job_ready_in = self.client.worker_pid

    def time_stages(self, budget: SamplingBudget) -> None:
        with self._step():
            self.stages = self.client.call(
                BackendWorker.time_stages, self.implementation, self.workload.folder, budget
            )

    def verify_after_timing(self) -> None:
        """After timing."""
        with self._step():
            measured = self.client.call(
                BackendWorker.verify_after_timing, self.implementation, self.workload.folder
            )
            self.threads = measured or self.threads

    def time_first_call(self) -> Timing:
        with self._step():
            cold = self.client.clone_with_cold_caches()
            try:
                seconds = cold.call(
                    BackendWorker.time_first_call, self.implementation, self.workload.folder
                )
            finally:
                cold.stop()
        self.timings[FIRST_CALL] = Timing((float(f"{seconds:.5g}"),))
        return self.timings[FIRST_CALL]

    @contextmanager
    def _step(self) -> Iterator[None]:
        if self.failure:
            raise WorkerError(self.failure)
        try:
            yield
        except WorkerError as error:
            if error.failure.kind == "unattributed":
                raise
            self.failure, self.timings = (
                self.client.excuse_if_automatic(self.implementation, error.failure),
                {},
            )
            raise WorkerError(self.failure) from None

    def _on_real_data(self, screened: Failure) -> Failure:
        """A fault that a probe found says more if it also shows on the data that was asked for."""
        if screened.kind == "wrong" and not self._is_brief and not screened.stage:
            try:
                self.client.call(
                    BackendWorker.verify_workload, self.implementation, self.workload.folder
                )
            except WorkerError as error:
                if error.failure.fault == screened.fault:
                    return error.failure
            self.client.stop()
        return screened
