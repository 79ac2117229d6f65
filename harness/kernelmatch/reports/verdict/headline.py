"""Words the answer that a verdict opens with, such as "Stay on the CPU"."""

from __future__ import annotations

from kernelmatch.core.failure import FAULT_STATUSES
from kernelmatch.core.scopes import JOB, PINNED, ROUNDTRIP, STAGED
from kernelmatch.core.text import pluralise
from kernelmatch.reports.ranking import describe_against_numpy, rank
from kernelmatch.reports.summaries import RESIDENT_FIRST, WorkloadSummary
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.verdict.model import Answer
from kernelmatch.reports.wording import LINE_WIDTH, first_that_fits


def answer_from_times(decision: Decision, max_width: int = LINE_WIDTH) -> Answer:
    """Word a decision, leaving out detail until it fits in `max_width` characters."""
    ranking, entry = decision.ranking, decision.recommended
    speedup = ""
    if ranking.numpy and not decision.recommends_numpy:
        speedup = f": {describe_against_numpy(entry, ranking.numpy, ranking.scope)}"

    def with_speedup(*openings: str) -> str:
        wordings = [f"{opening}{speedup}." for opening in openings]
        return first_that_fits(*wordings, f"{openings[-1]}.", max_width=max_width)

    if entry.gpu_library:
        use = f"Use {entry.name}"
        return Answer("depends", with_speedup(f"{use}, which calls {entry.gpu_library}", use))
    if ranking.best_gpu is None and not any(own.gpu_library for own in decision.summary.entries):
        why = "No GPU code passed" if _has_faulty_gpu_code(decision.summary) else "No GPU was timed"
        advice = f"{'keep' if decision.recommends_numpy else 'use'} {entry.label}"
        return Answer("no-gpu", with_speedup(f"{why}; on the CPU, {advice}", f"{why}; {advice}"))
    if ranking.best_cpu is None:
        return Answer("undecided", f"No CPU time to compare with; on the GPU, use {entry.name}.")
    if not entry.is_gpu:
        stay = "Stay on the CPU, with"
        return Answer("cpu", with_speedup(f"{stay} {entry.label}", f"{stay} {entry.name}"))
    if ranking.scope in RESIDENT_FIRST:
        return Answer("undecided", f"Transfer was not measured; without it, {entry.name} wins.")

    use_gpu = f"Use the GPU, with {entry.name}"
    if ranking.scope == PINNED:
        return Answer("depends", with_speedup(f"{use_gpu} and pinned memory"))
    plain_copies = rank(decision.summary, ROUNDTRIP)
    if ranking.scope not in (STAGED, JOB) or (plain_copies and plain_copies.gpu_wins):
        return Answer("gpu", with_speedup(use_gpu))
    # The win depends on the way that apply moves the data.
    if entry.is_rival:
        use_gpu += " and staged transfer"
    else:
        use_gpu += " in apply" if ranking.scope == JOB else " in km.apply"
    if plain_copies and plain_copies.has_both_sides:
        wordings = f"{use_gpu}; a plain copy does not win.", f"{use_gpu}, not plain copies."
        return Answer("gpu", first_that_fits(*wordings, max_width=max_width))
    return Answer("gpu", with_speedup(use_gpu))


def answer_from_checks(summaries: list[WorkloadSummary]) -> Answer:
    """Count the implementations that passed, for a run that has no times to decide by."""
    cases = [case for summary in summaries for case in summary.cases]
    entries = [entry for summary in summaries for entry in summary.entries]
    tried = {case.id for case in cases if case.status != "unavailable"}
    wrong = {case.id for case in cases if case.status == "wrong"}
    wrong |= {entry.case.id for entry in entries if entry.wrong_elsewhere}
    failed = {case.id for case in cases if case.status == "failed"} - wrong
    passed = tried - wrong - failed
    if not tried:
        return Answer("problems", "Nothing could run.")
    if not passed:
        return Answer("problems", "No implementation passed, so there is nothing to recommend.")

    verified = f"{pluralise(len(passed), 'implementation')} verified"
    if wrong or failed:
        faults = {"wrong": wrong, "failed": failed}
        counts = [f"{len(ids)} {status}" for status, ids in faults.items() if ids]
        return Answer("problems", f"{verified}, {', '.join(counts)}.")
    if any(summary.is_timed for summary in summaries):
        return Answer("undecided", f"{verified}, none wrong. For an answer, add --scope roundtrip.")
    return Answer("verified", f"{verified}, none wrong.")


def _has_faulty_gpu_code(summary: WorkloadSummary) -> bool:
    backends = summary.run.backends
    on_gpu = {backend.name for backend in backends if backend.device and backend.device.is_gpu}
    if any(case.backend in on_gpu and case.status in FAULT_STATUSES for case in summary.cases):
        return True
    return any(entry.is_gpu and entry.wrong_elsewhere for entry in summary.entries)
