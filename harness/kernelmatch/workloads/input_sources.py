"""From what the user gave as inputs, in order and by name, to sources."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.locate import open_sources
from kernelmatch.formats.ndarrays import ArraySource
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import with_holes
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.binding import BoundInput, expected_kind, goes_via, holds_all_inputs

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class OpenedInputs:
    sources: Sequence[Source]
    named: Mapping[str, Sequence[Source] | float]
    """A number stands for an image of that value."""
    settings: Mapping[str, Any]
    """Those that name no input."""


def open_inputs(
    catalog: Catalog,
    operation: Operation,
    given: Sequence[Any],
    settings: Mapping[str, Any],
    notes: list[str],
    nodata: float | None = None,
) -> OpenedInputs:
    """Files, folders, patterns or arrays. Only headers are read."""
    named: dict[str, Sequence[Source] | float] = {}
    masters: dict[Path, str] = {}
    for name in (each for each in operation.input_names if each in settings):
        value = settings[name]
        is_text = isinstance(value, str) and NUMBER.fullmatch(value) and not os.path.lexists(value)
        if is_text or isinstance(value, Real):
            named[name] = float(value)
        else:
            group = _sources_of(catalog, operation, [value], notes, name)
            masters |= {each.path.resolve(): each.name for each in group if each.path}
            named[name] = with_holes(group, nodata)
    sources = _sources_of(catalog, operation, given, notes)
    # Masters often lie in the folder of lights.
    lights = [s for s in sources if not s.path or masters.get(s.path.resolve()) != s.name]
    if lights and len(named) == len(operation.input_names) - 1:
        notes += [f"{s.name}: given by name, so left out" for s in sources if s not in lights]
        sources = lights
    rest = {name: value for name, value in settings.items() if name not in named}
    return OpenedInputs(with_holes(sources, nodata), named, rest)


def _sources_of(
    catalog: Catalog, operation: Operation, arrays: Sequence[Any], notes: list[str], role: str = ""
) -> list[Source]:
    """For file names, arrays, or lists of frames."""
    expects = expected_kind(catalog, operation)
    if arrays and all(isinstance(each, str | os.PathLike) for each in arrays):
        return open_sources([*map(os.fspath, arrays)], expects, notes)
    layouts = shape_rule_of(operation).inputs
    has_stack = any(layout.kind == "stack" for layout in layouts)
    named = len(arrays) == len(layouts)
    sources: list[Source] = []
    for index, given in enumerate(arrays):
        name = role or (operation.input_names[index] if named else f"array {index + 1}")
        if (
            np.isscalar(given)
            and not isinstance(given, str)
            and not (named and not layouts[index].axes)
        ):
            known = f" ({', '.join(operation.defaults)})" if operation.defaults else ""
            raise KernelmatchError(
                f"{name} of {operation.name} is the scalar {given!r}, and inputs are arrays; "
                f"give a number as a parameter, by name{known}"
            )
        # Frame by frame, because np.asarray of a list would drop each frame's mask.
        listed = has_stack and isinstance(given, list | tuple) and all(map(_is_frame, given))
        for number, item in enumerate(given if listed else [given]):
            if isinstance(item, str | os.PathLike):
                sources += open_sources([os.fspath(item)], expects, notes)
            else:
                sources.append(ArraySource(f"{name}[{number}]" if listed else name, item, expects))
    return sources


def _is_frame(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) or getattr(item, "ndim", 0) == 2


def route(
    catalog: Catalog, operation: Operation, sources: Sequence[Source]
) -> tuple[Operation, Sequence[Source]]:
    """The operation that the sources go to first, which is this one or its `via`."""
    if sources and not operation.input_names:
        raise KernelmatchError(f"{operation.name} takes no array; leave out the input")
    if not sources and operation.input_names:
        raise KernelmatchError(
            f"{operation.name} got no input; give {', '.join(operation.input_names)}"
        )
    if operation.via and goes_via(operation, sources):
        return catalog.operation(operation.via), sources
    if holds_all_inputs(catalog, operation, sources):
        whole, names = sources[0], operation.input_names
        planes = []
        for frame in islice(whole.frames(), len(names)):
            plane = ArraySource(whole.name, np.array(frame), "plane")
            plane.path, plane.header, plane.georeference = (
                whole.path,
                whole.header,
                whole.georeference,
            )
            planes.append(plane)
        doubt = "; if they are colours, move that axis last" * (whole.written_by is None)
        planes[0].notes += [
            *whole.notes,
            f"{whole.name}: its first planes are taken as {' and '.join(names)}{doubt}",
        ]
        return operation, planes
    return operation, sources


def roles_note(feeds: Sequence[BoundInput]) -> list[str]:
    """Say which file became which input, since a folder or a pattern gives them by name order."""
    if len({feed.first_source.name for feed in feeds}) < 2 or not all(
        feed.first_source.path for feed in feeds
    ):
        return []
    return [", ".join(f"{feed.name} is {feed.first_source.name}" for feed in feeds)]
