"""Records the arguments with which `apply`, or another run, would get the same workload.

A verdict prints them as the user's next step. Each `selection` here is the user's own, from before
its plain functions were wrapped.
"""

import ast
import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.parameter_values import is_shown_in_full
from kernelmatch.core.plain_functions import PlainFunction, Rival
from kernelmatch.core.selection import Selection
from kernelmatch.functions.examples import is_data
from kernelmatch.functions.ports import GLOBALS_SUFFIX
from kernelmatch.results.invocation import Argument, Invocation
from kernelmatch.results.records import Workload
from kernelmatch.workloads.planner import PreparedWorkload

_MAX_LISTED_FILES = 8


def describe_invocation(
    selection: Selection, workload: PreparedWorkload, from_run: Argument | None
) -> Invocation:
    """Return the arguments for this workload. `from_run` names the run, if it was tuned."""
    record = workload.record
    functions = {function.name: function for function in functions_of_workload(selection, record)}
    stages = record.operation.split(STAGE_SEPARATOR)
    settings = settings_of_workload(selection, workload)
    plugins = [_argument("plugin", path) for path in selection.sources.paths]
    if selection.sources.pickled:
        plugins.append(Argument("variable", "*definitions"))
    values: dict[str, Any] = {
        "device": selection.device,
        "nodata": selection.nodata,
        "sizes": record.size if selection.sizes else None,
        "datasets": record.dataset if selection.datasets else None,
    }
    if functions and selection.tolerance:
        values |= vars(selection.tolerance)
    options = {name: _argument(name, value) for name, value in values.items() if value is not None}
    if selection.maker:
        options["examples"] = _stage_argument(selection.maker.name, selection.maker)
    if from_run:
        options["from_run"] = from_run
    positional_names = [spec.name for spec in record.inputs if spec.name not in settings]
    return Invocation(
        tuple(_stage_argument(stage, functions.get(stage)) for stage in stages),
        _input_arguments(selection.inputs, positional_names),
        {name: _argument(name, value) for name, value in settings.items()},
        tuple(plugins),
        options,
        _unused_output_name(selection, record, starts_with_function=stages[0] in functions),
        kernels=_unused_stem(f"{stages[0]}_fast", "_", (".py", GLOBALS_SUFFIX)),
        rivals=_rival_arguments(selection.rivals),
    )


def _rival_arguments(rivals: Sequence[Rival]) -> tuple[tuple[str, Argument], ...]:
    """A lambda or a method has no name to write, so one variable stands for Python's objects."""
    if not all(rival.function.path for rival in rivals):
        return (("", Argument("variable", "rivals")),)
    return tuple((own.backend, _stage_argument("", own.function)) for own in rivals)


def functions_of_workload(selection: Selection, workload: Workload) -> list[PlainFunction]:
    """Return the plain functions that make up the workload's operation."""
    return [
        function for function in selection.functions if function.chain_name == workload.operation
    ]


def settings_of_workload(selection: Selection, workload: PreparedWorkload) -> dict[str, Any]:
    """Return the settings that this workload uses. The rest belong to other operations."""
    record = workload.record
    known = {*workload.settings, *record.parameters, *(spec.name for spec in record.inputs)}
    prefixes = tuple(f"{f.name}_" for f in functions_of_workload(selection, record) if f.is_stage)
    fixed = {
        name: value
        for name, value in selection.settings.items()
        if name in known or name.startswith(prefixes)
    }
    varied = {name: value for name, value in workload.settings.items() if name in selection.varied}
    return fixed | varied


def _stage_argument(name: str, function: PlainFunction | None) -> Argument:
    if function is None:
        return Argument("text", name)
    if function.path:
        return Argument("text", f"{function.path}:{function.own_name}")
    return Argument("variable", function.own_name)


def _argument(name: str, value: Any) -> Argument:
    """Spell the value out if it is text or a short literal, and otherwise refer to it by name."""
    if isinstance(value, str | os.PathLike):
        return Argument("text", os.fspath(value))
    if is_shown_in_full(value) and not is_data(value):
        with suppress(ValueError, SyntaxError):
            return Argument("literal", repr(ast.literal_eval(repr(value))))
    return Argument("variable", name)


def _input_arguments(inputs: Sequence[Any], array_names: Sequence[str]) -> tuple[Argument, ...]:
    """Return the positional inputs as one pattern, or one by one, or failing that as `*inputs`."""
    are_files = all(isinstance(value, str) for value in inputs)
    if are_files and len(inputs) > max(_MAX_LISTED_FILES, len(array_names)):
        prefix = os.path.commonprefix(list(inputs))  # noqa: RUF071
        pattern = f"{prefix}*{Path(inputs[0]).suffix}"
        if glob.escape(prefix) == prefix and sorted(glob.glob(pattern)) == list(inputs):  # noqa: PTH207
            return (Argument("pattern", pattern),)
    if are_files or sum(map(is_data, inputs)) == len(array_names):
        names = iter(array_names)
        arguments = [_argument(next(names, "") if is_data(v) else "", v) for v in inputs]
        if all(argument.value for argument in arguments):
            return tuple(arguments)
    return (Argument("variable", "*inputs"),)


def _unused_output_name(
    selection: Selection, workload: Workload, starts_with_function: bool
) -> str:
    stem = f"{workload.operation.rpartition(STAGE_SEPARATOR)[2]}-result"
    is_stack = any(isinstance(name, str) and not os.path.isfile(name) for name in selection.inputs)  # noqa: PTH113
    # A folder can hold any result, but would make a function take a stack's files one by one.
    if starts_with_function and is_stack:
        suffix = ".npz" if workload.other_results else ".npy"
        return _unused_stem(stem, "-", (suffix,)) + suffix
    return _unused_stem(stem, "-", ("",)) + "/"


def _unused_stem(stem: str, separator: str, suffixes: Sequence[str]) -> str:
    """Number the stem, if need be, so that no file has it with any of the suffixes."""
    candidate, number = stem, 1
    while any(os.path.lexists(candidate + suffix) for suffix in suffixes):
        number += 1
        candidate = f"{stem}{separator}{number}"
    return candidate
