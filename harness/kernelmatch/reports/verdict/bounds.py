"""What no GPU could do better than: crossing the bus, or else reading the files."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.core.scopes import JOB, PINNED
from kernelmatch.reports.ranking import Ranking, rank, rank_roundtrip
from kernelmatch.reports.summaries import RESIDENT_FIRST, CaseSummary, WorkloadSummary

BUS = "PCIe 5"
# Bytes a second in each direction of 16 lanes, with 128b/130b coding and no other overhead.
_BUS_RATE = 16 * 32e9 / 8 * 128 / 130


@dataclass(frozen=True)
class Bound:
    ranking: Ranking
    """In a call's scope for the bus, and in `job` for reading."""
    least_seconds: float

    @property
    def baseline(self) -> CaseSummary:
        """NumPy, as for the table's speed-ups, or the best CPU code in a run without it."""
        return self.ranking.numpy or self.ranking.best_cpu or self.ranking.fastest

    @property
    def speedup(self) -> float:
        return self.baseline.median(self.ranking.scope) / self.least_seconds


def bound_of(contest: WorkloadSummary) -> Bound | None:
    return _bus_bound(contest) or _reading_bound(contest)


def bus_bytes(contest: WorkloadSummary) -> int:
    """Of the busier direction, since both can run at once."""
    return max(contest.workload.min_transfer_bytes)


def _bus_bound(contest: WorkloadSummary) -> Bound | None:
    """For a card that computes in no time. Only where no GPU has a time to go by."""
    ranking = rank_roundtrip(contest) or rank(contest, PINNED, *RESIDENT_FIRST)
    if any(entry.is_gpu and entry.times for entry in contest.entries):
        return None
    nbytes = bus_bytes(contest)
    return Bound(ranking, nbytes / _BUS_RATE) if ranking and nbytes else None


def _reading_bound(contest: WorkloadSummary) -> Bound | None:
    if (reading := contest.reading_seconds) is None or (ranking := rank(contest, JOB)) is None:
        return None
    # Noise can make reading alone seem to take longer than a whole job.
    return Bound(ranking, min(reading, ranking.fastest.median(JOB)))
