"""Starting planners and benches, and replacing a bench whose worker has been lost."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from kernelmatch.backends import backend_class, cold_cache_environment
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import Worker
from kernelmatch.measuring.backend_worker import BackendWorker
from kernelmatch.measuring.thread_limit import thread_limit_variables
from kernelmatch.results.records import BackendRecord
from kernelmatch.workloads.plan import Plan, WorkloadPlan
from kernelmatch.workloads.planner import Planner, PreparedWorkload

_R = TypeVar("_R")
_P = ParamSpec("_P")

_PLANNER_TIMEOUT = 600.0
_MOST_RETAINED_BYTES = 256 << 20
"""A worker whose library keeps more of the GPU than this is replaced, which frees it."""


class PlannerClient:
    """A failure here is the operation's or the input's, not a case's, so it is a usage error."""

    def __init__(self, crew: WorkerGroup, selection: Selection) -> None:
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

    def prepare(self, workload: WorkloadPlan, with_previews: bool = False) -> PreparedWorkload:
        """A preview can cost more than the check that it goes with, so only reports ask for one."""
        plan = replace(workload, has_pictures=with_previews and workload.has_pictures)
        return self.call(Planner.prepare, plan, self._crew.new_folder())


class BackendClient:
    """One backend's bench. After a failure, the next call starts a fresh worker."""

    def __init__(
        self,
        crew: WorkerGroup,
        selection: Selection,
        backend: str,
        environment: Mapping[str, str] | None = None,
        thorough: bool = True,
    ) -> None:
        """Not `thorough`: another station has proved this backend and screened this code."""
        self.backend, self.workers, self.record = backend, crew, BackendRecord(backend)
        self.open_failure: Failure | None = None
        self.selection, self._thorough = selection, thorough
        self._environment = {**(environment or {}), **thread_limit_variables(selection.threads)}
        self._worker: Worker[BackendWorker] | None = None
        self.keeps_worker_after_error = False
        """Whether its worker outlives a kernel's exception, if the device is still sound."""
        self._screened: dict[tuple[ImplementationId, str, bool], Failure | None] = {}
        self.notes: list[str] = []
        """From screening."""

    @property
    def is_gpu(self) -> bool:
        return self.record.device is not None and self.record.device.is_gpu

    @property
    def worker_pid(self) -> int | None:
        return self._worker.pid if self._worker and self._worker.alive else None

    def open(self) -> BackendRecord:
        """Start the backend and prove that it works. The record has the reason if it does not."""
        if self.record.device is None and self.open_failure is None:
            try:
                worker = self._start()
                if self._thorough:
                    self.record = worker.call(BackendWorker.run_test_kernel)
            except WorkerError as error:
                self.open_failure = absence = error.failure
                if absence.status != "unavailable":
                    why = backend_class(self.backend).diagnosis.explain_error(str(error))
                    self.open_failure = absence = Failure("absent", why.cause, fix=why.fix)
                self.record = BackendRecord(self.backend, reason=absence.cause, fix=absence.fix)
        return self.record

    def verify_probes(
        self, name: ImplementationId, settings: Mapping[str, Any], is_brief: bool = False
    ) -> Failure | None:
        """Compile, and verify on the probes, once."""
        key, adopted = (
            (name, repr(settings), is_brief),
            self.selection.wrapped_functions.get(name.operation),
        )
        if adopted and (adopted.known_refusal(name) or not adopted.has_probes):
            self.open()
            return self.open_failure or adopted.known_refusal(name)
        if self.open().device and key not in self._screened:
            self._screened[key] = None
            try:
                if is_brief:
                    self.call(BackendWorker.verify_probes_briefly, name, settings)
                else:
                    self.notes += self.call(
                        BackendWorker.verify_probes, name, settings, self._thorough
                    )
            except WorkerError as error:
                self._screened[key] = error.failure
        return self.open_failure or self._screened[key]

    def is_automatic(self, name: ImplementationId, failure: Failure) -> bool:
        """Whether nobody wrote the code that failed."""
        name = failure.stage or name
        adopted = self.selection.wrapped_functions.get(name.operation)
        return adopted is not None and name in adopted.automatic

    def excuse_if_automatic(self, name: ImplementationId, failure: Failure) -> Failure:
        name = failure.stage or name
        adopted = self.selection.wrapped_functions.get(name.operation)
        return (
            adopted.excuse_if_automatic(name.without_configuration, failure) if adopted else failure
        )

    def call(
        self,
        method: Callable[Concatenate[BackendWorker, _P], _R],
        *args: _P.args,
        **named: _P.kwargs,
    ) -> _R:
        """Raises WorkerError."""
        worker = self._worker if self._worker and self._worker.alive else self._start()
        worker.timeout = self.selection.timeout
        worker.health_check = (
            BackendWorker.require_healthy_device if self.keeps_worker_after_error else None
        )
        try:
            return worker.call(method, *args, **named)
        finally:
            if not self.is_gpu:
                # OpenMP's and TBB's threads spin after a call, on cores that the next worker needs.
                worker.pause()

    def clone(self) -> BackendClient:
        """Another on the same device, which need not prove it again."""
        return BackendClient(
            self.workers, self.selection, self.backend, self._environment, thorough=False
        )

    def clone_with_cold_caches(self) -> BackendClient:
        """Its like, whose compilers find their caches empty."""
        environment = {**self._environment, **cold_cache_environment(self.workers.new_folder)}
        return BackendClient(self.workers, self.selection, self.backend, environment)

    def release_workload(self) -> None:
        """Free the workload's memory."""
        if self._worker is not None and self._worker.alive:
            with suppress(WorkerError):  # The worker is then gone, and its memory with it.
                self.call(BackendWorker.release_workload)
                if self.call(BackendWorker.retained_memory) > _MOST_RETAINED_BYTES:
                    self.stop()

    def stop(self) -> None:
        if self._worker is not None:
            self._worker.stop()

    def _start(self) -> Worker[BackendWorker]:
        selection = self.selection
        self._worker = worker = self.workers.spawn(self._environment)
        # A short --timeout is meant for kernels, not for importing a library on a busy machine.
        worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
        worker.build(BackendWorker, selection.sources, self.backend, selection.device)
        if self.record.device is None:
            self.record = worker.call(BackendWorker.describe)
        worker.holds_gpu = self.is_gpu
        return worker


def require_device(stations: Collection[BackendClient]) -> None:
    """A `--device` that matches nothing is a mistake, not a reason to run on the CPU alone."""
    if not any(each.record.device for each in stations if not BACKENDS[each.backend].is_host):
        for each in stations:
            if each.open_failure and each.open_failure.kind == "no_such_device":
                raise KernelmatchError(each.open_failure.reason)
