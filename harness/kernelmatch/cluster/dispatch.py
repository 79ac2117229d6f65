"""Decides which Dask worker runs which share, and collects the results.

Each kind of device gets the whole selection, and the workers of one kind share it out.
"""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from kernelmatch.cluster import worker_tasks
from kernelmatch.cluster.connection import TIMEOUT_SECONDS, call_with_timeout, list_workers
from kernelmatch.cluster.job_bundle import JobBundle
from kernelmatch.cluster.remote_runner import Survey
from kernelmatch.cluster.result import ClusterResult
from kernelmatch.cluster.session_client import SessionClient
from kernelmatch.cluster.shares import ShareQueue
from kernelmatch.cluster.worker_run import WorkerRun
from kernelmatch.cluster.worker_tasks import POLL_SECONDS, WorkerLostError
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import PlanShare
from kernelmatch.core.machine import current_commit
from kernelmatch.core.progress import Progress
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.core.tracebacks import without_paths
from kernelmatch.core.units import format_bytes
from kernelmatch.results.merge import merge_runs
from kernelmatch.results.records import RunRecord
from kernelmatch.results.runfile import require_writable


@dataclass(eq=False)
class _DaskWorker:
    """What the client knows of one Dask worker."""

    name: str
    session: SessionClient
    run: WorkerRun
    survey: Survey | None = None
    share: PlanShare | None = None
    """The share that it is running."""
    has_failed_share: bool = False
    refusal: str = ""
    """Why it could not begin."""
    loss: str = ""
    """How it was lost, after it had begun."""


class ClusterDispatcher:
    """Runs one command on all of a cluster's workers."""

    def __init__(self, client: Any, folder: Path | None, progress: Progress) -> None:
        self._progress = progress
        self._task_ended = threading.Event()
        self._queues: dict[object, ShareQueue] = {}
        """The shares of each kind of worker."""
        self._workers: list[_DaskWorker] = []
        commit = current_commit()
        for name, address in list_workers(client).items():
            path = folder / f"{name}.json" if folder else None
            if path:
                require_writable(path)
            session = SessionClient(client, address, self._task_ended)
            self._workers.append(_DaskWorker(name, session, WorkerRun(name, path, commit)))

    def run(self, bundle: JobBundle) -> ClusterResult:
        try:
            self._send(bundle)
            self._survey()
            self._run_shares()
        finally:
            with suppress(TimeoutError):  # A silent scheduler must not hold up an interruption.
                call_with_timeout(self._close_sessions, TIMEOUT_SECONDS)
        return self._result()

    def _send(self, bundle: JobBundle) -> None:
        files = ""
        if bundle.files:
            files = (
                f", with {pluralise(len(bundle.files), 'file')} of {format_bytes(bundle.nbytes)},"
            )
        names = join_names([worker.name for worker in self._workers])
        self._progress.start_phase(f"sending the work{files} to {names}")
        self._run_on_all(worker_tasks.open_session)
        for chunk in bundle.chunks():
            if not self._run_on_all(worker_tasks.store_files, chunk=chunk):
                break

    def _survey(self) -> None:
        """Group the workers by kind, and give each kind a queue with all of the shares."""
        for worker, survey in self._run_on_all(worker_tasks.survey).items():
            worker.survey = survey
            queue = self._queues.setdefault(survey.kind, ShareQueue(survey.device, survey.shares))
            queue.worker_count += 1
        if self._queues:
            for worker in self._workers:
                status = worker.survey.device if worker.survey else f"left out: {worker.refusal}"
                self._progress.start_phase(f"{worker.name}: {status}")

    def _run_on_all(self, task: Callable[..., Any], **kwargs: Any) -> dict[_DaskWorker, Any]:
        """Return each worker's result. A worker on which the task fails takes no further part."""
        workers = [worker for worker in self._workers if not worker.refusal]
        for worker in workers:
            worker.session.submit(task, **kwargs)
        busy = workers
        while busy:
            finished = self._wait_for_any(busy)
            busy = [worker for worker in busy if worker not in finished]
        results = {}
        for worker in workers:
            try:
                results[worker] = worker.session.result()
            except KernelmatchError as error:
                worker.refusal = str(error)
            except WorkerLostError as error:
                worker.refusal = f"it was lost before it began ({error}); start it again"
        return results

    def _run_shares(self) -> None:
        while True:
            for worker in self._workers:
                if not (worker.refusal or worker.loss or worker.share):
                    self._start_next_share(worker)
            busy = [worker for worker in self._workers if worker.share]
            if not busy:
                return
            for worker in self._wait_for_any(busy):
                self._end_share(worker)

    def _start_next_share(self, worker: _DaskWorker) -> None:
        assert worker.survey is not None
        queue = self._queues[worker.survey.kind]
        worker.share = queue.take()
        if worker.share:
            worker.run.start_share()
            worker.session.submit(
                worker_tasks.run_share,
                share=worker.share,
                gpu_ids=worker.survey.gpu_ids,
                budget_fraction=queue.budget_fraction,
            )

    def _end_share(self, worker: _DaskWorker) -> None:
        assert worker.survey is not None and worker.share is not None
        queue, share = self._queues[worker.survey.kind], worker.share
        worker.share = None
        try:
            worker.session.result()
        except WorkerLostError as error:
            worker.loss = f"lost during {share} ({error})"
            self._show(worker, worker.loss)
            queue.mark_lost(share, str(error))
        except KernelmatchError as error:
            worker.has_failed_share = True
            queue.mark_failed(share, str(error))
        else:
            queue.mark_finished(share)
            self._show(worker, f"finished {share}")

    def _wait_for_any(self, busy: list[_DaskWorker]) -> list[_DaskWorker]:
        """Return those whose task is over, as soon as there is one. Show progress meanwhile."""
        finished: list[_DaskWorker] = []
        while not finished:
            self._task_ended.wait(POLL_SECONDS)
            self._task_ended.clear()
            for worker in busy:
                lines, is_over = _receive_updates(worker)
                for line in lines:
                    self._show(worker, line)
                if is_over:
                    finished.append(worker)
        return finished

    def _show(self, worker: _DaskWorker, line: str) -> None:
        line, queues = f"{worker.name}: {line}", self._queues.values()
        if total := sum(queue.share_count for queue in queues):
            self._progress.finish_case(sum(queue.ended_count for queue in queues), total, line)
        else:
            self._progress.start_phase(line)

    def _close_sessions(self) -> None:
        try:
            for worker in self._workers:
                if worker.share:  # It was interrupted, so save the last cases that it has sent.
                    _receive_updates(worker)
        finally:
            for worker in self._workers:
                worker.session.close()

    def _result(self) -> ClusterResult:
        missing = self._describe_missing()
        runs: dict[str, RunRecord] = {}
        runs_by_kind: dict[object, list[RunRecord]] = {kind: [] for kind in self._queues}
        for worker in self._workers:
            if worker.survey and (run := worker.run.record):
                run.complete = not (worker.has_failed_share or worker.loss)
                if worker.loss:
                    run.notes.append(f"this worker was {worker.loss}")
                run.notes += [f"missing: {without_paths(line)}" for line in missing]
                worker.run.save()
                runs[worker.name] = run
                runs_by_kind[worker.survey.kind].append(run)
        if not runs:
            raise KernelmatchError(
                self._usage_error() or "\n".join(["nothing could run", *missing])
            )
        idle = [worker.name for worker in self._workers if worker.survey and not worker.run.record]
        runs_by_device = [
            (self._queues[kind].device, reduce(merge_runs, own_runs))
            for kind, own_runs in runs_by_kind.items()
            if own_runs
        ]
        return ClusterResult(runs, missing, idle, runs_by_device)

    def _describe_missing(self) -> list[str]:
        refusals = [(worker.name, worker.refusal) for worker in self._workers if worker.refusal]
        lines = [
            f"everything on {join_names(names)}: {reason}"
            for reason, names in _group_by_reason(refusals).items()
        ]
        for queue in self._queues.values():
            for reason, shares in _group_by_reason(queue.missing.items()).items():
                lines.append(f"{join_names(shares, len(shares))} on {queue.device}: {reason}")
        return lines

    def _usage_error(self) -> str | None:
        """Return the reason if everything failed for the same one, as after a user's mistake."""
        reasons = {worker.refusal for worker in self._workers if worker.refusal}
        for queue in self._queues.values():
            reasons.update(queue.missing.values())
        if len(reasons) == 1 and not any(worker.loss for worker in self._workers):
            return reasons.pop()
        return None


def _receive_updates(worker: _DaskWorker) -> tuple[list[str], bool]:
    """Save the worker's new cases. Return its progress lines, and whether its task is over."""
    updates, is_over = worker.session.poll()
    for update in updates:
        if update.run_file and worker.survey:
            worker.run.update_share(update.run_file, worker.survey)
    return [line for update in updates for line in update.progress_lines], is_over


def _group_by_reason(pairs: Iterable[tuple[object, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for subject, reason in pairs:
        groups.setdefault(reason, []).append(str(subject))
    return groups
