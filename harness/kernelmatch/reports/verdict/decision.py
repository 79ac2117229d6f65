"""Which side wins, in which scope, and with what."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from kernelmatch.core.scopes import JOB, PINNED
from kernelmatch.reports.ranking import Ranking, rank, rank_roundtrip
from kernelmatch.reports.summaries import RESIDENT_FIRST, CaseSummary, WorkloadSummary
from kernelmatch.reports.verdict.tie_break import Recommendation, choose


@dataclass(frozen=True)
class Decision:
    summary: WorkloadSummary
    ranking: Ranking
    """In the scope that decides."""
    recommendation: Recommendation
    gpu_wins_in: list[Ranking]
    """The other scopes in which the GPU wins."""

    @property
    def is_settled(self) -> bool:
        """Whether the choice is one to adopt. A GPU must have beaten a CPU from ordinary arrays."""
        is_fair = self.ranking.best_cpu is not None and self.ranking.scope not in (
            PINNED,
            *RESIDENT_FIRST,
        )
        return is_fair or not self.recommendation.entry.is_gpu

    @property
    def gpu(self) -> CaseSummary | None:
        """The GPU code whose time is quoted."""
        return (
            self.recommendation.entry if self.recommendation.entry.is_gpu else self.ranking.best_gpu
        )


def decide(contest: WorkloadSummary, compiles: Mapping[str, float]) -> Decision | None:
    """By the call itself, as people can make it. None if no such scope has a time.

    A job decides only where no call was timed, since reading and writing can hide any gain.
    """
    nearest_first = (
        rank_roundtrip(contest),
        rank(contest, PINNED),
        rank(contest, *RESIDENT_FIRST),
        rank(contest, JOB),
    )
    if not (measured := [ranking for ranking in nearest_first if ranking]):
        return None
    lead = next((ranking for ranking in measured if ranking.winning_side), measured[0])
    choice = choose(lead, lead.gpu_wins or lead.best_cpu is None, compiles)
    others = [ranking for ranking in measured if ranking is not lead and ranking.gpu_wins]
    return Decision(contest, lead, choice, others)
