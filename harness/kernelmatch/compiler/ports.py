"""From a function and its example arguments to the text of its ports."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelmatch.compiler.builders import WRITERS, PycudaWriter, Subject
from kernelmatch.compiler.checks import check_function
from kernelmatch.compiler.layout import Lines, fitted, paragraphs
from kernelmatch.compiler.reach import goes_by_rows
from kernelmatch.compiler.refusal import Refusal, UnportableDtypeError, UnportableError
from kernelmatch.compiler.stages import stages_of
from kernelmatch.compiler.tracer import explained, trace


@dataclass(frozen=True)
class Ports:
    text: str
    """For the end of a plug-in that imports `np` and `km`, and defines the operation."""
    refused: dict[str, str]
    """The reason, for each backend that has no port."""
    by_rows: bool = False


def write_ports(
    function: Callable[..., Any], arguments: Mapping[str, Any], operation: str
) -> Ports:
    """Arrays among the arguments are inputs, whose values do not matter; the rest are parameters.

    Raises UnportableError, with the user's line, if the function cannot be traced.
    """
    try:
        subject = _subject(function, arguments, operation)
        check = _check(subject, arguments, _takes_either(function, arguments, subject))
        writers = [writer(subject) for writer in WRITERS]
        refused = {each.backend: why for each in writers if (why := each.obstacle())}
        parts = [check, *(each.text() for each in writers if each.backend not in refused)]
    except (Refusal, UnportableError) as problem:
        error = explained(function, problem) if isinstance(problem, Refusal) else problem
        if isinstance(error, UnportableDtypeError):
            return Ports("", {writer.backend: str(error) for writer in WRITERS})
        raise error from None
    text = "\n".join(fitted(paragraphs(*parts, gap=2))) + "\n"
    return Ports(text, refused, goes_by_rows(subject.program, subject.recording))


def _subject(function: Callable[..., Any], arguments: Mapping[str, Any], operation: str) -> Subject:
    try:
        program, recording = trace(function, arguments)
    except (Refusal, Exception) as error:
        raise explained(function, error) from None
    stem = recording.namespace.family(operation, ("_numbers",))
    return Subject(operation, stem, program, recording, stages_of(program, recording, stem))


def _check(subject: Subject, arguments: Mapping[str, Any], takes_either: bool) -> Lines:
    parameters = {n: each for n, each in arguments.items() if not isinstance(each, np.ndarray)}
    name = f"{subject.stem}_numbers"
    return check_function(
        name, subject.operation, subject.program, subject.recording, parameters, takes_either
    )


def _takes_either(
    function: Callable[..., Any], arguments: Mapping[str, Any], subject: Subject
) -> bool:
    """Whether the ports come out the same with ints for parameters as with floats."""
    fixed = subject.recording.known.fixed
    free = [n for n, each in arguments.items() if type(each) in (int, float) and n not in fixed]

    def text(given: Mapping[str, Any], own: Subject) -> Lines:
        return [*_check(own, given, True), *PycudaWriter(own).text()]

    for kind in int, float:
        if all(type(arguments[name]) is kind for name in free):
            continue
        # Distinct and above zero, so that dividing by one, or by a difference, works.
        others = {name: kind(place) for place, name in enumerate(free, 2)}
        given = {**arguments, **others}
        try:
            if text(given, _subject(function, given, subject.operation)) != text(
                arguments, subject
            ):
                return False
        except (Refusal, UnportableError):
            return False
    return True
