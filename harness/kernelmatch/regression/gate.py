"""Running the old and the new code on this machine now, on the same inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.identity import ImplementationId
from kernelmatch.core.machine import core_count
from kernelmatch.core.progress import Progress
from kernelmatch.core.scopes import KERNEL, RESIDENT, in_order
from kernelmatch.core.selection import Selection
from kernelmatch.core.workers.group import Crew
from kernelmatch.measuring.clients import PlannerStation, Station, require_device
from kernelmatch.measuring.function_plugins import adopt
from kernelmatch.measuring.trial import Trial
from kernelmatch.regression.defaults import old_workloads
from kernelmatch.regression.duel import Duel
from kernelmatch.regression.findings import Comparison
from kernelmatch.regression.inventory import Inventory, count, take_inventory
from kernelmatch.regression.missing import missing_cases
from kernelmatch.regression.rule import LEAST_PAIRS
from kernelmatch.regression.thresholds import Thresholds
from kernelmatch.regression.unswapped import report_unswapped
from kernelmatch.regression.versions import Version, find_versions
from kernelmatch.results.records import BackendRecord
from kernelmatch.workloads.plan import OperationPlan, Plan
from kernelmatch.workloads.planner import Prepared

DEFAULT_SCOPES = (KERNEL, RESIDENT)
"""The other scopes add copies to these, which an implementation does not control."""

Pair = tuple[Station, Station]


def run_gate(
    selection: Selection,
    base: str,
    thresholds: Thresholds,
    progress: Progress | None = None,
    unchanged: Collection[str] = (),
) -> Comparison:
    with Crew() as crew:
        old, new = find_versions(selection, base, crew.new_folder())
        new, old = crew.side_by_side(partial(_adopted, crew, each) for each in (new, old))
        result = _Gate(crew, old, new, thresholds, progress or Progress()).run()
        assert old.work_tree is not None
        report_unswapped(old.work_tree, unchanged, result)
        return result


def _adopted(crew: Crew, version: Version) -> Version:
    """Each side has its own version of a function, and so its own routes and ports."""
    try:
        selection = adopt(crew, version.selection, environment=version.environment)
    except KernelmatchError as error:
        if version.work_tree is None:
            raise
        raise KernelmatchError(f"nothing can be compared with {version.label}: {error}") from None
    return replace(version, selection=selection)


class _Gate:
    def __init__(
        self, crew: Crew, old: Version, new: Version, thresholds: Thresholds, progress: Progress
    ) -> None:
        self._crew, self._old, self._new = crew, old, new
        self._thresholds, self._progress, self._selection = thresholds, progress, new.selection
        self._scopes = in_order(new.selection.scopes or DEFAULT_SCOPES)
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
        if threads := self._selection.threads:
            self._result.notes.append(f"both sides ran with --threads {threads}")
        self._result.notes += [
            f"pyproject.toml has a threshold for {name}, but no such operation is loaded"
            for name in self._thresholds.operations
            if name not in now.operations
        ]
        # The cases of a plug-in that one side cannot load would look added or removed, and pass.
        for name in sorted(then.broken.keys() ^ now.broken.keys()):
            side, inventory = (self._old, then) if name in then.broken else (self._new, now)
            raise KernelmatchError(
                f"nothing can be compared until installed plug-in {name} loads in {side.label}: "
                f"{inventory.broken[name]}"
            )
        chosen = self._choose(plan, then, now)
        for operation, names in chosen:
            self._judge_operation(planner, operation, names, then, now)
        self._result.findings += missing_cases(self._old, then, self._new, now, plan)
        for name, record in self._backends.items():
            self._result.notes += record.notes
            if name in self._selection.backends and record.device is None:
                self._result.error = f"--backend {name} could not run: {record.reason}"
        self._result.notes = list(dict.fromkeys(self._result.notes))
        return self._result

    def _plan(self) -> tuple[PlannerStation, Plan, Inventory]:
        planner = PlannerStation(self._crew, self._selection)
        now = planner.call(count, self._selection, self._new.entry_points)
        return planner, planner.plan(), now

    def _choose(
        self, plan: Plan, then: Inventory, now: Inventory
    ) -> list[tuple[OperationPlan, list[ImplementationId]]]:
        """Leave out installed code that both sides share, unless it was asked for by name."""
        shared = (then.names - then.own) & (now.names - now.own)
        if self._selection.implementations:
            shared = frozenset()
        names = [[each.id for each in part.implementations] for part in plan.operations]
        if left_out := sum(name in shared for its_names in names for name in its_names):
            self._result.notes.append(
                f"left out built-in implementations that both sides share: {left_out}"
            )
        kept = [[name for name in its_names if name not in shared] for its_names in names]
        return [each for each in zip(plan.operations, kept, strict=True) if each[1]]

    def _judge_operation(
        self,
        planner: PlannerStation,
        plan: OperationPlan,
        names: list[ImplementationId],
        then: Inventory,
        now: Inventory,
    ) -> None:
        operation = plan.record.name
        # Today's generators make the inputs for both sides, so a change in them cancels out.
        workloads = [planner.prepare(each) for each in plan.workloads]
        self._result.notes += [f"{operation}: {c}" for w in workloads for c in w.record.cautions]
        limits = {scope: self._thresholds.of(operation, scope) for scope in self._scopes}
        older = old_workloads(self._crew, self._old, now, workloads)
        self._result.notes += [old.note for old in older if old.note]
        both = list(zip(older, workloads, strict=True))
        for_old = {new.folder: old.prepared for old, new in both}
        duels = [
            Duel(name, new, limits, name in then.names, old.mismatch)
            for old, new in both
            for name in names
        ]
        used = 0
        while waiting := [each for each in duels if each.is_open]:
            rounds = self._start_pairs(waiting, for_old, thorough=not used)
            for pairs in rounds:
                if waiting := [each for each in waiting if each.is_open]:
                    used += 1
                    self._progress.announce(f"{operation}: pair {used}, cases: {len(waiting)}")
                    self._advance(waiting, for_old, pairs)
            sides = [side for pairs in rounds for pair in pairs.values() for side in pair]
            self._crew.side_by_side(side.stop for side in sides)
        self._result.findings += [finding for each in duels for finding in each.findings]
        for workload in (*workloads, *for_old.values()):
            workload.discard()

    def _start_pairs(
        self, waiting: list[Duel], for_old: Mapping[Path, Prepared], thorough: bool
    ) -> list[dict[str, Pair]]:
        """A fresh pair for each backend, for as many rounds as the cores can start at once."""
        backends = list(dict.fromkeys(each.name.backend for each in waiting))
        cores = self._selection.threads or core_count()
        ahead = min(2 * LEAST_PAIRS, max(1, cores // (2 * len(backends))))

        def station(version: Version, backend: str) -> Station:
            return Station(self._crew, version.selection, backend, version.environment, thorough)

        def screen(side: Station, is_new: bool) -> None:
            for each in waiting:
                if each.name.backend == side.backend and (is_new or each.has_old):
                    workload = each.workload if is_new else for_old[each.workload.folder]
                    side.screen(each.name, workload.settings)

        rounds = [
            {name: (station(self._old, name), station(self._new, name)) for name in backends}
            for _ in range(ahead)
        ]
        pairs = [pair for each in rounds for pair in each.values()]
        self._crew.side_by_side(partial(screen, s, s is pair[1]) for pair in pairs for s in pair)
        if thorough:
            self._backends |= {name: new.record for name, (_, new) in rounds[0].items()}
            self._result.notes += [note for _, new in rounds[0].values() for note in new.notes]
            require_device([new for _, new in rounds[0].values()])
        return rounds

    def _advance(
        self, waiting: list[Duel], for_old: Mapping[Path, Prepared], pairs: dict[str, Pair]
    ) -> None:
        for (_, backend), duels in groupby(waiting, lambda d: (d.workload.folder, d.name.backend)):
            old, new = pairs[backend]
            for duel in duels:
                duel.advance(
                    Trial(old, duel.name, for_old[duel.workload.folder]),
                    Trial(new, duel.name, duel.workload),
                )
            for side in pairs[backend]:
                side.release()
