"""summary.md: the verdicts, for a pull request or a CI job summary. It links to nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from kernelmatch.core.text import escape_markdown, printable
from kernelmatch.reports.machines import Machine
from kernelmatch.reports.searches import summarise_searches
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.tables import Cell, Column, entry_columns, flags_in, stage_columns
from kernelmatch.reports.untimed import (
    describe_unavailable,
    group_untimed_cases,
    unavailable_backends,
)
from kernelmatch.reports.verdict.build import Verdict
from kernelmatch.reports.wording import CACHE_NOTE, STAGE_NOTE, flag_note, format_run_date

# Beyond this many, tables bury the answers, and a pull request's comment has limited room.
MOST_TABLES = 12
MOST_COLUMNS = 7


def render_markdown(verdicts: Mapping[Machine, list[Verdict]]) -> str:
    with_tables = sum(map(len, verdicts.values())) <= MOST_TABLES
    blocks = ["# kernelmatch report"]
    for machine, its_verdicts in verdicts.items():
        blocks += [f"## {escape_markdown(machine.name)}", _runs(machine)]
        blocks.append("\n".join(line for each in its_verdicts for line in _decision(each)))
        blocks += _problems(machine)
        for each in (each for run in machine.runs for each in summarise_searches(run)):
            blocks.append(f"### {escape_markdown(f'{each.title}, on {each.device}')}")
            blocks.append("\n".join(f"- {t}: {escape_markdown(text)}" for t, text in each.findings))
        for verdict in its_verdicts:
            headline = verdict.operation.primary
            blocks.append(f"### {escape_markdown(headline.title)}")
            blocks.append(
                "\n".join(f"- {topic}: {escape_markdown(text)}" for topic, text in verdict.findings)
            )
            blocks += [f"Note: {escape_markdown(note)}" for note in headline.notes]
            if with_tables and headline.is_timed:
                blocks += _times(headline)
            if stages := stage_columns(headline):
                blocks += [f"{STAGE_NOTE}:", *_table(stages)]
    if any(
        e.is_gpu for each in verdicts.values() for v in each for e in v.operation.primary.entries
    ):
        blocks.append(CACHE_NOTE)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _decision(verdict: Verdict) -> Iterator[str]:
    yield f"- **{escape_markdown(verdict.subject)}**: {escape_markdown(verdict.answer.text)}"
    yield from (f"  - {escape_markdown(reason)}" for reason in verdict.reasons)
    yield f"  - {escape_markdown(verdict.next_step.lead)}"
    # Inside a fence nothing is markup, so long as no run of backticks in it closes the fence.
    command = printable(verdict.next_step.command)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    yield from (f"    {line}" for line in (fence, *command.split("\n"), fence))


def _runs(machine: Machine) -> str:
    runs = [
        f"{run.preset if run.command == 'run' else 'verify'} of {format_run_date(run)} UTC"
        + ("" if run.complete else " (interrupted)")
        for run in machine.runs
    ]
    notes = dict.fromkeys(f"Note: {note}" for run in machine.runs for note in run.notes)
    return escape_markdown(" ".join([f"Runs: {'; '.join(runs)}.", *notes]))


def _problems(machine: Machine) -> Iterator[str]:
    lines = [
        f"- **{p.case.status}**: {escape_markdown(f'{p.case.id} on {p.where}: {p.case.reason}')}"
        for run in machine.runs
        for p in group_untimed_cases(run)
    ]
    lines += [
        f"- {escape_markdown(describe_unavailable(each))}"
        for run in machine.runs
        for each in unavailable_backends(run)
    ]
    if lines:
        yield "### Not timed"
        yield "\n".join(dict.fromkeys(lines))


def _times(contest: WorkloadSummary) -> Iterator[str]:
    names = Column("implementation", [Cell(entry.label) for entry in contest.ranked()])
    return _table([names, *entry_columns(contest)[:MOST_COLUMNS]])


def _table(columns: Sequence[Column]) -> Iterator[str]:
    rows: list[Sequence[str]] = [
        [escape_markdown(column.heading) for column in columns],
        ["--:" if column.is_numeric else "---" for column in columns],
        *zip(
            *([escape_markdown(cell.marked_text) for cell in column.cells] for column in columns),
            strict=True,
        ),
    ]
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    yield from (
        f"`{flag_note(flag).mark}` {flag_note(flag).text}" for flag in sorted(flags_in(columns))
    )
