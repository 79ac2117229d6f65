"""The lines under a verdict's headline: the call, the whole command, the transfer and one bound."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from kernelmatch.core.scopes import JOB, scope_named
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.core.units import format_seconds
from kernelmatch.reports.breakeven import break_even, sweep_scopes
from kernelmatch.reports.command_times import CommandTimes, command_times
from kernelmatch.reports.machines import OperationSummary
from kernelmatch.reports.ranking import (
    HOST_TIE_MARGIN,
    baseline_name,
    describe_ratio,
    rank,
    rank_roundtrip,
)
from kernelmatch.reports.summaries import RESIDENT_FIRST, CaseSummary, WorkloadSummary
from kernelmatch.reports.verdict.bounds import BUS, bound_of
from kernelmatch.reports.verdict.cautions import Caution
from kernelmatch.reports.verdict.costs import calls_to_repay, compile_payback, transfer_payback
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.verdict.through_apply import (
    CallTimes,
    best_in_apply,
    call_times,
    saving_per_input,
)
from kernelmatch.reports.verdict.tie_break import LONGER_COMPILE, Recommendation
from kernelmatch.reports.wording import as_fast_as, first_that_fits, format_ratio


def reasons_for(
    study: OperationSummary, decision: Decision | None, cautions: Sequence[Caution]
) -> list[str]:
    warning = [_caution_line(cautions)] if cautions else []
    if decision is None:
        return warning
    lines = [
        _call_line(decision),
        _other_side_line(decision),
        _tie_line(decision.recommendation),
        *_apply_lines(study, decision),
        _transfer_line(decision.summary),
        _sizes_line(decision.summary, study.sweep),
        _bound_line(decision),
    ]
    return [line for line in lines if line] + warning


def _call_line(decision: Decision) -> str:
    """The recommended implementation against the NumPy that people have."""
    ranking, entry = decision.ranking, decision.recommendation.entry
    scope, numpy = ranking.scope, ranking.numpy
    subject = "it" if scope == JOB else "a call"
    takes = f"{subject} takes {format_seconds(entry.median(scope))}"
    if entry.is_gpu or scope == JOB:
        takes += f" {scope_named(scope).condition}"
    if numpy and entry is not numpy:
        time = format_seconds(numpy.median(scope))
        takes += f": {describe_ratio(entry, numpy, scope)} {baseline_name(numpy, entry)} ({time})"
    elif numpy and any(rival.wrong_elsewhere for rival in decision.summary.timed(scope)):
        takes += ", and nothing that passed every check clearly beats it"
    elif numpy:
        takes += ", and nothing " + (
            "clearly beats it" if ranking.entries[1:] else "else has a time"
        )
    size = decision.summary.workload.size
    return first_that_fits(f"At {size}, {takes}.", f"{takes[0].upper()}{takes[1:]}.")


def _other_side_line(decision: Decision) -> str | None:
    """The GPU against the best that the CPU can do."""
    gpu, cpu, scope = decision.gpu, decision.ranking.best_cpu, decision.ranking.scope
    if not (gpu and cpu):
        return None
    opening = "That is"
    if gpu is not decision.recommendation.entry:
        time = format_seconds(gpu.median(scope))
        opening = f"The GPU takes {time} {scope_named(scope).condition}:"
    against = f"{opening} {describe_ratio(gpu, cpu, scope)} the best CPU code"
    if cpu is decision.recommendation.entry:
        return f"{against}."
    facts = [cpu.name, *cpu.cpu_details, format_seconds(cpu.median(scope))]
    choices = facts, facts[1:], facts[-1:]
    return first_that_fits(*(f"{against} ({', '.join(shown)})." for shown in choices))


def _tie_line(choice: Recommendation) -> str | None:
    if not (others := choice.tied_libraries):
        return None
    several = f"{len(others)} other libraries" if others[1:] else others[0]
    ties = [f"{choice.entry.name} ties with {each}" for each in (join_names(others), several)]
    if (decider := choice.decider) is None:
        return first_that_fits(*(f"{each}; only noise decided." for each in ties))
    name, figures = decider
    return first_that_fits(
        *(f"{each}; {name} decided ({figures})." for each in ties), f"{ties[1]}; {name} decided."
    )


def _apply_lines(study: OperationSummary, decision: Decision) -> Iterator[str]:
    """What is left of the call's gain in `apply`, as far as the run has measured that."""
    contest, entry = decision.summary, decision.recommendation.entry
    if entry is decision.ranking.numpy:
        return
    commands, job = command_times(contest), rank(contest, JOB)
    invocation = contest.workload.invocation
    if calls := call_times(decision):
        yield from _km_apply_lines(decision, calls)
    elif commands and entry in commands.seconds:
        yield from _command_lines(decision, commands)
    elif job and job.numpy and JOB in entry.times and decision.ranking.scope != JOB:
        yield (
            f"From files to files it is {describe_ratio(entry, job.numpy, JOB)} "
            f"{baseline_name(job.numpy, entry)}, without start-up, which was not timed."
        )
    elif payback := compile_payback(study, decision):
        caveat = "" if decision.ranking.scope == JOB else ", not counting what apply adds to each"
        yield (
            f"Compiling takes {format_seconds(payback.cost)}, which is repaid from "
            f"{pluralise(payback.calls, payback.unit)}{caveat}."
        )
    elif invocation and invocation.is_python:
        yield "km.apply adds time of its own to each call, which was not timed."


def _against_numpy(decision: Decision, seconds: Mapping[CaseSummary, float]) -> str:
    entry, numpy = decision.recommendation.entry, decision.ranking.numpy
    if numpy is None or numpy not in seconds:
        return ""
    ratio = seconds[numpy] / seconds[entry]
    speed = "level with" if max(ratio, 1 / ratio) <= 1 + HOST_TIE_MARGIN else as_fast_as(ratio)
    return f": {speed} {baseline_name(numpy, entry)} ({format_seconds(seconds[numpy])})"


def _other_cpu_line(
    decision: Decision, seconds: Mapping[CaseSummary, float], what: str
) -> Iterator[str]:
    cpu = decision.ranking.best_cpu
    if (
        cpu
        and cpu not in (decision.recommendation.entry, decision.ranking.numpy)
        and cpu in seconds
    ):
        yield f"With {cpu.name}, {what} takes {format_seconds(seconds[cpu])}."


def _km_apply_lines(decision: Decision, calls: CallTimes) -> Iterator[str]:
    entry, numpy, seconds = decision.recommendation.entry, decision.ranking.numpy, calls.seconds
    takes = f"it takes {format_seconds(seconds[entry])}{_against_numpy(decision, seconds)}"
    best = best_in_apply(decision)
    if best is numpy:
        yield f"km.apply loses the gain, since {takes}."
    else:
        yield f"Through km.apply {takes}."
    if best is entry and numpy and numpy in seconds:
        first = calls.first_seconds[entry]
        extra = max(0.0, first - calls.first_seconds[numpy])
        repaid = pluralise(1 + calls_to_repay(extra, seconds[numpy] - seconds[entry]), "call")
        yield f"Its first call in a process takes {format_seconds(first)}, repaid from {repaid}."
    yield from _other_cpu_line(decision, seconds, "km.apply")


def _command_lines(decision: Decision, commands: CommandTimes) -> Iterator[str]:
    ranking, entry = decision.ranking, decision.recommendation.entry
    seconds, own, numpy = commands.seconds[entry], commands.records[entry], ranking.numpy
    takes = f"The whole command takes {format_seconds(seconds)}"
    if commands.all_calls > 1:
        inputs = f"{commands.all_calls:,} inputs"
        takes = (
            f"The whole command takes about {format_seconds(seconds)} on {inputs}"
            if commands.is_whole
            else f"The command takes {format_seconds(seconds)} on 1 of {inputs}"
        )
    takes += ", start-up included"
    yield f"{takes}{_against_numpy(decision, commands.seconds)}."
    if numpy and best_in_apply(decision) is numpy:
        yield _lost_gain_line(decision.summary, commands, entry, numpy)
    elif own.first_s > LONGER_COMPILE * own.again_s:
        yield f"The first time, it took {format_seconds(own.first_s - own.again_s)} more."
    yield from _other_cpu_line(decision, commands.seconds, "the command")


def _lost_gain_line(
    contest: WorkloadSummary, commands: CommandTimes, entry: CaseSummary, numpy: CaseSummary
) -> str:
    lost = "So apply loses the gain"
    if numpy not in commands.records or not (JOB in entry.times and JOB in numpy.times):
        return f"{lost}."
    if (saving := saving_per_input(contest, entry, numpy)) is None:
        speed = f"{describe_ratio(entry, numpy, JOB)} {baseline_name(numpy, entry)}"
        return f"{lost}; even without start-up it is {speed}."
    extra = commands.records[entry].again_s - commands.records[numpy].again_s
    # The command's own input is the first.
    inputs = 1 + calls_to_repay(max(0.0, extra), saving)
    if inputs <= commands.all_calls:
        return f"{lost} on so few inputs."
    return f"{lost}; its start-up is repaid from about {inputs:,} such inputs in one command."


def _transfer_line(contest: WorkloadSummary) -> str | None:
    resident, trip = rank(contest, *RESIDENT_FIRST), rank_roundtrip(contest)
    if not (resident and resident.best_gpu and resident.best_cpu and trip and trip.winning_side):
        return None
    if trip.gpu_wins:
        time = format_seconds(resident.best_gpu.median(resident.scope))
        return (
            f"The GPU repays its transfer in the first call; on resident data a call takes {time}."
        )
    if payback := transfer_payback(contest):
        repays = (
            f"The GPU repays its transfer from {pluralise(payback.calls, 'call')} on resident data"
        )
        time = format_seconds(payback.entry.median(resident.scope))
        return first_that_fits(f"{repays} ({payback.entry.name}, {time} a call).", f"{repays}.")
    if resident.gpu_wins:
        return None
    return "The GPU never repays its transfer: even on resident data it does not beat the CPU."


def _sizes_line(contest: WorkloadSummary, sizes: Sequence[WorkloadSummary]) -> str | None:
    """Where the GPU wins with transfer; if that is nowhere, where it wins without."""
    scopes = sweep_scopes(sizes)
    scopes = scopes[: 2 if scopes and scopes[0] in RESIDENT_FIRST else 1]
    if not (found := [each for scope in scopes if (each := break_even(sizes, scope))]):
        return None
    *without, trip = found
    dataset = sizes[0].workload.dataset
    data = "" if dataset == contest.workload.dataset else f" on {dataset}"
    condition = scope_named(trip.scope).condition
    start = f"{condition[0].upper()}{condition[1:]}{data}, the GPU wins"
    wordings = [f"{start} {trip.brief}.", f"{start} at some sizes; see the break-even."]
    if without and without[0].has_win and not trip.has_win:
        wordings.insert(0, f"{start} at no size; without, {without[0].brief}.")
    return first_that_fits(*wordings)


def _bound_line(decision: Decision) -> str | None:
    if (bound := bound_of(decision.summary)) is None:
        return None
    entry, ranking = decision.recommendation.entry, bound.ranking
    name = baseline_name(bound.baseline, entry) if ranking.numpy else bound.baseline.name
    most = f"over {format_ratio(bound.speedup)} as fast as {name}"
    if ranking.scope == JOB:
        time = format_seconds(bound.least_seconds)
        return f"Reading alone takes {time}, so from files to files no GPU can be {most}."
    limit = f"with transfer on {BUS}, no GPU can be {most}"
    if bound.least_seconds >= ranking.fastest.median(ranking.scope):
        limit += ", so none wins"
    return first_that_fits(f"A bound, not measured: {limit}.", f"A bound: {limit}.")


def _caution_line(cautions: Sequence[Caution]) -> str:
    clauses = "; ".join(dict.fromkeys(each.clause for each in cautions))
    words = ", ".join(dict.fromkeys(each.words for each in cautions))
    return first_that_fits(f"Caution: {clauses}.", f"Caution: {words}.")
