"""Finds the runs of statements that a user could move into a function of their own."""

import ast
import linecache
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from kernelmatch.profiling.records import Activity, SampledPlace, ScriptProfile, SourceLine

_COMPILED_CALLS: dict[Activity, re.Pattern[str]] = {
    "files": re.compile(
        r"\b(?:open|fromfile|tofile|imread|imwrite)\(|\.(?:read|write)(?:into|lines?)?\("
        r"|\bpickle\.(?:load|dump)\(|\bprint\(.*\bfile="
    ),
    "plotting": re.compile(r"\b(?:imshow|waitKey)\("),
    "waiting": re.compile(r"\b(?:sleep|input|os\.system)\("),
}
"""These are written in C, so a sample finds no library's frame inside them."""
_LOOPS = (ast.For, ast.While)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MAX_GAP_LINES = 4


class LineRange(NamedTuple):
    """Some whole statements of a file."""

    file: str
    first: int
    last: int

    def holds(self, line: SourceLine) -> bool:
        return line.file == self.file and self.first <= line.number <= self.last


def activity_at(place: SampledPlace) -> Activity:
    is_known = place.activity != "computing" or not place.is_innermost
    return place.activity if is_known else _activity_in(linecache.getline(*place.line))


def _activity_in(text: str) -> Activity:
    return next((name for name, call in _COMPILED_CALLS.items() if call.search(text)), "computing")


def hot_ranges(profile: ScriptProfile, places: Collection[SampledPlace]) -> dict[LineRange, float]:
    """Return the seconds of each run of statements that only compute, around these places."""
    seconds: dict[LineRange, float] = {}
    impure = _impure_lines(profile)
    for place in places:
        found = _pure_loop_or_statement(place.line, impure)
        seconds[found] = seconds.get(found, 0.0) + profile.samples[place] / 1e6
    merged: list[tuple[LineRange, float]] = []
    for found in sorted(seconds):
        last, total = merged[-1] if merged else (None, 0.0)
        if last and last.file == found.file and found.first - last.last <= _MAX_GAP_LINES:
            joined = last._replace(last=max(last.last, found.last))
            if not any(map(joined.holds, impure)):
                merged[-1] = joined, total + seconds[found]
                continue
        merged.append((found, seconds[found]))
    return dict(merged)


def pure_loop_around(profile: ScriptProfile, line: SourceLine) -> LineRange | None:
    """Return the outermost loop around the line that neither reads, writes nor plots."""
    return next(_pure_loops(line, _impure_lines(profile)), None)


def _impure_lines(profile: ScriptProfile) -> set[SourceLine]:
    sampled = (place.line for place in profile.samples if activity_at(place) in _COMPILED_CALLS)
    written = (
        SourceLine(file, number)
        for file in {place.line.file for place in profile.samples}
        for number, text in enumerate(linecache.getlines(file), 1)
        if _activity_in(text) != "computing"
    )
    return profile.lines_with_effects.union(sampled, written)


def _pure_loops(line: SourceLine, impure: Collection[SourceLine]) -> Iterator[LineRange]:
    for statement in _statements_around(line):
        found = _range_of(line.file, statement)
        if isinstance(statement, _LOOPS) and not any(map(found.holds, impure)):
            yield found


def _pure_loop_or_statement(line: SourceLine, impure: Collection[SourceLine]) -> LineRange:
    simple = [own for own in _statements_around(line) if not hasattr(own, "body")]
    itself = _range_of(line.file, simple[-1]) if simple else LineRange(*line, line.number)
    return next(_pure_loops(line, impure), itself)


def _statements_around(line: SourceLine) -> list[ast.stmt]:
    """Return those within the innermost function or class, outermost first."""
    found: list[ast.stmt] = []
    for statement in _statements_of(line.file):
        if _range_of(line.file, statement).holds(line):
            found = [] if isinstance(statement, _DEFINITIONS) else [*found, statement]
    return found


def _range_of(file: str, statement: ast.stmt) -> LineRange:
    return LineRange(file, statement.lineno, statement.end_lineno or statement.lineno)


@cache
def _statements_of(file: str) -> list[ast.stmt]:
    """Outer statements come before inner ones. The file may have changed since it ran."""
    with suppress(SyntaxError, ValueError):
        tree = ast.parse("".join(linecache.getlines(file)))
        return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
    return []
