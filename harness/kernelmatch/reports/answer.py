"""The one-line answer: where should this operation run?"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kernelmatch.base.text import count, listed
from kernelmatch.model.libraries import BASELINE
from kernelmatch.model.scopes import (
    FRESH,
    PINNED,
    ROUNDTRIP,
)
from kernelmatch.reports.contests import AS_CALLED, Contest
from kernelmatch.reports.standings import Standing, beats, standing
from kernelmatch.reports.wording import times

Leaning = Literal["gpu", "depends", "cpu", "no-gpu", "open", "right", "broken"]


@dataclass(frozen=True)
class Answer:
    choice: Leaning
    """`open`: times that cannot settle the question. `right` and `broken`: no times to go by."""
    text: str


def answer_for(contest: Contest, all_sizes: list[Contest]) -> Answer:
    answer = _answer(contest, all_sizes)
    if contest.workload.cautions and answer.choice != "broken":
        return Answer("open", f"This data is a weak test; see the caution. {answer.text}")
    return answer


def _answer(contest: Contest, all_sizes: list[Contest]) -> Answer:
    resident = standing(contest, *AS_CALLED)
    trip = standing(contest, ROUNDTRIP, FRESH)
    pinned = standing(contest, PINNED)
    measured = [ranking for ranking in (trip, pinned, resident) if ranking]
    if not measured:
        return _untimed(all_sizes)
    lead = next((ranking for ranking in measured if ranking.side), measured[0])
    if lead.gpu is None:
        return _without_gpu(contest, lead)
    if lead.cpu is None:
        return Answer(
            "open", f"No CPU time to compare with; {lead.gpu.name} is fastest on the GPU."
        )

    if lead.gpu_wins:
        gain = f"{lead.gpu.name} beats the best CPU time {_gain(lead)}"
        if lead is trip:
            return Answer("gpu", f"Use the GPU: {gain}, transfer included.")
        if lead is pinned:
            return Answer("depends", f"Use the GPU with pinned memory: {gain}.")
        return Answer("open", f"Transfer was not measured; without it, {gain}.")
    ways = [
        f"{way} ({_gain(ranking)})"
        for way, ranking in (("pin memory", pinned), ("keep the data on the GPU", resident))
        if ranking and ranking.gpu_wins
    ]
    if ways:
        return Answer("depends", f"Stay on the CPU unless you {' or '.join(ways)}.")
    ranking = resident if resident and resident.side else lead
    cpu = (ranking.cpu or lead.cpu).label
    outcome = "ties with" if ranking.side == "tie" else "beats"
    condition = "even on resident data" if ranking is resident else "with transfer"
    return Answer("cpu", f"Stay on the CPU: {cpu} {outcome} the GPU {condition}.")


def _gain(ranking: Standing) -> str:
    assert ranking.gpu_gain is not None
    return times(ranking.gpu_gain)


def _without_gpu(contest: Contest, ranking: Standing) -> Answer:
    gpus = {each.name for each in contest.run.backends if each.device and each.device.is_gpu}
    tried = any(case.backend in gpus and case.status != "unavailable" for case in contest.cases)
    opening = "No GPU code passed" if tried else "No GPU was timed"
    best, numpy, scope = ranking.fastest, ranking.numpy, ranking.scope
    if len(ranking.order) == 1:
        return Answer("no-gpu", f"{opening}; only {best.label} has a time.")
    if numpy is None and ranking.tied:
        tied = listed([each.name for each in (best, *ranking.tied)])
        return Answer("no-gpu", f"{opening}; on the CPU, {tied} tie.")
    if numpy is None:
        return Answer("no-gpu", f"{opening}; {best.label} is fastest on the CPU.")
    if not beats(best, numpy, scope):
        return Answer("no-gpu", f"{opening}, and nothing on the CPU clearly beats NumPy.")
    gain = times(numpy.median(scope) / best.median(scope))
    rival = numpy.name if best.case.backend == BASELINE else "NumPy"
    return Answer("no-gpu", f"{opening}; {best.label} is fastest, {gain} as fast as {rival}.")


def _untimed(contests: list[Contest]) -> Answer:
    cases = [case for each in contests for case in each.cases if case.status != "unavailable"]
    tried = {case.id for case in cases}
    bad = {case.id for case in cases if case.status != "ok"}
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
