"""What no GPU could do better than: reading the files, and crossing the bus."""

from __future__ import annotations

from dataclasses import dataclass

from kernelmatch.model.scopes import JOB
from kernelmatch.reports.contests import Contest, Entry
from kernelmatch.reports.standings import ordinary_trip, standing
from kernelmatch.runs.records import JobRecord
from kernelmatch.runs.statistics import summarise

# Bytes a second in each direction of 16 lanes, with 128b/130b coding and no other overhead.
PCIE = {version: 16 * rate / 8 * 128 / 130 for version, rate in {3: 8e9, 4: 16e9, 5: 32e9}.items()}


@dataclass(frozen=True)
class ReadingShare:
    job: JobRecord
    seconds: float
    entry: Entry
    """The job that it is a share of: the GPU's if that wins, and otherwise the best CPU code's."""

    @property
    def share(self) -> float:
        """Noise can make reading alone seem to take longer than the whole job."""
        return min(1.0, self.seconds / self.entry.median(JOB))


def reading_of(contest: Contest) -> ReadingShare | None:
    if (job := contest.job) is None or (ranking := standing(contest, JOB)) is None:
        return None
    entry = ranking.fastest if ranking.gpu_wins else ranking.cpu or ranking.fastest
    return ReadingShare(job, summarise(job.reading.samples).median, entry)


@dataclass(frozen=True)
class BusBound:
    nbytes: int
    """Of the busier direction, since both can run at once."""
    cpu_seconds: float
    numpy_seconds: float | None

    @property
    def least_seconds(self) -> list[float]:
        return [self.nbytes / rate for rate in PCIE.values()]


def bus_bound(contest: Contest) -> BusBound | None:
    """For a card that computes in no time. Only where no GPU has a time to go by."""
    ranking = ordinary_trip(contest) or standing(contest, *contest.lead_scopes)
    nbytes = max(contest.workload.least_transfer)
    if not (ranking and nbytes) or any(entry.is_gpu and entry.times for entry in contest.entries):
        return None
    numpy = ranking.numpy.median(ranking.scope) if ranking.numpy else None
    return BusBound(nbytes, ranking.fastest.median(ranking.scope), numpy)
