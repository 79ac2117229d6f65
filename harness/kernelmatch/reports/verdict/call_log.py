"""These lines name the parts of an implementation that run on the host."""

from __future__ import annotations

from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.wording import describe_host_step


def host_step_reasons(summary: WorkloadSummary, decision: Decision | None) -> list[str]:
    """Name each step once, with its share in the implementation that matters most."""
    recommended = decision.recommended if decision else None
    best_gpu = decision.ranking.best_gpu if decision else None
    reasons: dict[str, str] = {}
    for entry in filter(None, (recommended, best_gpu, *summary.entries)):
        owner = "" if entry is recommended else f"In {entry.name}, "
        for step in entry.case.host_steps:
            reasons.setdefault(step.name, f"{owner}{describe_host_step(step)}.")
    return list(reasons.values())
