"""Removes the user's data and folders from records before they go into a run file."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath
from typing import Any, TypeVar

from kernelmatch.core.parameter_values import MAX_NUMBERS_SHOWN
from kernelmatch.results.invocation import Argument, Invocation
from kernelmatch.results.records import Case, ImplementationRecord, RunRecord, Workload

_Record = TypeVar("_Record")

_HIDDEN = "#"
_LEFT_OUT = "# Left out, since it may hold values that are not written in the function's source."
# A message may come from any library or from the user's own print, so every number in it counts as
# data unless it stands in one of these places.
_NOT_DATA = (
    r"^\S+, line \d+: .*",  # A line of source.
    r"\b(?:line|status|size|tiled from|cropped from) \d+(?:x\d+)*\b",
    r"\bafter [\d.]+ s\b",
    r"\bworst at \[[\d, ]*\]",
    r"\b(?:\d+ of )?\d[\d,]*(?: elements?| frames?| inputs| more|-bit)\b",
    r"\b\d+(?:x\d+)+\b",  # A shape.
    r"[\w-]+\.(?!e[-+]?\d|j\b)[A-Za-z]\w*(?::\d+)*",  # A file's name, with a compiler's position.
    r"(?!(?:True|False|nan|inf)j?\b)[A-Za-z_]\w*",  # A word, such as float32.
)
_VALUE = r"-?(?:\d+(?:\.?\d*e[-+]?\d+|\.\d+)?|True|False|nan|inf)"
_TOKEN = re.compile(f"({'|'.join(_NOT_DATA)})|{_VALUE}", re.MULTILINE)


def redact_numbers(message: str) -> str:
    """Replace each number that could have come from an array with #."""
    return _TOKEN.sub(lambda token: token[1] or _HIDDEN, message)


class Redactor:
    """Redacts a growing run. Each record is redacted once, and always gives the same copy."""

    def __init__(self) -> None:
        # The record is kept beside its copy so that its id cannot pass to another object.
        self._copies: dict[int, tuple[Any, Any]] = {}

    def redacted(self, run: RunRecord) -> RunRecord:
        """Return a copy of the run that is safe to share."""
        private = {workload.id for workload in run.workloads if workload.is_private}
        # A library that did not start has seen no data, and its reason names versions.
        started = {backend.name for backend in run.backends if backend.device}
        workloads = [self._cached(_redacted_workload, workload) for workload in run.workloads]
        cases = [
            self._cached(_redacted_case, case)
            if case.workload_id in private and case.backend in started
            else case
            for case in run.cases
        ]
        pictures = _used_pictures(run.pictures, workloads, cases) if private else run.pictures
        sources = [self._cached(_redacted_sources, record) for record in run.implementations]
        return replace(
            run, implementations=sources, workloads=workloads, cases=cases, pictures=pictures
        )

    def _cached(self, redact: Callable[[_Record], _Record], record: _Record) -> _Record:
        if id(record) not in self._copies:
            self._copies[id(record)] = record, redact(record)
        copy: _Record = self._copies[id(record)][1]
        return copy


def _used_pictures(
    pictures: dict[str, str], workloads: list[Workload], cases: list[Case]
) -> dict[str, str]:
    used: set[str] = set()
    for workload in workloads:
        used |= {workload.input_picture, workload.reference_picture}
    for case in cases:
        used |= {case.result_picture, case.difference_picture}
    return {key: png for key, png in pictures.items() if key in used}


def _redacted_workload(workload: Workload) -> Workload:
    if workload.invocation:
        workload = replace(workload, invocation=_redacted_invocation(workload.invocation))
    if not workload.is_private:
        return workload
    # A generator's notes stay whole, since its author wrote them for the report.
    notes = map(redact_numbers, workload.notes) if workload.is_from_inputs else workload.notes
    return replace(
        workload,
        input_picture="",
        reference_picture="",
        reference_text="",
        parameters=workload.parameters | dict.fromkeys(workload.derived, _HIDDEN),
        notes=tuple(notes),
    )


def _redacted_sources(record: ImplementationRecord) -> ImplementationRecord:
    files = (replace(file, text=_LEFT_OUT) if file.is_private else file for file in record.sources)
    return replace(record, sources=tuple(files))


def _redacted_case(case: Case) -> Case:
    return replace(
        case,
        reason=redact_numbers(case.reason),
        detail=redact_numbers(case.detail),
        result_picture="",
        difference_picture="",
        result_text="",
    )


def _redacted_invocation(invocation: Invocation) -> Invocation:
    # A long list of numbers is data, so only its name is kept.
    settings = {
        name: Argument("variable", name) if value.value.count(",") >= MAX_NUMBERS_SHOWN else value
        for name, value in invocation.settings.items()
    }
    with_folders = replace(invocation, settings=settings)
    without_folders = replace(
        with_folders,
        stages=tuple(map(_without_folder, with_folders.stages)),
        inputs=tuple(map(_without_folder, with_folders.inputs)),
        plugins=tuple(map(_without_folder, with_folders.plugins)),
        rivals=tuple((library, _without_folder(own)) for library, own in invocation.rivals),
        settings={name: _without_folder(value) for name, value in settings.items()},
        options={name: _without_folder(value) for name, value in with_folders.options.items()},
    )
    return (
        without_folders
        if without_folders == with_folders
        else replace(without_folders, lacks_folders=True)
    )


def _without_folder(argument: Argument) -> Argument:
    path = PurePath(argument.value)
    return replace(argument, value=path.name) if path.parent.parts else argument
