"""Running the old and the new code on this machine now, on the same inputs."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from functools import partial
from typing import Any

from kernelmatch.base.machine import core_count
from kernelmatch.base.progress import Progress
from kernelmatch.lifecycle.stations import PlannerStation, require_device, without_pictures
from kernelmatch.model.names import SCOPES
from kernelmatch.model.selection import Selection
from kernelmatch.regression.duel import Contest
from kernelmatch.regression.findings import Comparison, Finding
from kernelmatch.regression.inventory import Inventory, count, is_selected, take_inventory
from kernelmatch.regression.pairs import Side
from kernelmatch.regression.rule import LEAST_PAIRS
from kernelmatch.regression.thresholds import Thresholds
from kernelmatch.regression.versions import Version, find_versions
from kernelmatch.runs.records import BackendRecord
from kernelmatch.workers.crew import Crew
from kernelmatch.workloads.plan import OperationPlan, Plan

DEFAULT_SCOPES = ("kernel", "resident")
"""The other scopes add copies to these, which an implementation does not control."""

Pair = tuple[Side, Side]


def run_gate(
    selection: Selection, base: str, thresholds: Thresholds, progress: Progress | None = None
) -> Comparison:
    with Crew() as crew:
        old, new = find_versions(selection, base, crew.new_folder())
        return _Gate(crew, old, new, thresholds, progress or Progress()).run()


class _Gate:
    def __init__(
        self, crew: Crew, old: Version, new: Version, thresholds: Thresholds, progress: Progress
    ) -> None:
        self._crew, self._old, self._new = crew, old, new
        self._thresholds, self._progress, self._selection = thresholds, progress, new.selection
        self._scopes = [s for s in SCOPES if s in (new.selection.scopes or DEFAULT_SCOPES)]
        self._backends: dict[str, BackendRecord] = {}
        self._result = Comparison("gate", old.label, new.label, notes=list(old.notes))

    def run(self) -> Comparison:
        self._progress.announce(f"loading {self._old.label} and {self._new.label}")
        tasks: list[Callable[[], Any]] = [
            self._plan,
            partial(take_inventory, self._crew, self._old),
        ]
        (planner, plan, now), then = self._crew.side_by_side(tasks)
        self._result.notes += plan.notes
        self._result.notes += [
            f"pyproject.toml has a threshold for {name}, but no such operation is loaded"
            for name in self._thresholds.operations
            if name not in now.operations
        ]
        chosen = self._choose(plan, then, now)
        for operation, names in chosen:
            self._judge_operation(planner, operation, names, then)
        self._result.findings += [
            Finding(name, "", "", "removed")
            for name in sorted(then.names - now.names)
            if is_selected(name, self._selection)
        ]
        for name, record in self._backends.items():
            if name in self._selection.backends and record.device is None:
                self._result.error = f"--backend {name} could not run: {record.reason}"
        return self._result

    def _plan(self) -> tuple[PlannerStation, Plan, Inventory]:
        planner = PlannerStation(self._crew, self._selection)
        return planner, planner.plan(), planner.call(count, self._selection.sources)

    def _choose(
        self, plan: Plan, then: Inventory, now: Inventory
    ) -> list[tuple[OperationPlan, list[str]]]:
        """Leave out installed code that both sides share, unless it was asked for by name."""
        shared = (then.names - then.own) & (now.names - now.own)
        if self._selection.implementations:
            shared = frozenset()
        names = [[each.full_name for each in part.implementations] for part in plan.operations]
        if left_out := sum(name in shared for its_names in names for name in its_names):
            self._result.notes.append(
                f"left out built-in implementations that both sides share: {left_out}"
            )
        kept = [[name for name in its_names if name not in shared] for its_names in names]
        return [each for each in zip(plan.operations, kept, strict=True) if each[1]]

    def _judge_operation(
        self, planner: PlannerStation, plan: OperationPlan, names: list[str], then: Inventory
    ) -> None:
        operation = plan.record.name
        # Today's generators make the inputs for both sides, so a change in them cancels out.
        workloads = planner.prepare(without_pictures(plan))
        limits = {scope: self._thresholds.of(operation, scope) for scope in self._scopes}
        contests = [Contest(n, w, limits, n in then.names) for w in workloads for n in names]
        used = 0
        while waiting := [each for each in contests if each.is_open]:
            rounds = self._start_pairs(plan, waiting, thorough=not used)
            for pairs in rounds:
                if waiting := [each for each in waiting if each.is_open]:
                    used += 1
                    self._progress.announce(f"{operation}: pair {used}, cases: {len(waiting)}")
                    self._advance(waiting, pairs)
            sides = [side for pairs in rounds for pair in pairs.values() for side in pair]
            self._crew.side_by_side(side.stop for side in sides)
        self._result.findings += [finding for each in contests for finding in each.findings]
        for workload in workloads:
            shutil.rmtree(workload.folder, ignore_errors=True)

    def _start_pairs(
        self, plan: OperationPlan, waiting: list[Contest], thorough: bool
    ) -> list[dict[str, Pair]]:
        """A fresh pair for each backend, for as many rounds as the cores can start at once."""
        backends = list(dict.fromkeys(each.backend for each in waiting))
        ahead = min(2 * LEAST_PAIRS, max(1, core_count() // (2 * len(backends))))
        rounds = [{backend: self._pair(backend) for backend in backends} for _ in range(ahead)]
        tasks = []
        for backend, (old, new) in (item for pairs in rounds for item in pairs.items()):
            own = [each for each in waiting if each.backend == backend]
            for side, its in ((new, own), (old, [each for each in own if each.has_old])):
                if names := list(dict.fromkeys(each.name for each in its)):
                    tasks.append(partial(side.start, names, plan.settings, thorough))
        self._crew.side_by_side(tasks)
        self._backends |= {name: new.record for name, (_, new) in rounds[0].items() if new.record}
        require_device(list(self._backends.values()))
        for contest in waiting:
            device = self._backends[contest.backend].device
            contest.device = device.label if device else ""
        return rounds

    def _pair(self, backend: str) -> Pair:
        device = self._backends[backend].device if backend in self._backends else None
        is_gpu = device is not None and device.is_gpu
        old, new = (Side(self._crew, each, backend, is_gpu) for each in (self._old, self._new))
        return old, new

    def _advance(self, waiting: list[Contest], pairs: dict[str, Pair]) -> None:
        groups: dict[tuple[object, str], list[Contest]] = {}
        for contest in waiting:
            groups.setdefault((contest.workload.folder, contest.backend), []).append(contest)
        for (_, backend), contests in groups.items():
            for contest in contests:
                contest.advance(*pairs[backend])
            for side in pairs[backend]:
                side.release()
