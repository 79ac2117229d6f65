"""Opens a plain function's inputs, each as the array that its file holds.

An operation's inputs are converted to the dtype and channels that it declares. A plain function
declares none, so nothing is converted or split.
"""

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
from kernelmatch.core.shape_rule import ArrayShapeRule, ShapeRule
from kernelmatch.formats.locate import open_sources, resolve_name
from kernelmatch.formats.ndarrays import ArraySource
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import with_holes
from kernelmatch.workloads.alignment import in_row_order_of, require_one_grid
from kernelmatch.workloads.binding import BoundInput


@dataclass(frozen=True, eq=False)
class RawInput:
    """One array argument of a plain function: a file, an array, or a stack of either."""

    sources: tuple[Source, ...]
    is_stack: bool = False
    _already_read: list[Array] = field(default_factory=list, init=False)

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
        """Return the first call's array, and keep it for `arrays` so that it is read only once."""
        with closing(self.arrays()) as arrays:
            array = next(arrays)
        if not self.is_video:
            self._already_read.append(array)
        return array

    def arrays(self) -> Generator[Array, None, None]:
        """Yield one array, or one for each frame of a video."""
        for source in self.sources:
            source.check_frame_size()
        if self._already_read:
            yield self._already_read.pop()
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

    def bind(self, names: Sequence[str], rule: ShapeRule) -> list[BoundInput]:
        """Bind them to the function's array arguments, which have these names and this rule."""
        positional = iter(self.positional)
        raw_inputs = [self.named.get(name) or next(positional) for name in names]
        follows_rule = rule.accepts_shapes([raw.shape for raw in raw_inputs])
        inputs: list[BoundInput] = []
        for name, input_rule, raw in zip(names, rule.inputs, raw_inputs, strict=False):
            # Bands are counted in the source's rows, so a rule serves only if it has the same.
            axis = input_rule.row_axis
            if not follows_rule or axis is None or raw.shape[axis] != raw.sources[0].size[0]:
                input_rule = ArrayShapeRule(input_rule.dtype, ("?",) * len(raw.shape), (), 1, 1.0)
            inputs.append(BoundRawInput(name, input_rule, raw.sources, raw))
        return inputs


@dataclass(frozen=True)
class BoundRawInput(BoundInput):
    """A bound input that gives its array in whatever shape and dtype that has."""

    raw: RawInput

    @property
    def is_planar_colour(self) -> bool:
        return False

    @property
    def is_stack(self) -> bool:
        return self.raw.is_stack

    @property
    def call_count(self) -> int:
        return self.first_source.frame_count if self.raw.is_video else 1

    @property
    def is_series(self) -> bool:
        return self.raw.is_video

    @property
    def shape(self) -> tuple[int, ...]:
        return self.raw.shape

    @property
    def can_stream_rows(self) -> bool:
        """Always False, since a hole anywhere in a file of integers makes all of it floats."""
        return False

    def arrays(self) -> Generator[Array, None, None]:
        return self.raw.arrays()


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def open_raw_calls(
    positional: Sequence[Any],
    named: Mapping[str, Any],
    per_file: bool,
    nodata: float | None,
    notes: list[str],
) -> list[RawCallInputs]:
    """Return one call, or with `per_file` one for each positional file. Only headers are read."""
    by_name = {name: _open(name, value, (), nodata, notes) for name, value in named.items()}
    named_files = {_file_key(source) for raw in by_name.values() for source in raw.sources}
    if per_file:
        files = open_sources([*map(os.fspath, positional)], "plane", notes)
        files = with_holes(_without_named_files(files, named_files, notes), nodata)
        return [_aligned_call([RawInput((source,))], by_name) for source in files]
    in_order = [
        _open(f"array {number}", value, named_files, nodata, notes)
        for number, value in enumerate(positional, 1)
    ]
    return [_aligned_call(in_order, by_name)]


def _open(
    name: str, value: Any, named_files: Collection[object], nodata: float | None, notes: list[str]
) -> RawInput:
    sources: list[Source]
    if is_path(value):
        sources = open_sources([os.fspath(value)], "plane", notes)
        is_stack = resolve_name(os.fspath(value)).entries is not None
        if is_stack:
            sources = _without_named_files(sources, named_files, notes)
    elif is_stack := _is_list_of_frames(value):
        # Each frame is opened alone, because np.asarray of the list would drop their masks.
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


def _without_named_files(
    sources: list[Source], named_files: Collection[object], notes: list[str]
) -> list[Source]:
    """A file that is given by name, such as a master dark, often lies among the others."""
    others = [source for source in sources if _file_key(source) not in named_files]
    if not others:
        return sources
    notes += [f"{s.name}: given by name, so left out" for s in sources if s not in others]
    return others


def _aligned_call(positional: Sequence[RawInput], named: Mapping[str, RawInput]) -> RawCallInputs:
    """Return the call, with every frame in the row order of the first that states one."""
    sources = [source for raw in (*positional, *named.values()) for source in raw.sources]
    for size in {source.size for source in sources}:
        require_one_grid([source for source in sources if source.size == size])
    model = next((source for source in sources if source.row_order), None)

    def align(raw: RawInput) -> RawInput:
        views = tuple(in_row_order_of(model, source) for source in raw.sources)
        return raw if views == raw.sources else replace(raw, sources=views)

    return RawCallInputs(
        tuple(map(align, positional)), {name: align(raw) for name, raw in named.items()}
    )
