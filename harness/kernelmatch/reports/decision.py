"""Which side wins, in which scope, and with what."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from kernelmatch.core.scopes import JOB, PINNED
from kernelmatch.reports.choice import Recommendation, choose
from kernelmatch.reports.contests import AS_CALLED, Contest, Entry
from kernelmatch.reports.standings import Standing, ordinary_trip, standing


@dataclass(frozen=True)
class Decision:
    contest: Contest
    ranking: Standing
    """In the scope that decides."""
    choice: Recommendation
    gpu_wins_in: list[Standing]
    """The other scopes in which the GPU wins."""

    @property
    def is_settled(self) -> bool:
        """Whether the choice is one to adopt. A GPU must have beaten a CPU from ordinary arrays."""
        is_fair = self.ranking.cpu is not None and self.ranking.scope not in (PINNED, *AS_CALLED)
        return is_fair or not self.choice.entry.is_gpu

    @property
    def gpu(self) -> Entry | None:
        """The GPU code whose time is quoted."""
        return self.choice.entry if self.choice.entry.is_gpu else self.ranking.gpu


def decide(contest: Contest, compiles: Mapping[str, float]) -> Decision | None:
    """By the call itself, as people can make it. None if no such scope has a time.

    A job decides only where no call was timed, since reading and writing can hide any gain.
    """
    nearest_first = (
        ordinary_trip(contest),
        standing(contest, PINNED),
        standing(contest, *AS_CALLED),
        standing(contest, JOB),
    )
    if not (measured := [ranking for ranking in nearest_first if ranking]):
        return None
    lead = next((ranking for ranking in measured if ranking.side), measured[0])
    choice = choose(lead, lead.gpu_wins or lead.cpu is None, compiles)
    others = [ranking for ranking in measured if ranking is not lead and ranking.gpu_wins]
    return Decision(contest, lead, choice, others)
