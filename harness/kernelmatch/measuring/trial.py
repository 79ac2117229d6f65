"""One case, from its backend's opening to its last check."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from kernelmatch.applying.batch import Request
from kernelmatch.applying.choice import Wish
from kernelmatch.backends import backend_class
from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.identity import ImplementationId
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.presets import Budget
from kernelmatch.core.scopes import FIRST_CALL, JOB, STAGED, measured_as
from kernelmatch.measuring.backend_worker import Bench, Checked
from kernelmatch.measuring.clients import Station
from kernelmatch.measuring.job_scope import prepare_job, sample_job
from kernelmatch.measuring.timing_loop import Allowance, Stint
from kernelmatch.results.records import StageRecord, Timing
from kernelmatch.workloads.planner import Prepared


class Trial:
    """Each step raises WorkerError if it or an earlier one failed. A failure wipes the times."""

    def __init__(
        self, station: Station, name: ImplementationId, workload: Prepared, is_brief: bool = False
    ) -> None:
        """`is_brief`: fewer calls verify it, on the same inputs. That is for a search's losers."""
        self._is_brief = is_brief
        self.station, self.name, self.workload = station, name, workload
        self.failure: Failure | None = None
        self.failed_screening = False
        self.checked = Checked()
        adopted = station.selection.adopted.get(name.operation)
        is_route = adopted is not None and name in adopted.automatic
        is_serial = is_route and name.name == backend_class(name.backend).serial_route
        self.threads = 1 if is_serial else None
        """Until it is measured, which not every scope does. None stands for the backend's."""
        self._verified_in: int | None = None
        self._job_ready_in: int | None = None
        self.stages: tuple[StageRecord, ...] = ()
        self.timings: dict[str, Timing] = {}
        """By the scope that was measured, which on a CPU serves for several."""

    def measured_as(self, scope: str) -> str | None:
        if scope == JOB:
            return JOB if self.workload.is_files else None
        if scope == STAGED and self.workload.is_staged_on_host:
            return STAGED
        is_host = BACKENDS[self.name.backend].is_host
        return measured_as(scope, is_host=is_host, is_gpu=self.station.is_gpu)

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
            if screened := self.station.screen(self.name, self.workload.settings, self._is_brief):
                self.failed_screening = True
                raise WorkerError(self._on_real_data(screened))
            check = Bench.glance if self._is_brief else Bench.check
            self.checked = self.station.call(check, self.name, self.workload.folder)
            self._verified_in = self.station.worker_id

    @property
    def is_verified(self) -> bool:
        """In the worker that would time it, which a rival's failure may have replaced since."""
        return self._verified_in is not None and self._verified_in == self.station.worker_id

    def sample(self, scope: str, allowance: Allowance) -> Stint:
        """One turn, once it is verified."""
        if scope == FIRST_CALL:
            return Stint(self.first_call().samples)
        if scope == JOB:
            self.prepare_job()
            with self._step():
                return self.station.call(sample_job, self.name, self.job, allowance)
        with self._step():
            where, on_gpu = (self.name, self.workload.folder, scope), self.station.crew.on_gpu
            return self.station.call(Bench.sample, *where, allowance, on_gpu)

    @cached_property
    def job(self) -> Request:
        """What `apply` would be asked, to do this case's job."""
        selection, name = self.station.selection, self.name
        folder = Path(self.workload.folder, "results")
        files = selection.files_of(name.operation)
        assert files
        return Request(
            name.operation,
            files.inputs,
            f"{folder}/",
            {**selection.settings, **files.named, **self.workload.settings},
            Wish(name.backend, str(name), selection.device),
            overwrite=True,
            nodata=files.nodata,
        )

    def prepare_job(self) -> None:
        if self._job_ready_in is None or self._job_ready_in != self.station.worker_id:
            with self._step():
                self.station.call(prepare_job, self.name, self.job)
                self._job_ready_in = self.station.worker_id

    def time_stages(self, budget: Budget) -> None:
        with self._step():
            self.stages = self.station.call(Bench.stages, self.name, self.workload.folder, budget)

    def recheck(self) -> None:
        """After timing."""
        with self._step():
            measured = self.station.call(Bench.recheck, self.name, self.workload.folder)
            self.threads = measured or self.threads

    def first_call(self) -> Timing:
        with self._step():
            cold = self.station.cold()
            try:
                seconds = cold.call(Bench.first_call, self.name, self.workload.folder)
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
            self.failure, self.timings = self.station.excused(self.name, error.failure), {}
            raise WorkerError(self.failure) from None

    def _on_real_data(self, screened: Failure) -> Failure:
        """A fault that a probe found says more if it also shows on the data that was asked for."""
        if screened.kind == "wrong" and not self._is_brief and not screened.stage:
            try:
                self.station.call(Bench.check, self.name, self.workload.folder)
            except WorkerError as error:
                if error.failure.fault == screened.fault:
                    return error.failure
            self.station.stop()
        return screened
