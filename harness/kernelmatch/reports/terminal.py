"""Prints the tables and verdicts that `run`, `verify` and `report` end with.

It must not import pandas or matplotlib, which would slow down every command.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Console

from kernelmatch.core.scopes import JOB, KERNEL, STAGED, scope_named
from kernelmatch.core.text import join_names, one_line
from kernelmatch.reports.breakeven import sweep_scopes
from kernelmatch.reports.machines import MAX_FULL_TABLES, group_by_machine
from kernelmatch.reports.printer import INDENT, TerminalPrinter
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.rivals import RivalComparison, compare_rivals
from kernelmatch.reports.searches import summarise_searches
from kernelmatch.reports.summaries import WorkloadSummary, group_by_size
from kernelmatch.reports.tables import (
    WHOLE_COMMAND_HEADING,
    entry_columns,
    flag_notes,
    stage_columns,
    sweep_columns,
    text_column,
)
from kernelmatch.reports.untimed import (
    UntimedCases,
    describe_unavailable,
    group_untimed_cases,
    unavailable_backends,
)
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.reports.verdict.model import Verdict
from kernelmatch.reports.wording import CACHE_NOTE, RIVALS_NOTE, STAGE_NOTE, TopicLine
from kernelmatch.results.records import Case, RunRecord

_STATUS_STYLES = {"wrong": "bold red", "failed": "bold red", "unavailable": "dim"}
_STATUS_WIDTH = 8
_TOPIC_WIDTH = 18


def print_run(run: RunRecord, console: Console, verbose: bool = False) -> None:
    """Print a run's tables, its untimed cases, its verdicts, and what any tuning found."""
    out = TerminalPrinter(console)
    (machine,) = group_by_machine([run])
    summaries = [summary for operation in machine.operations for summary in operation.summaries]
    comparisons = compare_rivals(machine)
    for comparison in comparisons:
        _print_rivals(out, comparison)
    compared = [] if verbose else [own for found in comparisons for own in found.summaries]
    for sizes in group_by_size(summary for summary in summaries if summary not in compared):
        timed = [summary for summary in sizes if summary.is_timed]
        if len(timed) > MAX_FULL_TABLES and sweep_scopes(timed):
            _print_sweep(out, timed)
            continue
        for summary in sizes:
            out.line()
            out.paragraph(summary.title, "bold")
            if timed:
                _print_times(out, summary)
            else:
                _print_verified(out, summary)
            _print_notes(out, [summary])
    if any(summary.is_timed for summary in summaries):
        _print_legend(out, summaries, verbose)
    _print_untimed(out, run, once_each=bool(compared))
    for verdict in build_verdicts(machine):
        _print_verdict(out, verdict, verbose)
    for search in summarise_searches(run):
        out.line()
        out.paragraph(search.title, "bold")
        out.paragraph(search.device, "cyan")
        _print_findings(out, search.findings)


def print_verdicts(runs: Sequence[RunRecord], console: Console, verbose: bool = False) -> None:
    """Print only the verdicts, machine by machine."""
    out = TerminalPrinter(console)
    for index, machine in enumerate(group_by_machine(runs)):
        if index > 0:
            out.line()
        out.paragraph(machine.name, "cyan")
        for verdict in build_verdicts(machine):
            _print_verdict(out, verdict, verbose)


def _print_times(out: TerminalPrinter, summary: WorkloadSummary) -> None:
    if summary.is_timed:
        entries = summary.in_table_order()
        devices = [entry.device.label for entry in entries]
        names = text_column("implementation", (entry.name for entry in entries))
        titles = {devices.index(device): device for device in devices}
        out.table([names, *entry_columns(summary)], titles)
    ranking = rank(summary, *reversed(summary.main_scopes))
    if ranking and (cpu := ranking.best_cpu):
        out.paragraph(f"Best CPU time: {cpu.time_text(ranking.scope)}, {cpu.label}.", prefix=INDENT)
    _print_stages(out, summary)


def _print_stages(out: TerminalPrinter, summary: WorkloadSummary) -> None:
    """Print a chain's stages, in as many tables as it takes to show them all."""
    if not (columns := stage_columns(summary)):
        return
    names, *stages = columns
    out.paragraph(f"{STAGE_NOTE}, at {summary.size_label}:", "cyan")
    while stages:
        stages_printed = out.table([names, *stages]) - 1
        stages = stages[max(1, stages_printed) :]


def _print_rivals(out: TerminalPrinter, comparison: RivalComparison) -> None:
    """Print one table, which goes on below if it is too wide."""
    out.line()
    out.paragraph(comparison.title, "bold")
    out.paragraph(", ".join(comparison.devices), "cyan")
    columns, titles = comparison.columns(), {}
    if len(comparison.groups) > 1:
        groups = [cell.text for cell in columns.pop(0).cells]
        titles = {groups.index(group): group for group in groups}
    times = [column for column in columns if column.is_numeric]
    labels = [column for column in columns if column not in times]
    while times:
        times_printed = out.table([*labels, *times], titles) - len(labels)
        times = times[max(1, times_printed) :]
    out.paragraph(RIVALS_NOTE, "dim", INDENT)
    _print_notes(out, comparison.summaries)


def _print_sweep(out: TerminalPrinter, sweep: list[WorkloadSummary]) -> None:
    subject = f"{sweep[0].operation_label} on {sweep[0].data_label}"
    devices = dict.fromkeys(device for summary in sweep for device in summary.devices)
    out.line()
    out.paragraph(f"{subject}: the best time at each size", "bold")
    out.paragraph(", ".join(devices), "cyan")
    out.table(sweep_columns(sweep))
    if with_stages := [summary for summary in sweep if stage_columns(summary)]:
        _print_stages(out, with_stages[-1])
    _print_notes(out, sweep)


def _print_verified(out: TerminalPrinter, summary: WorkloadSummary) -> None:
    for device in summary.devices:
        names = [entry.name for entry in summary.entries if entry.device.label == device]
        out.paragraph(f"{', '.join(names)} on {device}", prefix=f"{INDENT}{'ok':{_STATUS_WIDTH}}")


def _print_notes(out: TerminalPrinter, summaries: list[WorkloadSummary]) -> None:
    """Print what goes under a table: its wrong and failed cases, its notes and its cautions."""
    cases = [case for summary in summaries for case in summary.cases]
    for status in ("wrong", "failed"):
        names = list(dict.fromkeys(case.id.short_name for case in cases if case.status == status))
        if names:
            prefix = f"{INDENT}{status:{_STATUS_WIDTH}}"
            out.paragraph(join_names(names, len(names)), _STATUS_STYLES[status], prefix)
    for note in dict.fromkeys(note for summary in summaries for note in summary.notes):
        out.paragraph(note, "dim", f"{INDENT}Note: ")
    workloads = [summary.workload for summary in summaries]
    cautions = [text for workload in workloads for text in (*workload.cautions, workload.unchecked)]
    for text in dict.fromkeys(filter(None, cautions)):
        out.paragraph(text, "yellow", f"{INDENT}Caution: ")


def _print_legend(out: TerminalPrinter, summaries: list[WorkloadSummary], verbose: bool) -> None:
    """Explain the columns and the flags that were printed."""
    headings = {column.heading for column in out.printed_columns}
    legend = "Times are medians."
    if any(heading.startswith("speed-up") for heading in headings):
        labels = {entry.baseline_label for summary in summaries for entry in summary.entries}
        legend += f" Speed-ups are over {' or '.join(sorted(labels))}, without and with transfer."
    staged, cells = scope_named(STAGED), (c.text for own in out.printed_columns for c in own.cells)
    if headings & {staged.heading, f"GPU {staged.short_heading}"} or staged.short_heading in cells:
        legend += " Staged transfer moves ordinary arrays as km.apply does."
    if scope_named(JOB).heading in headings:
        legend += " Files to files is a job as apply does it, without start-up and compiling."
    if WHOLE_COMMAND_HEADING in headings:
        legend += " The whole command is apply in a fresh process, start-up included."
    if "of ceiling" in headings:
        legend += " The ceiling is a plain copy of as many bytes on the same device."
    if headings & {"GPU resident", "scope"}:
        legend += " Resident means a call on data that is already on the device, launch included."
    if any(entry.is_gpu for summary in summaries for entry in summary.timed(KERNEL)):
        legend += f" {CACHE_NOTE}"
    if not verbose:
        legend += " --verbose gives the findings behind a verdict."
    out.line()
    out.paragraph(legend, "dim")
    for note in flag_notes(out.printed_columns):
        out.paragraph(note.text, "yellow", f"{note.mark} ")


def _print_untimed(out: TerminalPrinter, run: RunRecord, once_each: bool) -> None:
    """With `once_each`, an implementation's first reason for a status stands for all of them."""
    printed_details: set[tuple[object, str]] = set()
    groups = group_untimed_cases(run)
    if once_each:
        cases: dict[object, list[Case]] = {}
        for group in groups:
            cases.setdefault((group.case.id, group.case.status), []).extend(group.cases)
        groups = [UntimedCases(run, own) for own in cases.values()]
    for group in groups:
        case = group.case
        heading = f"{case.status}: {case.id} on {group.workloads_label}"
        out.line()
        out.paragraph(heading, _STATUS_STYLES[case.status])
        out.paragraph(case.reason, prefix=INDENT)
        if (case.id, case.detail) not in printed_details:
            printed_details.add((case.id, case.detail))
            for line in case.detail.splitlines():
                out.line(f"{INDENT * 2}{line}".rstrip())
    unavailable = unavailable_backends(run)
    if unavailable or run.notes or not run.complete:
        out.line()
    for backend in unavailable:
        out.line(describe_unavailable(backend), "dim")
    for note in run.notes:
        out.paragraph(note, prefix="Note: ")
    if not run.complete:
        out.line("The run was interrupted: these are the cases that finished.", "yellow")


def _print_verdict(out: TerminalPrinter, verdict: Verdict, verbose: bool) -> None:
    out.line()
    out.line(one_line(verdict.headline), "bold")
    for reason in verdict.reasons:
        out.paragraph(reason, prefix=INDENT)
    if verdict.caution:
        out.paragraph(verdict.caution, "yellow", INDENT)
    if verbose and verdict.findings:
        findings, summary = list(verdict.findings), verdict.operation.primary
        if summary.is_timed and len(verdict.operation.summaries) > 1:
            findings.insert(
                0, TopicLine("Judged on", f"{summary.data_label}, {summary.size_label}")
            )
        out.line()
        _print_findings(out, findings)
        out.line()
    for step in verdict.next_step.choices:
        out.paragraph(step.introduction, prefix=INDENT)
        # A command that is wrapped, or whose spaces are tidied, would not work when pasted.
        out.line(f"{INDENT * 2}{step.command}", "cyan")


def _print_findings(out: TerminalPrinter, findings: Iterable[TopicLine]) -> None:
    previous_topic = ""
    for topic, text in findings:
        label = "" if topic == previous_topic else topic
        out.paragraph(text, prefix=f"{INDENT}{label:{_TOPIC_WIDTH}}")
        previous_topic = topic
