"""Defines the result of a comparison, which `gate` and `compare` have in common."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kernelmatch.core.failure import FAULT_STATUSES, Status
from kernelmatch.core.ids import ImplementationId, WorkloadId

ComparisonVerdict = Literal[
    "broken", "slower", "inconclusive", "faster", "same", "fixed", "added", "removed", "skipped"
]
"""The verdicts are listed in the order in which they are shown."""


class TimeRatio(NamedTuple):
    """The new time over the old, and the interval of that ratio."""

    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class Finding:
    """The verdict on one case in one scope. A finding without times covers all of its scopes."""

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
    """The slowdown that is allowed, in percent."""
    old_s: float | None = None
    new_s: float | None = None
    pair_ratios: tuple[float, ...] = ()
    """The ratio that each pair of workers measured, in order."""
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
    """All the findings about two versions. `old` and `new` are their labels."""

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
        if any(finding.verdict in ("slower", "broken") for finding in self.findings):
            return "failed"
        has_times = any(finding.change for finding in self.findings)
        is_complete = not (self.error or any(finding.not_compared for finding in self.findings))
        return "passed" if has_times and is_complete else "error"


class CaseStatus(NamedTuple):
    """How a case fared on one side."""

    status: Status
    reason: str = ""


def verdict_without_times(old: CaseStatus | None, new: CaseStatus) -> tuple[ComparisonVerdict, str]:
    """Return the verdict and reason for a case that is new, or not `ok` on both sides."""
    if new.status == "ok":
        if old is None:
            return "added", ""
        verdict: ComparisonVerdict = "fixed" if old.status in FAULT_STATUSES else "skipped"
        return verdict, f"the old code is {_describe_status(old)}"
    if old is not None and old.status == "ok":
        what = "became wrong" if new.status == "wrong" else "stopped running"
        return "broken", f"{what}: {new.reason}"
    if new.status not in FAULT_STATUSES:
        return ("added" if old is None else "skipped"), _describe_status(new)
    if old is not None and old.status in FAULT_STATUSES:
        return "skipped", f"broken in the old code too, and still {_describe_status(new)}"
    if old is None:
        return "broken", f"new, and {_describe_status(new)}"
    return "broken", _describe_status(new)


def verdict_for_automatic_case(
    old: CaseStatus | None, new: CaseStatus
) -> tuple[ComparisonVerdict, str]:
    """Return the verdict and reason for a plain function's route or port that is not `ok` now.

    The user did not write that code, so it is never `broken`.
    """
    if old is not None and old.status == "ok":
        return "skipped", f"it ran with the old code, and is now {_describe_status(new)}"
    return "skipped", _describe_status(new)


def _describe_status(case: CaseStatus) -> str:
    return f"{'failing' if case.status == 'failed' else case.status}: {case.reason}"
