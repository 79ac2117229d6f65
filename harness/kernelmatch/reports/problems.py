"""The cases that have no time, and why."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.core.text import listed, one_line
from kernelmatch.results.records import BackendRecord, Case, RunRecord


@dataclass(frozen=True, eq=False)
class Mishap:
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
            sizes.setdefault(case.workload_id.data, []).append(case.size)
        return "; ".join(f"{dataset}, {listed(each, len(each))}" for dataset, each in sizes.items())


def problems_of(run: RunRecord) -> list[Mishap]:
    """Wrong and failed cases, then unavailable ones whose backend itself is present."""
    absent = {backend.name for backend in absent_backends(run)}
    groups: dict[object, list[Case]] = {}
    for case in sorted(run.chosen_cases, key=lambda case: case.status == "unavailable"):
        if case.status != "ok" and not (case.status == "unavailable" and case.backend in absent):
            key = case.id, case.status, case.reason, case.detail
            groups.setdefault(key, []).append(case)
    return [Mishap(run, cases) for cases in groups.values()]


def absent_backends(run: RunRecord) -> list[BackendRecord]:
    return [backend for backend in run.backends if backend.device is None]


def absence(backend: BackendRecord) -> str:
    why = "; ".join(part for part in (backend.reason, backend.fix) if part)
    return one_line(f"{backend.name} is unavailable: {why}")
