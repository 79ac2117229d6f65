"""Starting planners and benches, and replacing a bench whose worker has been lost."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

import psutil

from kernelmatch.backends.choice import NO_MATCH
from kernelmatch.backends.diagnosis import explain_failure
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.bench.bench import Bench
from kernelmatch.model.failure import WorkerError
from kernelmatch.model.names import HOST_BACKENDS
from kernelmatch.model.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.runs.records import BackendRecord
from kernelmatch.workers.crew import Crew
from kernelmatch.workers.worker import Worker
from kernelmatch.workloads.plan import OperationPlan, Plan
from kernelmatch.workloads.planner import Planner, Prepared

_R = TypeVar("_R")
_P = ParamSpec("_P")

_PLANNER_TIMEOUT = 600.0


class PlannerStation:
    """A failure here is the operation's or the input's, not a case's, so it is a usage error."""

    def __init__(self, crew: Crew, selection: Selection) -> None:
        self._crew = crew
        self._worker: Worker[Planner] = crew.spawn()
        self._worker.timeout = max(selection.timeout, _PLANNER_TIMEOUT)
        try:
            self._worker.build(Planner, selection)
        except WorkerError as error:
            raise KernelmatchError(str(error)) from None

    def call(
        self, method: Callable[Concatenate[Planner, _P], _R], *args: _P.args, **named: _P.kwargs
    ) -> _R:
        try:
            return self._worker.call(method, *args, **named)
        except WorkerError as error:
            raise KernelmatchError(str(error)) from None

    def plan(self) -> Plan:
        return self.call(Planner.plan)

    def prepare(self, operation: OperationPlan) -> list[Prepared]:
        return [
            self.call(Planner.prepare, workload, operation.settings, self._crew.new_folder())
            for workload in operation.workloads
        ]


class Station:
    """One backend's bench. After a failure, the next call starts a fresh worker."""

    def __init__(
        self,
        crew: Crew,
        selection: Selection,
        backend: str,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.backend = backend
        self._crew, self._selection, self._environment = crew, selection, environment
        self._worker: Worker[Bench] | None = None
        self._paused: psutil.Process | None = None

    @property
    def is_running(self) -> bool:
        return self._worker is not None and self._worker.alive

    def open(self) -> BackendRecord:
        """Start the backend and prove that it works. The record has the reason if it does not."""
        try:
            return self._start().call(Bench.prove)
        except WorkerError as error:
            cause, fix = error.failure.reason, error.failure.fix
            if error.failure.status != "unavailable":
                explained = explain_failure(self.backend, str(error))
                cause, fix = explained.cause, explained.fix
            return BackendRecord(self.backend, reason=cause, fix=fix)

    def call(
        self, method: Callable[Concatenate[Bench, _P], _R], *args: _P.args, **named: _P.kwargs
    ) -> _R:
        """Raises WorkerError."""
        self._resume()
        worker = self._worker if self._worker and self._worker.alive else self._start()
        worker.timeout = self._selection.timeout
        return worker.call(method, *args, **named)

    def pause(self) -> None:
        """Freeze the worker until its next call, so that its idle threads cannot spin."""
        if self._worker is not None and self._worker.alive and self._paused is None:
            with suppress(psutil.NoSuchProcess):  # The next call will say how it died.
                self._paused = psutil.Process(self._worker.pid)
                self._paused.suspend()

    def stop(self) -> None:
        self._resume()
        if self._worker is not None:
            self._worker.stop()

    def _resume(self) -> None:
        paused, self._paused = self._paused, None
        if paused is not None:
            with suppress(psutil.NoSuchProcess):
                paused.resume()

    def _start(self) -> Worker[Bench]:
        selection = self._selection
        self._worker = worker = self._crew.spawn(self._environment)
        # A short --timeout is meant for kernels, not for importing a library on a busy machine.
        worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
        worker.build(Bench, selection.sources, self.backend, selection.device)
        return worker


def without_pictures(plan: OperationPlan) -> OperationPlan:
    """For work that makes no report: a preview can cost more than the check that it goes with."""
    return replace(plan, workloads=tuple(replace(each, pictured=False) for each in plan.workloads))


def require_device(records: list[BackendRecord]) -> None:
    """A `--device` that matches nothing is a mistake, not a reason to run on the CPU alone."""
    refusals = [each for each in records if NO_MATCH in each.reason]
    if refusals and not any(each.device for each in records if each.name not in HOST_BACKENDS):
        raise KernelmatchError(f"{refusals[0].reason}; {refusals[0].fix}")
