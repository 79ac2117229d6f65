"""The tables of times, as cells that the terminal, the page and summary.md each lay out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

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
from kernelmatch.reports.wording import flag_marks, format_percent, format_ratio
from kernelmatch.results.records import Flag
from kernelmatch.results.statistics import summarise

WHOLE_COMMAND = "whole command"


@dataclass(frozen=True)
class Cell:
    text: str = ""
    value: float | None = None
    """What to sort by; None for words."""
    flags: tuple[Flag, ...] = ()
    is_best: bool = False

    @property
    def marked_text(self) -> str:
        return flag_marks(self.flags) + self.text


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[Cell]

    @property
    def is_numeric(self) -> bool:
        return any(cell.value is not None for cell in self.cells)


def entry_columns(contest: WorkloadSummary) -> list[Column]:
    """A cell for each of `contest.ranked()`, the columns that matter most first."""
    entries, lead = contest.ranked(), contest.main_scopes

    def time_column(scope: str) -> Column:
        ranking = rank(contest, scope)
        leaders = [ranking.fastest, *ranking.tied] if ranking and scope in (*lead, JOB) else []
        cells = [time_cell(entry, scope, best=entry in leaders) for entry in entries]
        return Column(scope_heading(contest, scope), cells)

    def column(
        heading: str, of: Callable[[CaseSummary], float | None], show: Callable[[float], str]
    ) -> Column:
        values = map(of, entries)
        return Column(heading, [Cell() if v is None else Cell(show(v), v) for v in values])

    def spread(entry: CaseSummary) -> float | None:
        return next(
            (entry.times[s].spread for s in (*lead, *entry.times) if s in entry.times), None
        )

    def speedup(scope: str, entry: CaseSummary) -> float | None:
        return entry.speedups.get(scope)

    def others(*scopes: str) -> list[Column]:
        return [time_column(scope) for scope in scopes if scope not in lead]

    # Without a GPU, these repeat the leading columns.
    on_gpu = [name for name, each in SCOPES.items() if each.host_equivalent or name == RESIDENT]
    placed = (*on_gpu, JOB, FIRST_CALL, FRESH)
    gpu_has = {scope for entry in entries if entry.is_gpu for scope in entry.times}
    trips = others(*(s for s in on_gpu if s in gpu_has and s in WITH_TRANSFER))
    measured = sort_scopes(scope for entry in entries for scope in entry.times)
    columns = [time_column(scope) for scope in lead]
    for scope in lead:
        side = "job" if scope == JOB else "with" if scope in WITH_TRANSFER else "without"
        columns.append(column(f"speed-up {side}", partial(speedup, scope), format_ratio))
    columns += others(JOB)
    if commands := command_times(contest):
        heading = WHOLE_COMMAND if commands.is_whole else "command, first input"
        columns.append(column(heading, commands.seconds.get, format_seconds))
    columns += [
        column("GFLOP/s", lambda entry: entry.gflop_per_s, format_three_digits),
        column("spread", spread, format_percent),
        *trips[:1],
        column("GB/s", lambda entry: entry.gb_per_s, format_three_digits),
        column("of ceiling", lambda entry: entry.ceiling_share, format_percent),
        *trips[1:],
        *others(FIRST_CALL),
        *(others(RESIDENT) if gpu_has else []),
        *others(FRESH, *(scope for scope in measured if scope not in placed)),
    ]
    return [each for each in columns if each.is_numeric]


def scope_heading(contest: WorkloadSummary, scope: str) -> str:
    """Beside a staged transfer, "with transfer" would not say which."""
    is_plain = scope == ROUNDTRIP and contest.transfer_scope == STAGED
    return "plain transfer" if is_plain else scope_named(scope).heading


def stage_columns(contest: WorkloadSummary) -> list[Column]:
    """Of a chain: the names, then each stage's share of the stages' total. Else empty."""
    entries = [entry for entry in contest.ranked() if entry.case.stages]
    if not entries:
        return []
    columns = [Column("implementation", [Cell(entry.label) for entry in entries])]
    medians = [[summarise(s.timing.samples).median for s in e.case.stages] for e in entries]
    longest = max(entries, key=lambda entry: len(entry.case.stages))
    for place, stage in enumerate(longest.case.stages):
        cells = []
        for entry, own in zip(entries, medians, strict=True):
            if place < len(own):
                share, flags = own[place] / sum(own), entry.case.stages[place].timing.flags
                cells.append(
                    Cell(f"{format_seconds(own[place])} ({format_percent(share)})", share, flags)
                )
            else:
                cells.append(Cell())
        columns.append(Column(stage.name.rsplit("/", 2)[0], cells))
    return columns


def time_cell(entry: CaseSummary | None, scope: str, *, best: bool = False) -> Cell:
    if entry is None or scope not in entry.times:
        return Cell()
    return Cell(format_seconds(entry.median(scope)), entry.median(scope), entry.flags(scope), best)


def sweep_columns(sizes: Sequence[WorkloadSummary]) -> list[Column]:
    """A cell for each size: NumPy, the best CPU code and the best GPU code in each scope."""
    scopes = sweep_scopes(sizes)
    lead = [rank(contest, *scopes[:1]) for contest in sizes]
    columns = [
        Column(
            "x".join(sizes[0].workload.axes) or "size",
            [Cell(contest.workload.size, contest.elements) for contest in sizes],
        ),
        Column("NumPy", [time_cell(r.numpy, r.scope) if r else Cell() for r in lead]),
        Column("best CPU", [time_cell(r.best_cpu, r.scope) if r else Cell() for r in lead]),
    ]
    on_gpu = []
    for scope in scopes:
        rankings = [rank(contest, scope) for contest in sizes]
        cells = [time_cell(r.best_gpu, scope, best=r.gpu_wins) if r else Cell() for r in rankings]
        is_plain = scope == ROUNDTRIP and STAGED in scopes
        on_gpu.append(
            Column(f"GPU {'+plain' if is_plain else scope_named(scope).short_heading}", cells)
        )
    columns += [
        *on_gpu[:3],
        Column("fastest on CPU", [Cell(r.best_cpu.name if r and r.best_cpu else "") for r in lead]),
        Column("fastest on GPU", [Cell(r.best_gpu.name if r and r.best_gpu else "") for r in lead]),
        *on_gpu[3:],
    ]
    return [column for column in columns if any(cell.text for cell in column.cells)]


def flags_in(columns: Sequence[Column]) -> set[Flag]:
    return {flag for column in columns for cell in column.cells for flag in cell.flags}
