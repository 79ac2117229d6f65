"""A run in which each implementation that has a space first finds its best configuration."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.progress import Progress
from kernelmatch.core.scopes import KERNEL, RESIDENT, ROUNDTRIP, STAGED, sort_scopes
from kernelmatch.core.search_space import count_configurations
from kernelmatch.core.selection import Selection
from kernelmatch.core.text import join_names
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.measuring.recorder import Recorder
from kernelmatch.measuring.runner import Runner, execute
from kernelmatch.measuring.trial import Trial
from kernelmatch.measuring.tuning.compile_pool import CompilePool
from kernelmatch.measuring.tuning.search import Search
from kernelmatch.results.records import ImplementationRecord, RunRecord, SearchRecord
from kernelmatch.workloads.plan import OperationPlan, Plan
from kernelmatch.workloads.planner import PreparedWorkload


def tune(
    selection: Selection, out: Path | None = None, progress: Progress | None = None
) -> RunRecord:
    """As `execute`, within `selection.budget`."""
    return execute(selection, "run", out, progress, Tuner)


def tunable_part(plan: Plan) -> Plan:
    """Without the operations in which there is nothing to search."""
    kept = [each for each in plan.operations if any(i.space for i in each.implementations)]
    names = list(dict.fromkeys(e.record.name for e in plan.operations if e not in kept))
    if chains := [name for name in names if "+" in name]:
        raise KernelmatchError(
            f"a chain has no configurations of its own; tune its stages with `kernelmatch tune "
            f"{chains[0].replace('+', ' ')} --out RUN.json`, then run it with --from RUN.json"
        )
    if not names:
        return plan
    why = f"no selected implementation of {join_names(names)} declares tune="
    if not kept:
        raise KernelmatchError(
            f"there is nothing to tune: {why}; give one the values to try, as "
            '@km.implementation(..., tune={"group": [256, 64]})'
        )
    notes = (*plan.notes, f"left out, since {why}")
    return replace(plan, operations=tuple(kept), notes=notes)


class Tuner(Runner):
    def __init__(
        self, crew: WorkerGroup, selection: Selection, recorder: Recorder, progress: Progress
    ) -> None:
        super().__init__(crew, selection, recorder, progress)
        self._scouts = CompilePool()
        self._first_workloads: list[PreparedWorkload] = []
        self._seconds_left = selection.budget or math.inf

    @property
    def _is_tuned(self) -> bool:
        return True

    def _make_plan(self) -> Plan:
        return tunable_part(super()._make_plan())

    def _open(self) -> None:
        """With the first search's scouts and data, which take as long again."""
        if not self._plan.operations:
            return
        plan = self._plan.operations[0]
        first = self._searched(plan)[0]
        station = self._stations[first.backend]
        tasks: list[Callable[[], Any]] = [
            partial(super()._prepare, plan),
            partial(self._scouts.start, station, count_configurations(first.space), 0),
            super()._open,
        ]
        self._first_workloads, stations, _ = self._crew.run_concurrently(tasks)
        if station.open_failure and stations[1:]:  # They have left it no room on the card.
            self._scouts.stop()
            self._stations[first.backend] = BackendClient(
                self._crew, self._selection, first.backend
            )
            super()._open()

    def _prepare(self, plan: OperationPlan) -> list[PreparedWorkload]:
        ready, self._first_workloads = self._first_workloads, []
        return ready or super()._prepare(plan)

    def _get_ready(self, station: BackendClient, plan: OperationPlan) -> None:
        fixed = tuple(each for each in plan.implementations if not each.space)
        super()._get_ready(station, replace(plan, implementations=fixed))

    def _scopes_at(self, size: str, sizes: list[str]) -> list[str]:
        """`apply --from` chooses by the round trip."""
        return sort_scopes([KERNEL, ROUNDTRIP, *(self._selection.scopes or (RESIDENT, STAGED))])

    def _trial_of(self, implementation: ImplementationRecord, workload: PreparedWorkload) -> Trial:
        station = self._stations[implementation.backend]
        if not implementation.space or station.open_failure:
            return super()._trial_of(implementation, workload)
        size, searches = count_configurations(implementation.space), self._run.searches
        title = f"{implementation.id} {workload.record.id.data_label} {workload.record.size}"
        self._progress.start_phase(f"{title}: searching {size} configurations")
        began, share = time.monotonic(), self._seconds_left / self._searches_left()
        searches.append(SearchRecord(implementation.id, workload.record.id))
        stations = self._scouts.start(station, size, workload.record.nbytes)
        self._scouts.prove_clocks()
        record = partial(self._record_tried, title, size, set())
        search = Search(implementation, workload, stations, record)
        search.explore(began + share)
        self._seconds_left -= time.monotonic() - began
        self._scouts.release()
        winner = search.conclude()
        if timing := winner.timings_in([KERNEL]).get(KERNEL):
            searches[-1] = replace(
                searches[-1], best=winner.implementation.configuration, timing=timing
            )
        self._record([winner], [KERNEL])
        if len(self._stations) > 1:
            station.release_workload()  # The next backend may need the room.
        for note in station.notes:
            self._note(note)
        return winner

    def _searched(self, plan: OperationPlan) -> list[ImplementationRecord]:
        return [
            i
            for i in plan.implementations
            if i.space and not self._stations[i.backend].open_failure
        ]

    def _searches_left(self) -> int:
        total = sum(len(p.workloads) * len(self._searched(p)) for p in self._plan.operations)
        return total - len(self._run.searches)

    def _record_tried(self, title: str, size: int, seen: set[str], trials: Sequence[Trial]) -> None:
        for trial in trials:
            self._recorder.add_case(trial, [KERNEL], passed_over=True)
        self._recorder.save()
        seen.update(each.implementation.configuration for each in trials)
        self._progress.count_items(len(seen), size, f"configurations of {title}")
