"""Who is fastest in one scope, and which differences are too small to count."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.scopes import FRESH, KERNEL, ROUNDTRIP, STAGED
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary
from kernelmatch.reports.wording import as_fast_as
from kernelmatch.results.statistics import ratio_by_rounds

# An interval covers the noise within one process. Between processes, host-clock medians of the
# same code move by up to a tenth, and device-clock medians by a few percent.
HOST_TIE_MARGIN = 0.10
DEVICE_TIE_MARGIN = 0.03


def is_tie(one: CaseSummary, other: CaseSummary, scope: str) -> bool:
    quicker, slower = sorted((one, other), key=lambda each: each.median(scope))
    fast, slow = quicker.times[scope], slower.times[scope]
    on_device_clock = scope == KERNEL and one.is_gpu and other.is_gpu
    floor = DEVICE_TIE_MARGIN if on_device_clock else HOST_TIE_MARGIN
    if ratio := ratio_by_rounds(slower.case.timings[scope], quicker.case.timings[scope]):
        return ratio.low <= 1 or ratio.median <= 1 + floor
    return slow.low <= fast.high or slow.median <= fast.median * (1 + floor)


def beats(one: CaseSummary, other: CaseSummary, scope: str) -> bool:
    return one.median(scope) < other.median(scope) and not is_tie(one, other, scope)


def describe_ratio(entry: CaseSummary, rival: CaseSummary, scope: str) -> str:
    """The words that go before the rival's name, such as "2.0x as fast as"."""
    ratio = rival.median(scope) / entry.median(scope)
    if is_tie(entry, rival, scope):
        return (
            "level with"
            if max(ratio, 1 / ratio) <= 1 + HOST_TIE_MARGIN
            else "too noisy to tell from"
        )
    return as_fast_as(ratio)


def baseline_name(baseline: CaseSummary, beside: CaseSummary) -> str:
    """Beside another NumPy implementation, "NumPy" would not say which."""
    return baseline.name if beside.case.backend == BASELINE_BACKEND else "NumPy"


@dataclass(frozen=True)
class Ranking:
    scope: str
    entries: list[CaseSummary]
    """Fastest first; never empty."""
    numpy: CaseSummary | None

    @property
    def fastest(self) -> CaseSummary:
        return self.entries[0]

    @property
    def tied(self) -> list[CaseSummary]:
        """The others that the fastest does not clearly beat."""
        return [entry for entry in self.entries[1:] if is_tie(self.fastest, entry, self.scope)]

    @property
    def best_gpu(self) -> CaseSummary | None:
        return next((entry for entry in self.entries if entry.is_gpu), None)

    @property
    def best_cpu(self) -> CaseSummary | None:
        return next((entry for entry in self.entries if not entry.is_gpu), None)

    @property
    def gpu_speedup(self) -> float | None:
        """The best CPU time over the best GPU time."""
        gpu, cpu = self.best_gpu, self.best_cpu
        return cpu.median(self.scope) / gpu.median(self.scope) if gpu and cpu else None

    @property
    def gpu_wins(self) -> bool:
        return self.best_cpu is not None and bool(self.gpus_that_beat(self.best_cpu))

    def gpus_that_beat(self, rival: CaseSummary) -> list[CaseSummary]:
        """The one with the lowest median may be too noisy to be among them."""
        return [entry for entry in self.entries if entry.is_gpu and beats(entry, rival, self.scope)]

    @property
    def winning_side(self) -> str:
        """Who wins: GPU, CPU or tie. Empty unless both were measured."""
        if not (self.best_gpu and self.best_cpu):
            return ""
        if self.gpu_wins:
            return "GPU"
        return "tie" if is_tie(self.best_gpu, self.best_cpu, self.scope) else "CPU"


def rank(contest: WorkloadSummary, *scopes: str) -> Ranking | None:
    """In the first of `scopes` that was measured."""
    for scope in scopes:
        trusted = [entry for entry in contest.timed(scope) if not entry.wrong_elsewhere]
        if trusted:
            numpy = contest.baseline if contest.baseline in contest.timed(scope) else None
            return Ranking(scope, sorted(trusted, key=lambda entry: entry.median(scope)), numpy)
    return None


def rank_roundtrip(contest: WorkloadSummary) -> Ranking | None:
    """From ordinary arrays: staged, as `km.apply` moves them, unless only plain copies win."""
    staged, plain = rank(contest, STAGED), rank(contest, ROUNDTRIP, FRESH)
    if staged and staged.best_gpu and (staged.gpu_wins or not (plain and plain.gpu_wins)):
        return staged
    return plain or staged
