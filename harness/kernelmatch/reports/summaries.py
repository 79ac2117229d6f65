"""Summarises a run by workload and by case. Every table and chart starts here."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import display_order, library_named
from kernelmatch.core.parameter_values import describe_settings
from kernelmatch.core.scopes import JOB, KERNEL, RESIDENT, STAGED, WITH_TRANSFER, WITHOUT_TRANSFER
from kernelmatch.core.sizes import count_elements, describe_axes
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.core.units import format_seconds
from kernelmatch.reports.wording import describe_host_step
from kernelmatch.results.metrics import CaseMetrics, baseline_of, metrics_by_workload
from kernelmatch.results.records import (
    JITTED_BASELINE,
    CallRecord,
    Case,
    CommandRecord,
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

_ApplyRecord = TypeVar("_ApplyRecord", CallRecord, CommandRecord)


@dataclass(frozen=True, eq=False)
class CaseSummary(CaseMetrics):
    """A case summary is a verified case with its figures, and is one entry of a table."""

    device: DeviceRecord
    source: ImplementationRecord | None
    wrong_elsewhere: bool
    """The same code was wrong on another workload, so it is shown but never recommended."""
    baseline_label: str = "NumPy"
    """What a verdict calls the baseline of its workload."""

    @property
    def name(self) -> str:
        return self.case.id.short_name

    @property
    def backend(self) -> str:
        return self.case.backend

    @property
    def colour(self) -> str:
        return library_named(self.backend).colour

    @property
    def is_gpu(self) -> bool:
        return self.device.is_gpu

    @property
    def is_rival(self) -> bool:
        return self.source is not None and self.source.is_rival

    @property
    def gpu_library(self) -> str:
        """The library through which it chooses a device by itself. It is then on neither side."""
        return self.source.gpu_library if self.source else ""

    @property
    def line_count(self) -> int:
        """The length of its source, or 0 if the run does not have that."""
        return self.source.lines if self.source else 0

    @property
    def cpu_details(self) -> list[str]:
        """Its thread count on a CPU, after the word "CPU" if its library could pass for a GPU's."""
        if self.is_gpu:
            return []
        if self.gpu_library:
            return [f"calls {self.gpu_library}"]
        details = [] if library_named(self.backend).is_host else ["CPU"]
        if self.threads:
            details.append(pluralise(self.threads, "thread"))
        return details

    @property
    def device_text(self) -> str:
        """Text such as "GPU" or "CPU, 2 threads"."""
        if self.is_gpu or self.gpu_library:
            return "GPU" if self.is_gpu else "unknown"
        return f"CPU, {pluralise(self.threads, 'thread')}" if self.threads else "CPU"

    @property
    def label(self) -> str:
        """Its name with any CPU details, as in "pyopencl/tuned (CPU, 2 threads)"."""
        return f"{self.name} ({', '.join(self.cpu_details)})" if self.cpu_details else self.name

    @property
    def call_seconds(self) -> float | None:
        """The time of one call without transfer, if that was measured."""
        return next((self.median(scope) for scope in RESIDENT_FIRST if scope in self.times), None)

    def median(self, scope: str) -> float:
        return self.times[scope].median

    def time_text(self, scope: str) -> str:
        """Return the median with its unit, as in "40.0 µs"."""
        return format_seconds(self.median(scope))

    def flags(self, scope: str) -> tuple[Flag, ...]:
        return self.case.timings[scope].flags


@dataclass(frozen=True, eq=False)
class WorkloadSummary:
    """A workload summary holds every implementation's result on one workload in one run."""

    run: RunRecord
    workload: Workload
    cases: list[Case]
    entries: list[CaseSummary]
    """The verified cases, with GPUs first and then in the order of the backends."""
    baseline: CaseSummary | None
    variant: str = ""
    """The parameter values that tell it apart, if the operation was also run with others."""

    @property
    def operation_label(self) -> str:
        name = self.workload.operation
        return f"{name} ({self.variant})" if self.variant else name

    @property
    def size_label(self) -> str:
        """The size, with the names of its axes if it has any."""
        axes = self.workload.axes
        return f"{self.workload.size} ({describe_axes(axes)})" if axes else self.workload.size

    @property
    def data_label(self) -> str:
        """The dataset, with the user's settings unless the operation's label shows those."""
        settings = describe_settings(self.workload.settings)
        if settings and not self.variant:
            return f"{self.workload.dataset} with {settings}"
        return self.workload.dataset

    @property
    def title(self) -> str:
        return f"{self.operation_label} on {self.data_label}, {self.size_label}"

    @property
    def notes(self) -> list[str]:
        notes = list(self.workload.notes)
        allocating = [
            entry.name
            for entry in self.entries
            if entry.times and entry.source and entry.source.returns
        ]
        if allocating:
            notes.append(f"the times of {join_names(allocating, 9)} include allocating the results")
        notes += [
            f"{entry.name}: {pluralise(entry.case.excused, 'element')} on a threshold or a tie "
            "took the other value, which is excused"
            for entry in self.entries
            if entry.case.excused
        ]
        notes += [
            f"{entry.name}: {describe_host_step(step)}"
            for entry in self.entries
            for step in entry.case.host_steps
        ]
        notes += [
            f"{entry.name} calls {entry.gpu_library} itself, so its device is not known and all "
            "its times include any transfers; to separate those, give it with its library"
            for entry in self.entries
            if entry.gpu_library
        ]
        declared: dict[str, list[str]] = {}
        for entry in self.entries:
            borrowed = [f"borrows {'; '.join(entry.case.borrowed)}"] if entry.case.borrowed else []
            casts = (f"the times include casting a result from {own}" for own in entry.case.casts)
            for text in (*borrowed, *casts, *entry.case.serial_loops):
                declared.setdefault(text, []).append(entry.name)
        return notes + [f"{', '.join(names)}: {text}" for text, names in declared.items()]

    @property
    def job(self) -> JobRecord | None:
        return next((job for job in self.run.jobs if job.workload == self.workload.id), None)

    @property
    def reading_seconds(self) -> float | None:
        """The time that it takes just to read the job's files."""
        return summarise(self.job.reading.samples).median if self.job else None

    @property
    def element_count(self) -> int:
        return count_elements(self.workload.size)

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(entry.device.label for entry in self.entries))

    @property
    def is_finished(self) -> bool:
        """Whether the run finished this operation. An interruption cuts short only the last."""
        is_last = self.workload.operation == self.run.operations[-1].name
        return self.run.complete or (self.is_timed and not is_last)

    @property
    def is_timed(self) -> bool:
        return any(entry.times for entry in self.entries)

    @property
    def has_gpu(self) -> bool:
        return any(entry.is_gpu for entry in self.entries)

    @property
    def transfer_scope(self) -> str | None:
        """The scope that stands for "with transfer". It is the staged one if a GPU has that."""
        is_staged = any(entry.is_gpu for entry in self.timed(STAGED))
        return STAGED if is_staged else self.first_timed_scope(WITH_TRANSFER)

    @property
    def main_scopes(self) -> list[str]:
        """The measured scopes that stand for "without" and "with transfer", or else the job."""
        candidates = self.first_timed_scope(WITHOUT_TRANSFER), self.transfer_scope
        if scopes := [scope for scope in candidates if scope]:
            return scopes
        return [JOB] if self.timed(JOB) else []

    def timed(self, scope: str) -> list[CaseSummary]:
        """Return the entries that have a time in the scope."""
        return [entry for entry in self.entries if scope in entry.times]

    def first_timed_scope(self, scopes: Iterable[str]) -> str | None:
        return next((scope for scope in scopes if self.timed(scope)), None)

    def in_table_order(self) -> list[CaseSummary]:
        """Return the entries device by device, fastest first."""
        scope = next(iter(self.main_scopes), "")
        devices = self.devices
        return sorted(
            self.entries,
            key=lambda entry: (
                devices.index(entry.device.label),
                entry.median(scope) if scope in entry.times else math.inf,
            ),
        )

    def by_entry(self, records: Iterable[_ApplyRecord]) -> dict[CaseSummary, _ApplyRecord]:
        """Pick out this workload's records from a run's, and key them by their entries."""
        by_id = {
            record.implementation: record
            for record in records
            if record.workload == self.workload.id
        }
        return {entry: by_id[entry.case.id] for entry in self.entries if entry.case.id in by_id}


def summarise_workloads(
    run: RunRecord, other_runs: Iterable[RunRecord] = ()
) -> list[WorkloadSummary]:
    """Summarise each workload. `other_runs` may have found the same code to be wrong."""
    sources = {source.id: source for source in run.implementations}
    wrong_ids = _wrong_ids(run)
    for other in other_runs:
        same_code = {
            source.id for source in other.implementations if source == sources.get(source.id)
        }
        wrong_ids |= _wrong_ids(other) & same_code

    summaries = []
    for workload, results in metrics_by_workload(replace(run, cases=run.chosen_cases)):
        cases = [metrics.case for _, metrics in results]
        entries = [
            CaseSummary(
                **vars(metrics),
                device=device,
                source=sources.get(metrics.case.id),
                wrong_elsewhere=metrics.case.id in wrong_ids,
                baseline_label="your jitted code" if JITTED_BASELINE in workload.notes else "NumPy",
            )
            for device, metrics in results
            if device and metrics.case.status == "ok"
        ]
        entries.sort(key=lambda entry: (not entry.is_gpu, display_order(entry.backend)))
        baseline_case = baseline_of(cases)
        baseline = next((entry for entry in entries if entry.case is baseline_case), None)
        summaries.append(WorkloadSummary(run, workload, cases, entries, baseline))
    return summaries


def group_by_size(summaries: Iterable[WorkloadSummary]) -> list[list[WorkloadSummary]]:
    """Return groups of summaries that differ only in size, each with its smallest first."""
    groups: dict[object, list[WorkloadSummary]] = {}
    for summary in summaries:
        key = id(summary.run), summary.operation_label, summary.workload.dataset
        groups.setdefault(key, []).append(summary)
    return [sorted(group, key=lambda summary: summary.element_count) for group in groups.values()]


def _wrong_ids(run: RunRecord) -> set[ImplementationId]:
    return {case.id for case in run.chosen_cases if case.status == "wrong"}
