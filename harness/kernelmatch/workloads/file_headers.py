"""Parameters from files' headers, and notes on what was assumed."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from kernelmatch.core.definitions import FileInfo, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.shape_rule import IMAGE_AXES
from kernelmatch.core.text import join_names
from kernelmatch.formats.ndarrays import UniformSource
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.binding import BoundInput

FACTS = {"exposure": "exposure time", "dx": "cell size", "dy": "cell size"}
LABELS = {"filter": "FILTER", "frame_type": "IMAGETYP"}
CELL_NAMES = ("dx", "dy", "cellsize", "cell_size", "pixel_size", "resolution", "res", "spacing")
EXPOSURE_JITTER = 0.01
"""Some cameras record the time that they measured, which varies a little."""


@in_plugin_cwd()
def header_parameters(
    operation: Operation, feeds: Sequence[BoundInput], settings: Mapping[str, Any], notes: list[str]
) -> dict[str, Any]:
    """What `operation.file_parameters` makes of the sources, with notes on what they lack."""
    for feed in feeds:
        notes += _disagreements(feed)
    infos = [_info(feed) for feed in feeds]
    found = dict(operation.file_parameters(*infos)) if operation.file_parameters else {}
    if operation.file_parameters and operation.stages and operation.stages[0].runs_per_frame:
        _require_alike(operation, feeds, settings)
    notes += _unused_cell_size(operation, feeds, settings)
    values = {**operation.defaults, **found}
    for (index, fact), names in _dependents(operation).items():
        source = feeds[index].first_source
        unset = [name for name in names if name not in settings]
        stated = getattr(infos[index], fact)
        if fact != "exposure" and unset and (cells := source.cell_sizes):
            if cells.problem:
                raise KernelmatchError(f"{source.name} {cells.problem}")
            _require_same_cells(operation, unset, source.name)
            if cells.note:
                notes.append(f"{source.name}: {cells.note}")
        # A dark of 0 s states a time, but none that can be used.
        unusable = stated is None or (stated == 0 and not found.keys() >= set(unset))
        if unset and unusable and not isinstance(source, UniformSource):
            assumed = ", ".join(f"{name}={values[name]}" for name in unset if name in values)
            # A source's own notes reach Python callers too, who may have set dx and forgotten dy.
            (notes if unset == names else source.notes).append(
                f"{source.name}: no {FACTS[fact]} is given, so assuming {assumed}"
            )
        for name in sorted(set(names) & set(settings) & set(found)):
            if fact != "exposure" and found[name] < 0 < settings[name]:
                notes.append(
                    f"{source.name}: {name} is negative in the file (it is not north-up), "
                    f"so {name}={settings[name]} mirrors it; use {name}={-settings[name]}"
                )
    return found


@in_plugin_cwd()
def band_parameters(
    operation: Operation, feeds: Sequence[BoundInput], band: slice
) -> Mapping[str, Any]:
    """What `operation.file_parameters` makes of the cells in the middle of a band of rows."""
    assert operation.file_parameters
    middle = (band.start + band.stop) / 2
    return operation.file_parameters(*(_info(feed, middle) for feed in feeds))


def _require_same_cells(chain: Operation, names: Sequence[str], source: str) -> None:
    """A stage that changes the height or the width may have resampled the raster."""
    reshaping = None
    for link in chain.stages:
        if (
            reshaping
            and link.piped_dtypes
            and (own := [n for n in names if n in link.parameter_names.values()])
        ):
            raise KernelmatchError(
                f"{reshaping} changes the shape of {source}, so {link.operation.name} cannot know "
                f"its cell size; set it with --param {' '.join(f'{name}=SIZE' for name in own)}"
            )
        layout = shape_rule_of(link.operation)
        grids = ([a for a in part.axes if isinstance(a, str)] for part in layout.results)
        if any(grid != [*IMAGE_AXES] for grid in grids):
            reshaping = link.operation.name


def _info(feed: BoundInput, row: float | None = None) -> FileInfo:
    """Without what a stack's frames dispute, and with the size of the cells at a row."""
    info, cells = (
        replace(feed.first_source.info, **dict.fromkeys(conflicting_fields(feed))),
        feed.first_source.cell_sizes,
    )
    if row is None or cells is None:
        return info
    dx, dy = cells.at_rows(row).tolist()
    return replace(info, dx=dx, dy=dy)


def _require_alike(
    chain: Operation, feeds: Sequence[BoundInput], settings: Mapping[str, Any]
) -> None:
    """Each frame would have had its own values, but a chain's call has one set of parameters."""
    assert chain.file_parameters
    others, (first, *rest) = [feed.first_source.info for feed in feeds[1:]], feeds[0].sources
    usual = {**chain.defaults, **chain.file_parameters(first.info, *others)}
    for source in rest:
        own = {**chain.defaults, **chain.file_parameters(source.info, *others)}
        for name in (each for each in own if each not in settings):
            a, b = usual.get(name, math.nan), own[name]
            are_numbers = isinstance(a, float) and isinstance(b, float)
            if not (math.isclose(a, b, rel_tol=EXPOSURE_JITTER) if are_numbers else a == b):
                raise KernelmatchError(
                    f"{first.name} needs {name}={a} and {source.name} needs {b}, but a chain gives "
                    f"all frames one; apply {chain.stages[0].operation.name} first, take each kind "
                    f"apart, or set {name}"
                )


def conflicting_fields(feed: BoundInput) -> tuple[str, ...]:
    """The fields of `FileInfo` on which a stack's frames differ."""
    times = _stated(feed, "exposure")
    unequal = bool(times) and max(times) > min(times) * (1 + EXPOSURE_JITTER)
    differing = (f for f in LABELS if len({each.casefold() for each in _stated(feed, f)}) > 1)
    return ("exposure",) * unequal + tuple(differing)


def _stated(feed: BoundInput, fact: str) -> list[Any]:
    values = dict.fromkeys(getattr(source.info, fact) for source in feed.sources)
    return [value for value in values if value is not None]


def _disagreements(feed: BoundInput) -> Iterator[str]:
    for fact in conflicting_fields(feed):
        values = _stated(feed, fact)
        if fact == "exposure":
            yield (
                f"exposures run from {min(values):g} to {max(values):g} s and are not scaled, so "
                "the result has no exposure time"
            )
        else:
            yield (
                f"{LABELS[fact]} differs among the frames ({join_names(values)}); "
                "stack each kind apart, unless you mean to mix them"
            )
    shallow = [s.name for s in feed.sources if s.bit_depth is not None and s.bit_depth <= 8]
    if 0 < len(shallow) < len(feed.sources):
        yield (
            f"8-bit pictures ({join_names(shallow)}) are stacked unscaled with other kinds of frame"
        )


def _unused_cell_size(
    operation: Operation, feeds: Sequence[BoundInput], settings: Mapping[str, Any]
) -> Iterator[str]:
    filled = {*file_parameter_names(operation), *settings}
    unset = [name for name in operation.defaults if name in CELL_NAMES and name not in filled]
    source = next(
        (feed.first_source for feed in feeds if feed.first_source.info.dx is not None), None
    )
    if unset and source:
        facts = {name: "dy" if name == "dy" else "dx" for name in unset}
        values = " ".join(f"{n}={getattr(source.info, fact):.7g}" for n, fact in facts.items())
        entries = ", ".join(f'"{name}": file.{fact}' for name, fact in facts.items())
        arguments = "file" + ", *others" * (len(feeds) > 1)
        yield (
            f"{source.name}: its cell size is not used by {operation.name}; add --param {values}, "
            f"or declare file_parameters=lambda {arguments}: {{{entries}}}"
        )


def file_parameter_names(operation: Operation, fact: str = "") -> list[str]:
    """The parameters that headers set, or that one field of `FileInfo` does."""
    groups = (names for (_, of), names in _dependents(operation).items() if fact in ("", of))
    return list(dict.fromkeys(name for names in groups for name in names))


@lru_cache(maxsize=64)
def _dependents(operation: Operation) -> dict[tuple[int, str], list[str]]:
    """By (input, fact), the parameters that move when that fact does."""
    if operation.file_parameters is None:
        return {}
    full = [FileInfo(exposure=2.0, dx=3.0, dy=5.0)] * len(operation.input_names)
    usual = operation.file_parameters(*full)
    dependents: dict[tuple[int, str], list[str]] = {}
    for index in range(len(full)):
        for fact in FACTS:
            changed: dict[str, Any] = {fact: 7.0}
            infos = [*full[:index], replace(full[index], **changed), *full[index + 1 :]]
            moved = [k for k, v in operation.file_parameters(*infos).items() if usual.get(k) != v]
            names = dependents.setdefault((index, fact.replace("dy", "dx")), [])
            names += [name for name in moved if name not in names]
    return {key: names for key, names in dependents.items() if names}


def merge_notes(notes: Iterable[str]) -> tuple[str, ...]:
    """One line for a remark that many files share."""
    subjects: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        parts = re.fullmatch(r"(.+?): (.+)", note, re.DOTALL)
        subjects.setdefault(parts[2] if parts else note, []).append(note)
    return tuple(
        same[0].replace(": ", f" and {len(same) - 1} more: ", 1) if len(same) > 1 else same[0]
        for same in subjects.values()
    )
