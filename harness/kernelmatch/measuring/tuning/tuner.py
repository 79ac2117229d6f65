"""Carries out `tune`: a run in which each tunable implementation is searched before it is timed."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.progress import Progress
from kernelmatch.core.scopes import KERNEL, RESIDENT, ROUNDTRIP, STAGED, sort_scopes
from kernelmatch.core.search_space import count_configurations
from kernelmatch.core.selection import Selection
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.measuring.recorder import Recorder
from kernelmatch.measuring.runner import Runner, execute_run
from kernelmatch.measuring.trial import Trial
from kernelmatch.measuring.tuning.compile_pool import CompilePool
from kernelmatch.measuring.tuning.resuming import earlier_cases, load_interrupted
from kernelmatch.measuring.tuning.search import Search
from kernelmatch.results.records import ImplementationRecord, RunRecord, SearchRecord
from kernelmatch.workloads.plan import OperationPlan, Plan
from kernelmatch.workloads.planner import PreparedWorkload


def tune(
    selection: Selection, out: Path | None = None, progress: Progress | None = None
) -> RunRecord:
    """Search within `selection.budget`, then time the winners, and return the run."""
    return execute_run(selection, "run", out, progress, Tuner)


def tunable_part(plan: Plan) -> Plan:
    """Return the plan without the operations that have nothing to search. Raise if none is left."""
    tunable, left_out = [], []
    for operation in plan.operations:
        if any(implementation.space for implementation in operation.implementations):
            tunable.append(operation)
        elif operation.record.name not in left_out:
            left_out.append(operation.record.name)
    if chains := [name for name in left_out if STAGE_SEPARATOR in name]:
        stages = chains[0].replace(STAGE_SEPARATOR, " ")
        raise KernelmatchError(
            "a chain has no configurations of its own; tune its stages with "
            f"`kernelmatch tune {stages} --out RUN.json`, then run it with --from RUN.json"
        )
    if not left_out:
        return plan
    reason = f"no selected implementation of {join_names(left_out)} declares tune="
    if not tunable:
        raise KernelmatchError(
            f"there is nothing to tune: {reason}; give one the values to try, as "
            '@km.implementation(..., tune={"group": [256, 64]})'
        )
    notes = (*plan.notes, f"left out, since {reason}")
    return replace(plan, operations=tuple(tunable), notes=notes)


class Tuner(Runner):
    """A runner whose trial for a tunable implementation is the winner of a search."""

    def __init__(
        self, workers: WorkerGroup, selection: Selection, recorder: Recorder, progress: Progress
    ) -> None:
        super().__init__(workers, selection, recorder, progress)
        self._pool = CompilePool()
        self._first_workloads: list[PreparedWorkload] = []
        self._seconds_left = selection.budget or math.inf
        self._interrupted = load_interrupted(recorder.path)
        self._to_resume = self._searches_to_resume()
        recorder.keeps_old_file = bool(self._to_resume)

    @property
    def _is_tuned(self) -> bool:
        return True

    def _make_plan(self) -> Plan:
        return tunable_part(super()._make_plan())

    def run(self) -> None:
        if self._plan.operations:
            self._start_first_search()
        super().run()

    def _start_first_search(self) -> None:
        """Start its pool and prepare its data, while the backends open, which takes as long."""
        self._progress.start_phase("starting the libraries")
        plan = self._plan.operations[0]
        first = self._to_search(plan)[0]
        client = self._clients[first.backend]
        tasks: list[Callable[[], Any]] = [
            partial(super()._prepare_workloads, plan),
            partial(self._pool.start, client, count_configurations(first.space), 0),
            self._open_backends,
        ]
        self._first_workloads, pool_clients, _ = self._workers.run_concurrently(tasks)
        if client.open_failure and len(pool_clients) > 1:
            # Its clones have left it no room on the GPU, so it tries again without them.
            self._pool.stop()
            self._clients[first.backend] = BackendClient(
                self._workers, self._selection, first.backend
            )

    def _prepare_workloads(self, plan: OperationPlan) -> list[PreparedWorkload]:
        prepared, self._first_workloads = self._first_workloads, []
        return prepared or super()._prepare_workloads(plan)

    def _verify_probes(self, client: BackendClient, plan: OperationPlan) -> None:
        not_tunable = tuple(i for i in plan.implementations if not i.space)
        super()._verify_probes(client, replace(plan, implementations=not_tunable))

    def _scopes_at(self, size: str, sizes: list[str]) -> list[str]:
        # The round trip is always timed, because `apply --from` chooses by it.
        return sort_scopes([KERNEL, ROUNDTRIP, *(self._selection.scopes or (RESIDENT, STAGED))])

    def _make_trial(
        self, implementation: ImplementationRecord, workload: PreparedWorkload
    ) -> Trial:
        client = self._clients[implementation.backend]
        if not implementation.space or client.open_failure:
            return super()._make_trial(implementation, workload)
        self._wait_for_probes()
        winner = self._search(client, implementation, workload)
        self._record([winner], [KERNEL])
        if len(self._clients) > 1:
            client.release_workload()  # The next backend may need the room.
        self._add_notes(*client.notes)
        return winner

    def _search(
        self,
        client: BackendClient,
        implementation: ImplementationRecord,
        workload: PreparedWorkload,
    ) -> Trial:
        size = count_configurations(implementation.space)
        title = f"{implementation.id} {workload.record.id.data_label} {workload.record.size}"
        self._progress.start_phase(f"{title}: searching {size} configurations")
        tried: set[str] = set()

        def record(trials: Sequence[Trial]) -> None:
            for trial in trials:
                self._recorder.add_case(trial, [KERNEL], passed_over=True)
                tried.add(trial.implementation.configuration)
            self._recorder.save()
            self._progress.count_items(len(tried), size, f"configurations of {title}")

        start = time.monotonic()
        deadline = start + self._seconds_left / self._searches_left()
        searches = self._run.searches
        searches.append(SearchRecord(implementation.id, workload.record.id))
        clients = self._pool.start(client, size, workload.record.nbytes)
        self._pool.check_clocks()
        search = Search(implementation, workload, clients, record)
        was_finished = self._resume(search, searches[-1])
        search.explore(start if was_finished else deadline)
        self._seconds_left -= time.monotonic() - start
        self._pool.release_workload()
        winner = search.choose_winner()
        if timing := winner.timings_for([KERNEL]).get(KERNEL):
            best = winner.implementation.configuration
            searches[-1] = replace(searches[-1], best=best, timing=timing)
        return winner

    def _searches_to_resume(self) -> list[SearchRecord]:
        """Return the interrupted run's searches of the code and variants that this run has too."""
        if self._interrupted is None:
            return []
        hashes = {record.id: record.hash for record in self._interrupted.implementations}
        planned = {
            (record.id, workload.dataset, workload.variant)
            for plan in self._plan.operations
            for record in plan.implementations
            for workload in plan.workloads
            if hashes.get(record.id) == record.hash
        }
        return [
            search
            for search in self._interrupted.searches
            if (search.implementation, search.workload.dataset, search.workload.variant) in planned
        ]

    def _resume(self, search: Search, record: SearchRecord) -> bool:
        """Take over what the interrupted run tried, and return whether it finished this search."""
        if self._interrupted is None:
            return False
        key = record.implementation, record.workload
        same = [s for s in self._interrupted.searches if (s.implementation, s.workload) == key]
        # Searches come in the same order, so once one is new, no later one will be resumed.
        self._to_resume = [s for s in self._to_resume if s not in same] if same else []
        self._recorder.keeps_old_file = bool(self._to_resume)
        subject = f"the interrupted search of {record.implementation} at {record.workload.size}"
        if cases := earlier_cases(self._interrupted, self._run, record):
            self._add_notes(f"{subject} was resumed after {pluralise(len(cases), 'configuration')}")
            search.resume(cases)
        elif same:
            self._add_notes(f"{subject} was begun again: its code, device or inputs have changed")
        return bool(cases and same and same[0].best)

    def _to_search(self, plan: OperationPlan) -> list[ImplementationRecord]:
        return [implementation for implementation in self._available(plan) if implementation.space]

    def _searches_left(self) -> int:
        total = sum(
            len(plan.workloads) * len(self._to_search(plan)) for plan in self._plan.operations
        )
        return total - len(self._run.searches)
