"""Groups runs by machine, and chooses which run each verdict comes from.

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

# With more sizes than this, each gets one row in place of a table of its own.
MAX_FULL_TABLES = 4
_PRESET_PRIORITY = {"reference": 2, "sweep": 1}


@dataclass(frozen=True, eq=False)
class OperationSummary:
    """This is what one machine's runs say about one operation, with one set of parameters."""

    label: str
    """The operation's name, with its parameters if the machine also ran others."""
    per_dataset: list[WorkloadSummary]
    """The workload that represents each dataset. The verdict is about the first."""
    sweep: list[WorkloadSummary]
    """The sizes of the run that timed the most, smallest first. It is empty for a single size."""
    summaries: list[WorkloadSummary]
    """Every workload of every run, oldest run first."""

    @property
    def primary(self) -> WorkloadSummary:
        """The workload that the verdict is about."""
        return self.per_dataset[0]

    @property
    def in_primary_run(self) -> list[WorkloadSummary]:
        return [summary for summary in self.summaries if summary.run is self.primary.run]

    @property
    def with_full_table(self) -> list[WorkloadSummary]:
        """The workloads that get a table of their own."""
        few_sizes = self.sweep if len(self.sweep) <= MAX_FULL_TABLES else []
        return list(dict.fromkeys([*self.per_dataset, *few_sizes]))

    @property
    def with_first_calls(self) -> WorkloadSummary | None:
        """The workload that has first-call times. A sweep measures them at its smallest size."""
        candidates = self.primary, *self.in_primary_run
        return next((summary for summary in candidates if summary.timed(FIRST_CALL)), None)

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
        """The workload that the most runs timed, oldest first. It is empty if none recurs.

        The runs must share a preset, since a sweep that passes through the reference size does
        not repeat the reference run.
        """
        groups: dict[object, list[WorkloadSummary]] = {}
        for summary in self.summaries:
            if scopes := summary.main_scopes:
                workload = summary.workload
                parameters = tuple(sorted(workload.parameters.items()))
                key = summary.run.preset, scopes[0], workload.id, workload.inputs, parameters
                groups.setdefault(key, []).append(summary)
        return max(
            (group for group in groups.values() if _repeats_an_implementation(group)),
            key=lambda group: (len(group), self.primary in group, group[0].element_count),
            default=[],
        )


@dataclass(frozen=True, eq=False)
class Machine:
    """A machine is all the runs with the same hardware and thread limit, oldest first."""

    name: str
    runs: list[RunRecord]
    operations: list[OperationSummary]


def group_by_machine(runs: Sequence[RunRecord]) -> list[Machine]:
    """Group runs by hardware, since a run file has no host name. Keep the order given."""
    groups: dict[tuple[str, str], list[RunRecord]] = {}
    for run in runs:
        group = groups.setdefault((_describe_gpus(run), _describe_cpu(run)), [])
        if run not in group:
            group.append(run)
    machines_per_gpu = Counter(gpus for gpus, _ in groups)
    machines = []
    for (gpus, cpu), group in groups.items():
        if not gpus:
            name = cpu
        elif machines_per_gpu[gpus] > 1 or group[0].environment.thread_limit:
            name = f"{gpus} with {cpu}"
        else:
            name = gpus
        group.sort(key=lambda run: run.created)
        machines.append(Machine(name, group, _summarise_operations(group)))
    return machines


def _describe_gpus(run: RunRecord) -> str:
    devices = [backend.device for backend in run.backends if backend.device]
    return " + ".join(sorted({device.name for device in devices if device.is_gpu}))


def _describe_cpu(run: RunRecord) -> str:
    environment = run.environment
    cores = pluralise(environment.cores, "core")
    if environment.thread_limit:
        cores = f"{environment.thread_limit} of {cores}"
    return f"{environment.cpu} (CPU, {cores})"


def _summarise_operations(runs: list[RunRecord]) -> list[OperationSummary]:
    by_name: dict[str, list[WorkloadSummary]] = {}
    for run in runs:
        for summary in summarise_workloads(run, runs):
            by_name.setdefault(summary.workload.operation, []).append(summary)
    by_label: dict[str, list[WorkloadSummary]] = {}
    for summaries in by_name.values():
        for summary in _label_variants(summaries):
            by_label.setdefault(summary.operation_label, []).append(summary)
    return [_summarise_operation(label, summaries) for label, summaries in by_label.items()]


def _label_variants(summaries: list[WorkloadSummary]) -> list[WorkloadSummary]:
    """Give each workload of an operation the parameter values that tell it from the others."""
    workloads = [summary.workload for summary in summaries]
    set_by_user = [name for workload in workloads for name in workload.settings]
    # A run file may not record what the user set. Parameters that are derived from the data are
    # equal on equal inputs, so any that differs there must have been set.
    first_parameters: dict[object, dict[str, str]] = {}
    for workload in workloads:
        if workload.inputs:
            key = workload.dataset, workload.inputs
            first = first_parameters.setdefault(key, workload.parameters)
            parameters = workload.parameters.items()
            set_by_user += [name for name, value in parameters if first.get(name, value) != value]
    varying = [
        name
        for name in dict.fromkeys(set_by_user)
        if len({workload.all_settings.get(name) for workload in workloads}) > 1
    ]

    def with_variant(summary: WorkloadSummary) -> WorkloadSummary:
        settings = summary.workload.all_settings
        shown = {name: settings[name] for name in varying if name in settings}
        return replace(summary, variant=describe_settings(shown))

    return [with_variant(summary) for summary in summaries]


def _summarise_operation(label: str, summaries: list[WorkloadSummary]) -> OperationSummary:
    # The sort is stable, so one run's datasets stay in order, with the default one first.
    size_groups = sorted(group_by_size(summaries), key=_run_priority, reverse=True)
    per_dataset: dict[str, WorkloadSummary] = {}
    for sizes in size_groups:
        per_dataset.setdefault(sizes[0].workload.dataset, max(sizes, key=_size_priority))
    primary_dataset = next(iter(per_dataset))

    def sweep_priority(sizes: list[WorkloadSummary]) -> tuple[bool, int, str]:
        return sizes[0].workload.dataset == primary_dataset, len(sizes), sizes[0].run.created

    sweeps = [sizes for sizes in size_groups if sum(summary.is_timed for summary in sizes) > 1]
    sweep = max(sweeps, key=sweep_priority, default=[])
    return OperationSummary(label, list(per_dataset.values()), sweep, summaries)


def _run_priority(sizes: list[WorkloadSummary]) -> tuple[bool, bool, int, str]:
    run = sizes[0].run
    preset_priority = _PRESET_PRIORITY.get(run.preset, 0)
    return run.command == "run", sizes[0].is_finished, preset_priority, run.created


def _size_priority(summary: WorkloadSummary) -> tuple[int, int]:
    """Prefer the largest size that both sides ran. A sweep may end early or run out of memory."""
    side_count = len({entry.is_gpu for entry in summary.entries})
    return side_count, summary.element_count


def _repeats_an_implementation(summaries: list[WorkloadSummary]) -> bool:
    names = [entry.name for summary in summaries for entry in summary.entries]
    return len(set(names)) < len(names)
