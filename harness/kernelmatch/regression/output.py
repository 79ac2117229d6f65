"""A comparison for the terminal, as Markdown for a job summary, and as JSON."""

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
COMPARISON_DOCUMENT = JsonFileKind(FORMAT, "earlier comparison")

_ORDER: tuple[ComparisonVerdict, ...] = get_args(ComparisonVerdict)
_STYLES = {"broken": "bold red", "slower": "bold red", "inconclusive": "yellow", "faster": "green"}
_HEADINGS = ("verdict", "case", "scope", "old", "new", "ratio", "interval", "limit")
_FIRST_NUMBER = _HEADINGS.index("old")
_LONGEST_UNBROKEN, _ROOMY = 24, 100


def conclusion(comparison: Comparison) -> str:
    counts = Counter(finding.verdict for finding, _ in _rows(comparison))
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _ORDER if counts[verdict])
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


def warning(comparison: Comparison) -> str:
    if not any(each.verdict == "inconclusive" for each in comparison.findings):
        return ""
    fix = (
        "Use a quieter machine, a larger size or a higher threshold."
        if comparison.command == "gate"
        else "`kernelmatch gate` can settle it."
    )
    return f"Warning: noise could hide or explain a change in the inconclusive cases. {fix}"


def print_comparison(comparison: Comparison, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    say(_title(comparison), "bold")
    for heading, rows in _tables(comparison).items():
        table = Table(box=None, pad_edge=False, header_style="dim")
        for place, name in enumerate(_HEADINGS):
            is_short = name != "scope" and all(len(row[place]) <= _LONGEST_UNBROKEN for row in rows)
            table.add_column(
                name,
                justify="right" if place >= _FIRST_NUMBER else "left",
                overflow="fold",
                no_wrap=is_short and console.width >= _ROOMY,
            )
        for verdict, *cells in rows:
            table.add_row(Text(verdict, _STYLES.get(verdict, "")), *map(Text, cells))
        say(f"\n{heading}")
        console.print(table)
    say("")
    for finding, text in _untimed(comparison):
        style = "bold red" if finding.not_compared else _STYLES.get(finding.verdict, "")
        say(f"{finding.verdict}: {text}", style)
        for line in finding.detail.splitlines():
            say(f"    {line}")
    for line in _footnotes(comparison):
        say(line)
    if comparison.outcome != "error":
        say(conclusion(comparison), "bold")


def to_markdown(comparison: Comparison) -> str:
    lead = "Error: " if comparison.outcome == "error" else ""
    blocks = [
        f"## kernelmatch {comparison.command}: {escape_markdown(_title(comparison))}",
        f"**{lead}{escape_markdown(conclusion(comparison))}**",
        "\n".join(
            f"- **{f.verdict}**: {escape_markdown(text)}" for f, text in _untimed(comparison)
        ),
    ]
    rule = ["---"] * _FIRST_NUMBER + ["--:"] * (len(_HEADINGS) - _FIRST_NUMBER)
    for heading, rows in _tables(comparison).items():
        lines = [list(_HEADINGS), rule]
        for verdict, *cells in rows:
            lines.append(
                [f"**{verdict}**" if verdict == "slower" else verdict, *map(escape_markdown, cells)]
            )
        blocks += [
            f"### {escape_markdown(heading)}",
            "\n".join(f"| {' | '.join(c)} |" for c in lines),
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
        "cases": [_as_json(each) for each in comparison.findings],
    }
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def _as_json(finding: Finding) -> dict[str, Any]:
    fields = dataclasses.asdict(finding)
    names = zip(("operation", "backend", "implementation"), finding.name[:3], strict=True)
    fields["name"] = str(finding.name)
    change = zip(("ratio", "low", "high"), fields.pop("change") or [None] * 3, strict=True)
    fields["threshold_percent"] = fields.pop("threshold")
    return {**dict(names), **fields, **dict(change)}


def _title(comparison: Comparison) -> str:
    return one_line(f"{comparison.new} against {comparison.old}")


def _rows(comparison: Comparison) -> list[tuple[Finding, list[str]]]:
    """Worst first. Scopes that share their samples and their verdict make one row."""
    scopes: dict[Finding, list[str]] = {}
    for each in sorted(comparison.findings, key=lambda each: _ORDER.index(each.verdict)):
        scopes.setdefault(dataclasses.replace(each, scope=""), []).append(each.scope)
    return list(scopes.items())


def _tables(comparison: Comparison) -> dict[str, list[list[str]]]:
    tables: dict[str, list[list[str]]] = {}
    for each, scopes in _rows(comparison):
        if each.change and each.old_s and each.new_s:
            operation, name = each.name.operation, each.name.short_name
            heading = one_line(f"{operation}, {each.workload_label}, on {each.device}")
            tables.setdefault(heading, []).append(
                [
                    each.verdict,
                    one_line(name),
                    ", ".join(scopes),
                    format_seconds(each.old_s),
                    format_seconds(each.new_s),
                    f"{each.change.ratio:.3f}",
                    f"{each.change.low:.3f} to {each.change.high:.3f}",
                    f"{each.threshold:g}%",
                ]
            )
    return tables


def _untimed(comparison: Comparison) -> list[tuple[Finding, str]]:
    """A line for each case, except that those skipped for one reason share a line."""
    groups: dict[object, list[Finding]] = {}
    for each, _ in _rows(comparison):
        if each.change is None:
            key = (each.reason, each.not_compared) if each.verdict == "skipped" else each
            groups.setdefault(key, []).append(each)
    lines = []
    for group in groups.values():
        first = group[0]
        text = join_names(list(dict.fromkeys(str(each.name) for each in group)))
        if first.size and len(group) == 1:
            text += f" on {first.workload_label}"
        reason = f"cannot be compared: {first.reason}" if first.not_compared else first.reason
        lines.append((first, one_line(f"{text}: {reason}" if reason else text)))
    return lines


def _footnotes(comparison: Comparison) -> list[str]:
    notes = [f"Note: {one_line(note)}" for note in comparison.notes]
    for flag in dict.fromkeys(flag for each in comparison.findings for flag in each.flags):
        names = dict.fromkeys(str(each.name) for each in comparison.findings if flag in each.flags)
        notes.append(one_line(f"Warning: flagged {flag}: {join_names(list(names))}"))
    return [*notes, *filter(None, [warning(comparison)])]
