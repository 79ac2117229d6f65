"""The tables of times, as cells that the terminal, the page and summary.md each lay out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from kernelmatch.base.units import format_seconds, three_figures
from kernelmatch.model.scopes import (
    FIRST_CALL,
    FRESH,
    RESIDENT,
    SCOPES,
    WITH_TRANSFER,
    described,
    in_order,
)
from kernelmatch.reports.breakeven import sweep_scopes
from kernelmatch.reports.contests import Contest, Entry
from kernelmatch.reports.standings import standing
from kernelmatch.reports.wording import marks, percent, times
from kernelmatch.runs.records import Flag


@dataclass(frozen=True)
class Cell:
    text: str = ""
    value: float | None = None
    """What to sort by; None for words."""
    flags: tuple[Flag, ...] = ()
    best: bool = False

    @property
    def marked(self) -> str:
        return marks(self.flags) + self.text


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[Cell]

    @property
    def is_numeric(self) -> bool:
        return any(cell.value is not None for cell in self.cells)


def entry_columns(contest: Contest) -> list[Column]:
    """A cell for each of `contest.ranked()`, the columns that matter most first."""
    entries, lead = contest.ranked(), contest.lead_scopes
    has_gpu = any(entry.is_gpu for entry in entries)

    def time_column(scope: str) -> Column:
        ranking = standing(contest, scope)
        leaders = [ranking.fastest, *ranking.tied] if ranking and scope in lead else []
        cells = [time_cell(entry, scope, best=entry in leaders) for entry in entries]
        return Column(described(scope).heading, cells)

    def column(
        heading: str, of: Callable[[Entry], float | None], show: Callable[[float], str]
    ) -> Column:
        values = map(of, entries)
        return Column(heading, [Cell() if v is None else Cell(show(v), v) for v in values])

    def spread(entry: Entry) -> float | None:
        return next(
            (entry.times[s].spread for s in (*lead, *entry.times) if s in entry.times), None
        )

    def speedup(scope: str, entry: Entry) -> float | None:
        return entry.speedups.get(scope)

    def others(*scopes: str) -> list[Column]:
        return [time_column(scope) for scope in scopes if scope not in lead]

    # Without a GPU, these repeat the leading columns.
    on_gpu = [name for name, each in SCOPES.items() if each.on_host or name == RESIDENT]
    placed = (*on_gpu, FIRST_CALL, FRESH)
    measured = in_order(scope for entry in entries for scope in entry.times)
    columns = [time_column(scope) for scope in lead]
    for scope in lead:
        side = "with" if scope in WITH_TRANSFER else "without"
        columns.append(column(f"speed-up {side}", partial(speedup, scope), times))
    columns += [
        column("GFLOP/s", lambda entry: entry.gflop_per_s, three_figures),
        column("spread", spread, percent),
        *others(*(s for s in on_gpu if has_gpu and s in WITH_TRANSFER)),
        column("GB/s", lambda entry: entry.gb_per_s, three_figures),
        column("of ceiling", lambda entry: entry.ceiling_share, percent),
        *others(FIRST_CALL),
        *(others(RESIDENT) if has_gpu else []),
        *others(FRESH, *(scope for scope in measured if scope not in placed)),
    ]
    return [each for each in columns if each.is_numeric]


def time_cell(entry: Entry | None, scope: str, *, best: bool = False) -> Cell:
    if entry is None or scope not in entry.times:
        return Cell()
    return Cell(format_seconds(entry.median(scope)), entry.median(scope), entry.flags(scope), best)


def sweep_columns(sizes: Sequence[Contest]) -> list[Column]:
    """A cell for each size: NumPy, the best CPU code and the best GPU code in each scope."""
    scopes = sweep_scopes(sizes)
    lead = [standing(contest, *scopes[:1]) for contest in sizes]
    columns = [
        Column(
            "x".join(sizes[0].workload.axes) or "size",
            [Cell(contest.workload.size, contest.elements) for contest in sizes],
        ),
        Column("NumPy", [time_cell(r.numpy, r.scope) if r else Cell() for r in lead]),
        Column("best CPU", [time_cell(r.cpu, r.scope) if r else Cell() for r in lead]),
    ]
    for scope in scopes:
        rankings = [standing(contest, scope) for contest in sizes]
        cells = [time_cell(r.gpu, scope, best=r.gpu_wins) if r else Cell() for r in rankings]
        columns.append(Column(f"GPU {described(scope).brief}", cells))
    columns += [
        Column("fastest on CPU", [Cell(r.cpu.name if r and r.cpu else "") for r in lead]),
        Column("fastest on GPU", [Cell(r.gpu.name if r and r.gpu else "") for r in lead]),
    ]
    return [column for column in columns if any(cell.text for cell in column.cells)]


def flags_in(columns: Sequence[Column]) -> set[Flag]:
    return {flag for column in columns for cell in column.cells for flag in cell.flags}
