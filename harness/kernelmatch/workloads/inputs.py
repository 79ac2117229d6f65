"""An operation's inputs from users' files or arrays."""

import os
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from kernelmatch.base.arrays import native
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.text import count
from kernelmatch.base.units import format_size
from kernelmatch.formats.locate import open_sources
from kernelmatch.formats.ndarrays import ArraySource
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import Cropped, with_holes
from kernelmatch.model.definitions import Inputs, Operation
from kernelmatch.model.sizes import Size
from kernelmatch.operations.evaluate import parameters_for, reference_result
from kernelmatch.operations.layout import cached_layout
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.workloads.binding import (
    Feed,
    bind,
    check_single,
    expected_kind,
    goes_via,
    holds_all_inputs,
)
from kernelmatch.workloads.colours import by_colour
from kernelmatch.workloads.doubts import input_doubts
from kernelmatch.workloads.metadata import condensed, file_parameter_names, header_parameters


def read_inputs(
    catalog: Catalog,
    operation: Operation,
    paths: Sequence[str],
    settings: Mapping[str, Any] | None = None,
    nodata: float | None = None,
    within: Size | None = None,
) -> Inputs:
    """Files, folders and patterns as the operation's inputs. A video gives its first frame.

    Images are cropped to `within` as they are read.
    """
    notes: list[str] = []
    sources = open_sources(paths, expected_kind(catalog, operation), notes)
    return _load(catalog, operation, with_holes(sources, nodata), settings or {}, notes, within)


def conform_arrays(
    catalog: Catalog,
    operation: Operation,
    arrays: Sequence[Any],
    settings: Mapping[str, Any] | None = None,
    nodata: float | None = None,
    within: Size | None = None,
) -> Inputs:
    """Arrays of any dtype, order or mask as the operation's inputs. One that fits is not copied."""
    notes: list[str] = []
    sources = sources_of(catalog, operation, arrays, notes)
    return _load(catalog, operation, with_holes(sources, nodata), settings or {}, notes, within)


def input_bytes(
    catalog: Catalog, operation: Operation, paths: Sequence[str], sizes: Sequence[Size] = ()
) -> int:
    """The most bytes that `read_inputs` would return within any of the sizes, from the headers."""
    sources = open_sources(paths, expected_kind(catalog, operation), [])
    if goes_via(operation, sources) or holds_all_inputs(catalog, operation, sources):
        crops = [Cropped(sources[0], (size[0], size[-1])) for size in sizes] or sources[:1]
        layouts = cached_layout(operation).inputs
        return max(sum(each.bytes_at(crop.size) for each in layouts) for crop in crops)
    feeds = bind(operation, sources)
    sets = [_cropped(feeds, size, []) for size in sizes] or [feeds]
    return max(sum(feed.nbytes for feed in each) for each in sets)


def _cropped(feeds: list[Feed], size: Size | None, notes: list[str]) -> list[Feed]:
    if size is None or not feeds or any(feed.layout.kind == "array" for feed in feeds):
        return feeds
    full = feeds[0].first.size
    if size[0] >= full[0] and size[1] >= full[1]:
        return feeds
    notes.append(f"cropped from {format_size(full)}")
    return [feed.cropped((size[0], size[1])) for feed in feeds]


def sources_of(
    catalog: Catalog, operation: Operation, arrays: Sequence[Any], notes: list[str], role: str = ""
) -> list[Source]:
    """Sources for what Python callers pass: arrays, lists of frames, or file names."""
    expects = expected_kind(catalog, operation)
    layouts = cached_layout(operation).inputs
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
            plane.path, plane.header, plane.grid = whole.path, whole.header, whole.grid
            planes.append(plane)
        doubt = "; if they are colours, move that axis last" * (whole.made_by is None)
        planes[0].notes += [
            *whole.notes,
            f"{whole.name}: its first planes are taken as {' and '.join(names)}{doubt}",
        ]
        return operation, planes
    return operation, sources


def roles_note(feeds: Sequence[Feed]) -> list[str]:
    """Say which file became which input, since a folder or a pattern gives them by name order."""
    if len({feed.first.name for feed in feeds}) < 2 or not all(feed.first.path for feed in feeds):
        return []
    return [", ".join(f"{feed.name} is {feed.first.name}" for feed in feeds)]


def _load(
    catalog: Catalog,
    operation: Operation,
    sources: Sequence[Source],
    settings: Mapping[str, Any],
    notes: list[str],
    within: Size | None,
) -> Inputs:
    first, sources = route(catalog, operation, sources)
    if first is not operation and len(sources) > 1:
        raise KernelmatchError(
            f"{operation.name} got {len(sources)} inputs, some in colour; give one colour picture, "
            f"or one band each for {' and '.join(operation.input_names)}"
        )
    feeds, *other_colours = by_colour(first, bind(first, sources))
    if other_colours:
        notes.append(f"{feeds[0].first.name}: only the red plane is timed; apply does all three")
    check_single(first, feeds)
    notes += roles_note(feeds)
    notes += [
        f"{feed.first.name}: only its first frame is used" for feed in feeds if feed.is_series
    ]
    parameters = header_parameters(first, feeds, settings, notes)
    feeds = _cropped(feeds, within, notes)
    arrays = tuple(feed.array() for feed in feeds)
    for feed, array in zip(feeds, arrays, strict=True):
        if feed.layout.kind == "stack" and feed.first.path:
            notes.append(f"{count(len(array), 'frame')} used")
    used = {**first.defaults, **parameters, **settings}
    notes += [f"{n}={used[n]}" for n in file_parameter_names(first, "exposure") if n in used]
    if first.doubts:
        every = parameters_for(first, Inputs(arrays, parameters), settings)
        notes += input_doubts(first, feeds, arrays, every)
    if first is not operation:
        own = parameters_for(first, Inputs(arrays, parameters), settings)
        result = reference_result(first, arrays, own)
        arrays = tuple(native(plane) for plane in result[: len(operation.input_names)])
        notes.append(f"{sources[0].name}: passed through {first.name} first")
        parameters = header_parameters(operation, feeds[:1] * len(arrays), settings, notes)
    notes += [note for source in sources for note in source.notes]
    return Inputs(arrays, parameters, condensed(notes))
