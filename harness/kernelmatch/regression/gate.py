"""Running the old and the new code on this machine now, on the same inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.machine import core_count
from kernelmatch.core.progress import Progress
from kernelmatch.core.scopes import KERNEL, RESIDENT, sort_scopes
from kernelmatch.core.selection import Selection
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.measuring.clients import BackendClient, PlannerClient, require_device
from kernelmatch.measuring.function_plugins import wrap_functions
from kernelmatch.measuring.trial import Trial
from kernelmatch.regression.base_workloads import base_workloads
from kernelmatch.regression.case_comparison import CaseComparison
from kernelmatch.regression.decision import MIN_PAIRS
from kernelmatch.regression.findings import Comparison
from kernelmatch.regression.inventory import Inventory, build_inventory, take_inventory
from kernelmatch.regression.missing_cases import missing_cases
from kernelmatch.regression.shared_code import report_shared_code
from kernelmatch.regression.thresholds import Thresholds
from kernelmatch.regression.versions import CodeVersion, find_versions
from kernelmatch.results.records import BackendRecord
from kernelmatch.workloads.plan import OperationPlan, Plan
from kernelmatch.workloads.planner import PreparedWorkload

DEFAULT_SCOPES = (KERNEL, RESIDENT)
"""The other scopes add copies to these, which an implementation does not control."""

Pair = tuple[BackendClient, BackendClient]


def run_gate(
    selection: Selection,
    base: str,
    thresholds: Thresholds,
    progress: Progress | None = None,
    unchanged: Collection[str] = (),
) -> Comparison:
    with WorkerGroup() as crew:
        old, new = find_versions(selection, base, crew.new_folder())
        new, old = crew.run_concurrently(partial(_adopted, crew, each) for each in (new, old))
        result = _Gate(crew, old, new, thresholds, progress or Progress()).run()
        assert old.work_tree is not None
        report_shared_code(old.work_tree, unchanged, result)
        return result


def _adopted(crew: WorkerGroup, version: CodeVersion) -> CodeVersion:
    """Each side has its own version of a function, and so its own routes and ports."""
    try:
        selection = wrap_functions(crew, version.selection, environment=version.environment)
    except KernelmatchError as error:
        if version.work_tree is None:
            raise
        raise KernelmatchError(f"nothing can be compared with {version.label}: {error}") from None
    return replace(version, selection=selection)


class _Gate:
    def __init__(
        self,
        crew: WorkerGroup,
        old: CodeVersion,
        new: CodeVersion,
        thresholds: Thresholds,
        progress: Progress,
    ) -> None:
        self._crew, self._old, self._new = crew, old, new
        self._thresholds, self._progress, self._selection = thresholds, progress, new.selection
        self._scopes = sort_scopes(new.selection.scopes or DEFAULT_SCOPES)
        self._backends: dict[str, BackendRecord] = {}
        self._result = Comparison("gate", old.label, new.label, notes=list(old.notes))

    def run(self) -> Comparison:
        self._progress.start_phase(f"loading {self._old.label} and {self._new.label}")
        tasks: list[Callable[[], Any]] = [
            self._plan,
            partial(take_inventory, self._crew, self._old),
        ]
        (planner, plan, now), then = self._crew.run_concurrently(tasks)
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

    def _plan(self) -> tuple[PlannerClient, Plan, Inventory]:
        planner = PlannerClient(self._crew, self._selection)
        now = planner.call(build_inventory, self._selection, self._new.entry_points)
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
        planner: PlannerClient,
        plan: OperationPlan,
        names: list[ImplementationId],
        then: Inventory,
        now: Inventory,
    ) -> None:
        operation = plan.record.name
        # Today's generators make the inputs for both sides, so a change in them cancels out.
        workloads = [planner.prepare(each) for each in plan.workloads]
        self._result.notes += [f"{operation}: {c}" for w in workloads for c in w.record.cautions]
        limits = {scope: self._thresholds.percent_for(operation, scope) for scope in self._scopes}
        older = base_workloads(self._crew, self._old, now, workloads)
        self._result.notes += [old.note for old in older if old.note]
        both = list(zip(older, workloads, strict=True))
        for_old = {new.folder: old.prepared for old, new in both}
        duels = [
            CaseComparison(name, new, limits, name in then.names, old.mismatch)
            for old, new in both
            for name in names
        ]
        used = 0
        while waiting := [each for each in duels if each.is_undecided]:
            rounds = self._start_pairs(waiting, for_old, thorough=not used)
            for pairs in rounds:
                if waiting := [each for each in waiting if each.is_undecided]:
                    used += 1
                    self._progress.start_phase(f"{operation}: pair {used}, cases: {len(waiting)}")
                    self._advance(waiting, for_old, pairs)
            sides = [side for pairs in rounds for pair in pairs.values() for side in pair]
            self._crew.run_concurrently(side.stop for side in sides)
        self._result.findings += [finding for each in duels for finding in each.findings]
        for workload in (*workloads, *for_old.values()):
            workload.discard()

    def _start_pairs(
        self,
        waiting: list[CaseComparison],
        for_old: Mapping[Path, PreparedWorkload],
        thorough: bool,
    ) -> list[dict[str, Pair]]:
        """A fresh pair for each backend, for as many rounds as the cores can start at once."""
        backends = list(dict.fromkeys(each.name.backend for each in waiting))
        cores = self._selection.threads or core_count()
        ahead = min(2 * MIN_PAIRS, max(1, cores // (2 * len(backends))))

        def station(version: CodeVersion, backend: str) -> BackendClient:
            return BackendClient(
                self._crew, version.selection, backend, version.environment, thorough
            )

        def screen(side: BackendClient, is_new: bool) -> None:
            for each in waiting:
                if each.name.backend == side.backend and (is_new or each.exists_in_base):
                    workload = each.workload if is_new else for_old[each.workload.folder]
                    side.verify_probes(each.name, workload.settings)

        rounds = [
            {name: (station(self._old, name), station(self._new, name)) for name in backends}
            for _ in range(ahead)
        ]
        pairs = [pair for each in rounds for pair in each.values()]
        self._crew.run_concurrently(
            partial(screen, s, s is pair[1]) for pair in pairs for s in pair
        )
        if thorough:
            self._backends |= {name: new.record for name, (_, new) in rounds[0].items()}
            self._result.notes += [note for _, new in rounds[0].values() for note in new.notes]
            require_device([new for _, new in rounds[0].values()])
        return rounds

    def _advance(
        self,
        waiting: list[CaseComparison],
        for_old: Mapping[Path, PreparedWorkload],
        pairs: dict[str, Pair],
    ) -> None:
        for (_, backend), duels in groupby(waiting, lambda d: (d.workload.folder, d.name.backend)):
            old, new = pairs[backend]
            for duel in duels:
                duel.measure_pair(
                    Trial(old, duel.name, for_old[duel.workload.folder]),
                    Trial(new, duel.name, duel.workload),
                )
            for side in pairs[backend]:
                side.release_workload()
