"""Finds the port that won in an earlier run, and the examples that the run was given."""

import ast
import glob
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plain_functions import parse_function
from kernelmatch.core.selection import Selection
from kernelmatch.core.sizes import parse_size
from kernelmatch.core.stated_tolerance import parse_tolerance
from kernelmatch.core.text import join_names
from kernelmatch.functions.ports import PORTED
from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.verdict.decision import decide
from kernelmatch.reports.verdict.next_step import how_to_call
from kernelmatch.results.invocation import Argument
from kernelmatch.results.records import RunRecord, Workload

_PLAIN_OPTIONS = {"device", "nodata", "rtol", "atol"}


class ChosenPort(NamedTuple):
    """A library, with the configuration that its port was timed in."""

    backend: str
    configuration: str
    notes: list[str]


def choose_port(run: RunRecord, function: str, backend: str | None) -> ChosenPort:
    """Return the fastest port, in the verdict's scope. A note says if something else won."""
    _workloads_of(run, function)
    (machine,) = group_by_machine([run])
    operation = next(
        own for own in machine.operations if own.primary.workload.operation == function
    )
    decision = decide(operation.primary, operation.compile_seconds)
    entries = [decision.recommended, *decision.ranking.entries] if decision else []
    ports = [own for own in entries if own.case.implementation == PORTED]
    chosen = next((own for own in ports if backend in (None, own.backend)), None)
    notes = []
    if decision and not backend and chosen is not decision.recommended:
        notes.append(f"{decision.recommended.name} won that run; {how_to_call(decision)}")
    if chosen:
        return ChosenPort(chosen.backend, chosen.case.configuration, notes)
    if backend:
        return ChosenPort(backend, "", [f"that run has no time for {backend}/{PORTED}"])
    raise KernelmatchError(
        f"that run has no time for a port of {function}, so choose a library with --backend"
        + "".join(f". But {note}" for note in notes)
    )


def with_arguments_of(run: RunRecord, selection: Selection) -> Selection:
    """Take from the run whatever the selection leaves open."""
    (function,) = selection.functions
    workloads = _workloads_of(run, function.name)
    invocations = [workload.invocation for workload in workloads if workload.invocation]
    has_examples = bool(selection.maker or selection.inputs)
    if not invocations:
        if has_examples:
            return selection
        raise KernelmatchError("that run does not name its examples; give --examples or --input")
    # A run file names files without their folders.
    folder, first = Path(function.path).parent, invocations[0]
    array_names = {array.name for array in workloads[0].inputs}
    choices: dict[str, list[Any]] = {}
    for name, argument in (pair for own in invocations for pair in own.settings.items()):
        is_left_out = has_examples and (name in array_names or argument.kind == "variable")
        if name not in {*selection.settings, *selection.varied} and not is_left_out:
            value = _value_of(argument)
            value = (
                _found(value, folder) if name in array_names and isinstance(value, str) else value
            )
            choices[name] = [*(own for own in choices.get(name, ()) if own != value), value]
    options = {
        name: _value_of(first.options[name]) for name in _PLAIN_OPTIONS & first.options.keys()
    }
    tolerance = parse_tolerance(options.get("rtol"), options.get("atol"), has_functions=True)
    selection = replace(
        selection,
        settings={k: v[0] for k, v in choices.items() if not v[1:]} | dict(selection.settings),
        varied={k: v for k, v in choices.items() if v[1:]} | dict(selection.varied),
        device=selection.device or options.get("device"),
        nodata=options.get("nodata"),
        tolerance=selection.tolerance or tolerance,
    )
    if has_examples:
        return selection
    maker = (
        parse_function(_value_of(first.options["examples"]))
        if "examples" in first.options
        else None
    )
    sizes = selection.sizes
    if maker and "sizes" in first.options:
        sizes = sizes or (min((parse_size(own.size) for own in workloads), key=math.prod),)
    return replace(
        selection,
        maker=maker and replace(maker, path=_found(maker.path, folder)),
        inputs=tuple(value for own in first.inputs for value in _inputs(own, folder)),
        sizes=sizes,
    )


def _workloads_of(run: RunRecord, function: str) -> list[Workload]:
    if workloads := [own for own in run.workloads if own.operation == function]:
        return workloads
    others = join_names([*dict.fromkeys(own.operation for own in run.workloads)] or ["nothing"])
    raise KernelmatchError(f"that run is of {others}, and not of {function}; give a run of that")


def _value_of(argument: Argument) -> Any:
    if argument.kind == "variable":
        raise KernelmatchError(
            f"that run does not hold its {argument.value.lstrip('*')}; give --examples or --input"
        )
    return ast.literal_eval(argument.value) if argument.kind == "literal" else argument.value


def _inputs(argument: Argument, folder: Path) -> Iterator[Any]:
    if argument.kind == "pattern":
        yield from sorted(glob.glob(_found(argument.value, folder)))  # noqa: PTH207
    else:
        value = _value_of(argument)
        yield _found(value, folder) if isinstance(value, str) else value


def _found(name: str, folder: Path) -> str:
    """Look beside the function first, and then in the working folder."""
    for path in folder / name, Path(name):
        if path.exists() or glob.glob(str(path).partition("[")[0]):  # noqa: PTH207
            return str(path)
    raise KernelmatchError(
        f"{name}, which that run read, is neither here nor beside the function; "
        "give --examples or --input"
    )
