"""The words of a decision: a headline, and at most five short lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kernelmatch.base.text import count, listed
from kernelmatch.base.units import format_seconds
from kernelmatch.model.libraries import BASELINE
from kernelmatch.model.scopes import JOB, PINNED, ROUNDTRIP, STAGED, described
from kernelmatch.reports.bounds import PCIE, bus_bound, reading_of
from kernelmatch.reports.breakeven import break_even, sweep_scopes
from kernelmatch.reports.cautions import Caution
from kernelmatch.reports.choice import Recommendation
from kernelmatch.reports.contests import AS_CALLED, Contest, Entry
from kernelmatch.reports.decision import Decision
from kernelmatch.reports.standings import HOST_TIE, Standing, is_tie, standing
from kernelmatch.reports.wording import WIDTH, percent, times

Leaning = Literal["gpu", "depends", "cpu", "no-gpu", "open", "right", "broken"]

MOST_LINES = 6
_ROOM = WIDTH - 2


@dataclass(frozen=True)
class Answer:
    choice: Leaning
    """`open`: times that cannot settle the question. `right` and `broken`: no times to go by."""
    text: str


def _fit(*wordings: str, room: int = _ROOM) -> str:
    """The first that fits, or else the last."""
    return next((each for each in wordings if len(each) <= room), wordings[-1])


def answer_for(decision: Decision, room: int = _ROOM) -> Answer:
    ranking, entry = decision.ranking, decision.choice.entry
    if ranking.gpu is None:
        return Answer("no-gpu", _without_gpu(decision, room))
    if ranking.cpu is None:
        return Answer("open", f"No CPU time to compare with; on the GPU, use {entry.name}.")
    if not entry.is_gpu:
        gain = ""
        if ranking.numpy and entry is not ranking.numpy:
            gain = f": {_speed(entry, ranking.numpy, ranking.scope)} {_numpy(ranking, entry)}"
        wordings = (f"Stay on the CPU, with {name}{gain}." for name in (entry.label, entry.name))
        return Answer("cpu", _fit(*wordings, f"Stay on the CPU, with {entry.name}.", room=room))
    if ranking.scope in AS_CALLED:
        return Answer("open", f"Transfer was not measured; without it, {entry.name} wins.")
    use = f"Use the GPU, with {entry.name}"
    if ranking.scope == PINNED:
        return Answer("depends", f"{use} and pinned memory.")
    plain = standing(decision.contest, ROUNDTRIP)
    if ranking.scope not in (STAGED, JOB) or (plain and plain.gpu_wins):
        return Answer("gpu", f"{use}.")
    use += " in apply" if ranking.scope == JOB else " in km.apply"
    if not (plain and plain.side):
        return Answer("gpu", f"{use}.")
    endings = "; a plain copy does not win.", ", not plain copies."
    return Answer("gpu", _fit(*(f"{use}{end}" for end in endings), room=room))


def _without_gpu(decision: Decision, room: int) -> str:
    contest, entry = decision.contest, decision.choice.entry
    gpus = {each.name for each in contest.run.backends if each.device and each.device.is_gpu}
    tried = [case for case in contest.cases if case.backend in gpus]
    is_faulty = any(case.status in ("wrong", "failed") for case in tried) or any(
        each.is_gpu and each.wrong_elsewhere for each in contest.entries
    )
    opening = "No GPU code passed" if is_faulty else "No GPU was timed"
    verb = "keep" if entry is decision.ranking.numpy else "use"
    wordings = f"on the CPU, {verb} {entry.label}", f"{verb} {entry.label}"
    return _fit(*(f"{opening}; {each}." for each in wordings), room=room)


def answer_without_times(contests: list[Contest]) -> Answer:
    cases = [case for each in contests for case in each.cases if case.status != "unavailable"]
    tried = {case.id for case in cases}
    bad = {case.id for case in cases if case.status != "ok"}
    bad |= {entry.case.id for each in contests for entry in each.entries if entry.wrong_elsewhere}
    if not tried:
        return Answer("broken", "Nothing could run.")
    if bad == tried:
        return Answer("broken", "No implementation passed, so there is nothing to recommend.")
    if bad:
        return Answer(
            "broken", f"{len(bad)} of {count(len(tried), 'implementation')} did not pass."
        )
    passed = f"{count(len(tried), 'implementation')} verified, none wrong."
    if any(contest.is_timed for contest in contests):
        return Answer("open", f"{passed} For an answer, add --scope roundtrip.")
    return Answer("right", passed)


def reasons_for(
    decision: Decision | None, sizes: Sequence[Contest], cautions: Sequence[Caution]
) -> list[str]:
    """The lines under the headline. The last that do not fit are dropped, but never a caution."""
    warning = [_caution_line(cautions)] if cautions else []
    if decision is None:
        return warning
    lines = [
        *_comparisons(decision),
        _tie_line(decision.choice),
        _reading_line(decision.contest),
        _bound_line(decision.contest),
        _sizes_line(decision.contest, sizes),
        _advice_line(decision),
    ]
    return [line for line in lines if line][: MOST_LINES - 1 - len(warning)] + warning


def _speed(entry: Entry, rival: Entry, scope: str) -> str:
    ratio = rival.median(scope) / entry.median(scope)
    if is_tie(entry, rival, scope):
        return "level with" if max(ratio, 1 / ratio) <= 1 + HOST_TIE else "too noisy to tell from"
    return f"{times(ratio)} as fast as" if ratio > 1 else f"{times(1 / ratio)} as slow as"


def _numpy(ranking: Standing, beside: Entry) -> str:
    return ranking.numpy.name if ranking.numpy and beside.case.backend == BASELINE else "NumPy"


def _comparisons(decision: Decision) -> Iterator[str]:
    """Against the NumPy that people have, and against the best that their CPU can do."""
    ranking, gpu = decision.ranking, decision.gpu
    entry, scope, numpy, cpu = (
        gpu or decision.choice.entry,
        ranking.scope,
        ranking.numpy,
        ranking.cpu,
    )
    condition = f" {described(scope).condition}" if gpu or scope == JOB else ""
    takes = f"{'the GPU' if gpu else 'it'} takes {format_seconds(entry.median(scope))}{condition}"
    if numpy and entry is not numpy:
        time = format_seconds(numpy.median(scope))
        takes += f": {_speed(entry, numpy, scope)} {_numpy(ranking, entry)} ({time})"
    elif numpy:
        takes += ", and nothing " + ("clearly beats it" if ranking.order[1:] else "else has a time")
    job = decision.contest.job if scope == JOB else None
    if job and job.calls < job.all_calls:
        yield f"On {job.calls:,} of {job.all_calls:,} inputs, {takes}."
    else:
        yield _fit(
            f"At {decision.contest.workload.size}, {takes}.", f"{takes[0].upper()}{takes[1:]}."
        )
    if gpu and cpu:
        name, *facts = cpu.name, *cpu.circumstances, format_seconds(cpu.median(scope))
        against = f"That is {_speed(gpu, cpu, scope)} the best CPU code"
        yield _fit(*(f"{against} ({', '.join(each)})." for each in ([name, *facts], facts)))


def _tie_line(choice: Recommendation) -> str | None:
    if not (others := choice.tied_libraries):
        return None
    several = f"{len(others)} other libraries" if others[1:] else others[0]
    ties = [f"{choice.entry.name} ties with {each}" for each in (listed(others), several)]
    if (decider := choice.decider) is None:
        return _fit(*(f"{each}; only noise decided." for each in ties))
    name, figures = decider
    return _fit(
        *(f"{each}; {name} decided ({figures})." for each in ties), f"{ties[1]}; {name} decided."
    )


def _reading_line(contest: Contest) -> str | None:
    if (reading := reading_of(contest)) is None:
        return None
    where, better = (" on the GPU", "faster card") if reading.entry.is_gpu else ("", "GPU")
    if (share := reading.share) >= 0.995:
        return f"Reading is all of this job{where}, so no {better} can gain anything."
    gain = f"{1 / share - 1:.0%}" if share > 0.5 else times(1 / share)
    return (
        f"Reading is {percent(share)} of this job{where}, so no {better} can gain more than {gain}."
    )


def _bound_line(contest: Contest) -> str | None:
    if (bound := bus_bound(contest)) is None:
        return None
    gains = ", ".join(times(bound.cpu_seconds / least) for least in bound.least_seconds)
    start = f"A bound, not measured: on PCIe {', '.join(map(str, PCIE))}"
    # A job's time holds the reading too, which this leaves out.
    end = f"{gains} the best CPU speed{' in memory' if contest.timed(JOB) else ''}."
    return _fit(f"{start}, no card exceeds {end}", f"{start}, at most {end}")


def _sizes_line(contest: Contest, sizes: Sequence[Contest]) -> str | None:
    """Where the GPU wins with transfer; if that is nowhere, where it wins without."""
    scopes = sweep_scopes(sizes)
    scopes = scopes[: 2 if scopes and scopes[0] in AS_CALLED else 1]
    if not (found := [each for scope in scopes if (each := break_even(sizes, scope))]):
        return None
    *without, trip = found
    dataset = sizes[0].workload.dataset
    data = "" if dataset == contest.workload.dataset else f" on {dataset}"
    condition = described(trip.scope).condition
    start = f"{condition[0].upper()}{condition[1:]}{data}, the GPU wins"
    wordings = [f"{start} {trip.brief}.", f"{start} at some sizes; see the break-even."]
    if without and without[0].has_win and not trip.has_win:
        wordings.insert(0, f"{start} at no size; without, {without[0].brief}.")
    return _fit(*wordings)


def _advice_line(decision: Decision) -> str | None:
    """How the GPU could win after all."""
    if decision.choice.entry.is_gpu or not decision.gpu_wins_in:
        return None
    gains = {each.scope: times(each.gpu_gain or 1) for each in decision.gpu_wins_in}
    scope, gain = next(iter(gains.items()))
    if scope not in (PINNED, *AS_CALLED):
        way = "in km.apply" if scope == STAGED else described(scope).condition
        return f"On arrays that are in memory already, the GPU wins {gain} {way}."
    if not (resident := next((gains[each] for each in AS_CALLED if each in gains), None)):
        return f"From pinned memory, the GPU wins {gain}."
    kept = f"Data kept on the GPU gains {resident}"
    how = "chain steps (A+B), or give km.apply device arrays"
    pinned = [f"{kept}: {how}. Pinned: {gain}."] if scope == PINNED else []
    return _fit(*pinned, f"{kept}: {how}.")


def _caution_line(cautions: Sequence[Caution]) -> str:
    clauses = "; ".join(dict.fromkeys(each.clause for each in cautions))
    words = ", ".join(dict.fromkeys(each.words for each in cautions))
    return _fit(f"Caution: {clauses}.", f"Caution: {words}.")
