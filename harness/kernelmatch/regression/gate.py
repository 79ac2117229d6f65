"""Runs the gate, which times the base and the head code in turns on the same inputs.

Each case is measured by fresh pairs of workers, one for each side, until it has a verdict.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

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
from kernelmatch.regression.inventory import Inventory, build_inventory, inventory_in_new_worker
from kernelmatch.regression.missing_cases import missing_cases
from kernelmatch.regression.shared_code import report_shared_code
from kernelmatch.regression.thresholds import Thresholds
from kernelmatch.regression.versions import CodeVersion, find_versions
from kernelmatch.results.records import BackendRecord
from kernelmatch.workloads.plan import OperationPlan, Plan
from kernelmatch.workloads.planner import PreparedWorkload

DEFAULT_SCOPES = (KERNEL, RESIDENT)
"""The other scopes only add copies, which an implementation does not control."""


class _WorkerPair(NamedTuple):
    """One backend's workers for the two sides."""

    base: BackendClient
    head: BackendClient


_Round = dict[str, _WorkerPair]
"""A fresh pair of workers for each backend."""


def run_gate(
    selection: Selection,
    base: str,
    thresholds: Thresholds,
    progress: Progress | None = None,
    unchanged: Collection[str] = (),
) -> Comparison:
    """Compare the selection with its version at `base`, which is a git ref or a path.

    `unchanged` names the modules and data files that the user lets both sides share.
    """
    with WorkerGroup() as workers:
        base_version, head_version = find_versions(selection, base, workers.new_folder())
        head_version, base_version = workers.run_concurrently(
            partial(_wrap_functions_of, version, workers)
            for version in (head_version, base_version)
        )
        gate = _Gate(workers, base_version, head_version, thresholds, progress or Progress())
        result = gate.run()
        assert base_version.work_tree is not None
        report_shared_code(base_version.work_tree, unchanged, result)
        return result


def _wrap_functions_of(version: CodeVersion, workers: WorkerGroup) -> CodeVersion:
    """Each side has its own version of a plain function, and so its own routes and ports."""
    try:
        selection = wrap_functions(workers, version.selection, environment=version.environment)
    except KernelmatchError as error:
        if version.work_tree is None:
            raise
        raise KernelmatchError(f"nothing can be compared with {version.label}: {error}") from None
    return replace(version, selection=selection)


class _Gate:
    """One run of the gate. Creating it loads both sides and plans the head's cases."""

    def __init__(
        self,
        workers: WorkerGroup,
        base: CodeVersion,
        head: CodeVersion,
        thresholds: Thresholds,
        progress: Progress,
    ) -> None:
        self._workers, self._base, self._head = workers, base, head
        self._thresholds, self._progress, self._selection = thresholds, progress, head.selection
        self._backends: dict[str, BackendRecord] = {}
        self._result = Comparison("gate", base.label, head.label, notes=list(base.notes))
        progress.start_phase(f"loading {base.label} and {head.label}")
        tasks: list[Callable[[], Any]] = [
            self._load_head,
            partial(inventory_in_new_worker, workers, base),
        ]
        loaded_head, base_inventory = workers.run_concurrently(tasks)
        self._planner: PlannerClient = loaded_head[0]
        self._plan: Plan = loaded_head[1]
        self._head_inventory: Inventory = loaded_head[2]
        self._base_inventory: Inventory = base_inventory

    def run(self) -> Comparison:
        result = self._result
        result.notes += self._plan.notes
        if threads := self._selection.threads:
            result.notes.append(f"both sides ran with --threads {threads}")
        result.notes += [
            f"pyproject.toml has a threshold for {name}, but no such operation is loaded"
            for name in self._thresholds.operations
            if name not in self._head_inventory.operations
        ]
        self._require_same_plugins()
        for operation, implementations in self._implementations_to_compare():
            self._compare_operation(operation, implementations)
        result.findings += missing_cases(
            self._base, self._base_inventory, self._head, self._head_inventory, self._plan
        )
        for name, record in self._backends.items():
            result.notes += record.notes
            if name in self._selection.backends and record.device is None:
                result.error = f"--backend {name} could not run: {record.reason}"
        result.notes = list(dict.fromkeys(result.notes))
        return result

    def _load_head(self) -> tuple[PlannerClient, Plan, Inventory]:
        planner = PlannerClient(self._workers, self._selection)
        inventory = planner.call(build_inventory, self._selection, self._head.entry_points)
        return planner, planner.plan(), inventory

    def _require_same_plugins(self) -> None:
        """The cases of a plug-in that only one side loads would look added or removed, and pass."""
        in_base, in_head = self._base_inventory.load_errors, self._head_inventory.load_errors
        if one_sided := in_base.keys() ^ in_head.keys():
            name = min(one_sided)
            side, errors = (self._base, in_base) if name in in_base else (self._head, in_head)
            raise KernelmatchError(
                f"nothing can be compared until installed plug-in {name} loads in {side.label}: "
                f"{errors[name]}"
            )

    def _implementations_to_compare(self) -> list[tuple[OperationPlan, list[ImplementationId]]]:
        """Leave out the installed code that both sides share, unless it was asked for by name."""
        shared = self._base_inventory.installed & self._head_inventory.installed
        if self._selection.implementations:
            shared = frozenset()
        chosen, left_out = [], 0
        for operation in self._plan.operations:
            names = [record.id for record in operation.implementations if record.id not in shared]
            left_out += len(operation.implementations) - len(names)
            if names:
                chosen.append((operation, names))
        if left_out:
            self._result.notes.append(
                f"left out built-in implementations that both sides share: {left_out}"
            )
        return chosen

    def _compare_operation(self, plan: OperationPlan, names: list[ImplementationId]) -> None:
        operation = plan.record.name
        # The head's generators make the inputs for both sides, so a change in them cancels out.
        for_head = [self._planner.prepare(workload) for workload in plan.workloads]
        for_base = base_workloads(self._workers, self._base, self._head_inventory, for_head)
        for workload in for_head:
            self._result.notes += [f"{operation}: {text}" for text in workload.record.cautions]
        self._result.notes += [workload.note for workload in for_base if workload.note]
        scopes = sort_scopes(self._selection.scopes or DEFAULT_SCOPES)
        thresholds = {scope: self._thresholds.percent_for(operation, scope) for scope in scopes}
        in_base = self._base_inventory.implementations
        cases = [
            CaseComparison(name, base, head, thresholds, exists_in_base=name in in_base)
            for base, head in zip(for_base, for_head, strict=True)
            for name in names
        ]
        self._measure_until_decided(operation, cases)
        self._result.findings += [finding for case in cases for finding in case.findings]
        for workload in (*for_head, *(base.prepared for base in for_base)):
            workload.discard()

    def _measure_until_decided(self, operation: str, cases: list[CaseComparison]) -> None:
        pair_count = 0
        while undecided := [case for case in cases if case.is_undecided]:
            rounds = self._start_rounds(undecided, is_first=pair_count == 0)
            for pairs in rounds:
                if undecided := [case for case in undecided if case.is_undecided]:
                    pair_count += 1
                    phase = f"{operation}: pair {pair_count}, cases: {len(undecided)}"
                    self._progress.start_phase(phase)
                    _measure_round(undecided, pairs)
            self._workers.run_concurrently(
                client.stop for pairs in rounds for pair in pairs.values() for client in pair
            )

    def _start_rounds(self, cases: list[CaseComparison], is_first: bool) -> list[_Round]:
        """Start as many rounds as the cores can start at once, and verify the cases' probes.

        Only the first rounds check the backend and run every probe.
        """
        backends = list(dict.fromkeys(case.name.backend for case in cases))
        cores = self._selection.threads or core_count()
        round_count = min(2 * MIN_PAIRS, max(1, cores // (2 * len(backends))))

        def new_client(side: CodeVersion, backend: str) -> BackendClient:
            return BackendClient(self._workers, side.selection, backend, side.environment, is_first)

        def new_pair(backend: str) -> _WorkerPair:
            return _WorkerPair(new_client(self._base, backend), new_client(self._head, backend))

        rounds = [{backend: new_pair(backend) for backend in backends} for _ in range(round_count)]
        base_cases = [(case.name, case.base.prepared) for case in cases if case.exists_in_base]
        head_cases = [(case.name, case.head) for case in cases]
        tasks = []
        for pair in (pair for pairs in rounds for pair in pairs.values()):
            tasks.append(partial(_verify_probes, pair.base, base_cases))
            tasks.append(partial(_verify_probes, pair.head, head_cases))
        self._workers.run_concurrently(tasks)
        if is_first:
            heads = [pair.head for pair in rounds[0].values()]
            self._backends |= {client.backend: client.record for client in heads}
            self._result.notes += [note for client in heads for note in client.notes]
            require_device(heads)
        return rounds


def _verify_probes(
    client: BackendClient, cases: list[tuple[ImplementationId, PreparedWorkload]]
) -> None:
    for name, workload in cases:
        if name.backend == client.backend:
            client.verify_probes(name, workload.settings)


def _measure_round(cases: list[CaseComparison], pairs: _Round) -> None:
    for (_, backend), group in groupby(cases, lambda case: (case.head.folder, case.name.backend)):
        pair = pairs[backend]
        for case in group:
            base_trial = Trial(pair.base, case.name, case.base.prepared)
            case.measure_pair(base_trial, Trial(pair.head, case.name, case.head))
        for client in pair:
            client.release_workload()
