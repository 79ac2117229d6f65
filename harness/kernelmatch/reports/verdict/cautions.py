"""Finds the reasons to doubt a verdict, such as a wrong result or a noisy time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelmatch.core.scopes import WITHOUT_TRANSFER
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.reports.breakeven import disturbed_sizes, sweep_scopes
from kernelmatch.reports.machines import OperationSummary
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.wording import first_that_fits, flag_note
from kernelmatch.results.records import NOT_TIMED


@dataclass(frozen=True)
class Caution:
    """A caution is one reason to doubt a verdict."""

    clause: str
    keyword: str
    """What stands in for the clause if the line of cautions would be too long."""
    explanation: str = ""

    @property
    def finding(self) -> str:
        return self.explanation or f"{self.clause}."


def caution_line(cautions: Sequence[Caution]) -> str:
    """Return one line that mentions every caution, or "" if there are none."""
    if not cautions:
        return ""
    clauses = "; ".join(dict.fromkeys(caution.clause for caution in cautions))
    keywords = ", ".join(dict.fromkeys(caution.keyword for caution in cautions))
    return first_that_fits(f"Caution: {clauses}.", f"Caution: {keywords}.")


def find_cautions(operation: OperationSummary, decision: Decision | None) -> Iterator[Caution]:
    yield from _faults(operation)
    workloads = [summary.workload for summary in operation.with_full_table]
    for text in dict.fromkeys(text for workload in workloads for text in workload.cautions):
        yield Caution("this data is a weak test", "weak test", text)
    for text in dict.fromkeys(workload.unchecked for workload in workloads if workload.unchecked):
        yield Caution("the full result could not be checked", "partly unchecked", text)
    is_sweep_complete = all(summary.run.complete for summary in operation.sweep)
    if not (operation.primary.is_finished and is_sweep_complete):
        explanation = "The run was interrupted, so a faster implementation may be missing."
        yield Caution("the run was interrupted", "interrupted", explanation)
    if decision:
        for note in decision.summary.workload.notes:
            if NOT_TIMED in note:
                yield Caution(note, f"some work is {NOT_TIMED}")
        yield from _doubtful_times(decision)
    yield from _disturbances(operation.sweep)


def _faults(operation: OperationSummary) -> Iterator[Caution]:
    """Count the wrong and failed implementations in the verdict's runs, and in any later run."""
    primary = operation.primary
    quoted_runs = [summary.run for summary in (primary, *operation.sweep[:1])]
    cases = [
        case
        for summary in operation.summaries
        if any(summary.run is run for run in quoted_runs)
        or summary.run.created > primary.run.created
        for case in summary.cases
    ]
    wrong = [case.id.short_name for case in cases if case.status == "wrong"]
    wrong += [entry.name for entry in primary.entries if entry.wrong_elsewhere]
    failed = [case.id.short_name for case in cases if case.status == "failed"]
    for status, repeated_names, singular, plural in (
        ("wrong", wrong, "was wrong", "were wrong"),
        ("failed", failed, "failed", "failed"),
    ):
        if names := list(dict.fromkeys(repeated_names)):
            count = len(names)
            yield Caution(
                f"{names[0]} {singular}" if count == 1 else f"{count:,} implementations {plural}",
                f"{count} {status}",
                f"{status.capitalize()} on at least one input: {join_names(names, 6)}.",
            )


def _doubtful_times(decision: Decision) -> Iterator[Caution]:
    """Report the flags on the times that the verdict rests on, and any breach of --threads."""
    quoted = _quoted_times(decision)
    names_by_flag: dict[str, list[str]] = {}
    for entry, scope in quoted:
        for flag in entry.flags(scope):
            names_by_flag.setdefault(flag_note(flag).name, []).append(entry.name)
    for flag, names in names_by_flag.items():
        yield Caution(f'"{flag}" flag on {_join_unique(names)}', flag)

    if limit := decision.summary.run.environment.thread_limit:
        on_cpu = [entry for entry, _ in quoted if not entry.is_gpu]
        if names := [entry.name for entry in on_cpu if (entry.threads or 0) > limit]:
            clause = f"{_join_unique(names)} used more than {pluralise(limit, 'thread')}"
            yield Caution(clause, "over --threads")


def _quoted_times(decision: Decision) -> list[tuple[CaseSummary, str]]:
    """Return the implementation and the scope of each time that the verdict rests on."""
    deciding = decision.ranking
    quoted = [(decision.recommended, deciding.scope), (deciding.numpy, deciding.scope)]
    for ranking in (deciding, *decision.other_gpu_wins, rank(decision.summary, *WITHOUT_TRANSFER)):
        if ranking:
            quoted += [(ranking.best_gpu, ranking.scope), (ranking.best_cpu, ranking.scope)]
    return [(entry, scope) for entry, scope in quoted if entry]


def _disturbances(sweep: Sequence[WorkloadSummary]) -> Iterator[Caution]:
    sizes = [
        summary.workload.size
        for scope in sweep_scopes(sweep)
        for summary in disturbed_sizes(sweep, scope)
    ]
    if sizes:
        yield Caution(
            f"the CPU was disturbed at {pluralise(len(set(sizes)), 'size')}",
            "disturbed sizes",
            f"The break-even leaves out {_join_unique(sizes)}, where something disturbed the best "
            "CPU code: it took over twice as long as at a larger size.",
        )


def _join_unique(names: list[str]) -> str:
    return join_names(list(dict.fromkeys(names)))
