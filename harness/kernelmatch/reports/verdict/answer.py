"""The headline of a verdict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kernelmatch.core.scopes import JOB, PINNED, ROUNDTRIP, STAGED
from kernelmatch.core.text import pluralise
from kernelmatch.reports.ranking import baseline_name, describe_ratio, rank
from kernelmatch.reports.summaries import RESIDENT_FIRST, WorkloadSummary
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.wording import LINE_WIDTH, first_that_fits

Leaning = Literal["gpu", "depends", "cpu", "no-gpu", "open", "right", "broken"]


@dataclass(frozen=True)
class Answer:
    choice: Leaning
    """`open`: times that cannot settle the question. `right` and `broken`: no times to go by."""
    text: str


def answer_for(decision: Decision, room: int = LINE_WIDTH) -> Answer:
    ranking, entry = decision.ranking, decision.recommendation.entry
    gain = ""
    if ranking.numpy and entry is not ranking.numpy:
        speed = describe_ratio(entry, ranking.numpy, ranking.scope)
        gain = f": {speed} {baseline_name(ranking.numpy, entry)}"

    def worded(*openings: str) -> str:
        wordings = [f"{opening}{gain}." for opening in openings]
        return first_that_fits(*wordings, f"{openings[-1]}.", room=room)

    if ranking.best_gpu is None:
        why = "No GPU code passed" if _has_faulty_gpu_code(decision.summary) else "No GPU was timed"
        advice = f"{'keep' if entry is ranking.numpy else 'use'} {entry.label}"
        return Answer("no-gpu", worded(f"{why}; on the CPU, {advice}", f"{why}; {advice}"))
    if ranking.best_cpu is None:
        return Answer("open", f"No CPU time to compare with; on the GPU, use {entry.name}.")
    if not entry.is_gpu:
        stay = "Stay on the CPU, with"
        return Answer("cpu", worded(f"{stay} {entry.label}", f"{stay} {entry.name}"))
    if ranking.scope in RESIDENT_FIRST:
        return Answer("open", f"Transfer was not measured; without it, {entry.name} wins.")
    use = f"Use the GPU, with {entry.name}"
    if ranking.scope == PINNED:
        return Answer("depends", worded(f"{use} and pinned memory"))
    plain = rank(decision.summary, ROUNDTRIP)
    if ranking.scope not in (STAGED, JOB) or (plain and plain.gpu_wins):
        return Answer("gpu", worded(use))
    use += " in apply" if ranking.scope == JOB else " in km.apply"
    if not (plain and plain.winning_side):
        return Answer("gpu", worded(use))
    endings = "; a plain copy does not win.", ", not plain copies."
    return Answer("gpu", first_that_fits(*(f"{use}{end}" for end in endings), room=room))


def _has_faulty_gpu_code(contest: WorkloadSummary) -> bool:
    gpus = {each.name for each in contest.run.backends if each.device and each.device.is_gpu}
    tried = [case for case in contest.cases if case.backend in gpus]
    return any(case.status in ("wrong", "failed") for case in tried) or any(
        each.is_gpu and each.wrong_elsewhere for each in contest.entries
    )


def answer_without_times(contests: list[WorkloadSummary]) -> Answer:
    cases = [case for each in contests for case in each.cases if case.status != "unavailable"]
    tried = {case.id for case in cases}
    wrong = {case.id for case in cases if case.status == "wrong"}
    wrong |= {entry.case.id for each in contests for entry in each.entries if entry.wrong_elsewhere}
    failed = {case.id for case in cases if case.status == "failed"} - wrong
    if not tried:
        return Answer("broken", "Nothing could run.")
    if wrong | failed == tried:
        return Answer("broken", "No implementation passed, so there is nothing to recommend.")
    passed = f"{pluralise(len(tried - wrong - failed), 'implementation')} verified"
    if wrong or failed:
        faults = {"wrong": wrong, "failed": failed}
        counts = [f"{len(names)} {status}" for status, names in faults.items() if names]
        return Answer("broken", f"{', '.join([passed, *counts])}.")
    if any(contest.is_timed for contest in contests):
        return Answer("open", f"{passed}, none wrong. For an answer, add --scope roundtrip.")
    return Answer("right", f"{passed}, none wrong.")
