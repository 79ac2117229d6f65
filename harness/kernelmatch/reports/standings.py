"""Who is fastest in one scope, and which differences are too small to count."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.core.libraries import BASELINE
from kernelmatch.core.scopes import FRESH, KERNEL, ROUNDTRIP, STAGED
from kernelmatch.reports.contests import Contest, Entry
from kernelmatch.reports.wording import as_fast_as
from kernelmatch.results.statistics import ratio_by_rounds

# An interval covers the noise within one process. Between processes, host-clock medians of the
# same code move by up to a tenth, and device-clock medians by a few percent.
HOST_TIE = 0.10
DEVICE_TIE = 0.03


def is_tie(one: Entry, other: Entry, scope: str) -> bool:
    quicker, slower = sorted((one, other), key=lambda each: each.median(scope))
    fast, slow = quicker.times[scope], slower.times[scope]
    on_device_clock = scope == KERNEL and one.is_gpu and other.is_gpu
    floor = DEVICE_TIE if on_device_clock else HOST_TIE
    if ratio := ratio_by_rounds(slower.case.timings[scope], quicker.case.timings[scope]):
        return ratio.low <= 1 or ratio.median <= 1 + floor
    return slow.low <= fast.high or slow.median <= fast.median * (1 + floor)


def beats(one: Entry, other: Entry, scope: str) -> bool:
    return one.median(scope) < other.median(scope) and not is_tie(one, other, scope)


def compared(entry: Entry, rival: Entry, scope: str) -> str:
    """The words that go before the rival's name, such as "2.0x as fast as"."""
    ratio = rival.median(scope) / entry.median(scope)
    if is_tie(entry, rival, scope):
        return "level with" if max(ratio, 1 / ratio) <= 1 + HOST_TIE else "too noisy to tell from"
    return as_fast_as(ratio)


def baseline_name(baseline: Entry, beside: Entry) -> str:
    """Beside another NumPy implementation, "NumPy" would not say which."""
    return baseline.name if beside.case.backend == BASELINE else "NumPy"


@dataclass(frozen=True)
class Standing:
    scope: str
    order: list[Entry]
    """Fastest first; never empty."""
    numpy: Entry | None

    @property
    def fastest(self) -> Entry:
        return self.order[0]

    @property
    def tied(self) -> list[Entry]:
        """The others that the fastest does not clearly beat."""
        return [entry for entry in self.order[1:] if is_tie(self.fastest, entry, self.scope)]

    @property
    def gpu(self) -> Entry | None:
        return next((entry for entry in self.order if entry.is_gpu), None)

    @property
    def cpu(self) -> Entry | None:
        return next((entry for entry in self.order if not entry.is_gpu), None)

    @property
    def gpu_gain(self) -> float | None:
        """The best CPU time over the best GPU time."""
        gpu, cpu = self.gpu, self.cpu
        return cpu.median(self.scope) / gpu.median(self.scope) if gpu and cpu else None

    @property
    def gpu_wins(self) -> bool:
        return self.cpu is not None and bool(self.gpus_that_beat(self.cpu))

    def gpus_that_beat(self, rival: Entry) -> list[Entry]:
        """The one with the lowest median may be too noisy to be among them."""
        return [entry for entry in self.order if entry.is_gpu and beats(entry, rival, self.scope)]

    @property
    def side(self) -> str:
        """Who wins: GPU, CPU or tie. Empty unless both were measured."""
        if not (self.gpu and self.cpu):
            return ""
        if self.gpu_wins:
            return "GPU"
        return "tie" if is_tie(self.gpu, self.cpu, self.scope) else "CPU"


def standing(contest: Contest, *scopes: str) -> Standing | None:
    """In the first of `scopes` that was measured."""
    for scope in scopes:
        trusted = [entry for entry in contest.timed(scope) if not entry.wrong_elsewhere]
        if trusted:
            numpy = contest.baseline if contest.baseline in contest.timed(scope) else None
            return Standing(scope, sorted(trusted, key=lambda entry: entry.median(scope)), numpy)
    return None


def ordinary_trip(contest: Contest) -> Standing | None:
    """From ordinary arrays: staged, as `km.apply` moves them, unless only plain copies win."""
    staged, plain = standing(contest, STAGED), standing(contest, ROUNDTRIP, FRESH)
    if staged and staged.gpu and (staged.gpu_wins or not (plain and plain.gpu_wins)):
        return staged
    return plain or staged
