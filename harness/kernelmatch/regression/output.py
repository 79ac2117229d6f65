"""Renders a comparison for the terminal, as Markdown for a job summary, and as JSON."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from typing import Any, get_args

from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelmatch.core.output_paths import JsonFileKind
from kernelmatch.core.text import escape_markdown, join_names, one_line, printable
from kernelmatch.core.units import format_seconds
from kernelmatch.regression.findings import Comparison, ComparisonVerdict, Finding

FORMAT = "kernelmatch-comparison"
VERSION = 1
COMPARISON_DOCUMENT = JsonFileKind(FORMAT, "comparison file")

_VERDICT_ORDER: tuple[ComparisonVerdict, ...] = get_args(ComparisonVerdict)
_STYLES = {"broken": "bold red", "slower": "bold red", "inconclusive": "yellow", "faster": "green"}
_HEADINGS = ("verdict", "case", "scope", "old", "new", "ratio", "interval", "limit")
_FIRST_NUMERIC_COLUMN = _HEADINGS.index("old")
_MAX_UNWRAPPED_LENGTH, _MIN_WIDTH_FOR_NO_WRAP = 24, 100


def conclusion(comparison: Comparison) -> str:
    """Return the closing line, which is the error message if the outcome is an error."""
    counts = Counter(finding.verdict for finding, _ in _merged_findings(comparison))
    tally = ", ".join(
        f"{counts[verdict]} {verdict}" for verdict in _VERDICT_ORDER if counts[verdict]
    )
    if comparison.outcome != "error":
        caveat = f", but {comparison.caveat}" if comparison.caveat else ""
        return f"{comparison.outcome.capitalize()}: {tally}{caveat}."
    names = dict.fromkeys(str(case.name) for case in comparison.findings if case.not_compared)
    if names and not comparison.error:
        return (
            f"not all that the old code timed was compared ({tally}); see why for "
            f"{join_names(list(names))}, and leave a case out of the selection if its "
            "change is meant"
        )
    return comparison.error or (
        f"nothing was compared ({tally or 'no cases'}); "
        "select at least one case that is timed on both sides"
    )


def print_comparison(comparison: Comparison, console: Console) -> None:
    def print_line(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    print_line(_title(comparison), "bold")
    for heading, rows in _tables(comparison).items():
        table = Table(box=None, pad_edge=False, header_style="dim")
        for column, name in enumerate(_HEADINGS):
            is_short = name != "scope" and all(
                len(row[column]) <= _MAX_UNWRAPPED_LENGTH for row in rows
            )
            table.add_column(
                name,
                justify="right" if column >= _FIRST_NUMERIC_COLUMN else "left",
                overflow="fold",
                no_wrap=is_short and console.width >= _MIN_WIDTH_FOR_NO_WRAP,
            )
        for verdict, *cells in rows:
            table.add_row(Text(verdict, _STYLES.get(verdict, "")), *map(Text, cells))
        print_line(f"\n{heading}")
        console.print(table)
    print_line("")
    for finding, text in _untimed_lines(comparison):
        style = "bold red" if finding.not_compared else _STYLES.get(finding.verdict, "")
        print_line(f"{finding.verdict}: {text}", style)
        for line in finding.detail.splitlines():
            print_line(f"    {line}")
    for line in _footnotes(comparison):
        print_line(line)
    if comparison.outcome != "error":
        print_line(conclusion(comparison), "bold")


def to_markdown(comparison: Comparison) -> str:
    prefix = "Error: " if comparison.outcome == "error" else ""
    blocks = [
        f"## kernelmatch {comparison.command}: {escape_markdown(_title(comparison))}",
        f"**{prefix}{escape_markdown(conclusion(comparison))}**",
        "\n".join(
            f"- **{case.verdict}**: {escape_markdown(text)}"
            for case, text in _untimed_lines(comparison)
        ),
    ]
    alignments = ["---"] * _FIRST_NUMERIC_COLUMN + ["--:"] * (
        len(_HEADINGS) - _FIRST_NUMERIC_COLUMN
    )
    for heading, rows in _tables(comparison).items():
        lines = [list(_HEADINGS), alignments]
        for verdict, *cells in rows:
            lines.append(
                [f"**{verdict}**" if verdict == "slower" else verdict, *map(escape_markdown, cells)]
            )
        blocks += [
            f"### {escape_markdown(heading)}",
            "\n".join(f"| {' | '.join(line)} |" for line in lines),
        ]
    blocks += map(escape_markdown, _footnotes(comparison))
    return "\n\n".join(filter(None, blocks)) + "\n\n"


def to_json(comparison: Comparison) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "command": comparison.command,
        "old": comparison.old,
        "new": comparison.new,
        "outcome": comparison.outcome,
        "conclusion": conclusion(comparison),
        "notes": comparison.notes,
        "cases": [_as_json(finding) for finding in comparison.findings],
    }
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def _as_json(finding: Finding) -> dict[str, Any]:
    fields = dataclasses.asdict(finding)
    del fields["change"]
    fields["name"] = str(finding.name)
    fields["threshold_percent"] = fields.pop("threshold")
    operation, backend, implementation = finding.name[:3]
    ratio, low, high = finding.change or (None, None, None)
    return {
        "operation": operation,
        "backend": backend,
        "implementation": implementation,
        **fields,
        "ratio": ratio,
        "low": low,
        "high": high,
    }


def _title(comparison: Comparison) -> str:
    return one_line(f"{comparison.new} against {comparison.old}")


def _merged_findings(comparison: Comparison) -> list[tuple[Finding, list[str]]]:
    """Return the findings with their scopes, worst first. Scopes with equal findings are merged."""
    scopes: dict[Finding, list[str]] = {}
    for finding in sorted(
        comparison.findings, key=lambda finding: _VERDICT_ORDER.index(finding.verdict)
    ):
        scopes.setdefault(dataclasses.replace(finding, scope=""), []).append(finding.scope)
    return list(scopes.items())


def _tables(comparison: Comparison) -> dict[str, list[list[str]]]:
    """Return the rows of the timed cases, under a heading for finding workload and device."""
    tables: dict[str, list[list[str]]] = {}
    for finding, scopes in _merged_findings(comparison):
        if finding.change and finding.old_s and finding.new_s:
            operation, name = finding.name.operation, finding.name.short_name
            heading = one_line(f"{operation}, {finding.workload_label}, on {finding.device}")
            tables.setdefault(heading, []).append(
                [
                    finding.verdict,
                    one_line(name),
                    ", ".join(scopes),
                    format_seconds(finding.old_s),
                    format_seconds(finding.new_s),
                    f"{finding.change.ratio:.3f}",
                    f"{finding.change.low:.3f} to {finding.change.high:.3f}",
                    f"{finding.threshold:g}%",
                ]
            )
    return tables


def _untimed_lines(comparison: Comparison) -> list[tuple[Finding, str]]:
    """Return a line for finding case without times. Those skipped for one reason share a line."""
    groups: dict[object, list[Finding]] = {}
    for finding, _ in _merged_findings(comparison):
        if finding.change is None:
            key = (
                (finding.reason, finding.not_compared) if finding.verdict == "skipped" else finding
            )
            groups.setdefault(key, []).append(finding)
    lines = []
    for group in groups.values():
        first = group[0]
        text = join_names(list(dict.fromkeys(str(finding.name) for finding in group)))
        if first.size and len(group) == 1:
            text += f" on {first.workload_label}"
        reason = f"cannot be compared: {first.reason}" if first.not_compared else first.reason
        lines.append((first, one_line(f"{text}: {reason}" if reason else text)))
    return lines


def _footnotes(comparison: Comparison) -> list[str]:
    lines = [f"Note: {one_line(note)}" for note in comparison.notes]
    flagged: dict[str, list[str]] = {}
    for finding in comparison.findings:
        for flag in finding.flags:
            flagged.setdefault(flag, []).append(str(finding.name))
    for flag, names in flagged.items():
        lines.append(one_line(f"Warning: flagged {flag}: {join_names([*dict.fromkeys(names)])}"))
    if any(finding.verdict == "inconclusive" for finding in comparison.findings):
        remedy = (
            "Use a quieter machine, a larger size or a higher threshold."
            if comparison.command == "gate"
            else "`kernelmatch gate` can settle it."
        )
        lines.append(
            f"Warning: noise could hide or explain a change in the inconclusive cases. {remedy}"
        )
    return lines
