"""These facts look beyond the verdict's workload, at other sizes, datasets and operations."""

from __future__ import annotations

from collections.abc import Iterator

from kernelmatch.core.scopes import WITHOUT_TRANSFER, scope_named
from kernelmatch.core.units import format_seconds
from kernelmatch.reports.breakeven import BreakEven, find_break_even, sweep_scopes
from kernelmatch.reports.machines import Machine, OperationSummary
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import RESIDENT_FIRST, WorkloadSummary
from kernelmatch.reports.verdict.decision import decide
from kernelmatch.reports.verdict.headline import answer_from_times
from kernelmatch.reports.verdict.model import Fact
from kernelmatch.reports.wording import as_sentence, first_that_fits, format_ratio

# Another operation on the same inputs is worth a mention if it takes NumPy this many times as long.
MIN_NOTABLE_RATIO = 20


def break_even_facts(operation: OperationSummary) -> Iterator[Fact]:
    """Say at which sizes the GPU wins, in each scope that a sweep measured."""
    sweep = operation.sweep
    by_scope = {scope: find_break_even(sweep, scope) for scope in sweep_scopes(sweep)}
    found = [break_even for break_even in by_scope.values() if break_even]
    if not found:
        timed_sides = {entry.is_gpu for entry in operation.primary.entries if entry.times}
        if len(timed_sides) == 2:
            yield Fact(
                topic="Break-even", finding="Unknown from one size; --preset sweep finds it."
            )
        return

    dataset = sweep[0].workload.dataset
    on_dataset = "" if dataset == operation.primary.workload.dataset else f" on {dataset}"

    def gpu_wins(break_even: BreakEven, where: str) -> str:
        condition = scope_named(break_even.scope).condition
        return as_sentence(f"{condition}{on_dataset}, the GPU wins {where}")

    # The reason quotes the round trip that decides, or the resident call if there is no such trip.
    resident = next((by_scope[scope] for scope in by_scope if scope in RESIDENT_FIRST), None)
    roundtrip = next((by_scope[scope] for scope in by_scope if scope not in RESIDENT_FIRST), None)
    if quoted := roundtrip or resident:
        wordings = [quoted.winning_sizes, "at some sizes; see the break-even"]
        if resident and resident.has_win and not quoted.has_win:
            wordings.insert(0, f"at no size; without, {resident.winning_sizes}")
        yield Fact(first_that_fits(*(gpu_wins(quoted, where) for where in wordings)))

    for break_even in found:
        if bracket := break_even.bracket:
            detail = f"The break-even is between {bracket[0]} and {bracket[1]}."
        else:
            detail = f"The sizes run from {break_even.sizes[0]} to {break_even.sizes[-1]}."
        finding = f"{gpu_wins(break_even, break_even.winning_sizes)} {detail}"
        yield Fact(topic="Break-even", finding=finding)


def other_dataset_facts(operation: OperationSummary) -> Iterator[Fact]:
    """Give the answer on each of the operation's other datasets."""
    for summary in operation.per_dataset[1:]:
        ranking = rank(summary, *WITHOUT_TRANSFER)
        if ranking and (decision := decide(summary, operation.compile_seconds)):
            fastest, workload = ranking.fastest, summary.workload
            time = fastest.time_text(ranking.scope)
            if fastest.is_gpu:
                time += " without transfer"
            yield Fact(
                topic="Other data",
                finding=f"On {workload.dataset}, {workload.size}, {fastest.label} takes {time}. "
                f"{answer_from_times(decision).text}",
            )


def same_input_facts(machine: Machine, operation: OperationSummary) -> Iterator[Fact]:
    """Point out a far slower operation on the same arrays, which may be used to the same end."""
    summary = operation.primary
    hashes, seconds = _input_hashes(summary), _numpy_seconds(summary)
    if not (hashes and all(hashes) and seconds) or summary.workload.dataset == "generated":
        return
    for other in machine.operations:
        if other.primary.workload.operation == summary.workload.operation:
            continue
        for candidate in other.summaries:
            if candidate.run is not summary.run or _input_hashes(candidate) != hashes:
                continue
            other_seconds = _numpy_seconds(candidate)
            if other_seconds and other_seconds > MIN_NOTABLE_RATIO * seconds:
                yield Fact(
                    topic="Same inputs",
                    finding=f"In NumPy, {operation.label} takes {format_seconds(seconds)} and "
                    f"{other.label} {format_seconds(other_seconds)}, "
                    f"{format_ratio(other_seconds / seconds)} as long.",
                )
                break


def _input_hashes(summary: WorkloadSummary) -> list[str]:
    return [array.hash for array in summary.workload.inputs]


def _numpy_seconds(summary: WorkloadSummary) -> float | None:
    ranking = rank(summary, *WITHOUT_TRANSFER)
    return ranking.numpy.median(ranking.scope) if ranking and ranking.numpy else None
