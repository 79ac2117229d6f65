"""Says whether a call's gain survives `apply` and `km.apply`, which add overhead."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kernelmatch.core.scopes import JOB
from kernelmatch.core.text import pluralise
from kernelmatch.core.units import format_seconds
from kernelmatch.reports.command_times import CommandTimes, command_times
from kernelmatch.reports.ranking import (
    HOST_TIE_MARGIN,
    baseline_name,
    beats,
    describe_against_numpy,
    is_level,
    rank,
)
from kernelmatch.reports.summaries import CaseSummary
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.verdict.payback import calls_to_repay
from kernelmatch.reports.verdict.tie_break import SLOWER_COMPILE_RATIO
from kernelmatch.reports.wording import as_fast_as


@dataclass(frozen=True)
class ApplyCallTimes:
    """This holds the time of a call of `km.apply`, and of the first call in a process."""

    seconds: dict[CaseSummary, float]
    first_seconds: dict[CaseSummary, float]


def fastest_in_apply(decision: Decision) -> CaseSummary:
    """Return NumPy unless something clearly beats it in `apply`.

    If the run has no times to go by, return the recommended implementation.
    """
    entry, numpy = decision.recommended, decision.ranking.numpy
    if numpy is None or entry is numpy:
        return entry
    times = _apply_call_times(decision) or command_times(decision.summary)
    if times and entry in times.seconds and numpy in times.seconds:
        max_seconds = min(times.seconds.values()) * (1 + HOST_TIE_MARGIN)
        by_preference = numpy, entry, *times.seconds
        return next(other for other in by_preference if times.seconds[other] <= max_seconds)
    # Start-up was not timed, but it could only add to a loss from files to files.
    if JOB not in entry.times or JOB not in numpy.times:
        return entry
    for candidate in (entry, decision.ranking.best_cpu):
        if candidate and JOB in candidate.times and beats(candidate, numpy, JOB):
            return candidate
    return numpy


def apply_reasons(decision: Decision) -> Iterator[str]:
    """Say what is left of the gain, by the most complete time that the run has, if it has one."""
    entry = decision.recommended
    commands, job = command_times(decision.summary), rank(decision.summary, JOB)
    if calls := _apply_call_times(decision):
        yield from _python_call_reasons(decision, calls)
    elif commands and entry in commands.seconds:
        yield from _command_reasons(decision, commands)
    elif job and job.numpy and JOB in entry.times and decision.ranking.scope != JOB:
        yield (
            f"From files to files it is {describe_against_numpy(entry, job.numpy, JOB)}, "
            "without start-up, which was not timed."
        )


def untimed_apply_reason(decision: Decision) -> str:
    """Warn a Python user that the overhead of `km.apply` is unknown. Otherwise return ""."""
    invocation = decision.summary.workload.invocation
    if invocation and invocation.is_python:
        return "km.apply adds time of its own to each call, which was not timed."
    return ""


def _apply_call_times(decision: Decision) -> ApplyCallTimes | None:
    summary, numpy = decision.summary, decision.ranking.numpy
    records = summary.by_entry(summary.run.calls)
    if decision.recommended not in records:
        return None
    seconds = {entry: record.later_s for entry, record in records.items()}
    first_seconds = {entry: record.first_s for entry, record in records.items()}
    invocation = summary.workload.invocation
    if numpy and invocation and invocation.is_on_arrays:
        # A user who holds the arrays would call the NumPy code directly, not through km.apply.
        seconds[numpy] = first_seconds[numpy] = numpy.median(decision.ranking.scope)
    return ApplyCallTimes(seconds, first_seconds)


def _python_call_reasons(decision: Decision, calls: ApplyCallTimes) -> Iterator[str]:
    entry, numpy, seconds = decision.recommended, decision.ranking.numpy, calls.seconds
    takes = f"it takes {format_seconds(seconds[entry])}{_against_numpy(decision, seconds)}"
    fastest = fastest_in_apply(decision)
    if fastest is numpy:
        yield f"km.apply loses the gain, since {takes}."
    else:
        yield f"Through km.apply {takes}."
    if fastest is entry and numpy and numpy in seconds:
        first_seconds = calls.first_seconds[entry]
        start_up = max(0.0, first_seconds - calls.first_seconds[numpy])
        count = 1 + calls_to_repay(start_up, seconds[numpy] - seconds[entry])
        yield (
            f"Its first call in a process takes {format_seconds(first_seconds)}, "
            f"repaid from {pluralise(count, 'call')}."
        )
    yield from _best_cpu_reasons(decision, seconds, "km.apply")


def _command_reasons(decision: Decision, commands: CommandTimes) -> Iterator[str]:
    entry, numpy = decision.recommended, decision.ranking.numpy
    time, record = format_seconds(commands.seconds[entry]), commands.records[entry]
    if commands.input_count <= 1:
        takes = f"The whole command takes {time}"
    elif commands.covers_all_inputs:
        takes = f"The whole command takes about {time} on {commands.input_count:,} inputs"
    else:
        takes = f"The command takes {time} on 1 of {commands.input_count:,} inputs"
    yield f"{takes}, start-up included{_against_numpy(decision, commands.seconds)}."
    if numpy and fastest_in_apply(decision) is numpy:
        yield f"So apply loses the gain{_when_start_up_is_repaid(decision, commands, numpy)}."
    elif record.first_s > SLOWER_COMPILE_RATIO * record.again_s:
        yield f"The first time, it took {format_seconds(record.first_s - record.again_s)} more."
    yield from _best_cpu_reasons(decision, commands.seconds, "the command")


def _when_start_up_is_repaid(decision: Decision, commands: CommandTimes, numpy: CaseSummary) -> str:
    """Return the end of the sentence that begins "So apply loses the gain"."""
    entry, job = decision.recommended, decision.summary.job
    if numpy not in commands.records or JOB not in entry.times or JOB not in numpy.times:
        return ""
    if job is None or not beats(entry, numpy, JOB):
        return f"; even without start-up it is {describe_against_numpy(entry, numpy, JOB)}"
    saving_per_input = (numpy.median(JOB) - entry.median(JOB)) / job.calls
    start_up = max(0.0, commands.records[entry].again_s - commands.records[numpy].again_s)
    # The timed command has already processed one input.
    input_count = 1 + calls_to_repay(start_up, saving_per_input)
    if input_count <= commands.input_count:
        return " on so few inputs"
    return f"; its start-up is repaid from about {input_count:,} such inputs in one command"


def _against_numpy(decision: Decision, seconds: Mapping[CaseSummary, float]) -> str:
    """Compare two times that have no confidence interval, so that only a margin makes a tie."""
    entry, numpy = decision.recommended, decision.ranking.numpy
    if numpy is None or numpy not in seconds:
        return ""
    ratio = seconds[numpy] / seconds[entry]
    relation = "level with" if is_level(ratio) else as_fast_as(ratio)
    return f": {relation} {baseline_name(numpy, entry)} ({format_seconds(seconds[numpy])})"


def _best_cpu_reasons(
    decision: Decision, seconds: Mapping[CaseSummary, float], what: str
) -> Iterator[str]:
    cpu = decision.ranking.best_cpu
    if cpu and cpu in seconds and cpu not in (decision.recommended, decision.ranking.numpy):
        yield f"With {cpu.name}, {what} takes {format_seconds(seconds[cpu])}."
