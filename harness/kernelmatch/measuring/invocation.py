"""Recording the arguments with which `apply`, or another run, would get the same workload."""

import ast
import glob
import itertools
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.parameter_values import is_shown_in_full
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.selection import Selection
from kernelmatch.functions.examples import is_data
from kernelmatch.results.invocation import Argument, Invocation
from kernelmatch.results.records import Workload
from kernelmatch.workloads.planner import PreparedWorkload

_MOST_LISTED_FILES = 8


def describe_invocation(
    selection: Selection, workload: PreparedWorkload, tuned: Argument | None
) -> Invocation:
    """`selection` is the user's, before its functions were adopted. `tuned` names the run."""
    record = workload.record
    functions = {function.name: function for function in functions_in(selection, record)}
    names = record.operation.split(STAGE_SEPARATOR)
    settings = settings_for(selection, workload)
    plugins = [_argument("plugin", path) for path in selection.sources.paths]
    if selection.sources.pickled:
        plugins.append(Argument("variable", "*definitions"))
    options: dict[str, Any] = {
        "device": selection.device,
        "nodata": selection.nodata,
        "sizes": record.size if selection.sizes else None,
        "datasets": record.dataset if selection.datasets else None,
    }
    if functions and selection.tolerance:
        options |= vars(selection.tolerance)
    given = {name: _argument(name, value) for name, value in options.items() if value is not None}
    return Invocation(
        tuple(_stage(name, functions.get(name)) for name in names),
        _inputs(
            selection.inputs, [spec.name for spec in record.inputs if spec.name not in settings]
        ),
        {name: _argument(name, value) for name, value in settings.items()},
        tuple(plugins),
        given | ({"from_run": tuned} if tuned else {}),
        _free_name(selection, record, names[0] in functions),
        kernels=_free_plugin_name(names[0]),
    )


def functions_in(selection: Selection, workload: Workload) -> list[PlainFunction]:
    return [
        function for function in selection.functions if function.chain_name == workload.operation
    ]


def settings_for(selection: Selection, workload: PreparedWorkload) -> dict[str, Any]:
    """Those that this workload used. The others are for the selection's other operations."""
    record = workload.record
    known = {*workload.settings, *record.parameters, *(spec.name for spec in record.inputs)}
    prefixes = tuple(f"{f.name}_" for f in functions_in(selection, record) if f.is_stage)
    varied = {name: value for name, value in workload.settings.items() if name in selection.varied}
    fixed = selection.settings.items()
    return {name: v for name, v in fixed if name in known or name.startswith(prefixes)} | varied


def _stage(name: str, function: PlainFunction | None) -> Argument:
    if function is None:
        return Argument("text", name)
    own_name = function.name_in_file or function.name
    if function.path:
        return Argument("text", f"{function.path}:{own_name}")
    return Argument("variable", own_name)


def _argument(name: str, value: Any) -> Argument:
    if isinstance(value, str | os.PathLike):
        return Argument("text", os.fspath(value))
    if is_shown_in_full(value) and not is_data(value):
        with suppress(ValueError, SyntaxError):
            return Argument("literal", repr(ast.literal_eval(repr(value))))
    return Argument("variable", name)


def _inputs(given: Sequence[Any], names: Sequence[str]) -> tuple[Argument, ...]:
    """`names` are those of the arrays that were given by position."""
    are_files = all(isinstance(value, str) for value in given)
    if are_files and len(given) > max(_MOST_LISTED_FILES, len(names)):
        start = os.path.commonprefix(list(given))  # noqa: RUF071
        pattern = f"{start}*{Path(given[0]).suffix}"
        if glob.escape(start) == start and sorted(glob.glob(pattern)) == list(given):  # noqa: PTH207
            return (Argument("pattern", pattern),)
    if are_files or sum(map(is_data, given)) == len(names):
        waiting = iter(names)
        found = [_argument(next(waiting, "") if is_data(v) else "", v) for v in given]
        if all(argument.value for argument in found):
            return tuple(found)
    return (Argument("variable", "*inputs"),)


def _free_plugin_name(function: str) -> str:
    """`new` takes only ASCII names that start with a letter, and may write a .npz too."""
    stem = f"{function}_kernels" if re.fullmatch(r"[A-Za-z]\w*", function, re.ASCII) else "kernels"
    stems = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(s for s in stems if not any(os.path.lexists(s + end) for end in (".py", ".npz")))


def _free_name(selection: Selection, workload: Workload, starts_with_function: bool) -> str:
    """A folder takes any results, but makes a function take a stack's files one by one."""
    is_stack = any(isinstance(name, str) and not os.path.isfile(name) for name in selection.inputs)  # noqa: PTH113
    ending = "/"
    if starts_with_function and is_stack:
        ending = ".npz" if workload.other_results else ".npy"
    stem = f"{workload.operation.rpartition(STAGE_SEPARATOR)[2]}-result"
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in stems if not os.path.lexists(name + ending.strip("/"))) + ending
