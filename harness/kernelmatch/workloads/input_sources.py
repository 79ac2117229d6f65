"""Opens the files, folders, patterns and arrays that the user gave, by position or by name."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ArrayKind
from kernelmatch.formats.locate import open_sources
from kernelmatch.formats.ndarrays import ArraySource
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import with_holes
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.raw_inputs import is_path

NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class OpenedInputs:
    """The user's inputs as sources, and those of the settings that do not name an input."""

    positional: Sequence[Source]
    named: Mapping[str, Sequence[Source] | float]
    """A number stands for an image of that value."""
    settings: Mapping[str, Any]


def open_inputs(
    catalog: Catalog,
    operation: Operation,
    given: Sequence[Any],
    settings: Mapping[str, Any],
    notes: list[str],
    nodata: float | None = None,
) -> OpenedInputs:
    """Open `given`, and the settings that name an input. Only the headers of files are read."""
    named: dict[str, Sequence[Source] | float] = {}
    named_files: dict[Path, str] = {}
    for name in operation.input_names:
        if name not in settings:
            continue
        if _is_number(settings[name]):
            named[name] = float(settings[name])
        else:
            group = _open(catalog, operation, [settings[name]], notes, input_name=name)
            named_files |= {source.path.resolve(): source.name for source in group if source.path}
            named[name] = with_holes(group, nodata)
    sources = _open(catalog, operation, given, notes)
    # A file that is given by name, such as a master dark, often lies in the folder of the others.
    others = [s for s in sources if not s.path or named_files.get(s.path.resolve()) != s.name]
    if others and len(named) == len(operation.input_names) - 1:
        notes += [f"{s.name}: given by name, so left out" for s in sources if s not in others]
        sources = others
    parameters = {name: value for name, value in settings.items() if name not in named}
    return OpenedInputs(with_holes(sources, nodata), named, parameters)


def _is_number(value: Any) -> bool:
    if isinstance(value, str):
        return bool(NUMBER_PATTERN.fullmatch(value)) and not os.path.lexists(value)
    return isinstance(value, Real)


def _open(
    catalog: Catalog,
    operation: Operation,
    values: Sequence[Any],
    notes: list[str],
    input_name: str = "",
) -> list[Source]:
    """Return the sources for file names, arrays, or lists of frames."""
    kind = _expected_kind(catalog, operation)
    if values and all(map(is_path, values)):
        return open_sources([*map(os.fspath, values)], kind, notes)
    rules = shape_rule_of(operation).inputs
    has_stack = any(rule.kind == "stack" for rule in rules)
    is_one_for_each = len(values) == len(rules)
    sources: list[Source] = []
    for index, value in enumerate(values):
        name = operation.input_names[index] if is_one_for_each else f"array {index + 1}"
        name = input_name or name
        takes_scalar = is_one_for_each and not rules[index].axes
        if np.isscalar(value) and not isinstance(value, str) and not takes_scalar:
            parameters = f" ({', '.join(operation.defaults)})" if operation.defaults else ""
            raise KernelmatchError(
                f"{name} of {operation.name} is the scalar {value!r}, and inputs are arrays; "
                f"give a number as a parameter, by name{parameters}"
            )
        items = {name: value}
        if has_stack and isinstance(value, list | tuple) and all(map(_is_frame, value)):
            # Each frame is opened alone, because np.asarray of the list would drop their masks.
            items = {f"{name}[{number}]": frame for number, frame in enumerate(value)}
        for item_name, item in items.items():
            if is_path(item):
                sources += open_sources([os.fspath(item)], kind, notes)
            else:
                sources.append(ArraySource(item_name, item, kind))
    return sources


def _is_frame(item: Any) -> bool:
    return is_path(item) or getattr(item, "ndim", 0) == 2


def _expected_kind(catalog: Catalog, operation: Operation) -> ArrayKind:
    """Return what an array of three axes most likely is, when it is given to this operation."""
    rules = shape_rule_of(operation).inputs
    if operation.via:
        rules += shape_rule_of(catalog.operation(operation.via)).inputs
    kinds = {rule.kind for rule in rules}
    if "colour" in kinds:
        return "colour"
    return "stack" if "stack" in kinds else "plane"
