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
    described,
)
from kernelmatch.core.text import count, listed
from kernelmatch.core.units import format_bytes, format_seconds
from kernelmatch.reports import costs
from kernelmatch.reports.answer import answer_for
from kernelmatch.reports.bounds import BUS, bound_of, bus_bytes
from kernelmatch.reports.breakeven import break_even, sweep_scopes
from kernelmatch.reports.choice import SHORTER_CODE
from kernelmatch.reports.contests import AS_CALLED, Contest, Entry
from kernelmatch.reports.decision import Decision, decide
from kernelmatch.reports.machines import Machine, Study
from kernelmatch.reports.standings import Standing, is_tie, ordinary_trip, standing
from kernelmatch.reports.wording import percent, times

TOPICS: dict[str, tuple[str, ...]] = {"Without transfer": WITHOUT_TRANSFER}
TOPICS |= {SCOPES[scope].topic: (scope,) for scope in (*WITH_TRANSFER, JOB)}


class Remark(NamedTuple):
    topic: str
    text: str


def findings_of(machine: Machine, study: Study, decision: Decision | None) -> list[Remark]:
    contest = study.headline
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
        *(("Other data", _other_data(study, other)) for other in study.headlines[1:]),
        *(("Same inputs", _same_inputs(study, other)) for other in machine.studies),
    ]
    return [Remark(topic, text) for topic, text in candidates if text]


def _winners(contest: Contest) -> Iterator[Remark]:
    rankings = {topic: standing(contest, *scopes) for topic, scopes in TOPICS.items()}
    measured = {topic: ranking for topic, ranking in rankings.items() if ranking}
    if any(ranking.gpu for ranking in measured.values()):
        for topic, ranking in measured.items():
            launch = _with_launch(contest) if ranking.scope == KERNEL else ""
            yield Remark(topic, _winner(ranking) + launch)
        return
    # Without a GPU, the scopes of one call all ask the same question.
    if on_cpu := ordinary_trip(contest) or standing(contest, *WITH_TRANSFER, *AS_CALLED):
        yield Remark("Fastest", _winner(on_cpu))
    if job := standing(contest, JOB):
        yield Remark(SCOPES[JOB].topic, _winner(job))


def _winner(ranking: Standing) -> str:
    best, scope, numpy = ranking.fastest, ranking.scope, ranking.numpy
    several_cards = len({entry.device.name for entry in ranking.order if entry.is_gpu}) > 1
    name = f"{best.name} on {best.device.name}" if best.is_gpu and several_cards else best.label
    # Where NumPy is also the best CPU code, the second role replaces the first.
    roles = {numpy: "NumPy", ranking.cpu: "the best CPU code", ranking.gpu: "the best GPU code"}
    rivals = {rival: role for rival, role in roles.items() if rival and rival is not best}
    text = f"{name}, {format_seconds(best.median(scope))}"
    if rivals:
        text += ": " + " and ".join(_against(best, *rival, scope) for rival in rivals.items())
    tied = [entry.name for entry in ranking.tied if entry not in rivals]
    lead = {"CPU": "The CPU wins. ", "tie": "A tie. "}.get(ranking.side, "")
    return f"{lead}{text}." + (f" Tied with {listed(tied, 3)}." if tied else "")


def _with_launch(contest: Contest) -> str:
    """The figure that the verdict quotes for data that stays on the GPU."""
    ranking = standing(contest, RESIDENT)
    if not (ranking and ranking.gpu and ranking.gpu_gain):
        return ""
    return (
        f" Counting the launch, {ranking.gpu.name} takes "
        f"{format_seconds(ranking.gpu.median('resident'))}, {times(ranking.gpu_gain)} the best "
        "CPU speed."
    )


def _against(best: Entry, rival: Entry, role: str, scope: str) -> str:
    ratio = times(rival.median(scope) / best.median(scope))
    relation = "within the noise of" if is_tie(best, rival, scope) else f"{ratio} as fast as"
    who = [] if role == "NumPy" else [rival.name, *rival.circumstances]
    return f"{relation} {role} ({', '.join([*who, format_seconds(rival.median(scope))])})"


def _break_evens(study: Study) -> Iterator[Remark]:
    found = [break_even(study.sizes, scope) for scope in sweep_scopes(study.sizes)]
    for each in filter(None, found):
        dataset = study.sizes[0].workload.dataset
        data = "" if dataset == study.headline.workload.dataset else f" (on {dataset})"
        condition = described(each.scope).condition
        yield Remark("Break-even", f"{condition[0].upper()}{condition[1:]}{data}, {each}.")
    sides = {entry.is_gpu for entry in study.headline.entries if entry.times}
    if not any(found) and len(sides) == 2:
        yield Remark("Break-even", "Unknown from one size; --preset sweep finds it.")


def _reading(contest: Contest) -> str | None:
    job, seconds, ranking = contest.job, contest.reading_seconds, standing(contest, JOB)
    if not (job and seconds and ranking):
        return None
    best = ranking.fastest
    # Noise can make reading alone seem to take longer than the whole job.
    share = min(1.0, seconds / best.median(JOB))
    timed = f"{job.calls:,} of {job.all_calls:,} frames or sets of files"
    return (
        f"Reading and decoding alone take {format_seconds(seconds)}, "
        f"{percent(share)} of {best.name}'s {format_seconds(best.median(JOB))}. "
        + (f"Jobs were timed on {timed}, and " if job.calls < job.all_calls else "Jobs ")
        + "leave out start-up and compiling."
    )


def _bound(contest: Contest) -> str | None:
    """The figures behind the bus's bound. Those of reading have their own finding."""
    if (bound := bound_of(contest)) is None or bound.ranking.scope == JOB:
        return None
    return (
        f"Not a measurement. A call must send {format_bytes(bus_bytes(contest))} one way, which "
        f"takes at least {format_seconds(bound.least_seconds)} on 16 lanes of {BUS}. A card that "
        f"computed in no time would be {times(bound.speedup)} as fast as {bound.baseline.name}. "
        "Each older generation of PCIe has half the rate, and real cards reach less. This does not "
        "bind data that stays on the card, or a GPU that shares the CPU's memory."
    )


def _transfer_cost(contest: Contest) -> str | None:
    if (payback := costs.transfer_payback(contest)) is None:
        return None
    return (
        f"{count(payback.calls, 'call')} on resident data pay for one round trip: "
        f"{payback.entry.name} saves {format_seconds(payback.saving)} a call over "
        f"{payback.rival.name}, and the copies cost {format_seconds(payback.cost)}. To keep data "
        "on the GPU, chain steps (A+B), or give km.apply device arrays."
    )


def _compile_cost(study: Study, decision: Decision) -> str | None:
    if (payback := costs.compile_payback(study, decision)) is None:
        return None
    winner, rival, scope = payback.entry, payback.rival, decision.ranking.scope
    condition = f" {described(scope).condition}" if winner.is_gpu and scope != JOB else ""
    sentence = (
        f"{winner.name} takes {format_seconds(payback.cost)} to compile and start; against "
        f"{rival.name}, {count(payback.calls, payback.unit)}{condition} "
        f"{'pays' if payback.calls == 1 else 'pay'} for that."
    )
    if scope != JOB:
        sentence += " What apply adds to each call is not counted."
    if (rivals := costs.compile_times(study).get(rival.name, 0)) > payback.cost / 10:
        sentence += f" That leaves out {rival.name}'s own {format_seconds(rivals)}."
    return sentence


def _tie_break(decision: Decision) -> str | None:
    choice = decision.choice
    if not choice.tied_libraries:
        return None
    condition = f" {described(decision.ranking.scope).condition}" if choice.entry.is_gpu else ""
    sentences = [f"{choice.entry.name} ties with {count(len(choice.tied), 'other')}{condition}."]
    sentences += [
        f"{cut.criterion.name.capitalize()} ruled out {listed([e.name for e in cut.losers])} "
        f"({cut.criterion.contrast(choice.entry, cut.losers[0])})."
        for cut in choice.cuts
    ]
    return " ".join(sentences)


def _least_effort(decision: Decision) -> str | None:
    """Far shorter code that something before its length ruled out."""
    choice = decision.choice
    lengths = [(entry.source.lines, entry.name) for entry in choice.tied if entry.source]
    if not (own := choice.entry.source) or not lengths:
        return None
    lines, name = min(lengths)
    if lines > own.lines * SHORTER_CODE:
        return None
    condition = f" {described(decision.ranking.scope).condition}" if choice.entry.is_gpu else ""
    return (
        f"{name} ties with {choice.entry.name}{condition}, in {count(lines, 'line')} "
        f"against {own.lines}."
    )


def _other_data(study: Study, contest: Contest) -> str | None:
    ranking = standing(contest, *WITHOUT_TRANSFER)
    if ranking is None or (decision := decide(contest, costs.compile_times(study))) is None:
        return None
    best, workload = ranking.fastest, contest.workload
    time = format_seconds(best.median(ranking.scope)) + (" without transfer" if best.is_gpu else "")
    return (
        f"On {workload.dataset}, {workload.size}, {best.label} takes {time}. "
        f"{answer_for(decision).text}"
    )


def _same_inputs(study: Study, other: Study) -> str | None:
    """A far dearer operation on the very same arrays, which people may be using to the same end."""
    contest = study.headline
    hashes = [array.hash for array in contest.workload.inputs]
    if other.headline.workload.operation == contest.workload.operation or not (
        hashes and all(hashes)
    ):
        return None
    for twin in other.contests:
        if twin.run is contest.run and [a.hash for a in twin.workload.inputs] == hashes:
            ours, theirs = standing(contest, *WITHOUT_TRANSFER), standing(twin, *WITHOUT_TRANSFER)
            if not (ours and theirs and ours.numpy and theirs.numpy):
                continue
            cheap, dear = ours.numpy.median(ours.scope), theirs.numpy.median(theirs.scope)
            if dear > 20 * cheap and contest.workload.dataset != "generated":
                return (
                    f"In NumPy, {study.operation} takes {format_seconds(cheap)} and "
                    f"{other.operation} {format_seconds(dear)}, {times(dear / cheap)} as long."
                )
    return None
