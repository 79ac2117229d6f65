"""These facts say how fast the winners are, and what broke a tie between them."""

from __future__ import annotations

from collections.abc import Iterator

from kernelmatch.core.scopes import (
    JOB,
    KERNEL,
    RESIDENT,
    WITH_TRANSFER,
    WITHOUT_TRANSFER,
    scope_named,
)
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.reports.ranking import (
    Ranking,
    describe_against_numpy,
    describe_ratio,
    rank,
    rank_roundtrip,
)
from kernelmatch.reports.summaries import RESIDENT_FIRST, WorkloadSummary
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.verdict.model import Fact
from kernelmatch.reports.verdict.tie_break import SHORTER_CODE_RATIO, Recommendation
from kernelmatch.reports.wording import as_sentence, first_that_fits


def call_facts(decision: Decision) -> Iterator[Fact]:
    """Compare the recommended implementation with NumPy, then the GPU with the best CPU code."""
    yield Fact(_against_numpy(decision))
    yield Fact(_gpu_against_cpu(decision))


def _against_numpy(decision: Decision) -> str:
    ranking, entry = decision.ranking, decision.recommended
    scope, numpy = ranking.scope, ranking.numpy
    text = f"{'it' if scope == JOB else 'a call'} takes {entry.time_text(scope)}"
    if entry.is_gpu or scope == JOB:
        text += f" {scope_named(scope).condition}"
    if decision.recommends_numpy:
        if any(other.wrong_elsewhere for other in decision.summary.timed(scope)):
            text += ", and nothing that passed every check clearly beats it"
        elif len(ranking.entries) > 1:
            text += ", and nothing clearly beats it"
        else:
            text += ", and nothing else has a time"
    elif numpy:
        text += f": {describe_against_numpy(entry, numpy, scope)} ({numpy.time_text(scope)})"
    return first_that_fits(f"At {decision.summary.workload.size}, {text}.", as_sentence(text))


def _gpu_against_cpu(decision: Decision) -> str:
    ranking, entry = decision.ranking, decision.recommended
    scope, cpu = ranking.scope, ranking.best_cpu
    gpu = entry if entry.is_gpu else ranking.best_gpu
    if not (gpu and cpu):
        return ""
    if gpu is entry:
        text = "That is"
    else:
        text = f"The GPU takes {gpu.time_text(scope)} {scope_named(scope).condition}:"
    text += f" {describe_ratio(gpu, cpu, scope)} the best CPU code"
    if cpu is entry:
        return f"{text}."
    details = [cpu.name, *cpu.cpu_details, cpu.time_text(scope)]
    longest_first = details, details[1:], details[-1:]
    return first_that_fits(*(f"{text} ({', '.join(shown)})." for shown in longest_first))


def tie_facts(decision: Decision) -> Iterator[Fact]:
    """Say what broke a tie between libraries, and point out much shorter code that also tied."""
    recommendation, entry = decision.recommendation, decision.recommended
    if recommendation.tied_libraries:
        steps = [
            f"{step.criterion.name.capitalize()} ruled out "
            f"{join_names([loser.name for loser in step.losers])} "
            f"({step.criterion.describe_gap(entry, step.losers[0])})."
            for step in recommendation.eliminations
        ]
        yield Fact(_tie_reason(recommendation), "Library", " ".join(steps))

    lengths = [(other.line_count, other.name) for other in recommendation.tied if other.source]
    if entry.source and lengths:
        line_count, name = min(lengths)
        if line_count <= entry.line_count * SHORTER_CODE_RATIO:
            condition = f" {scope_named(decision.ranking.scope).condition}" if entry.is_gpu else ""
            yield Fact(
                topic="Effort",
                finding=f"{name} ties with {entry.name}{condition}, "
                f"in {pluralise(line_count, 'line')} against {entry.line_count}.",
            )


def _tie_reason(recommendation: Recommendation) -> str:
    libraries = recommendation.tied_libraries
    named = f"{recommendation.entry.name} ties with {join_names(libraries)}"
    counted = named
    if len(libraries) > 1:
        counted = f"{recommendation.entry.name} ties with {len(libraries)} other libraries"
    if recommendation.deciding_criterion is None:
        return first_that_fits(f"{named}; only noise decided.", f"{counted}; only noise decided.")
    criterion, figures = recommendation.deciding_criterion
    return first_that_fits(
        f"{named}; {criterion} decided ({figures}).",
        f"{counted}; {criterion} decided ({figures}).",
        f"{counted}; {criterion} decided.",
    )


def scope_winner_facts(summary: WorkloadSummary) -> Iterator[Fact]:
    """Name the fastest implementation in each scope."""
    rankings = {"Without transfer": rank(summary, *WITHOUT_TRANSFER)}
    rankings |= {scope_named(scope).verdict_label: rank(summary, scope) for scope in WITH_TRANSFER}
    job = rank(summary, JOB)
    if not any(ranking and ranking.best_gpu for ranking in (*rankings.values(), job)):
        # Without a GPU, all the scopes of one call time the same thing.
        one_call = rank_roundtrip(summary) or rank(summary, *WITH_TRANSFER, *RESIDENT_FIRST)
        rankings = {"Fastest": one_call}
    rankings[scope_named(JOB).verdict_label] = job
    for topic, ranking in rankings.items():
        if ranking:
            launch = _with_launch_cost(summary) if ranking.scope == KERNEL else ""
            yield Fact(topic=topic, finding=_describe_winner(ranking) + launch)


def _describe_winner(ranking: Ranking) -> str:
    winner, scope = ranking.fastest, ranking.scope
    gpu_names = {entry.device.name for entry in ranking.entries if entry.is_gpu}
    name = winner.label
    if winner.is_gpu and len(gpu_names) > 1:
        name += f" on {winner.device.name}"
    text = f"{name} takes {winner.time_text(scope)}"

    # If NumPy is also the best CPU code, the later role replaces the earlier one.
    roles = {
        ranking.numpy: winner.baseline_label,
        ranking.best_cpu: "the best CPU code",
        ranking.best_gpu: "the best GPU code",
    }
    comparisons = []
    for other, role in roles.items():
        if other and other is not winner:
            details = [] if role == winner.baseline_label else [other.name, *other.cpu_details]
            details.append(other.time_text(scope))
            ratio = describe_ratio(winner, other, scope)
            comparisons.append(f"{ratio} {role} ({', '.join(details)})")
    text += f": {' and '.join(comparisons)}." if comparisons else "."

    if tied := [entry.name for entry in ranking.tied if entry not in roles]:
        text += f" It ties with {join_names(tied, 3)}."
    if ranking.best_gpu and ranking.best_cpu and not ranking.gpu_wins:
        outcome = "The GPU and the CPU tie." if ranking.sides_tie else "The CPU wins."
        text = f"{outcome} {text}"
    return text


def _with_launch_cost(summary: WorkloadSummary) -> str:
    """Add the `resident` time, which is what the verdict quotes for data that stays on the GPU."""
    ranking = rank(summary, RESIDENT)
    if not (ranking and ranking.best_gpu and ranking.best_cpu):
        return ""
    gpu, cpu = ranking.best_gpu, ranking.best_cpu
    return (
        f" Counting the launch, {gpu.name} takes {gpu.time_text(RESIDENT)}: "
        f"{describe_ratio(gpu, cpu, RESIDENT)} the best CPU code."
    )
