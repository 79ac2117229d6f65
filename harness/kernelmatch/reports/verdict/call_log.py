"""These lines name an implementation's host steps, serial loops and borrowed calls."""

from __future__ import annotations

from collections.abc import Iterator

from kernelmatch.core.text import pluralise
from kernelmatch.reports.ranking import beats, rank
from kernelmatch.reports.summaries import RESIDENT_FIRST, CaseSummary, WorkloadSummary
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.wording import describe_host_step


def call_log_reasons(summary: WorkloadSummary, decision: Decision | None) -> Iterator[str]:
    """Name each host step and serial loop once, in the implementation that matters most."""
    recommended = decision.recommended if decision else None
    best_gpu = decision.ranking.best_gpu if decision else None
    entries = [*filter(None, (recommended, best_gpu, *summary.entries))]
    reasons = {
        loop: f"A serial loop rules out the GPU: {loop}."
        for loop in (_loops_that_rule_out_gpu(decision) if decision else ())
    }
    for entry in entries:
        owner = "" if entry is recommended else f"In {entry.name}, "
        for loop in entry.case.serial_loops:
            reasons.setdefault(loop, f"In {entry.name}, {loop}.")
        for step in entry.case.host_steps:
            reasons.setdefault(step.name, f"{owner}{describe_host_step(step)}.")
    yield from reasons.values()
    if borrower := next((entry for entry in entries if entry.case.borrowed), None):
        yield _borrowing(borrower)


def _loops_that_rule_out_gpu(decision: Decision) -> tuple[str, ...]:
    """Return the GPU's serial loops, if all code that has one loses even without the transfers."""
    ranking = rank(decision.summary, *RESIDENT_FIRST) or decision.ranking
    cpu = ranking.best_cpu
    serial = [entry for entry in ranking.entries if entry.is_gpu and entry.case.serial_loops]
    if decision.recommended.is_gpu or ranking.gpu_wins or not (cpu and serial):
        return ()
    all_lose = all(beats(cpu, entry, ranking.scope) for entry in serial)
    return serial[0].case.serial_loops if all_lose else ()


def _borrowing(entry: CaseSummary) -> str:
    first, *others = entry.case.borrowed
    more = f", and makes {pluralise(len(others), 'more library call')}" if others else ""
    return f"{entry.name} borrows {first}{more}."
