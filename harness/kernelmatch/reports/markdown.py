"""Writes summary.md, which stands alone in a pull request or a CI job summary."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kernelmatch.core.text import escape_markdown, printable
from kernelmatch.reports.machines import Machine
from kernelmatch.reports.rivals import compare_rivals
from kernelmatch.reports.searches import summarise_searches
from kernelmatch.reports.tables import (
    Column,
    entry_columns,
    flag_notes,
    rows_of,
    stage_columns,
    text_column,
)
from kernelmatch.reports.untimed import (
    describe_unavailable,
    group_untimed_cases,
    unavailable_backends,
)
from kernelmatch.reports.verdict.model import Verdict
from kernelmatch.reports.wording import (
    CACHE_NOTE,
    RIVALS_NOTE,
    STAGE_NOTE,
    TopicLine,
    format_run_date,
)

# More tables would bury the answers, and a pull request's comment has limited room.
MAX_TABLES = 12
MAX_FIGURE_COLUMNS = 7


def render_markdown(verdicts_by_machine: Mapping[Machine, list[Verdict]]) -> str:
    all_verdicts = [verdict for verdicts in verdicts_by_machine.values() for verdict in verdicts]
    blocks = ["# kernelmatch report"]
    for machine, verdicts in verdicts_by_machine.items():
        blocks += [f"## {escape_markdown(machine.name)}", _describe_runs(machine)]
        blocks.append("\n".join(line for verdict in verdicts for line in _verdict_lines(verdict)))
        for comparison in compare_rivals(machine):
            blocks += [f"### {escape_markdown(comparison.title)}", RIVALS_NOTE]
            blocks += _table_blocks(comparison.columns())
        blocks += _untimed_blocks(machine)
        for run in machine.runs:
            for search in summarise_searches(run):
                blocks += _findings_blocks(f"{search.title}, on {search.device}", search.findings)
        for verdict in verdicts:
            blocks += _detail_blocks(verdict, with_table=len(all_verdicts) <= MAX_TABLES)
    if any(verdict.operation.primary.has_gpu for verdict in all_verdicts):
        blocks.append(CACHE_NOTE)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _describe_runs(machine: Machine) -> str:
    descriptions = []
    for run in machine.runs:
        kind = run.preset if run.command == "run" else "verify"
        ending = "" if run.complete else " (interrupted)"
        descriptions.append(f"{kind} of {format_run_date(run)} UTC{ending}")
    notes = dict.fromkeys(f"Note: {note}" for run in machine.runs for note in run.notes)
    return escape_markdown(" ".join([f"Runs: {'; '.join(descriptions)}.", *notes]))


def _verdict_lines(verdict: Verdict) -> Iterator[str]:
    yield f"- **{escape_markdown(verdict.subject)}**: {escape_markdown(verdict.answer.text)}"
    for line in (*verdict.reasons, verdict.caution):
        if line:
            yield f"  - {escape_markdown(line)}"
    for step in verdict.next_step.choices:
        yield f"  - {escape_markdown(step.introduction)}"
        # Nothing inside a fence is markup, as long as that is longer than any run of backticks.
        command = printable(step.command)
        longest_backticks = max(map(len, re.findall("`+", command)), default=0)
        fence = "`" * max(3, longest_backticks + 1)
        for line in (fence, *command.split("\n"), fence):
            yield f"    {line}"


def _untimed_blocks(machine: Machine) -> list[str]:
    lines = []
    for run in machine.runs:
        for group in group_untimed_cases(run):
            text = f"{group.case.id} on {group.workloads_label}: {group.case.reason}"
            lines.append(f"- **{group.case.status}**: {escape_markdown(text)}")
    lines += [
        f"- {escape_markdown(describe_unavailable(backend))}"
        for run in machine.runs
        for backend in unavailable_backends(run)
    ]
    return ["### Not timed", "\n".join(dict.fromkeys(lines))] if lines else []


def _findings_blocks(title: str, findings: Iterable[TopicLine]) -> Iterator[str]:
    yield f"### {escape_markdown(title)}"
    yield "\n".join(f"- {topic}: {escape_markdown(text)}" for topic, text in findings)


def _detail_blocks(verdict: Verdict, with_table: bool) -> Iterator[str]:
    summary = verdict.operation.primary
    yield from _findings_blocks(summary.title, verdict.findings)
    for note in summary.notes:
        yield f"Note: {escape_markdown(note)}"
    if with_table and summary.is_timed:
        names = text_column("implementation", (entry.label for entry in summary.in_table_order()))
        yield from _table_blocks([names, *entry_columns(summary)[:MAX_FIGURE_COLUMNS]])
    if stages := stage_columns(summary):
        yield f"{STAGE_NOTE}:"
        yield from _table_blocks(stages)


def _table_blocks(columns: Sequence[Column]) -> Iterator[str]:
    rows = [
        [escape_markdown(column.heading) for column in columns],
        ["--:" if column.is_numeric else "---" for column in columns],
    ]
    rows += [[escape_markdown(cell.marked_text) for cell in row] for row in rows_of(columns)]
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    for note in flag_notes(columns):
        yield f"`{note.mark}` {note.text}"
