"""The cases that have no time, and why."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.core.text import join_names, one_line
from kernelmatch.results.records import BackendRecord, Case, RunRecord


@dataclass(frozen=True, eq=False)
class UntimedCases:
    """One implementation going wrong in one way, on one or more workloads."""

    run: RunRecord
    cases: list[Case]

    @property
    def case(self) -> Case:
        return self.cases[0]

    @property
    def where(self) -> str:
        sizes: dict[str, list[str]] = {}
        for case in self.cases:
            sizes.setdefault(case.workload_id.data_label, []).append(case.size)
        return "; ".join(
            f"{dataset}, {join_names(each, len(each))}" for dataset, each in sizes.items()
        )


def group_untimed_cases(run: RunRecord) -> list[UntimedCases]:
    """Wrong and failed cases, then unavailable ones whose backend itself is present."""
    absent = {backend.name for backend in unavailable_backends(run)}
    groups: dict[object, list[Case]] = {}
    for case in sorted(run.chosen_cases, key=lambda case: case.status == "unavailable"):
        if case.status != "ok" and not (case.status == "unavailable" and case.backend in absent):
            key = case.id, case.status, case.reason, case.detail
            groups.setdefault(key, []).append(case)
    return [UntimedCases(run, cases) for cases in groups.values()]


def unavailable_backends(run: RunRecord) -> list[BackendRecord]:
    return [backend for backend in run.backends if backend.device is None]


def describe_unavailable(backend: BackendRecord) -> str:
    why = "; ".join(part for part in (backend.reason, backend.fix) if part)
    return one_line(f"{backend.name} is unavailable: {why}")
