"""Starting planners and benches, and replacing a bench whose worker has been lost."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from kernelmatch.backends import backend_class, cold_caches
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.identity import ImplementationId
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.workers.group import Crew
from kernelmatch.core.workers.worker import Worker
from kernelmatch.measuring.backend_worker import Bench
from kernelmatch.measuring.thread_limit import limiting_variables
from kernelmatch.results.records import BackendRecord
from kernelmatch.workloads.plan import Plan, WorkloadPlan
from kernelmatch.workloads.planner import Planner, Prepared

_R = TypeVar("_R")
_P = ParamSpec("_P")

_PLANNER_TIMEOUT = 600.0
_MOST_RETAINED_BYTES = 256 << 20
"""A worker whose library keeps more of the GPU than this is replaced, which frees it."""


class PlannerStation:
    """A failure here is the operation's or the input's, not a case's, so it is a usage error."""

    def __init__(self, crew: Crew, selection: Selection) -> None:
        self._crew, self.selection = crew, selection
        self._worker: Worker[Planner] | None = None

    def call(
        self, method: Callable[Concatenate[Planner, _P], _R], *args: _P.args, **named: _P.kwargs
    ) -> _R:
        try:
            if self._worker is None or not self._worker.alive:
                self._worker = self._crew.spawn()
                self._worker.timeout = max(self.selection.timeout, _PLANNER_TIMEOUT)
                self._worker.build(Planner, self.selection)
            return self._worker.call(method, *args, **named)
        except WorkerError as error:
            raise KernelmatchError(str(error)) from None

    def plan(self) -> Plan:
        return self.call(Planner.plan)

    def prepare(self, workload: WorkloadPlan, pictures: bool = False) -> Prepared:
        """A preview can cost more than the check that it goes with, so only reports ask for one."""
        plan = replace(workload, pictured=pictures and workload.pictured)
        return self.call(Planner.prepare, plan, self._crew.new_folder())


class Station:
    """One backend's bench. After a failure, the next call starts a fresh worker."""

    def __init__(
        self,
        crew: Crew,
        selection: Selection,
        backend: str,
        environment: Mapping[str, str] | None = None,
        thorough: bool = True,
    ) -> None:
        """Not `thorough`: another station has proved this backend and screened this code."""
        self.backend, self.crew, self.record = backend, crew, BackendRecord(backend)
        self.absence: Failure | None = None
        self.selection, self._thorough = selection, thorough
        self._environment = {**(environment or {}), **limiting_variables(selection.threads)}
        self._worker: Worker[Bench] | None = None
        self.is_forgiving = False
        """Whether its worker outlives a kernel's exception, if the device is still sound."""
        self._screened: dict[tuple[ImplementationId, str, bool], Failure | None] = {}
        self.notes: list[str] = []
        """From screening."""

    @property
    def is_gpu(self) -> bool:
        return self.record.device is not None and self.record.device.is_gpu

    @property
    def worker_id(self) -> int | None:
        return self._worker.pid if self._worker and self._worker.alive else None

    def open(self) -> BackendRecord:
        """Start the backend and prove that it works. The record has the reason if it does not."""
        if self.record.device is None and self.absence is None:
            try:
                worker = self._start()
                if self._thorough:
                    self.record = worker.call(Bench.prove)
            except WorkerError as error:
                self.absence = absence = error.failure
                if absence.status != "unavailable":
                    why = backend_class(self.backend).explain(str(error))
                    self.absence = absence = Failure("absent", why.cause, fix=why.fix)
                self.record = BackendRecord(self.backend, reason=absence.cause, fix=absence.fix)
        return self.record

    def screen(
        self, name: ImplementationId, settings: Mapping[str, Any], is_brief: bool = False
    ) -> Failure | None:
        """Compile, and verify on the probes, once."""
        key, adopted = (name, repr(settings), is_brief), self.selection.adopted.get(name.operation)
        if adopted and (adopted.refusal(name) or not adopted.is_probed):
            self.open()
            return self.absence or adopted.refusal(name)
        if self.open().device and key not in self._screened:
            self._screened[key] = None
            try:
                if is_brief:
                    self.call(Bench.sift, name, settings)
                else:
                    self.notes += self.call(Bench.screen, name, settings, self._thorough)
            except WorkerError as error:
                self._screened[key] = error.failure
        return self.absence or self._screened[key]

    def is_automatic(self, name: ImplementationId, failure: Failure) -> bool:
        """Whether nobody wrote the code that failed."""
        name = failure.stage or name
        adopted = self.selection.adopted.get(name.operation)
        return adopted is not None and name in adopted.automatic

    def excused(self, name: ImplementationId, failure: Failure) -> Failure:
        name = failure.stage or name
        adopted = self.selection.adopted.get(name.operation)
        return adopted.excused(name.bare, failure) if adopted else failure

    def call(
        self, method: Callable[Concatenate[Bench, _P], _R], *args: _P.args, **named: _P.kwargs
    ) -> _R:
        """Raises WorkerError."""
        worker = self._worker if self._worker and self._worker.alive else self._start()
        worker.timeout = self.selection.timeout
        worker.recovery = Bench.require_sound if self.is_forgiving else None
        try:
            return worker.call(method, *args, **named)
        finally:
            if not self.is_gpu:
                # OpenMP's and TBB's threads spin after a call, on cores that the next worker needs.
                worker.pause()

    def twin(self) -> Station:
        """Another on the same device, which need not prove it again."""
        return Station(self.crew, self.selection, self.backend, self._environment, thorough=False)

    def cold(self) -> Station:
        """Its like, whose compilers find their caches empty."""
        environment = {**self._environment, **cold_caches(self.crew.new_folder)}
        return Station(self.crew, self.selection, self.backend, environment)

    def release(self) -> None:
        """Free the workload's memory."""
        if self._worker is not None and self._worker.alive:
            with suppress(WorkerError):  # The worker is then gone, and its memory with it.
                self.call(Bench.release)
                if self.call(Bench.retained_memory) > _MOST_RETAINED_BYTES:
                    self.stop()

    def stop(self) -> None:
        if self._worker is not None:
            self._worker.stop()

    def _start(self) -> Worker[Bench]:
        selection = self.selection
        self._worker = worker = self.crew.spawn(self._environment)
        # A short --timeout is meant for kernels, not for importing a library on a busy machine.
        worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
        worker.build(Bench, selection.sources, self.backend, selection.device)
        if self.record.device is None:
            self.record = worker.call(Bench.describe)
        worker.holds_gpu = self.is_gpu
        return worker


def require_device(stations: Collection[Station]) -> None:
    """A `--device` that matches nothing is a mistake, not a reason to run on the CPU alone."""
    if not any(each.record.device for each in stations if not BACKENDS[each.backend].is_host):
        for each in stations:
            if each.absence and each.absence.kind == "no_such_device":
                raise KernelmatchError(each.absence.reason)
