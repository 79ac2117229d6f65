"""Lists the cases and the backends that have no time, with their reasons."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.core.text import join_names, one_line
from kernelmatch.results.records import BackendRecord, Case, RunRecord


@dataclass(frozen=True, eq=False)
class UntimedCases:
    """This groups the cases in which one implementation went untimed for one reason."""

    run: RunRecord
    cases: list[Case]

    @property
    def case(self) -> Case:
        """The first case, whose status and reason stand for all of them."""
        return self.cases[0]

    @property
    def workloads_label(self) -> str:
        """Their datasets and sizes, as in "stars, 8x8 and 9x9"."""
        sizes_by_dataset: dict[str, list[str]] = {}
        for case in self.cases:
            sizes_by_dataset.setdefault(case.workload_id.data_label, []).append(case.size)
        return "; ".join(
            f"{dataset}, {join_names(sizes, len(sizes))}"
            for dataset, sizes in sizes_by_dataset.items()
        )


def group_untimed_cases(run: RunRecord) -> list[UntimedCases]:
    """Return the wrong and failed cases, then the unavailable ones of backends that do work."""
    unavailable = {backend.name for backend in unavailable_backends(run)}
    groups: dict[object, list[Case]] = {}
    for case in sorted(run.chosen_cases, key=lambda case: case.status == "unavailable"):
        if case.status == "ok" or (case.status == "unavailable" and case.backend in unavailable):
            continue
        groups.setdefault((case.id, case.status, case.reason, case.detail), []).append(case)
    return [UntimedCases(run, cases) for cases in groups.values()]


def unavailable_backends(run: RunRecord) -> list[BackendRecord]:
    return [backend for backend in run.backends if backend.device is None]


def describe_unavailable(backend: BackendRecord) -> str:
    why = "; ".join(part for part in (backend.reason, backend.fix) if part)
    return one_line(f"{backend.name} is unavailable: {why}")
