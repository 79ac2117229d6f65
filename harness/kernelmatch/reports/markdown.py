"""summary.md: the verdicts, for a pull request or a CI job summary. It links to nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from kernelmatch.core.text import markdown_text, printable
from kernelmatch.reports.contests import Contest
from kernelmatch.reports.machines import Machine
from kernelmatch.reports.problems import absence, absent_backends, problems_of
from kernelmatch.reports.searches import landscapes_of
from kernelmatch.reports.tables import Cell, Column, entry_columns, flags_in, stage_columns
from kernelmatch.reports.verdict import Verdict
from kernelmatch.reports.wording import CACHE_NOTE, STAGE_NOTE, date_of, flag_note

# Beyond this many, tables bury the answers, and a pull request's comment has limited room.
MOST_TABLES = 12
MOST_COLUMNS = 7


def summary(verdicts: Mapping[Machine, list[Verdict]]) -> str:
    with_tables = sum(map(len, verdicts.values())) <= MOST_TABLES
    blocks = ["# kernelmatch report"]
    for machine, its_verdicts in verdicts.items():
        blocks += [f"## {markdown_text(machine.name)}", _runs(machine)]
        blocks.append("\n".join(line for each in its_verdicts for line in _decision(each)))
        blocks += _problems(machine)
        for each in (each for run in machine.runs for each in landscapes_of(run)):
            blocks.append(f"### {markdown_text(f'{each.title}, on {each.device}')}")
            blocks.append("\n".join(f"- {t}: {markdown_text(text)}" for t, text in each.findings))
        for verdict in its_verdicts:
            headline = verdict.study.headline
            blocks.append(f"### {markdown_text(headline.title)}")
            blocks.append(
                "\n".join(f"- {topic}: {markdown_text(text)}" for topic, text in verdict.findings)
            )
            blocks += [f"Note: {markdown_text(note)}" for note in headline.notes]
            if with_tables and headline.is_timed:
                blocks += _times(headline)
            if stages := stage_columns(headline):
                blocks += [f"{STAGE_NOTE}:", *_table(stages)]
    if any(e.is_gpu for each in verdicts.values() for v in each for e in v.study.headline.entries):
        blocks.append(CACHE_NOTE)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _decision(verdict: Verdict) -> Iterator[str]:
    yield f"- **{markdown_text(verdict.subject)}**: {markdown_text(verdict.answer.text)}"
    yield from (f"  - {markdown_text(reason)}" for reason in verdict.reasons)
    yield f"  - {markdown_text(verdict.next_step.lead)}"
    # Inside a fence nothing is markup, so long as no run of backticks in it closes the fence.
    command = printable(verdict.next_step.command)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
    yield from (f"    {line}" for line in (fence, *command.split("\n"), fence))


def _runs(machine: Machine) -> str:
    runs = [
        f"{run.preset if run.command == 'run' else 'verify'} of {date_of(run)} UTC"
        + ("" if run.complete else " (interrupted)")
        for run in machine.runs
    ]
    notes = dict.fromkeys(f"Note: {note}" for run in machine.runs for note in run.notes)
    return markdown_text(" ".join([f"Runs: {'; '.join(runs)}.", *notes]))


def _problems(machine: Machine) -> Iterator[str]:
    lines = [
        f"- **{p.case.status}**: {markdown_text(f'{p.case.id} on {p.where}: {p.case.reason}')}"
        for run in machine.runs
        for p in problems_of(run)
    ]
    lines += [
        f"- {markdown_text(absence(each))}" for run in machine.runs for each in absent_backends(run)
    ]
    if lines:
        yield "### Not timed"
        yield "\n".join(dict.fromkeys(lines))


def _times(contest: Contest) -> Iterator[str]:
    names = Column("implementation", [Cell(entry.label) for entry in contest.ranked()])
    return _table([names, *entry_columns(contest)[:MOST_COLUMNS]])


def _table(columns: Sequence[Column]) -> Iterator[str]:
    rows: list[Sequence[str]] = [
        [markdown_text(column.heading) for column in columns],
        ["--:" if column.is_numeric else "---" for column in columns],
        *zip(
            *([markdown_text(cell.marked) for cell in column.cells] for column in columns),
            strict=True,
        ),
    ]
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    yield from (
        f"`{flag_note(flag).mark}` {flag_note(flag).text}" for flag in sorted(flags_in(columns))
    )
