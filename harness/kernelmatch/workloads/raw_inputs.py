"""A plain function's inputs: each file's array as it is stored, with no conversion or splitting."""

from __future__ import annotations

import os
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ArrayShapeRule
from kernelmatch.formats.locate import open_sources, resolve_name
from kernelmatch.formats.ndarrays import ArraySource
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import with_holes
from kernelmatch.workloads.binding import BoundInput, require_one_grid, upright


@dataclass(frozen=True, eq=False)
class RawInput:
    """One array argument: a file, an array, or a stack of either."""

    sources: tuple[Source, ...]
    is_stack: bool = False
    _read_ahead: list[Array] = field(default_factory=list, init=False)

    @property
    def is_video(self) -> bool:
        return self.sources[0].is_video

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that one call gets."""
        first = self.sources[0]
        if first.is_video:
            return (*first.size, 3) if first.is_colour else first.size
        return (len(self.sources), *first.shape) if self.is_stack else first.shape

    def example(self) -> Array:
        """The first call's array, which is kept for `arrays` so that it is read only once."""
        with closing(self.arrays()) as arrays:
            array = next(arrays)
        if not self.is_video:
            self._read_ahead.append(array)
        return array

    def arrays(self) -> Generator[Array, None, None]:
        """One array, or one for each frame of a video."""
        for source in self.sources:
            source.check_frame_size()
        if self._read_ahead:
            yield self._read_ahead.pop()
        elif self.is_video:
            yield from self.sources[0].frames()
        elif self.is_stack:
            yield np.stack([source.read_all() for source in self.sources])
        else:
            yield self.sources[0].read_all()


@dataclass(frozen=True)
class RawCallInputs:
    """The array arguments of one call, or of one call for each frame of a video."""

    positional: tuple[RawInput, ...]
    named: Mapping[str, RawInput]

    def in_order(self, names: Sequence[str]) -> list[RawInput]:
        """`names` are the function's array arguments."""
        positional = iter(self.positional)
        return [self.named.get(name) or next(positional) for name in names]


@dataclass(frozen=True)
class BoundRawInput(BoundInput):
    """A feed that gives its input in whatever shape and dtype that has."""

    stored: RawInput

    @property
    def is_planar_colour(self) -> bool:
        return False

    @property
    def is_stack(self) -> bool:
        return self.stored.is_stack

    @property
    def call_count(self) -> int:
        return self.first_source.frame_count if self.stored.is_video else 1

    @property
    def is_series(self) -> bool:
        return self.stored.is_video

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def streams_rows(self) -> bool:
        """Never, since a hole anywhere in a file of integers makes all of it floats."""
        return False

    def arrays(self) -> Generator[Array, None, None]:
        return self.stored.arrays()


def stored_feed(name: str, layout: ArrayShapeRule, stored: RawInput, fits: bool) -> BoundRawInput:
    """Bands of rows are counted by the source's height, so only a layout that agrees may serve."""
    axis = layout.row_axis
    has_rows = fits and axis is not None and stored.shape[axis] == stored.sources[0].size[0]
    unknown = ArrayShapeRule(layout.dtype, ("?",) * len(stored.shape), (), 1, 1.0)
    return BoundRawInput(name, layout if has_rows else unknown, stored.sources, stored)


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def open_raw_calls(
    positional: Sequence[Any],
    named: Mapping[str, Any],
    per_file: bool,
    nodata: float | None,
    notes: list[str],
) -> list[RawCallInputs]:
    """One call, or with `per_file` one for each of the positional files. Only headers are read."""
    by_name = {name: _open(name, value, (), nodata, notes) for name, value in named.items()}
    masters = {key for stored in by_name.values() for key in map(_file_key, stored.sources)}
    if per_file:
        files = _without(
            masters, open_sources([*map(os.fspath, positional)], "plane", notes), notes
        )
        rows = [[RawInput((source,))] for source in with_holes(files, nodata)]
    else:
        numbered = enumerate(positional, 1)
        rows = [[_open(f"array {n}", value, masters, nodata, notes) for n, value in numbered]]
    return [_aligned(row, by_name) for row in rows]


def _open(
    name: str, value: Any, masters: Collection[object], nodata: float | None, notes: list[str]
) -> RawInput:
    sources: list[Source]
    if is_path(value):
        sources = open_sources([os.fspath(value)], "plane", notes)
        is_stack = resolve_name(os.fspath(value)).entries is not None
        sources = _without(masters, sources, notes) if is_stack else sources
    elif is_stack := _is_list_of_frames(value):
        # Frame by frame, because np.asarray of a list would drop each frame's mask.
        frames = (_open(f"{name}[{n}]", frame, (), None, notes) for n, frame in enumerate(value))
        sources = [source for frame in frames for source in frame.sources]
    else:
        sources = [ArraySource(name, value, "plane")]
    if is_stack:
        _require_stackable(sources)
    return RawInput(tuple(with_holes(sources, nodata)), is_stack)


def _is_list_of_frames(value: Any) -> bool:
    if not (isinstance(value, list | tuple) and value):
        return False
    return all(is_path(frame) or getattr(frame, "ndim", 0) > 0 for frame in value)


def _require_stackable(sources: Sequence[Source]) -> None:
    fix = "give frames of one shape, or a folder as --out for a result of each file"
    for source in sources:
        if source.is_video:
            raise KernelmatchError(f"{source.name} is a video, so it is no frame of a stack; {fix}")
        if source.shape != sources[0].shape:
            raise KernelmatchError(f"{source.name} and {sources[0].name} differ in shape; {fix}")


def _file_key(source: Source) -> tuple[Path, str] | None:
    return (source.path.resolve(), source.selector) if source.path else None


def _without(masters: Collection[object], sources: list[Source], notes: list[str]) -> list[Source]:
    """A file that is given by name, such as a master dark, often lies among the others."""
    others = [source for source in sources if _file_key(source) not in masters]
    if not others:
        return sources
    notes += [f"{s.name}: given by name, so left out" for s in sources if s not in others]
    return others


def _aligned(positional: Sequence[RawInput], named: Mapping[str, RawInput]) -> RawCallInputs:
    """With every frame in the row order of the first that states one."""
    sources = [source for stored in (*positional, *named.values()) for source in stored.sources]
    for size in {source.size for source in sources}:
        require_one_grid([source for source in sources if source.size == size])
    stated = next((source for source in sources if source.row_order), None)

    def flipped(stored: RawInput) -> RawInput:
        views = tuple(upright(source, stated) for source in stored.sources)
        return stored if views == stored.sources else replace(stored, sources=views)

    return RawCallInputs(
        tuple(map(flipped, positional)), {name: flipped(stored) for name, stored in named.items()}
    )
