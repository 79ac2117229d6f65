"""What no GPU could do better than: crossing the bus, or else reading the files."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.core.scopes import JOB, PINNED
from kernelmatch.reports.contests import AS_CALLED, Contest, Entry
from kernelmatch.reports.standings import Standing, ordinary_trip, standing

BUS = "PCIe 5"
# Bytes a second in each direction of 16 lanes, with 128b/130b coding and no other overhead.
_BUS_RATE = 16 * 32e9 / 8 * 128 / 130


@dataclass(frozen=True)
class Bound:
    ranking: Standing
    """In a call's scope for the bus, and in `job` for reading."""
    least_seconds: float

    @property
    def baseline(self) -> Entry:
        """NumPy, as for the table's speed-ups, or the best CPU code in a run without it."""
        return self.ranking.numpy or self.ranking.cpu or self.ranking.fastest

    @property
    def speedup(self) -> float:
        return self.baseline.median(self.ranking.scope) / self.least_seconds


def bound_of(contest: Contest) -> Bound | None:
    return _bus_bound(contest) or _reading_bound(contest)


def bus_bytes(contest: Contest) -> int:
    """Of the busier direction, since both can run at once."""
    return max(contest.workload.least_transfer)


def _bus_bound(contest: Contest) -> Bound | None:
    """For a card that computes in no time. Only where no GPU has a time to go by."""
    ranking = ordinary_trip(contest) or standing(contest, PINNED, *AS_CALLED)
    if any(entry.is_gpu and entry.times for entry in contest.entries):
        return None
    nbytes = bus_bytes(contest)
    return Bound(ranking, nbytes / _BUS_RATE) if ranking and nbytes else None


def _reading_bound(contest: Contest) -> Bound | None:
    if (reading := contest.reading_seconds) is None or (ranking := standing(contest, JOB)) is None:
        return None
    # Noise can make reading alone seem to take longer than a whole job.
    return Bound(ranking, min(reading, ranking.fastest.median(JOB)))
