"""What the whole `apply` command takes, start-up included."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.core.scopes import JOB
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary
from kernelmatch.results.records import CommandRecord


@dataclass(frozen=True)
class CommandTimes:
    records: dict[CaseSummary, CommandRecord]
    seconds: dict[CaseSummary, float]
    all_calls: int
    is_whole: bool
    """Whether `seconds` covers all the inputs. If not, it covers the first."""


def command_times(contest: WorkloadSummary) -> CommandTimes | None:
    """The first input is timed in a fresh process, and the others go at the `job` scope's rate."""
    timed = {c.implementation: c for c in contest.run.commands if c.workload == contest.workload.id}
    records = {entry: timed[entry.case.id] for entry in contest.entries if entry.case.id in timed}
    if not records:
        return None
    all_calls = max(record.all_calls for record in records.values())
    seconds = {entry: record.again_s for entry, record in records.items()}
    if (job := contest.job) is None or any(JOB not in entry.times for entry in records):
        return CommandTimes(records, seconds, all_calls, is_whole=all_calls == 1)
    for entry in seconds:
        seconds[entry] += entry.median(JOB) / job.calls * (all_calls - 1)
    return CommandTimes(records, seconds, all_calls, is_whole=True)
