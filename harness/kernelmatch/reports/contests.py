"""One workload of one run, with its samples summarised: the source of every table and chart."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from kernelmatch.model.names import BACKENDS
from kernelmatch.reports.wording import count
from kernelmatch.runs.records import (
    Case,
    DeviceRecord,
    Flag,
    ImplementationRecord,
    Run,
    Workload,
    parse_size,
)
from kernelmatch.runs.rows import baseline_of, cases_by_workload
from kernelmatch.runs.statistics import Summary, summarise

HOST_BACKENDS = ("numpy", "numba-cpu", "opencv")
WITHOUT_TRANSFER = ("kernel", "resident")
WITH_TRANSFER = ("roundtrip", "roundtrip_pinned", "roundtrip_fresh")
# A small call is mostly launch cost, which `kernel` hides, so decisions prefer `resident`.
AS_CALLED = ("resident", "kernel")
ON_CPU = ("roundtrip", "roundtrip_fresh", "roundtrip_pinned", *AS_CALLED)


@dataclass(frozen=True, eq=False)
class Entry:
    """A case that was right."""

    case: Case
    device: DeviceRecord
    threads: int | None
    source: ImplementationRecord | None
    times: dict[str, Summary]
    gb_per_s: float | None
    ceiling_share: float | None
    wrong_elsewhere: bool
    """Wrong on another workload of this run, so its times are shown but never recommended."""

    @property
    def name(self) -> str:
        return short_name(self.case)

    @property
    def is_gpu(self) -> bool:
        return self.device.is_gpu

    @property
    def circumstances(self) -> list[str]:
        """What a reader must know about where it ran: OpenCL on a CPU is never left to guess."""
        if self.is_gpu:
            return []
        is_gpu_library = self.case.backend not in HOST_BACKENDS
        threads = [count(self.threads, "thread")] if self.threads else []
        return ["CPU", *threads] if is_gpu_library else threads

    @property
    def label(self) -> str:
        return f"{self.name} ({', '.join(self.circumstances)})" if self.circumstances else self.name

    def median(self, scope: str) -> float:
        return self.times[scope].median

    def flags(self, scope: str) -> tuple[Flag, ...]:
        return self.case.timings[scope].flags


@dataclass(frozen=True, eq=False)
class Contest:
    run: Run
    workload: Workload
    cases: list[Case]
    entries: list[Entry]
    """GPUs first, then in the order of the backends."""
    baseline: Entry | None

    @property
    def pixels(self) -> int:
        return math.prod(parse_size(self.workload.size))

    @property
    def title(self) -> str:
        return f"{self.workload.operation} on {self.workload.dataset}, {self.workload.size}"

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(entry.device.label for entry in self.entries))

    @property
    def is_timed(self) -> bool:
        return any(entry.times for entry in self.entries)

    def timed(self, scope: str) -> list[Entry]:
        return [entry for entry in self.entries if scope in entry.times]

    def first_scope(self, choices: Iterable[str]) -> str | None:
        return next((scope for scope in choices if self.timed(scope)), None)

    @property
    def lead_scopes(self) -> list[str]:
        """The scope that stands for "without transfer" and the one for "with", where measured."""
        found = self.first_scope(WITHOUT_TRANSFER), self.first_scope(WITH_TRANSFER)
        return [scope for scope in found if scope]

    def ranked(self) -> list[Entry]:
        """The entries device by device, fastest first."""
        scope = self.first_scope((*WITHOUT_TRANSFER, *WITH_TRANSFER)) or ""
        devices = self.devices
        return sorted(
            self.entries,
            key=lambda entry: (
                devices.index(entry.device.label),
                entry.median(scope) if scope in entry.times else math.inf,
            ),
        )

    def speedup(self, entry: Entry, scope: str) -> float | None:
        """Over NumPy, in the same scope."""
        if self.baseline and scope in self.baseline.times and scope in entry.times:
            return self.baseline.median(scope) / entry.median(scope)
        return None


def short_name(case: Case) -> str:
    return f"{case.backend}/{case.implementation}"


def contests_of(run: Run) -> list[Contest]:
    backends = {backend.name: backend for backend in run.backends}
    sources = {source.full_name: source for source in run.implementations}
    workloads = {workload.key: workload for workload in run.workloads}
    ceilings = {(c.device, c.nbytes): summarise(c.timing.samples).median for c in run.ceilings}
    wrong = {case.full_name for case in run.cases if case.status == "wrong"}

    def entry_of(case: Case, device: DeviceRecord, moved: int) -> Entry:
        times = {scope: summarise(timing.samples) for scope, timing in case.timings.items()}
        kernel, ceiling = times.get("kernel"), ceilings.get((device.label, moved))
        return Entry(
            case,
            device,
            backends[case.backend].threads,
            sources.get(case.full_name),
            times,
            gb_per_s=moved / kernel.median / 1e9 if kernel else None,
            ceiling_share=ceiling / kernel.median if kernel and ceiling else None,
            wrong_elsewhere=case.full_name in wrong,
        )

    contests = []
    for key, cases in cases_by_workload(run).items():
        entries = [
            entry_of(case, device, workloads[key].bytes_moved)
            for case in cases
            if case.status == "ok" and (device := backends[case.backend].device)
        ]
        entries.sort(key=lambda entry: (not entry.is_gpu, BACKENDS.index(entry.case.backend)))
        numpy = baseline_of(cases)
        baseline = next((entry for entry in entries if entry.case is numpy), None)
        contests.append(Contest(run, workloads[key], cases, entries, baseline))
    return contests


def by_size(contests: Iterable[Contest]) -> list[list[Contest]]:
    """Contests that differ in size alone, smallest first."""
    groups: dict[tuple[int, str, str], list[Contest]] = {}
    for contest in contests:
        key = id(contest.run), contest.workload.operation, contest.workload.dataset
        groups.setdefault(key, []).append(contest)
    return [sorted(group, key=lambda contest: contest.pixels) for group in groups.values()]
