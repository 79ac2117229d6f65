"""The command's side of the planner's worker process, and of each backend's."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from kernelmatch.backends import backend_class, cold_cache_environment
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.time_limit import TimeLimit
from kernelmatch.core.workers.worker import Worker
from kernelmatch.measuring.backend_worker import BackendWorker
from kernelmatch.measuring.thread_limit import thread_limit_variables
from kernelmatch.results.records import BackendRecord
from kernelmatch.workloads.plan import Plan, WorkloadPlan
from kernelmatch.workloads.planner import Planner, PreparedWorkload

_R = TypeVar("_R")
_P = ParamSpec("_P")

_PLANNER_TIMEOUT = 600.0
_MAX_RETAINED_BYTES = 256 << 20
"""A worker whose library keeps more GPU memory than this is replaced, which frees the memory."""


class PlannerClient:
    """Calls a `Planner` in a worker process.

    A failure there is the fault of an operation or an input, and so is raised as a usage error.
    """

    def __init__(self, workers: WorkerGroup, selection: Selection) -> None:
        """The process starts now. Until the first call, `selection` may still be replaced."""
        self._workers, self.selection = workers, selection
        self._worker: Worker[Planner] = workers.spawn(imports=[Planner.__module__])
        self._is_built = False

    def call(
        self, method: Callable[Concatenate[Planner, _P], _R], *args: _P.args, **kwargs: _P.kwargs
    ) -> _R:
        try:
            if not self._worker.alive:
                self._worker, self._is_built = self._workers.spawn(), False
            if not self._is_built:
                self._worker.timeout = max(self.selection.timeout, _PLANNER_TIMEOUT)
                self._worker.build(Planner, self.selection)
                self._is_built = True
            return self._worker.call(method, *args, **kwargs)
        except WorkerError as error:
            raise KernelmatchError(str(error)) from None

    def plan(self) -> Plan:
        return self.call(Planner.plan, self._workers.new_folder())

    def prepare(self, workload: WorkloadPlan, with_previews: bool = False) -> PreparedWorkload:
        """Store a workload's inputs and reference. Previews can cost more than verifying does."""
        plan = replace(workload, has_pictures=with_previews and workload.has_pictures)
        return self.call(Planner.prepare, plan, self._workers.new_folder())

    def stop(self) -> None:
        self._worker.stop()


class BackendClient:
    """Calls one backend's `BackendWorker`. After a failure, the next call starts a fresh worker.

    If another client has already tested this backend and verified this code, `thorough=False`
    skips the test kernel and all but one of the probes.
    """

    def __init__(
        self,
        workers: WorkerGroup,
        selection: Selection,
        backend: str,
        environment: Mapping[str, str] | None = None,
        thorough: bool = True,
    ) -> None:
        self.workers, self.selection, self.backend = workers, selection, backend
        self.record = BackendRecord(backend)
        self.open_failure: Failure | None = None
        self.keeps_worker_after_error = False
        """Whether the worker survives a kernel's exception, if the device still works."""
        self.uses_code_cache = True
        """Whether code that was generated from a plain function is compiled once for all runs."""
        self.notes: list[str] = []
        """The notes that verifying on the probes has produced."""
        self._thorough = thorough
        self._environment = {**(environment or {}), **thread_limit_variables(selection.threads)}
        self._worker: Worker[BackendWorker] | None = None
        self._has_plugins = self._is_open = False
        self._time_limit: TimeLimit | None = None
        self._start_lock = threading.RLock()
        self._probe_failures: dict[tuple[ImplementationId, str, bool], Failure | None] = {}
        self._ruled_out: dict[tuple[ImplementationId, str], Failure] = {}

    @property
    def is_gpu(self) -> bool:
        return self.record.device is not None and self.record.device.is_gpu

    @property
    def worker_pid(self) -> int | None:
        return self._worker.pid if self._worker and self._worker.alive else None

    def start(self) -> None:
        """Do the part of `open` that needs no plug-ins, so `selection` may still be replaced."""
        with self._start_lock, self._recording_open_failure():
            if self.record.device is None and self.open_failure is None:
                worker = self._start_worker()
                if self._thorough:
                    self.record = worker.call(BackendWorker.run_test_kernel)

    def open(self) -> BackendRecord:
        """Start the backend and run a test kernel. If that fails, the record gives the reason."""
        with self._start_lock:
            self.start()
            if not self._is_open and self.worker_pid:
                with self._recording_open_failure():
                    self._ready_worker()
            self._is_open = True
        return self.record

    @contextmanager
    def _recording_open_failure(self) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            failure = error.failure
            if failure.status != "unavailable":
                diagnosis = backend_class(self.backend).diagnosis.explain_error(str(error))
                failure = Failure("absent", diagnosis.cause, fix=diagnosis.fix)
            self.open_failure = failure
            self.record = BackendRecord(self.backend, reason=failure.cause, fix=failure.fix)

    def verify_probes(
        self,
        implementation: ImplementationId,
        settings: Mapping[str, Any],
        is_brief: bool = False,
        stored: Path | None = None,
    ) -> Failure | None:
        """Compile, verify on the probes, and return the failure, if any. The result is cached."""
        self.open()
        if failure := self._ruled_out.get((implementation, repr(settings))):
            return self.open_failure or failure
        function = self.selection.wrapped_functions.get(implementation.operation)
        if function and (function.known_refusal(implementation) or not function.has_probes):
            return self.open_failure or function.known_refusal(implementation)
        key = implementation, repr(settings), is_brief
        if self.record.device and key not in self._probe_failures:
            self._probe_failures[key] = None
            try:
                if is_brief:
                    self.call(BackendWorker.verify_probes_briefly, implementation, settings)
                else:
                    args = implementation, settings, self._thorough, stored
                    self.notes.extend(self.call(BackendWorker.verify_probes, *args))
            except WorkerError as error:
                self._probe_failures[key] = error.failure
        return self.open_failure or self._probe_failures[key]

    def rule_out(
        self, implementation: ImplementationId, settings: Mapping[str, Any], failure: Failure
    ) -> None:
        """Have `verify_probes` return this failure without compiling anything."""
        self._ruled_out[implementation, repr(settings)] = failure

    def verify_probes_apart(
        self,
        implementation: ImplementationId,
        settings: Mapping[str, Any],
        stored: Path | None,
        limit: TimeLimit | None,
    ) -> None:
        """Do what `verify_probes` does in another worker, whose code the cache then passes on."""
        other = BackendClient(self.workers, self.selection, self.backend, self._environment)
        other.open()
        with other.limited(limit):
            other.verify_probes(implementation, settings, stored=stored)
        other.stop()
        self._probe_failures.update(other._probe_failures)
        self.notes.extend(other.notes)

    def is_automatic(self, implementation: ImplementationId, failure: Failure) -> bool:
        """Return whether the code that failed was generated from a plain function."""
        failed = failure.stage or implementation
        function = self.selection.wrapped_functions.get(failed.operation)
        return function is not None and failed in function.automatic

    def excuse_if_automatic(self, implementation: ImplementationId, failure: Failure) -> Failure:
        """Return the failure to record. One in generated code is not the user's fault."""
        failed = failure.stage or implementation
        if function := self.selection.wrapped_functions.get(failed.operation):
            return function.excuse_if_automatic(failed.without_configuration, failure)
        return failure

    def call(
        self,
        method: Callable[Concatenate[BackendWorker, _P], _R],
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> _R:
        """Call `method` in the worker. Raise WorkerError if it fails, crashes or times out."""
        worker = self._ready_worker()
        worker.timeout, worker.time_limit = self.selection.timeout, self._time_limit
        worker.health_check = (
            BackendWorker.require_healthy_device if self.keeps_worker_after_error else None
        )
        try:
            return worker.call(method, *args, **kwargs)
        finally:
            if not self.is_gpu:
                # OpenMP's and TBB's threads spin after a call, on cores that the next worker needs.
                worker.pause()

    @contextmanager
    def limited(self, limit: TimeLimit | None) -> Iterator[None]:
        """Cut short any call in the block that outlasts the limit. Starting a worker is extra."""
        self._time_limit = limit
        try:
            yield
        finally:
            self._time_limit = None

    def clone(self) -> BackendClient:
        """Return a client with a worker of its own, which does not test the device again."""
        return BackendClient(
            self.workers, self.selection, self.backend, self._environment, thorough=False
        )

    def clone_with_cold_caches(self) -> BackendClient:
        """Return a client whose worker's compilers find their disk caches empty."""
        environment = {**self._environment, **cold_cache_environment(self.workers.new_folder)}
        client = BackendClient(self.workers, self.selection, self.backend, environment)
        client.uses_code_cache = False
        return client

    def release_workload(self) -> None:
        """Free the workload's memory, by stopping the worker if its library will not."""
        if self._worker is not None and self._worker.alive:
            with suppress(WorkerError):  # The worker is then gone, and its memory with it.
                self.call(BackendWorker.release_workload)
                if self.call(BackendWorker.retained_memory) > _MAX_RETAINED_BYTES:
                    self.stop()

    def stop(self) -> None:
        if self._worker is not None:
            self._worker.stop()

    def _ready_worker(self) -> Worker[BackendWorker]:
        worker = self._worker if self._worker and self._worker.alive else self._start_worker()
        if not self._has_plugins:
            functions = self.selection.wrapped_functions.values() if self.uses_code_cache else ()
            generated = {name for function in functions for name in function.automatic}
            folder = self.workers.new_folder()
            worker.call(BackendWorker.load_plugins, self.selection.sources, generated, folder)
            self._has_plugins = True
        return worker

    def _start_worker(self) -> Worker[BackendWorker]:
        selection = self.selection
        self._worker = worker = self.workers.spawn(
            self._environment, imports=[BackendWorker.__module__]
        )
        self._has_plugins = False
        # A short --timeout is meant for kernels, not for importing a library on a busy machine.
        worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
        worker.build(BackendWorker, self.backend, selection.device)
        if self.record.device is None:
            self.record = worker.call(BackendWorker.describe)
        worker.holds_gpu = self.is_gpu
        return worker


def require_device(clients: Collection[BackendClient]) -> None:
    """Raise if `--device` matched nothing, which is no reason to run on the CPU alone."""
    if any(client.record.device for client in clients if not BACKENDS[client.backend].is_host):
        return
    for client in clients:
        if client.open_failure and client.open_failure.kind == "no_such_device":
            raise KernelmatchError(client.open_failure.reason)
