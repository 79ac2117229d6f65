"""What one machine's runs say about each operation, in plain sentences."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kernelmatch.base.text import count, listed
from kernelmatch.base.units import format_seconds
from kernelmatch.model.scopes import (
    KERNEL,
    RESIDENT,
    ROUNDTRIP,
    SCOPES,
    WITH_TRANSFER,
    WITHOUT_TRANSFER,
    described,
)
from kernelmatch.reports import costs
from kernelmatch.reports.answer import Answer, answer_for
from kernelmatch.reports.breakeven import break_even, disturbed, sweep_scopes
from kernelmatch.reports.contests import ON_CPU, Contest, Entry
from kernelmatch.reports.machines import Machine, Study
from kernelmatch.reports.standings import Standing, is_tie, standing
from kernelmatch.reports.wording import flag_note, times

TOPICS = {"Without transfer": WITHOUT_TRANSFER} | {SCOPES[s].topic: (s,) for s in WITH_TRANSFER}


class Remark(NamedTuple):
    topic: str
    text: str


@dataclass(frozen=True)
class Verdict:
    study: Study
    answer: Answer
    findings: list[Remark]


def verdicts_of(machine: Machine) -> list[Verdict]:
    verdicts = []
    for study in machine.studies:
        same_run = [each for each in study.contests if each.run is study.headline.run]
        candidates = [
            *_winners(study.headline),
            *_break_evens(study),
            ("Transfer cost", costs.transfer_payback(study.headline)),
            ("Compile cost", costs.compile_payback(study)),
            ("Limited by", costs.limit(study.headline)),
            ("Effort", _least_effort(study.headline)),
            *(("Other data", _other_data(contest)) for contest in study.headlines[1:]),
            *(("Same inputs", _same_inputs(study, other)) for other in machine.studies),
            *(("Caution", text) for text in _cautions(study)),
        ]
        findings = [Remark(topic, text) for topic, text in candidates if text]
        verdicts.append(Verdict(study, answer_for(study.headline, same_run), findings))
    return verdicts


def _winners(contest: Contest) -> Iterator[Remark]:
    rankings = {topic: standing(contest, *scopes) for topic, scopes in TOPICS.items()}
    measured = {topic: ranking for topic, ranking in rankings.items() if ranking}
    if any(ranking.gpu for ranking in measured.values()):
        for topic, ranking in measured.items():
            launch = _with_launch(contest) if ranking.scope == KERNEL else ""
            yield Remark(topic, _winner(ranking) + launch)
    # Without a GPU there is one question, and the answer is drawn from the same scope.
    elif on_cpu := standing(contest, *ON_CPU):
        yield Remark("Fastest", _winner(on_cpu))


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
    """The figure that the one-line answer quotes for data that stays on the GPU."""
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


def _least_effort(contest: Contest) -> str | None:
    ranking = standing(contest, ROUNDTRIP, *WITHOUT_TRANSFER)
    if ranking is None or ranking.fastest.source is None:
        return None
    lengths = [(entry.source.lines, entry.name) for entry in ranking.tied if entry.source]
    if not lengths or min(lengths)[0] > ranking.fastest.source.lines * 0.75:
        return None
    lines, name = min(lengths)
    condition = f" {described(ranking.scope).condition}" if ranking.gpu else ""
    return (
        f"{name} ties with {ranking.fastest.name}{condition}, in {count(lines, 'line')} "
        f"against {ranking.fastest.source.lines}."
    )


def _other_data(contest: Contest) -> str | None:
    ranking = standing(contest, *WITHOUT_TRANSFER)
    if ranking is None:
        return None
    best, workload = ranking.fastest, contest.workload
    time = format_seconds(best.median(ranking.scope)) + (" without transfer" if best.is_gpu else "")
    return (
        f"On {workload.dataset}, {workload.size}, {best.label} takes {time}. "
        f"{answer_for(contest, [contest]).text}"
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


def _cautions(study: Study) -> Iterator[str]:
    contest = study.headline
    yield from dict.fromkeys(text for each in study.in_full for text in each.workload.cautions)
    runs = [contest.run, *(each.run for each in study.sizes[:1])]
    if not all(run.complete for run in runs):
        yield "The run was interrupted, so a faster implementation may be missing."
    for status, verb in (("wrong", "Wrong"), ("failed", "Failed")):
        names = dict.fromkeys(
            case.id.short
            for each in study.contests
            for case in each.cases
            if case.status == status
            and (any(each.run is run for run in runs) or each.run.created > contest.run.created)
        )
        if names:
            yield f"{verb} on at least one input: {listed(list(names), 6)}."
    odd = [each for scope in sweep_scopes(study.sizes) for each in disturbed(study.sizes, scope)]
    if sizes := list(dict.fromkeys(each.workload.size for each in odd)):
        yield (
            f"The break-even leaves out {listed(sizes)}, where the best CPU code was "
            "disturbed: it took over twice its time for a larger size."
        )
    rankings = [standing(contest, *scopes) for scopes in list(TOPICS.values())[:2]]
    flagged: dict[str, dict[str, None]] = {}
    for ranking in filter(None, rankings):
        for entry in filter(None, (ranking.gpu, ranking.cpu)):
            for flag in entry.flags(ranking.scope):
                flagged.setdefault(flag_note(flag).name, {})[entry.name] = None
    for name, entries in flagged.items():
        yield f'Flagged "{name}": {listed(list(entries))}.'
