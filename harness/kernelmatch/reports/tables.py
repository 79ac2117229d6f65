"""Builds the tables of times as columns of cells, which each output format lays out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from kernelmatch.core.scopes import (
    FIRST_CALL,
    FRESH,
    JOB,
    RESIDENT,
    ROUNDTRIP,
    SCOPES,
    STAGED,
    WITH_TRANSFER,
    scope_named,
    sort_scopes,
)
from kernelmatch.core.units import format_seconds, format_three_digits
from kernelmatch.reports.breakeven import sweep_scopes
from kernelmatch.reports.command_times import command_times
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary
from kernelmatch.reports.wording import (
    FlagNote,
    flag_marks,
    flag_note,
    format_percent,
    format_ratio,
)
from kernelmatch.results.records import Flag
from kernelmatch.results.statistics import summarise

WHOLE_COMMAND_HEADING = "whole command"


@dataclass(frozen=True)
class Cell:
    """A cell is the text at one place in a table."""

    text: str = ""
    value: float | None = None
    """The number to sort by, or None if the cell holds words."""
    flags: tuple[Flag, ...] = ()
    is_best: bool = False

    @property
    def marked_text(self) -> str:
        return flag_marks(self.flags) + self.text


@dataclass(frozen=True)
class Column:
    """A column is a heading and one cell for each row."""

    heading: str
    cells: list[Cell]

    @property
    def is_numeric(self) -> bool:
        return any(cell.value is not None for cell in self.cells)


def text_column(heading: str, texts: Iterable[str]) -> Column:
    return Column(heading, [Cell(text) for text in texts])


def time_cell(entry: CaseSummary | None, scope: str, *, is_best: bool = False) -> Cell:
    if entry is None or scope not in entry.times:
        return Cell()
    return Cell(entry.time_text(scope), entry.median(scope), entry.flags(scope), is_best)


def rows_of(columns: Sequence[Column]) -> list[tuple[Cell, ...]]:
    return list(zip(*(column.cells for column in columns), strict=True))


def without_empty(columns: Iterable[Column]) -> list[Column]:
    return [column for column in columns if any(cell.text for cell in column.cells)]


def flag_notes(columns: Iterable[Column]) -> list[FlagNote]:
    flags = {flag for column in columns for cell in column.cells for flag in cell.flags}
    return [flag_note(flag) for flag in sorted(flags)]


def scope_heading(summary: WorkloadSummary, scope: str) -> str:
    if scope == ROUNDTRIP and summary.transfer_scope == STAGED:
        return "plain transfer"  # Beside a staged transfer, "with transfer" would be ambiguous.
    return scope_named(scope).heading


def entry_columns(summary: WorkloadSummary) -> list[Column]:
    """Return the figures of `summary.in_table_order()`, with the most important columns first."""
    entries, main_scopes = summary.in_table_order(), summary.main_scopes

    def time_column(scope: str) -> Column:
        ranking = rank(summary, scope) if scope in (*main_scopes, JOB) else None
        winners = [ranking.fastest, *ranking.tied] if ranking else []
        cells = [time_cell(entry, scope, is_best=entry in winners) for entry in entries]
        return Column(scope_heading(summary, scope), cells)

    def extra_time_columns(*scopes: str) -> list[Column]:
        return [time_column(scope) for scope in scopes if scope not in main_scopes]

    def figure_column(
        heading: str, figure: Callable[[CaseSummary], float | None], show: Callable[[float], str]
    ) -> Column:
        values = [figure(entry) for entry in entries]
        cells = [Cell() if value is None else Cell(show(value), value) for value in values]
        return Column(heading, cells)

    def speedup_column(scope: str) -> Column:
        if scope == JOB:
            heading = "speed-up job"
        else:
            heading = "speed-up with" if scope in WITH_TRANSFER else "speed-up without"
        return figure_column(heading, lambda entry: entry.speedups.get(scope), format_ratio)

    def first_spread(entry: CaseSummary) -> float | None:
        scopes = [scope for scope in (*main_scopes, *entry.times) if scope in entry.times]
        has_spread = scopes and "one_sample" not in entry.flags(scopes[0])
        return entry.times[scopes[0]].spread if has_spread else None

    # On a CPU these scopes repeat the main ones, so they get columns only if a GPU has them.
    gpu_only = [RESIDENT, *(name for name, scope in SCOPES.items() if scope.host_equivalent)]
    on_gpu = {scope for entry in entries if entry.is_gpu for scope in entry.times}
    roundtrips = extra_time_columns(
        *(scope for scope in WITH_TRANSFER if scope in gpu_only and scope in on_gpu)
    )
    measured = sort_scopes(scope for entry in entries for scope in entry.times)
    remaining = [scope for scope in measured if scope not in (*gpu_only, JOB, FIRST_CALL, FRESH)]

    columns = [time_column(scope) for scope in main_scopes]
    columns += [speedup_column(scope) for scope in main_scopes]
    columns += extra_time_columns(JOB)
    if commands := command_times(summary):
        heading = WHOLE_COMMAND_HEADING if commands.covers_all_inputs else "command, first input"
        columns.append(figure_column(heading, commands.seconds.get, format_seconds))
    columns += [
        figure_column("GFLOP/s", lambda entry: entry.gflop_per_s, format_three_digits),
        figure_column("spread", first_spread, format_percent),
        *roundtrips[:1],
        figure_column("GB/s", lambda entry: entry.gb_per_s, format_three_digits),
        figure_column("of ceiling", lambda entry: entry.ceiling_share, format_percent),
        *roundtrips[1:],
        *extra_time_columns(FIRST_CALL),
    ]
    if on_gpu:
        columns += extra_time_columns(RESIDENT)
    columns += extra_time_columns(FRESH, *remaining)
    return without_empty(columns)


def stage_columns(summary: WorkloadSummary) -> list[Column]:
    """Return a chain's implementations and a column for each stage, or [] if it is no chain."""
    entries = [entry for entry in summary.in_table_order() if entry.case.stages]
    if not entries:
        return []
    columns = [text_column("implementation", (entry.label for entry in entries))]
    all_stages = max((entry.case.stages for entry in entries), key=len)
    for index, stage in enumerate(all_stages):
        operation = stage.name.rsplit("/", 2)[0]
        columns.append(Column(operation, [_stage_cell(entry, index) for entry in entries]))
    return columns


def _stage_cell(entry: CaseSummary, index: int) -> Cell:
    stages = entry.case.stages
    if index >= len(stages):
        return Cell()
    seconds = [summarise(stage.timing.samples).median for stage in stages]
    share = seconds[index] / sum(seconds)
    text = f"{format_seconds(seconds[index])} ({format_percent(share)})"
    return Cell(text, share, stages[index].timing.flags)


def sweep_columns(sweep: Sequence[WorkloadSummary]) -> list[Column]:
    """Return a row for each size, with NumPy, the best CPU time and each scope's best GPU time."""
    scopes = sweep_scopes(sweep)
    first_scope = scopes[0]
    rankings = [rank(summary, first_scope) for summary in sweep]
    numpys = [ranking.numpy if ranking else None for ranking in rankings]
    cpus = [ranking.best_cpu if ranking else None for ranking in rankings]
    gpus = [ranking.best_gpu if ranking else None for ranking in rankings]

    def gpu_column(scope: str) -> Column:
        cells = [
            time_cell(ranking.best_gpu, scope, is_best=ranking.gpu_wins) if ranking else Cell()
            for ranking in (rank(summary, scope) for summary in sweep)
        ]
        if scope == ROUNDTRIP and STAGED in scopes:
            return Column("GPU +plain", cells)
        return Column(f"GPU {scope_named(scope).short_heading}", cells)

    size_cells = [Cell(summary.workload.size, summary.element_count) for summary in sweep]
    gpu_columns = [gpu_column(scope) for scope in scopes]
    return without_empty(
        [
            Column("x".join(sweep[0].workload.axes) or "size", size_cells),
            Column("NumPy", [time_cell(entry, first_scope) for entry in numpys]),
            Column("best CPU", [time_cell(entry, first_scope) for entry in cpus]),
            *gpu_columns[:3],
            text_column("fastest on CPU", (entry.name if entry else "" for entry in cpus)),
            text_column("fastest on GPU", (entry.name if entry else "" for entry in gpus)),
            *gpu_columns[3:],
        ]
    )
