"""Ranks implementations by time, and says which differences are too small to count."""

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


@dataclass(frozen=True)
class Ranking:
    """A ranking orders the implementations that can be recommended by their time in one scope."""

    scope: str
    entries: list[CaseSummary]
    """There is at least one, and the fastest is first."""
    numpy: CaseSummary | None
    """The baseline, if it has a time in this scope."""

    @property
    def fastest(self) -> CaseSummary:
        return self.entries[0]

    @property
    def tied(self) -> list[CaseSummary]:
        """The other entries that the fastest does not clearly beat."""
        return [entry for entry in self.entries[1:] if is_tie(self.fastest, entry, self.scope)]

    @property
    def best_gpu(self) -> CaseSummary | None:
        return next((entry for entry in self.entries if entry.is_gpu), None)

    @property
    def best_cpu(self) -> CaseSummary | None:
        return next((entry for entry in self.entries if not entry.is_gpu), None)

    @property
    def has_both_sides(self) -> bool:
        """Whether both a GPU and a CPU have a time."""
        return self.best_gpu is not None and self.best_cpu is not None

    @property
    def sides_tie(self) -> bool:
        """Whether the best GPU code ties with the best CPU code."""
        gpu, cpu = self.best_gpu, self.best_cpu
        return gpu is not None and cpu is not None and is_tie(gpu, cpu, self.scope)

    @property
    def gpu_wins(self) -> bool:
        return self.best_cpu is not None and bool(self.gpus_that_beat(self.best_cpu))

    def gpus_that_beat(self, other: CaseSummary) -> list[CaseSummary]:
        """Return the GPU entries that clearly win. The fastest may be too noisy to be one."""
        return [entry for entry in self.entries if entry.is_gpu and beats(entry, other, self.scope)]


def rank(summary: WorkloadSummary, *scopes: str) -> Ranking | None:
    """Rank the entries whose device is known, in the first scope that was measured, if any."""
    for scope in scopes:
        timed = summary.timed(scope)
        if trusted := [own for own in timed if not (own.wrong_elsewhere or own.gpu_library)]:
            numpy = summary.baseline if summary.baseline in timed else None
            return Ranking(scope, sorted(trusted, key=lambda entry: entry.median(scope)), numpy)
    return None


def rank_roundtrip(summary: WorkloadSummary) -> Ranking | None:
    """Rank the round trip from ordinary arrays: the staged one, unless only plain copies win."""
    staged, plain = rank(summary, STAGED), rank(summary, ROUNDTRIP, FRESH)
    if staged is None or staged.best_gpu is None:
        return plain or staged
    return plain if plain and plain.gpu_wins and not staged.gpu_wins else staged


def is_tie(one: CaseSummary, other: CaseSummary, scope: str) -> bool:
    """Return whether two times differ by less than their noise, or by less than the margin."""
    faster, slower = sorted((one, other), key=lambda entry: entry.median(scope))
    on_device_clock = scope == KERNEL and one.is_gpu and other.is_gpu
    max_ratio = 1 + (DEVICE_TIE_MARGIN if on_device_clock else HOST_TIE_MARGIN)
    if ratio := ratio_by_rounds(slower.case.timings[scope], faster.case.timings[scope]):
        return ratio.low <= 1 or ratio.median <= max_ratio
    fast, slow = faster.times[scope], slower.times[scope]
    return slow.low <= fast.high or slow.median <= fast.median * max_ratio


def beats(one: CaseSummary, other: CaseSummary, scope: str) -> bool:
    return one.median(scope) < other.median(scope) and not is_tie(one, other, scope)


def is_level(ratio: float) -> bool:
    """Return whether two times in this ratio are within the host's margin of each other."""
    return max(ratio, 1 / ratio) <= 1 + HOST_TIE_MARGIN


def describe_ratio(entry: CaseSummary, other: CaseSummary, scope: str) -> str:
    """Return the words that go before the other's name, such as "2.0x as fast as"."""
    ratio = other.median(scope) / entry.median(scope)
    if is_tie(entry, other, scope):
        return "level with" if is_level(ratio) else "too noisy to tell from"
    return as_fast_as(ratio)


def describe_against_numpy(entry: CaseSummary, numpy: CaseSummary, scope: str) -> str:
    """Return a phrase such as "2.0x as fast as NumPy"."""
    return f"{describe_ratio(entry, numpy, scope)} {baseline_name(numpy, entry)}"


def baseline_name(baseline: CaseSummary, compared_with: CaseSummary) -> str:
    """Return "NumPy", or the baseline's full name if it is compared with other NumPy code."""
    return baseline.name if compared_with.backend == BASELINE_BACKEND else baseline.baseline_label
