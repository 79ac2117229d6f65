"""Decides whether the user's sources are for an operation itself, or for its `via` first.

`histogram2d`, for example, takes hue and saturation, and so a colour picture goes via `hsv`.
"""

import re
from collections.abc import Sequence
from itertools import islice

import numpy as np

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.ndarrays import ArraySource
from kernelmatch.formats.source import Source
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.verification.shape_inference import shape_rule_of


def route_sources(
    catalog: Catalog, operation: Operation, sources: Sequence[Source]
) -> tuple[Operation, Sequence[Source]]:
    """Return the operation that runs first, which is this one or its `via`, and its sources."""
    names = operation.input_names
    if sources and not names:
        raise KernelmatchError(f"{operation.name} takes no array; leave out the input")
    if names and not sources:
        raise KernelmatchError(f"{operation.name} got no input; give {', '.join(names)}")
    if not operation.via:
        return operation, sources
    via = catalog.operation(operation.via)
    if any(source.is_colour or source.has_rgb_planes or source.is_video for source in sources):
        return via, sources
    if len(sources) == 1 and len(names) > 1:
        (source,) = sources
        if _is_picture(source, operation.via):
            return via, sources
        planes_in_saved_result = shape_rule_of(via).output.axes[0]
        if source.frame_count in (len(names), planes_in_saved_result):
            return operation, _leading_planes(source, names)
    return operation, sources


def _is_picture(source: Source, via_name: str) -> bool:
    """Few programs label a colour cube, but a result of ours says which operation wrote it."""
    if source.frame_count == 3 and source.written_by is not None:
        return not re.search(rf"[ +]{re.escape(via_name)}/", source.written_by)
    return source.frame_count == 1


def _leading_planes(cube: Source, names: Sequence[str]) -> list[Source]:
    """Return a source for each input, from the first planes of a saved result of the `via`."""
    planes: list[Source] = []
    for frame in islice(cube.frames(), len(names)):
        plane = ArraySource(cube.name, np.array(frame), "plane")
        plane.path, plane.header, plane.georeference = cube.path, cube.header, cube.georeference
        planes.append(plane)
    note = f"{cube.name}: its first planes are taken as {' and '.join(names)}"
    if cube.written_by is None:
        note += "; if they are colours, move that axis last"
    planes[0].notes += [*cube.notes, note]
    return planes
