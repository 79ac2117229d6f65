"""Sorting runs by machine, and choosing which run speaks for each operation.

Samples from different runs are never pooled: each figure in a report comes from one run.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernelmatch.core.parameter_values import describe_settings
from kernelmatch.core.scopes import FIRST_CALL
from kernelmatch.core.text import pluralise
from kernelmatch.reports.summaries import WorkloadSummary, group_by_size, summarise_workloads
from kernelmatch.results.records import RunRecord

MAX_FULL_TABLES = 4


@dataclass(frozen=True, eq=False)
class OperationSummary:
    """What one machine's runs say about one operation, with one set of parameters."""

    label: str
    """With those parameters, where the machine has others too."""
    per_dataset: list[WorkloadSummary]
    """One for each dataset. The first is the one that the verdict is about."""
    sweep: list[WorkloadSummary]
    """From the run that measured the most sizes, smallest first; empty if that is only one."""
    summaries: list[WorkloadSummary]
    """All of them, from every run, oldest run first."""

    @property
    def primary(self) -> WorkloadSummary:
        return self.per_dataset[0]

    @property
    def with_full_table(self) -> list[WorkloadSummary]:
        """The contests that get a whole table: the headlines, and sizes too few to be a sweep."""
        few = self.sweep if len(self.sweep) <= MAX_FULL_TABLES else []
        return list(dict.fromkeys([*self.per_dataset, *few]))

    @property
    def with_first_calls(self) -> WorkloadSummary | None:
        """The workload that has first-call times. A sweep measures them at its smallest size."""
        same_run = [summary for summary in self.summaries if summary.run is self.primary.run]
        return next((s for s in (self.primary, *same_run) if s.timed(FIRST_CALL)), None)

    @property
    def compile_seconds(self) -> dict[str, float]:
        """How much longer each implementation's first call takes than a later one, by name."""
        if (summary := self.with_first_calls) is None:
            return {}
        return {
            entry.name: max(0.0, entry.median(FIRST_CALL) - (entry.call_seconds or 0.0))
            for entry in summary.timed(FIRST_CALL)
        }

    @property
    def history(self) -> list[WorkloadSummary]:
        """The workload that most runs of one preset timed, oldest first; empty if none recurs.

        A sweep that passes through the reference size is no repeat of the reference run.
        """
        groups: dict[object, list[WorkloadSummary]] = {}
        for contest in self.summaries:
            if scopes := contest.main_scopes:
                workload = contest.workload
                same = workload.id, workload.inputs, tuple(sorted(workload.parameters.items()))
                groups.setdefault((contest.run.preset, scopes[0], same), []).append(contest)
        return max(
            (group for group in groups.values() if _shares_a_case(group)),
            key=lambda group: (len(group), self.primary in group, group[0].elements),
            default=[],
        )


@dataclass(frozen=True, eq=False)
class Machine:
    name: str
    runs: list[RunRecord]
    """Oldest first."""
    operations: list[OperationSummary]


def group_by_machine(runs: Sequence[RunRecord]) -> list[Machine]:
    """In the order given. A run file has no host name, so like hardware counts as one machine."""
    groups: dict[tuple[str, str], list[RunRecord]] = {}
    for run in runs:
        gpus = sorted({b.device.name for b in run.backends if b.device and b.device.is_gpu})
        limit = f"{run.environment.thread_limit} of " if run.environment.thread_limit else ""
        host = f"{run.environment.cpu} (CPU, {limit}{pluralise(run.environment.cores, 'core')})"
        group = groups.setdefault((" + ".join(gpus), host), [])
        if run not in group:
            group.append(run)
    cards = Counter(gpus for gpus, _ in groups)
    machines = []
    for (card, host), group in groups.items():
        is_plain = cards[card] == 1 and not group[0].environment.thread_limit
        name = host if not card else card if is_plain else f"{card} with {host}"
        group.sort(key=lambda run: run.created)
        machines.append(Machine(name, group, _studies(group)))
    return machines


def _studies(runs: list[RunRecord]) -> list[OperationSummary]:
    operations: dict[str, list[WorkloadSummary]] = {}
    for run in runs:
        for contest in summarise_workloads(run, runs):
            operations.setdefault(contest.workload.operation, []).append(contest)
    subjects: dict[str, list[WorkloadSummary]] = {}
    for contest in (each for own in operations.values() for each in _told_apart(own)):
        subjects.setdefault(contest.operation_label, []).append(contest)
    return [_study(subject, contests) for subject, contests in subjects.items()]


def _told_apart(contests: list[WorkloadSummary]) -> list[WorkloadSummary]:
    """By what users set. A run file may not say what that was, but it shows on like inputs."""
    names = {name: None for each in contests for name in each.workload.settings}
    seen: dict[object, dict[str, str]] = {}
    for workload in (each.workload for each in contests):
        first = seen.setdefault((workload.dataset, workload.inputs), workload.parameters)
        if workload.inputs:
            names |= {k: None for k, v in workload.parameters.items() if first.get(k, v) != v}
    values = [each.workload.all_settings for each in contests]
    telling = [name for name in names if len({own.get(name) for own in values}) > 1]
    return [
        replace(each, variant=describe_settings({k: own[k] for k in telling if k in own}))
        for each, own in zip(contests, values, strict=True)
    ]


def _study(operation: str, contests: list[WorkloadSummary]) -> OperationSummary:
    # The sort is stable, so the datasets of one run stay in order, the natural one first.
    series = sorted(group_by_size(contests), key=_authority, reverse=True)
    headlines: dict[str, WorkloadSummary] = {}
    for sizes in series:
        headlines.setdefault(sizes[0].workload.dataset, max(sizes, key=_fullness))
    dataset = next(iter(headlines))
    sweep = max(
        (sizes for sizes in series if sum(contest.is_timed for contest in sizes) > 1),
        key=lambda sizes: (sizes[0].workload.dataset == dataset, len(sizes), sizes[0].run.created),
        default=[],
    )
    return OperationSummary(operation, list(headlines.values()), sweep, contests)


def _authority(sizes: list[WorkloadSummary]) -> tuple[bool, bool, int, str]:
    run = sizes[0].run
    preset = {"reference": 2, "sweep": 1}.get(run.preset, 0)
    return run.command == "run", sizes[0].is_finished, preset, run.created


def _fullness(contest: WorkloadSummary) -> tuple[int, int]:
    """The largest size at which both sides ran: a sweep may end early, or run out of memory."""
    return len({entry.is_gpu for entry in contest.entries}), contest.elements


def _shares_a_case(contests: list[WorkloadSummary]) -> bool:
    names = [entry.name for contest in contests for entry in contest.entries]
    return len(set(names)) < len(names)
