"""Estimates how long a whole `apply` command takes, start-up included."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.core.scopes import JOB
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary
from kernelmatch.results.records import CommandRecord


@dataclass(frozen=True)
class CommandTimes:
    """This holds the time of `apply` with each implementation for which it was measured."""

    records: dict[CaseSummary, CommandRecord]
    seconds: dict[CaseSummary, float]
    input_count: int
    covers_all_inputs: bool
    """If this is false, `seconds` covers only the first input."""


def command_times(summary: WorkloadSummary) -> CommandTimes | None:
    """Add the other inputs, at the `job` scope's rate, to the measured time of the first."""
    records = summary.by_entry(summary.run.commands)
    if not records:
        return None
    input_count = max(record.all_calls for record in records.values())
    seconds = {entry: record.again_s for entry, record in records.items()}
    if (job := summary.job) is None or any(JOB not in entry.times for entry in records):
        return CommandTimes(records, seconds, input_count, covers_all_inputs=input_count == 1)
    for entry in seconds:
        seconds[entry] += entry.median(JOB) / job.calls * (input_count - 1)
    return CommandTimes(records, seconds, input_count, covers_all_inputs=True)
