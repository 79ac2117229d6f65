"""Whether a call's gain survives `apply` or `km.apply`, which add time of their own."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.core.scopes import JOB
from kernelmatch.reports.command_times import command_times
from kernelmatch.reports.ranking import HOST_TIE_MARGIN, beats
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary
from kernelmatch.reports.verdict.decision import Decision


@dataclass(frozen=True)
class CallTimes:
    """Of `km.apply`. On arrays, NumPy's time is that of a direct call, which is what users have."""

    seconds: dict[CaseSummary, float]
    first_seconds: dict[CaseSummary, float]


def call_times(decision: Decision) -> CallTimes | None:
    contest, ranking = decision.summary, decision.ranking
    timed = {c.implementation: c for c in contest.run.calls if c.workload == contest.workload.id}
    if decision.recommendation.entry.case.id not in timed:
        return None
    records = {entry: timed[entry.case.id] for entry in contest.entries if entry.case.id in timed}
    seconds = {entry: record.later_s for entry, record in records.items()}
    first = {entry: record.first_s for entry, record in records.items()}
    invocation = contest.workload.invocation
    if ranking.numpy and invocation and invocation.is_on_arrays:
        seconds[ranking.numpy] = first[ranking.numpy] = ranking.numpy.median(ranking.scope)
    return CallTimes(seconds, first)


def best_in_apply(decision: Decision) -> CaseSummary:
    """NumPy unless something clearly beats it there; the recommended one if nothing is known."""
    entry, numpy = decision.recommendation.entry, decision.ranking.numpy
    if numpy is None or entry is numpy:
        return entry
    measured = call_times(decision) or command_times(decision.summary)
    if measured and {entry, numpy} <= measured.seconds.keys():
        seconds = measured.seconds
        level = min(seconds.values()) * (1 + HOST_TIE_MARGIN)
        return next(e for e in (numpy, entry, *seconds) if seconds[e] <= level)
    # Start-up was not timed, but it could only add to a loss from files to files.
    if JOB not in entry.times or JOB not in numpy.times:
        return entry
    timed = [e for e in (entry, decision.ranking.best_cpu) if e and JOB in e.times]
    return next((e for e in timed if beats(e, numpy, JOB)), numpy)


def saving_per_input(
    contest: WorkloadSummary, entry: CaseSummary, numpy: CaseSummary
) -> float | None:
    """In `apply`, with its reading, binding and writing. None unless there clearly is one."""
    if contest.job and JOB in entry.times and JOB in numpy.times and beats(entry, numpy, JOB):
        return (numpy.median(JOB) - entry.median(JOB)) / contest.job.calls
    return None
