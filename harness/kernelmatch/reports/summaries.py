"""One workload of one run, with its samples summarised: the source of every table and chart."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from kernelmatch.core.libraries import display_order, library_named
from kernelmatch.core.parameter_values import describe_settings
from kernelmatch.core.scopes import (
    JOB,
    KERNEL,
    RESIDENT,
    STAGED,
    WITH_TRANSFER,
    WITHOUT_TRANSFER,
)
from kernelmatch.core.sizes import count_elements, describe_axes
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.results.metrics import CaseMetrics, baseline_of, metrics_by_workload
from kernelmatch.results.records import (
    Case,
    DeviceRecord,
    Flag,
    ImplementationRecord,
    JobRecord,
    RunRecord,
    Workload,
)
from kernelmatch.results.statistics import summarise

# A small call is mostly launch cost, which `kernel` hides, so decisions prefer `resident`.
RESIDENT_FIRST = (RESIDENT, KERNEL)


@dataclass(frozen=True, eq=False)
class CaseSummary(CaseMetrics):
    """A case that was right."""

    device: DeviceRecord
    source: ImplementationRecord | None
    wrong_elsewhere: bool
    """The same code was wrong on another workload, so its times are shown but never recommended."""

    @property
    def name(self) -> str:
        return self.case.id.short_name

    @property
    def is_gpu(self) -> bool:
        return self.device.is_gpu

    @property
    def cpu_details(self) -> list[str]:
        """What a reader must know about where it ran: OpenCL on a CPU is never left to guess."""
        if self.is_gpu:
            return []
        is_gpu_library = not library_named(self.case.backend).is_host
        threads = [pluralise(self.threads, "thread")] if self.threads else []
        return ["CPU", *threads] if is_gpu_library else threads

    @property
    def label(self) -> str:
        return f"{self.name} ({', '.join(self.cpu_details)})" if self.cpu_details else self.name

    @property
    def call_seconds(self) -> float | None:
        """The time of one call without transfer, if that was measured."""
        return next((self.median(scope) for scope in RESIDENT_FIRST if scope in self.times), None)

    def median(self, scope: str) -> float:
        return self.times[scope].median

    def flags(self, scope: str) -> tuple[Flag, ...]:
        return self.case.timings[scope].flags


@dataclass(frozen=True, eq=False)
class WorkloadSummary:
    run: RunRecord
    workload: Workload
    cases: list[Case]
    entries: list[CaseSummary]
    """GPUs first, then in the order of the backends."""
    baseline: CaseSummary | None
    variant: str = ""
    """The values that tell it from other studies of its operation, if there are any."""

    @property
    def operation_label(self) -> str:
        name = self.workload.operation
        return f"{name} ({self.variant})" if self.variant else name

    @property
    def size_label(self) -> str:
        """With the names of its axes."""
        axes = self.workload.axes
        return f"{self.workload.size} ({describe_axes(axes)})" if axes else self.workload.size

    @property
    def data_label(self) -> str:
        """The dataset, with what the user set."""
        settings = describe_settings(self.workload.settings)
        shown = settings and not self.variant
        return f"{self.workload.dataset} with {settings}" if shown else self.workload.dataset

    @property
    def notes(self) -> list[str]:
        notes = [*self.workload.notes]
        if names := [e.name for e in self.entries if e.times and e.source and e.source.returns]:
            notes.append(f"the times of {join_names(names, 9)} include allocating the results")
        for each in self.entries:
            if each.case.excused:
                notes.append(
                    f"{each.name}: {pluralise(each.case.excused, 'element')} on a "
                    "threshold or a tie "
                    "took the other value, which is excused"
                )
        return notes

    @property
    def job(self) -> JobRecord | None:
        return next((each for each in self.run.jobs if each.workload == self.workload.id), None)

    @property
    def reading_seconds(self) -> float | None:
        """Of reading the job's files, and nothing else."""
        return summarise(self.job.reading.samples).median if self.job else None

    @property
    def elements(self) -> int:
        return count_elements(self.workload.size)

    @property
    def title(self) -> str:
        return f"{self.operation_label} on {self.data_label}, {self.size_label}"

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(entry.device.label for entry in self.entries))

    @property
    def is_finished(self) -> bool:
        """An interruption cuts short only the operation that the run had reached."""
        is_passed = self.workload.operation != self.run.operations[-1].name
        return self.run.complete or (is_passed and self.is_timed)

    @property
    def is_timed(self) -> bool:
        return any(entry.times for entry in self.entries)

    def timed(self, scope: str) -> list[CaseSummary]:
        return [entry for entry in self.entries if scope in entry.times]

    def first_scope(self, choices: Iterable[str]) -> str | None:
        return next((scope for scope in choices if self.timed(scope)), None)

    @property
    def transfer_scope(self) -> str | None:
        """The one that stands for "with transfer". Only a GPU has anything to stage."""
        is_staged = any(entry.is_gpu for entry in self.timed(STAGED))
        return STAGED if is_staged else self.first_scope(WITH_TRANSFER)

    @property
    def main_scopes(self) -> list[str]:
        """The scope that stands for "without transfer" and the one for "with", where measured."""
        found = self.first_scope(WITHOUT_TRANSFER), self.transfer_scope
        return [scope for scope in found if scope] or ([JOB] if self.timed(JOB) else [])

    def ranked(self) -> list[CaseSummary]:
        """The entries device by device, fastest first."""
        scope = next(iter(self.main_scopes), "")
        devices = self.devices
        return sorted(
            self.entries,
            key=lambda entry: (
                devices.index(entry.device.label),
                entry.median(scope) if scope in entry.times else math.inf,
            ),
        )


def summarise_workloads(run: RunRecord, beside: Iterable[RunRecord] = ()) -> list[WorkloadSummary]:
    """`beside` are the machine's other runs, which may have found the same code wrong."""
    sources = {source.id: source for source in run.implementations}
    wrong = {case.id for case in run.chosen_cases if case.status == "wrong"}
    for other in beside:
        same = {s.id for s in other.implementations if s == sources.get(s.id)}
        wrong |= {c.id for c in other.chosen_cases if c.status == "wrong" and c.id in same}
    contests = []
    for workload, found in metrics_by_workload(replace(run, cases=run.chosen_cases)):
        cases = [figures.case for _, figures in found]
        entries = [
            CaseSummary(
                **vars(f), device=device, source=sources.get(name), wrong_elsewhere=name in wrong
            )
            for device, f in found
            if device and f.case.status == "ok" and (name := f.case.id)
        ]
        entries.sort(key=lambda entry: (not entry.is_gpu, display_order(entry.case.backend)))
        baseline = next((entry for entry in entries if entry.case is baseline_of(cases)), None)
        contests.append(WorkloadSummary(run, workload, cases, entries, baseline))
    return contests


def group_by_size(contests: Iterable[WorkloadSummary]) -> list[list[WorkloadSummary]]:
    """Contests that differ in size alone, smallest first."""
    groups: dict[object, list[WorkloadSummary]] = {}
    for contest in contests:
        key = id(contest.run), contest.operation_label, contest.workload.dataset
        groups.setdefault(key, []).append(contest)
    return [sorted(group, key=lambda contest: contest.elements) for group in groups.values()]
