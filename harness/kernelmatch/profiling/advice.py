"""Words what a profile and its comparisons mean for the whole script."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelmatch.core.text import join_names
from kernelmatch.core.units import format_seconds
from kernelmatch.profiling.comparing import FunctionOutcome
from kernelmatch.profiling.hot_lines import LineRange, activity_at, hot_ranges, pure_loop_around
from kernelmatch.profiling.records import MIN_SHARE, Activity, SampledPlace, ScriptProfile
from kernelmatch.reports.tables import Cell, Column, text_column, without_empty
from kernelmatch.reports.wording import format_percent

_MAX_RANKED, _MIN_RANKED_SHARE = 10, 0.005
_MANY_CALLS = 20
_PORT_LOADING_SECONDS = 1.0
"""A module from `port` has its first result within this time of importing its library."""
_ACTIVITY_NAMES: dict[Activity, str] = {
    "files": "Reading and writing files",
    "plotting": "Plotting",
    "importing": "Importing libraries",
    "compiling": "Compiling in Numba",
    "waiting": "Waiting",
}


def ranking_columns(profile: ScriptProfile) -> list[Column]:
    """Return the costliest functions, each with the time of whatever it calls."""
    functions = sorted(profile.functions, key=lambda function: function.seconds, reverse=True)
    shown = [f for f in functions[:_MAX_RANKED] if f.seconds >= _MIN_RANKED_SHARE * profile.seconds]
    rest = sum(time for place, time in profile.samples.items() if not place.active) / 1e6
    seconds = [*(function.seconds for function in shown), rest]
    calls = (Cell(f"{'over ' if f.is_brief else ''}{f.calls:,}", f.calls) for f in shown)
    places = (f"{Path(f.definition.file).name} line {f.definition.number}" for f in shown)
    return without_empty(
        [
            text_column("function", [*(function.name for function in shown), "top-level code"]),
            Column("share", [Cell(format_percent(own / profile.seconds), own) for own in seconds]),
            Column("time", [Cell(format_seconds(own), own) for own in seconds]),
            Column("calls", [*calls, Cell()]),
            text_column("defined in", [*places, ""]),
            text_column("it also", [*(function.side_effect for function in shown), ""]),
        ]
    )


def advise(profile: ScriptProfile, outcomes: Sequence[FunctionOutcome]) -> list[list[str]]:
    """Return paragraphs, the weightiest first. Each is a statement and any lines that follow it."""
    paragraphs = [
        *(_function_advice(profile, own, outcomes) for own in outcomes if own.run),
        *_line_advice(profile, outcomes),
        *_activity_advice(profile),
    ]
    advice = [lines for _, lines in sorted(paragraphs, key=lambda item: item[0], reverse=True)]
    advice += _combined_advice(profile, outcomes)
    advice += [
        [_not_compared(profile, own)] for own in outcomes if _is_worth_explaining(profile, own)
    ]
    return advice or [
        [f"No function or loop computes for {format_percent(MIN_SHARE)} of the time."]
    ]


def _is_worth_explaining(profile: ScriptProfile, outcome: FunctionOutcome) -> bool:
    """Nobody expects a comparison of a decorator's wrapper, or of a `main` that only calls."""
    function = outcome.function
    only_calls = function.needs_splitting and function.own_seconds < MIN_SHARE * profile.seconds
    return bool(outcome.obstacle and not outcome.run and (function.side_effect or not only_calls))


def _share(profile: ScriptProfile, seconds: float) -> str:
    return f"{format_percent(min(1.0, seconds / profile.seconds))} of {_rounded(profile.seconds)}"


def _rounded(seconds: float) -> str:
    """One run of a script does not justify a third digit."""
    return f"{seconds:,.0f} s" if seconds >= 10 else f"{seconds:#.2g} s"


def _not_compared(profile: ScriptProfile, outcome: FunctionOutcome) -> str:
    function = outcome.function
    result = "was not called again" if function.side_effect else "was not compared"
    share = _share(profile, function.seconds)
    return f"{function.name} is {share}, but {result}: {outcome.obstacle.rstrip('.')}."


def _function_advice(
    profile: ScriptProfile, outcome: FunctionOutcome, outcomes: Sequence[FunctionOutcome]
) -> tuple[float, list[str]]:
    function, winner = outcome.function, outcome.winner
    opening = f"{function.name} is {_share(profile, function.seconds)}"
    if outcome.obstacle:
        return function.seconds, [_not_compared(profile, outcome)]
    if not outcome.has_other_times:
        lines = [f"{opening}, but no other code for it got a time; any reasons are above."]
    elif winner is None:
        lines = [f"{opening}; nothing that was timed clearly beats it."]
    else:
        remaining = _rounded(profile.seconds - outcome.saved_seconds)
        name = winner.label if "CPU" in winner.cpu_details else winner.name
        lines = [f"{opening}; with {name} the script takes about {remaining}."]
        lines += _caveats(outcome, outcomes)
    if inner := [own.function.name for own in outcomes if own.inside is function]:
        lines.append(f"It includes {join_names(inner)}, and its ports keep the data in between.")
    if function.calls >= _MANY_CALLS and function.called_from:
        outer = [own for own in outcomes if own.function.index in function.seconds_within]
        was_tried = any(own.run or not own.function.side_effect for own in outer)
        if not was_tried and (loop := pure_loop_around(profile, function.called_from)):
            lines.append(
                f"Each of its {function.calls:,} calls would copy the arrays to a GPU and back. To "
                f"keep them there, put the loop at {_describe(loop)} in a function."
            )
    return function.seconds, lines


def _caveats(outcome: FunctionOutcome, outcomes: Sequence[FunctionOutcome]) -> Iterator[str]:
    function, winner = outcome.function, outcome.winner
    assert winner
    where = f"on {winner.device.label}" + (", with its transfers" if winner.is_gpu else "")
    start, saved = outcome.start_seconds, outcome.saved_seconds
    text = (
        f"That is {where}. Each run also needs {_rounded(start)} to load {winner.backend}, and up "
        "to a second for the kernels"
    )
    if start + _PORT_LOADING_SECONDS < saved:
        yield f"{text}; the first compiles them."
    else:
        yield f"{text}, which {'is' if start >= saved else 'may be'} more than it saves."
    if function.similar_seconds < (1 - MIN_SHARE) * function.seconds:
        share = format_percent(1 - function.similar_seconds / function.seconds)
        yield f"Calls on arrays of other sizes are {share} of its time, and count as unchanged."
    if outer := [own.function.name for own in _winners_around(outcome, outcomes)]:
        yield f"It runs inside {join_names(outer)}, so the gains do not add up."


def _winners_around(
    outcome: FunctionOutcome, outcomes: Sequence[FunctionOutcome]
) -> list[FunctionOutcome]:
    within = outcome.function.seconds_within
    return [own for own in outcomes if own.winner and own.function.index in within]


def _combined_advice(
    profile: ScriptProfile, outcomes: Sequence[FunctionOutcome]
) -> list[list[str]]:
    apart = [own for own in outcomes if own.winner and not _winners_around(own, outcomes)]
    if len(apart) < 2:
        return []
    names = join_names([own.function.name for own in apart])
    remaining = profile.seconds - sum(own.saved_seconds for own in apart)
    return [[f"With {names} replaced, the script takes about {_rounded(remaining)}."]]


def _line_advice(
    profile: ScriptProfile, outcomes: Sequence[FunctionOutcome]
) -> Iterator[tuple[float, list[str]]]:
    """Name the costly lines that are at top level, or in a function that does more than compute."""
    compared = {own.function.index for own in outcomes if own.run}
    by_owner: dict[int | None, list[SampledPlace]] = {}
    for place in profile.samples:
        if activity_at(place) == "computing" and compared.isdisjoint(place.active):
            by_owner.setdefault(place.active[-1] if place.active else None, []).append(place)
    for index, places in by_owner.items():
        owner = None if index is None else profile.functions[index]
        if owner and not (owner.side_effect or owner.needs_splitting):
            continue
        ranges = hot_ranges(profile, places)
        hot = [own for own, seconds in ranges.items() if seconds >= MIN_SHARE / 2 * profile.seconds]
        if (seconds := sum(ranges[own] for own in hot)) >= MIN_SHARE * profile.seconds:
            where = f"Code in {owner.name}" if owner else "Top-level code"
            yield (
                seconds,
                [
                    f"{where} is {_share(profile, seconds)}: {join_names([*map(_describe, hot)])}.",
                    "Put that in a function that takes arrays and returns its result, and profile "
                    "the script again.",
                ],
            )


def _activity_advice(profile: ScriptProfile) -> Iterator[tuple[float, list[str]]]:
    for activity, name in _ACTIVITY_NAMES.items():
        places = (place for place in profile.samples if activity_at(place) == activity)
        seconds = sum(profile.samples[place] for place in places) / 1e6
        if seconds >= MIN_SHARE * profile.seconds:
            lines = [f"{name} is {_share(profile, seconds)}; a GPU will not help with that."]
            if activity == "waiting":
                lines.append("If it waits for threads or processes, profile it with those off.")
            yield seconds, lines


def _describe(lines: LineRange) -> str:
    numbers = f"lines {lines.first} to {lines.last}"
    return (
        f"{Path(lines.file).name} {numbers if lines.last > lines.first else f'line {lines.last}'}"
    )
