"""Why a verdict may not be trusted."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kernelmatch.core.scopes import WITHOUT_TRANSFER
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.reports.breakeven import disturbed, sweep_scopes
from kernelmatch.reports.machines import OperationSummary
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import CaseSummary
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.wording import flag_note
from kernelmatch.results.records import NOT_TIMED


class Caution(NamedTuple):
    text: str
    clause: str
    """For the verdict's one line of cautions."""
    words: str
    """For that line, if the clauses do not fit."""


def cautions_of(study: OperationSummary, decision: Decision | None) -> Iterator[Caution]:
    contest = study.primary
    runs = [contest.run, *(each.run for each in study.sweep[:1])]
    for status, verb in (("wrong", "was wrong"), ("failed", "failed")):
        names = [
            case.id.short_name
            for each in study.summaries
            for case in each.cases
            if case.status == status
            and (any(each.run is run for run in runs) or each.run.created > contest.run.created)
        ]
        names += [e.name for e in contest.entries if e.wrong_elsewhere and status == "wrong"]
        if names := list(dict.fromkeys(names)):
            words = f"{len(names)} {status}"
            several = f"{pluralise(len(names), 'implementation')} {verb.replace('was', 'were')}"
            yield Caution(
                f"{status.capitalize()} on at least one input: {join_names(names, 6)}.",
                several if names[1:] else f"{names[0]} {verb}",
                words,
            )
    for text in dict.fromkeys(
        text for each in study.with_full_table for text in each.workload.cautions
    ):
        yield Caution(text, "this data is a weak test", "weak test")
    if not (contest.is_finished and all(each.run.complete for each in study.sweep)):
        text = "The run was interrupted, so a faster implementation may be missing."
        yield Caution(text, "the run was interrupted", "interrupted")
    if decision:
        for note in (note for note in contest.workload.notes if NOT_TIMED in note):
            yield Caution(f"Note: {note}", note, f"some work is {NOT_TIMED}")
        yield from _doubtful_times(decision)
    odd = [each for scope in sweep_scopes(study.sweep) for each in disturbed(study.sweep, scope)]
    if sizes := list(dict.fromkeys(each.workload.size for each in odd)):
        yield Caution(
            f"The break-even leaves out {join_names(sizes)}, where the best CPU code was "
            "disturbed: it took over twice its time for a larger size.",
            f"the CPU was disturbed at {pluralise(len(sizes), 'size')}",
            "disturbed sizes",
        )


def _doubtful_times(decision: Decision) -> Iterator[Caution]:
    """Among those that the verdict rests on."""
    contest, deciding = decision.summary, decision.ranking
    rankings = [deciding, *decision.gpu_wins_in, rank(contest, *WITHOUT_TRANSFER)]
    quoted: list[tuple[CaseSummary, str]] = [(decision.recommendation.entry, deciding.scope)]
    quoted += [(deciding.numpy, deciding.scope)] if deciding.numpy else []
    quoted += [(e, r.scope) for r in rankings if r for e in (r.best_gpu, r.best_cpu) if e]
    flagged: dict[str, dict[str, None]] = {}
    for entry, scope in quoted:
        for flag in entry.flags(scope):
            flagged.setdefault(flag_note(flag).name, {})[entry.name] = None
    for flag, entries in flagged.items():
        names = join_names(list(entries))
        yield Caution(f'Flagged "{flag}": {names}.', f'"{flag}" flag on {names}', flag)
    if limit := contest.run.environment.thread_limit:
        over = [e.name for e, _ in quoted if not e.is_gpu and (e.threads or 0) > limit]
        if over:
            clause = (
                f"{join_names(list(dict.fromkeys(over)))} used more than "
                f"{pluralise(limit, 'thread')}"
            )
            yield Caution(f"Despite --threads, {clause}.", clause, "over --threads")
