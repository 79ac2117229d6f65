"""The findings behind a verdict, for the page and for --verbose."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernelmatch.core.scopes import (
    JOB,
    KERNEL,
    RESIDENT,
    SCOPES,
    WITH_TRANSFER,
    WITHOUT_TRANSFER,
    scope_named,
)
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.core.units import format_bytes, format_seconds
from kernelmatch.reports.breakeven import break_even, sweep_scopes
from kernelmatch.reports.machines import Machine, OperationSummary
from kernelmatch.reports.ranking import Ranking, is_tie, rank, rank_roundtrip
from kernelmatch.reports.summaries import RESIDENT_FIRST, CaseSummary, WorkloadSummary
from kernelmatch.reports.verdict import costs
from kernelmatch.reports.verdict.answer import answer_for
from kernelmatch.reports.verdict.bounds import BUS, bound_of, bus_bytes
from kernelmatch.reports.verdict.decision import Decision, decide
from kernelmatch.reports.verdict.tie_break import SHORTER_CODE
from kernelmatch.reports.wording import format_percent, format_ratio

TOPICS: dict[str, tuple[str, ...]] = {"Without transfer": WITHOUT_TRANSFER}
TOPICS |= {SCOPES[scope].verdict_label: (scope,) for scope in (*WITH_TRANSFER, JOB)}


class TopicLine(NamedTuple):
    topic: str
    text: str


def findings_of(
    machine: Machine, study: OperationSummary, decision: Decision | None
) -> list[TopicLine]:
    contest = study.primary
    candidates = [
        *_winners(contest),
        ("Reading", _reading(contest)),
        ("Bound", _bound(contest)),
        ("Library", _tie_break(decision) if decision else None),
        *_break_evens(study),
        ("Transfer cost", _transfer_cost(contest)),
        ("Compile cost", _compile_cost(study, decision) if decision else None),
        ("Limited by", costs.limit(contest)),
        ("Effort", _least_effort(decision) if decision else None),
        *(("Other data", _other_data(study, other)) for other in study.per_dataset[1:]),
        *(("Same inputs", _same_inputs(study, other)) for other in machine.operations),
    ]
    return [TopicLine(topic, text) for topic, text in candidates if text]


def _winners(contest: WorkloadSummary) -> Iterator[TopicLine]:
    rankings = {topic: rank(contest, *scopes) for topic, scopes in TOPICS.items()}
    measured = {topic: ranking for topic, ranking in rankings.items() if ranking}
    if any(ranking.best_gpu for ranking in measured.values()):
        for topic, ranking in measured.items():
            launch = _with_launch(contest) if ranking.scope == KERNEL else ""
            yield TopicLine(topic, _winner(ranking) + launch)
        return
    # Without a GPU, the scopes of one call all ask the same question.
    if on_cpu := rank_roundtrip(contest) or rank(contest, *WITH_TRANSFER, *RESIDENT_FIRST):
        yield TopicLine("Fastest", _winner(on_cpu))
    if job := rank(contest, JOB):
        yield TopicLine(SCOPES[JOB].verdict_label, _winner(job))


def _winner(ranking: Ranking) -> str:
    best, scope, numpy = ranking.fastest, ranking.scope, ranking.numpy
    several_cards = len({entry.device.name for entry in ranking.entries if entry.is_gpu}) > 1
    name = f"{best.name} on {best.device.name}" if best.is_gpu and several_cards else best.label
    # Where NumPy is also the best CPU code, the second role replaces the first.
    roles = {
        numpy: "NumPy",
        ranking.best_cpu: "the best CPU code",
        ranking.best_gpu: "the best GPU code",
    }
    rivals = {rival: role for rival, role in roles.items() if rival and rival is not best}
    text = f"{name}, {format_seconds(best.median(scope))}"
    if rivals:
        text += ": " + " and ".join(_against(best, *rival, scope) for rival in rivals.items())
    tied = [entry.name for entry in ranking.tied if entry not in rivals]
    lead = {"CPU": "The CPU wins. ", "tie": "A tie. "}.get(ranking.winning_side, "")
    return f"{lead}{text}." + (f" Tied with {join_names(tied, 3)}." if tied else "")


def _with_launch(contest: WorkloadSummary) -> str:
    """The figure that the verdict quotes for data that stays on the GPU."""
    ranking = rank(contest, RESIDENT)
    if not (ranking and ranking.best_gpu and ranking.gpu_speedup):
        return ""
    return (
        f" Counting the launch, {ranking.best_gpu.name} takes "
        f"{format_seconds(ranking.best_gpu.median('resident'))}, "
        f"{format_ratio(ranking.gpu_speedup)} the best "
        "CPU speed."
    )


def _against(best: CaseSummary, rival: CaseSummary, role: str, scope: str) -> str:
    ratio = format_ratio(rival.median(scope) / best.median(scope))
    relation = "within the noise of" if is_tie(best, rival, scope) else f"{ratio} as fast as"
    who = [] if role == "NumPy" else [rival.name, *rival.cpu_details]
    return f"{relation} {role} ({', '.join([*who, format_seconds(rival.median(scope))])})"


def _break_evens(study: OperationSummary) -> Iterator[TopicLine]:
    found = [break_even(study.sweep, scope) for scope in sweep_scopes(study.sweep)]
    for each in filter(None, found):
        dataset = study.sweep[0].workload.dataset
        data = "" if dataset == study.primary.workload.dataset else f" (on {dataset})"
        condition = scope_named(each.scope).condition
        yield TopicLine("Break-even", f"{condition[0].upper()}{condition[1:]}{data}, {each}.")
    sides = {entry.is_gpu for entry in study.primary.entries if entry.times}
    if not any(found) and len(sides) == 2:
        yield TopicLine("Break-even", "Unknown from one size; --preset sweep finds it.")


def _reading(contest: WorkloadSummary) -> str | None:
    job, seconds, ranking = contest.job, contest.reading_seconds, rank(contest, JOB)
    if not (job and seconds and ranking):
        return None
    best = ranking.fastest
    # Noise can make reading alone seem to take longer than the whole job.
    share = min(1.0, seconds / best.median(JOB))
    timed = f"{job.calls:,} of {job.all_calls:,} frames or sets of files"
    return (
        f"Reading and decoding alone take {format_seconds(seconds)}, "
        f"{format_percent(share)} of {best.name}'s {format_seconds(best.median(JOB))}. "
        + (f"Jobs were timed on {timed}, and " if job.calls < job.all_calls else "Jobs ")
        + "leave out start-up and compiling."
    )


def _bound(contest: WorkloadSummary) -> str | None:
    """The figures behind the bus's bound. Those of reading have their own finding."""
    if (bound := bound_of(contest)) is None or bound.ranking.scope == JOB:
        return None
    return (
        f"Not a measurement. A call must send {format_bytes(bus_bytes(contest))} one way, which "
        f"takes at least {format_seconds(bound.least_seconds)} on 16 lanes of {BUS}. A card that "
        f"computed in no time would be {format_ratio(bound.speedup)} as fast as "
        f"{bound.baseline.name}. "
        "Each older generation of PCIe has half the rate, and real cards reach less. This does not "
        "bind data that stays on the card, or a GPU that shares the CPU's memory."
    )


def _transfer_cost(contest: WorkloadSummary) -> str | None:
    if (payback := costs.transfer_payback(contest)) is None:
        return None
    return (
        f"{pluralise(payback.calls, 'call')} on resident data pay for one round trip: "
        f"{payback.entry.name} saves {format_seconds(payback.saving)} a call over "
        f"{payback.rival.name}, and the copies cost {format_seconds(payback.cost)}. To keep data "
        "on the GPU, chain steps (A+B), or give km.apply device arrays."
    )


def _compile_cost(study: OperationSummary, decision: Decision) -> str | None:
    if (payback := costs.compile_payback(study, decision)) is None:
        return None
    winner, rival, scope = payback.entry, payback.rival, decision.ranking.scope
    condition = f" {scope_named(scope).condition}" if winner.is_gpu and scope != JOB else ""
    sentence = (
        f"{winner.name} takes {format_seconds(payback.cost)} to compile and start; against "
        f"{rival.name}, {pluralise(payback.calls, payback.unit)}{condition} "
        f"{'pays' if payback.calls == 1 else 'pay'} for that."
    )
    if scope != JOB:
        sentence += " What apply adds to each call is not counted."
    if (rivals := costs.compile_times(study).get(rival.name, 0)) > payback.cost / 10:
        sentence += f" That leaves out {rival.name}'s own {format_seconds(rivals)}."
    return sentence


def _tie_break(decision: Decision) -> str | None:
    choice = decision.recommendation
    if not choice.tied_libraries:
        return None
    condition = f" {scope_named(decision.ranking.scope).condition}" if choice.entry.is_gpu else ""
    sentences = [
        f"{choice.entry.name} ties with {pluralise(len(choice.tied), 'other')}{condition}."
    ]
    sentences += [
        f"{cut.criterion.name.capitalize()} ruled out {join_names([e.name for e in cut.losers])} "
        f"({cut.criterion.contrast(choice.entry, cut.losers[0])})."
        for cut in choice.cuts
    ]
    return " ".join(sentences)


def _least_effort(decision: Decision) -> str | None:
    """Far shorter code that something before its length ruled out."""
    choice = decision.recommendation
    lengths = [(entry.source.lines, entry.name) for entry in choice.tied if entry.source]
    if not (own := choice.entry.source) or not lengths:
        return None
    lines, name = min(lengths)
    if lines > own.lines * SHORTER_CODE:
        return None
    condition = f" {scope_named(decision.ranking.scope).condition}" if choice.entry.is_gpu else ""
    return (
        f"{name} ties with {choice.entry.name}{condition}, in {pluralise(lines, 'line')} "
        f"against {own.lines}."
    )


def _other_data(study: OperationSummary, contest: WorkloadSummary) -> str | None:
    ranking = rank(contest, *WITHOUT_TRANSFER)
    if ranking is None or (decision := decide(contest, costs.compile_times(study))) is None:
        return None
    best, workload = ranking.fastest, contest.workload
    time = format_seconds(best.median(ranking.scope)) + (" without transfer" if best.is_gpu else "")
    return (
        f"On {workload.dataset}, {workload.size}, {best.label} takes {time}. "
        f"{answer_for(decision).text}"
    )


def _same_inputs(study: OperationSummary, other: OperationSummary) -> str | None:
    """A far dearer operation on the very same arrays, which people may be using to the same end."""
    contest = study.primary
    hashes = [array.hash for array in contest.workload.inputs]
    if other.primary.workload.operation == contest.workload.operation or not (
        hashes and all(hashes)
    ):
        return None
    for twin in other.summaries:
        if twin.run is contest.run and [a.hash for a in twin.workload.inputs] == hashes:
            ours, theirs = rank(contest, *WITHOUT_TRANSFER), rank(twin, *WITHOUT_TRANSFER)
            if not (ours and theirs and ours.numpy and theirs.numpy):
                continue
            cheap, dear = ours.numpy.median(ours.scope), theirs.numpy.median(theirs.scope)
            if dear > 20 * cheap and contest.workload.dataset != "generated":
                return (
                    f"In NumPy, {study.label} takes {format_seconds(cheap)} and "
                    f"{other.label} {format_seconds(dear)}, {format_ratio(dear / cheap)} as long."
                )
    return None
