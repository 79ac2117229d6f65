"""What `run`, `verify` and `report` print when they end. Loads neither pandas nor matplotlib."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from kernelmatch.core.scopes import JOB, KERNEL, STAGED, scope_named
from kernelmatch.core.text import join_names, one_line, printable
from kernelmatch.core.units import format_seconds
from kernelmatch.reports.breakeven import sweep_scopes
from kernelmatch.reports.machines import MAX_FULL_TABLES, group_by_machine
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.searches import SearchSummary, summarise_searches
from kernelmatch.reports.summaries import WorkloadSummary, group_by_size
from kernelmatch.reports.tables import (
    WHOLE_COMMAND,
    Cell,
    Column,
    entry_columns,
    flags_in,
    stage_columns,
    sweep_columns,
)
from kernelmatch.reports.untimed import (
    describe_unavailable,
    group_untimed_cases,
    unavailable_backends,
)
from kernelmatch.reports.verdict.build import Verdict, build_verdicts
from kernelmatch.reports.wording import CACHE_NOTE, STAGE_NOTE, WIDTH, flag_note, shorten
from kernelmatch.results.records import Flag, RunRecord

LONGEST_NAME = 36
GAP = "  "
STYLES = {"ok": "green", "wrong": "bold red", "failed": "bold red", "unavailable": "dim"}


def print_run(run: RunRecord, console: Console, verbose: bool = False) -> None:
    out = _Printer(console)
    (machine,) = group_by_machine([run])
    contests = [contest for study in machine.operations for contest in study.summaries]
    for sizes in group_by_size(contests):
        timed = [contest for contest in sizes if contest.is_timed]
        if len(timed) > MAX_FULL_TABLES and sweep_scopes(timed):
            _print_sweep(out, timed)
        elif not timed:
            _print_statuses(out, sizes)
        else:
            for contest in sizes:
                _print_contest(out, contest)
    _print_legend(out, contests, verbose)
    _print_problems(out, run)
    for verdict in build_verdicts(machine):
        _print_verdict(out, verdict, verbose)
    for landscape in summarise_searches(run):
        _print_landscape(out, landscape)


def print_verdicts(runs: Sequence[RunRecord], console: Console, verbose: bool = False) -> None:
    out = _Printer(console)
    for number, machine in enumerate(group_by_machine(runs)):
        if number:
            out.line()
        out.paragraph(machine.name, "cyan")
        for verdict in build_verdicts(machine):
            _print_verdict(out, verdict, verbose)


class _Printer:
    """Prints text as text: no markup, no control codes, nothing that the terminal cannot encode."""

    def __init__(self, console: Console) -> None:
        self.console = console
        # A pipe has no width of its own, and rich would guess 80.
        self.width = max(40, min(WIDTH, console.width)) if console.is_terminal else WIDTH
        self.flags: set[Flag] = set()
        self.headings: set[str] = set()

    def clean(self, text: str) -> str:
        encoding = self.console.encoding
        if not encoding.startswith("utf"):
            text = text.replace("µ", "u")
        return printable(text).encode(encoding, "backslashreplace").decode(encoding)

    def line(self, text: str = "", style: str = "") -> None:
        self.console.print(Text(self.clean(text), style), soft_wrap=True)

    def paragraph(self, text: str, style: str = "", lead: str = "") -> None:
        lines = textwrap.wrap(
            self.clean(one_line(text)),
            self.width - len(lead),
            break_on_hyphens=False,
            break_long_words=False,
        )
        for number, line in enumerate(lines):
            start = " " * len(lead) if number else lead
            self.console.print(Text.assemble((start, "dim"), (line, style)), soft_wrap=True)

    def table(self, columns: Sequence[Column], sections: Mapping[int, str]) -> int:
        """Returns how many columns fitted. `sections` puts titles above rows."""
        fitted = 0
        rows = [Text() for _ in range(2 + len(columns[0].cells))]
        for column in columns:
            top, _, bottom = column.heading.rpartition(" ")
            texts = [top, bottom, *(cell.marked_text for cell in column.cells)]
            texts = [shorten(self.clean(one_line(text)), LONGEST_NAME) for text in texts]
            styles = [
                "dim",
                "dim",
                *("bold green" if cell.is_best else "" for cell in column.cells),
            ]
            width = max(map(cell_len, texts))
            if rows[0].cell_len + len(GAP) + width > self.width and column is not columns[0]:
                break
            fitted += 1
            self.flags |= flags_in([column])
            self.headings.add(column.heading)
            for row, text, style in zip(rows, texts, styles, strict=True):
                padding = " " * (width - cell_len(text))
                row.append(GAP)
                row.append(padding + text if column.is_numeric else text + padding, style)
        for number, row in enumerate(rows, -2):
            if number in sections:
                self.paragraph(sections[number], "cyan")
            row.rstrip()
            if row.plain:
                self.console.print(row, soft_wrap=True)
        return fitted


def _print_contest(out: _Printer, contest: WorkloadSummary) -> None:
    out.line()
    out.paragraph(contest.title, "bold")
    entries = contest.ranked()
    if contest.is_timed:
        sections: dict[int, str] = {}
        for number, entry in enumerate(entries):
            if entry.device.label not in sections.values():
                sections[number] = entry.device.label
        names = Column("implementation", [Cell(entry.name) for entry in entries])
        out.table([names, *entry_columns(contest)], sections)
    ranking = rank(contest, *reversed(contest.main_scopes))
    if ranking and ranking.best_cpu:
        time = format_seconds(ranking.best_cpu.median(ranking.scope))
        out.paragraph(f"Best CPU time: {time}, {ranking.best_cpu.label}.", lead=GAP)
    _print_stages(out, contest)
    _print_notes(out, [contest])


def _print_stages(out: _Printer, contest: WorkloadSummary) -> None:
    if not (columns := stage_columns(contest)):
        return
    names, *stages = columns
    out.paragraph(f"{STAGE_NOTE}, at {contest.size_label}:", "cyan")
    while stages:
        stages = stages[max(1, out.table([names, *stages], {}) - 1) :]


def _print_sweep(out: _Printer, sizes: list[WorkloadSummary]) -> None:
    out.line()
    out.paragraph(
        f"{sizes[0].operation_label} on {sizes[0].data_label}: the best time at each size", "bold"
    )
    out.paragraph(", ".join(dict.fromkeys(d for each in sizes for d in each.devices)), "cyan")
    out.table(sweep_columns(sizes), {})
    if staged := [each for each in sizes if stage_columns(each)]:
        _print_stages(out, staged[-1])
    _print_notes(out, sizes)


def _print_statuses(out: _Printer, sizes: list[WorkloadSummary]) -> None:
    for contest in sizes:
        out.line()
        out.paragraph(contest.title, "bold")
        for device in contest.devices:
            names = [entry.name for entry in contest.entries if entry.device.label == device]
            out.paragraph(f"{', '.join(names)} on {device}", lead=f"{GAP}ok      ")
        _print_notes(out, [contest])


def _print_notes(out: _Printer, contests: list[WorkloadSummary]) -> None:
    for status in ("wrong", "failed"):
        names = Counter(
            c.id.short_name for each in contests for c in each.cases if c.status == status
        )
        if names:
            out.paragraph(join_names(list(names), len(names)), STYLES[status], f"{GAP}{status:8}")
    for note in dict.fromkeys(note for each in contests for note in each.notes):
        out.paragraph(note, "dim", f"{GAP}Note: ")
    for caution in dict.fromkeys(text for each in contests for text in each.workload.cautions):
        out.paragraph(caution, "yellow", f"{GAP}Caution: ")


def _print_legend(out: _Printer, contests: list[WorkloadSummary], verbose: bool) -> None:
    timed = [contest for contest in contests if contest.is_timed]
    if not timed:
        return
    out.line()
    legend = "Times are medians."
    if any(heading.startswith("speed-up") for heading in out.headings):
        legend += " Speed-ups are over NumPy, without and with transfer."
    if out.headings & {scope_named(STAGED).heading, f"GPU {scope_named(STAGED).short_heading}"}:
        legend += " Staged transfer moves ordinary arrays as km.apply does."
    if scope_named(JOB).heading in out.headings:
        legend += " Files to files is a job as apply does it, less start-up and compiling."
    if WHOLE_COMMAND in out.headings:
        legend += " The whole command is apply in a fresh process, start-up included."
    if "of ceiling" in out.headings:
        legend += " The ceiling is a plain copy of as many bytes on the same device."
    if "GPU resident" in out.headings:
        legend += " Resident means a call on data that is already on the GPU, launch included."
    if any(entry.is_gpu for contest in timed for entry in contest.timed(KERNEL)):
        legend += f" {CACHE_NOTE}"
    if not verbose:
        legend += " --verbose gives the findings behind a verdict."
    out.paragraph(legend, "dim")
    for note in map(flag_note, sorted(out.flags)):
        out.paragraph(note.text, "yellow", f"{note.mark} ")


def _print_problems(out: _Printer, run: RunRecord) -> None:
    shown: set[tuple[object, str]] = set()
    for problem in group_untimed_cases(run):
        case = problem.case
        out.line()
        out.paragraph(f"{case.status}: {case.id} on {problem.where}", STYLES[case.status])
        out.paragraph(case.reason, lead=GAP)
        if (case.id, case.detail) not in shown:
            shown.add((case.id, case.detail))
            for line in case.detail.splitlines():
                out.line(f"{GAP * 2}{line}".rstrip())
    absent = unavailable_backends(run)
    if absent or run.notes or not run.complete:
        out.line()
    for backend in absent:
        out.line(describe_unavailable(backend), "dim")
    for note in run.notes:
        out.paragraph(note, lead="Note: ")
    if not run.complete:
        out.line("The run was interrupted: these are the cases that finished.", "yellow")


def _print_verdict(out: _Printer, verdict: Verdict, verbose: bool) -> None:
    out.line()
    out.line(one_line(verdict.headline), "bold")
    for reason in verdict.reasons:
        out.paragraph(reason, "yellow" if reason.startswith("Caution:") else "", GAP)
    if verbose and verdict.findings:
        _print_findings(out, verdict)
    out.paragraph(verdict.next_step.lead, lead=GAP)
    # A command that is wrapped, or whose spaces are tidied, would not work when pasted.
    out.line(f"{GAP * 2}{verdict.next_step.command}", "cyan")


def _print_findings(out: _Printer, verdict: Verdict) -> None:
    out.line()
    headline = verdict.operation.primary
    if headline.is_timed and len(verdict.operation.summaries) > 1:
        out.paragraph(
            f"{headline.data_label}, {headline.size_label}", lead=f"{GAP}{'Judged on':18}"
        )
    previous = ""
    for topic, text in verdict.findings:
        out.paragraph(text, lead=f"{GAP}{'' if topic == previous else topic:18}")
        previous = topic
    out.line()


def _print_landscape(out: _Printer, landscape: SearchSummary) -> None:
    out.line()
    out.paragraph(landscape.title, "bold")
    out.paragraph(landscape.device, "cyan")
    previous = ""
    for topic, text in landscape.findings:
        out.paragraph(text, lead=f"{GAP}{'' if topic == previous else topic:18}")
        previous = topic
