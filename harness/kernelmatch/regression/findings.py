"""What a comparison found, whichever way it was made."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kernelmatch.core.failure import FAULT_STATUSES, Status
from kernelmatch.core.ids import ImplementationId, WorkloadId

ComparisonVerdict = Literal[
    "broken", "slower", "inconclusive", "faster", "same", "fixed", "added", "removed", "skipped"
]
"""In the order in which they are shown."""


class TimeRatio(NamedTuple):
    """The new time over the old, and the interval of that ratio."""

    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class Finding:
    """One case in one scope. Where there are no times, it covers the whole case."""

    name: ImplementationId
    dataset: str
    size: str
    verdict: ComparisonVerdict
    reason: str = ""
    detail: str = ""
    device: str = ""
    scope: str = ""
    change: TimeRatio | None = None
    threshold: float | None = None
    """Percent."""
    old_s: float | None = None
    new_s: float | None = None
    pair_ratios: tuple[float, ...] = ()
    """One for each pair of workers, in the order measured."""
    flags: tuple[str, ...] = ()
    """What disturbed either side's samples."""
    variant: str = ""
    not_compared: bool = False
    """Whether the old code had a time here that cannot be compared now, which rules out a pass."""

    @property
    def workload_label(self) -> str:
        workload = WorkloadId(self.name.operation, self.dataset, self.size, self.variant)
        return f"{workload.data_label} at {self.size}"


@dataclass
class Comparison:
    command: Literal["gate", "compare"]
    old: str
    new: str
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str = ""
    """Why it cannot pass, even if nothing regressed."""
    caveat: str = ""
    """What a pass does not cover. It is part of the closing line."""

    @property
    def outcome(self) -> Literal["passed", "failed", "error"]:
        if any(each.verdict in ("slower", "broken") for each in self.findings):
            return "failed"
        judged = any(each.change for each in self.findings)
        is_complete = not (self.error or any(finding.not_compared for finding in self.findings))
        return "passed" if judged and is_complete else "error"


class CaseStatus(NamedTuple):
    """How a case fared on one side."""

    status: Status
    reason: str = ""


def verdict_without_times(old: CaseStatus | None, new: CaseStatus) -> tuple[ComparisonVerdict, str]:
    """For a case that the old side lacks, or that is not `ok` on both."""
    if new.status == "ok":
        if old is None:
            return "added", ""
        verdict: ComparisonVerdict = "fixed" if old.status in FAULT_STATUSES else "skipped"
        return verdict, f"the old code is {_described(old)}"
    if old is not None and old.status == "ok":
        what = "became wrong" if new.status == "wrong" else "stopped running"
        return "broken", f"{what}: {new.reason}"
    if new.status not in FAULT_STATUSES:
        return ("added" if old is None else "skipped"), _described(new)
    if old is not None and old.status in FAULT_STATUSES:
        return "skipped", f"broken in the old code too, and still {_described(new)}"
    return "broken", f"{'new, and ' if old is None else ''}{_described(new)}"


def verdict_for_automatic_case(
    old: CaseStatus | None, new: CaseStatus
) -> tuple[ComparisonVerdict, str]:
    """For an automatic route that is not `ok` now. Nobody wrote it, so it is never `broken`."""
    if old is not None and old.status == "ok":
        return "skipped", f"it ran with the old code, and is now {_described(new)}"
    return "skipped", _described(new)


def _described(state: CaseStatus) -> str:
    return f"{'failing' if state.status == 'failed' else state.status}: {state.reason}"
