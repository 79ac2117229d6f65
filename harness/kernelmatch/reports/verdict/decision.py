"""Decides between GPU and CPU, and picks the implementation to recommend."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from kernelmatch.core.scopes import JOB, PINNED
from kernelmatch.reports.ranking import Ranking, beats, rank, rank_roundtrip
from kernelmatch.reports.summaries import RESIDENT_FIRST, CaseSummary, WorkloadSummary
from kernelmatch.reports.verdict.tie_break import Recommendation, recommend


@dataclass(frozen=True)
class Decision:
    """A decision is the implementation to recommend, with the ranking that it rests on."""

    summary: WorkloadSummary
    ranking: Ranking
    """The ranking in the scope that decides."""
    recommendation: Recommendation
    other_gpu_wins: list[Ranking]
    """The rankings of the other scopes in which the GPU wins."""

    @property
    def recommended(self) -> CaseSummary:
        return self.recommendation.entry

    @property
    def recommends_numpy(self) -> bool:
        return self.recommended is self.ranking.numpy

    @property
    def is_conclusive(self) -> bool:
        """Whether the advice is final. A GPU must have beaten a CPU, with ordinary transfer."""
        if not self.recommended.is_gpu:
            return True
        has_transfer = self.ranking.scope not in (PINNED, *RESIDENT_FIRST)
        return has_transfer and self.ranking.best_cpu is not None


def decide(summary: WorkloadSummary, compile_seconds: Mapping[str, float]) -> Decision | None:
    """Decide in the most realistic scope that both sides have, or return None if none has a time.

    The job comes last, because reading and writing files can hide any gain in the call.
    """
    most_realistic_first = (
        rank_roundtrip(summary),
        rank(summary, PINNED),
        rank(summary, *RESIDENT_FIRST),
        rank(summary, JOB),
    )
    rankings = [ranking for ranking in most_realistic_first if ranking]
    if not rankings:
        return None
    deciding = next((ranking for ranking in rankings if ranking.has_both_sides), rankings[0])
    on_gpu = deciding.gpu_wins or deciding.best_cpu is None
    gpu_wins = [ranking for ranking in rankings if ranking is not deciding and ranking.gpu_wins]
    recommendation = recommend(deciding, on_gpu, compile_seconds)
    for entry in summary.timed(deciding.scope):
        is_unranked = entry.gpu_library and not entry.wrong_elsewhere
        if is_unranked and beats(entry, recommendation.entry, deciding.scope):
            recommendation = Recommendation(entry, [], [])
    return Decision(summary, deciding, recommendation, gpu_wins)
