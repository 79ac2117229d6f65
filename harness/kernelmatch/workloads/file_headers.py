"""Sets an operation's parameters from its files' headers, with notes on what had to be assumed."""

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
from kernelmatch.formats.source import Source
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.binding import BoundInput

# In this module, a field is an attribute of `FileInfo`.
_NUMERIC_FIELDS = {"exposure": "exposure time", "dx": "cell size", "dy": "cell size"}
_FITS_KEYWORDS_BY_FIELD = {"filter": "FILTER", "frame_type": "IMAGETYP"}
_CELL_SIZE_NAMES = (
    "dx", "dy", "cellsize", "cell_size", "pixel_size", "resolution", "res", "spacing",
)  # fmt: skip
_EXPOSURE_RTOL = 0.01
"""Some cameras record the time that they measured, which varies a little."""


@in_plugin_cwd()
def header_parameters(
    operation: Operation,
    inputs: Sequence[BoundInput],
    settings: Mapping[str, Any],
    notes: list[str],
) -> dict[str, Any]:
    """Return what `operation.file_parameters` makes of the headers, and note what they lack."""
    for bound in inputs:
        notes += _notes_on_mixed_frames(bound)
    infos = [_file_info(bound) for bound in inputs]
    from_headers = dict(operation.file_parameters(*infos)) if operation.file_parameters else {}
    if operation.file_parameters and operation.stages and operation.stages[0].runs_per_frame:
        _require_same_parameters_for_all_frames(operation, inputs, settings)
    notes += _note_on_unused_cell_size(operation, inputs, settings)
    values = {**operation.defaults, **from_headers}
    for (index, field), names in _parameters_by_field(operation).items():
        source, is_cell_size = inputs[index].first_source, field != "exposure"
        unset = [name for name in names if name not in settings]
        if is_cell_size and unset:
            _check_cell_sizes(operation, source, unset, notes)
        stated = getattr(infos[index], field)
        # A dark of 0 s states a time, but none that can be used.
        is_missing = stated is None or (stated == 0 and not from_headers.keys() >= set(unset))
        if unset and is_missing and not isinstance(source, UniformSource):
            assumed = ", ".join(f"{name}={values[name]}" for name in unset if name in values)
            note = f"{source.name}: no {_NUMERIC_FIELDS[field]} is given, so assuming {assumed}"
            if unset == names:
                notes.append(note)
            else:  # A source's notes reach Python callers too, who may have set dx but not dy.
                source.notes.append(note)
        for name in sorted(set(names) & set(settings) & set(from_headers)):
            if is_cell_size and from_headers[name] < 0 < settings[name]:
                notes.append(
                    f"{source.name}: {name} is negative in the file (it is not north-up), "
                    f"so {name}={settings[name]} mirrors it; use {name}={-settings[name]}"
                )
    return from_headers


@in_plugin_cwd()
def band_parameters(
    operation: Operation, inputs: Sequence[BoundInput], band: slice
) -> Mapping[str, Any]:
    """Return what `operation.file_parameters` makes of the cell sizes in the middle of a band."""
    assert operation.file_parameters
    middle_row = (band.start + band.stop) / 2
    return operation.file_parameters(*(_file_info(bound, middle_row) for bound in inputs))


def file_parameter_names(operation: Operation, field: str = "") -> list[str]:
    """Return the parameters that headers set, or only those that one field sets."""
    names = []
    for (_, source_field), dependents in _parameters_by_field(operation).items():
        if field in ("", source_field):
            names += dependents
    return list(dict.fromkeys(names))


def conflicting_fields(bound: BoundInput) -> tuple[str, ...]:
    """Return the fields on which the frames of a stack differ."""
    fields = []
    exposures = _stated_values(bound, "exposure")
    if exposures and max(exposures) > min(exposures) * (1 + _EXPOSURE_RTOL):
        fields.append("exposure")
    for field in _FITS_KEYWORDS_BY_FIELD:
        if len({value.casefold() for value in _stated_values(bound, field)}) > 1:
            fields.append(field)
    return tuple(fields)


def merge_notes(notes: Iterable[str]) -> tuple[str, ...]:
    """Merge notes of the form "FILE: remark" that have the same remark, into one for each."""
    notes_by_remark: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        match = re.fullmatch(r"(.+?): (.+)", note, re.DOTALL)
        notes_by_remark.setdefault(match[2] if match else note, []).append(note)
    return tuple(
        first.replace(": ", f" and {len(others)} more: ", 1) if others else first
        for first, *others in notes_by_remark.values()
    )


@lru_cache(maxsize=64)
def _parameters_by_field(operation: Operation) -> dict[tuple[int, str], list[str]]:
    """Return, by input index and field, the parameters that change when that field does.

    They are found by trial. Those that follow `dy` are listed under `dx`.
    """
    if operation.file_parameters is None:
        return {}
    infos = [FileInfo(exposure=2.0, dx=3.0, dy=5.0)] * len(operation.input_names)
    before = operation.file_parameters(*infos)
    dependents: dict[tuple[int, str], list[str]] = {}
    for index, info in enumerate(infos):
        for field in _NUMERIC_FIELDS:
            change: dict[str, Any] = {field: 7.0}
            changed_infos = [*infos[:index], replace(info, **change), *infos[index + 1 :]]
            after = operation.file_parameters(*changed_infos)
            names = dependents.setdefault((index, "dx" if field == "dy" else field), [])
            names += [k for k, v in after.items() if before.get(k) != v and k not in names]
    return {key: names for key, names in dependents.items() if names}


def _file_info(bound: BoundInput, row: float | None = None) -> FileInfo:
    """Return the input's info without its conflicting fields, and with the cell size at a row."""
    source = bound.first_source
    info = replace(source.info, **dict.fromkeys(conflicting_fields(bound)))
    if row is None or source.cell_sizes is None:
        return info
    dx, dy = source.cell_sizes.at_rows(row).tolist()
    return replace(info, dx=dx, dy=dy)


def _stated_values(bound: BoundInput, field: str) -> list[Any]:
    values = dict.fromkeys(getattr(source.info, field) for source in bound.sources)
    return [value for value in values if value is not None]


def _check_cell_sizes(
    operation: Operation, source: Source, unset: Sequence[str], notes: list[str]
) -> None:
    """Raise if the source's cell sizes cannot be used for the `unset` parameters."""
    if cell_sizes := source.cell_sizes:
        if cell_sizes.problem:
            raise KernelmatchError(f"{source.name} {cell_sizes.problem}")
        _require_no_resampling(operation, source, unset)
        if cell_sizes.note:
            notes.append(f"{source.name}: {cell_sizes.note}")


def _require_no_resampling(chain: Operation, source: Source, unset: Sequence[str]) -> None:
    """Raise if a stage needs the cell size after another has changed the height or the width."""
    reshaping_stage = None
    for stage in chain.stages:
        needed = [name for name in unset if name in stage.parameter_names.values()]
        if reshaping_stage and stage.piped_dtypes and needed:
            options = " ".join(f"{name}=SIZE" for name in needed)
            raise KernelmatchError(
                f"{reshaping_stage} changes the shape of {source.name}, so {stage.operation.name} "
                f"cannot know its cell size; set it with --param {options}"
            )
        for rule in shape_rule_of(stage.operation).results:
            if [axis for axis in rule.axes if isinstance(axis, str)] != [*IMAGE_AXES]:
                reshaping_stage = stage.operation.name


def _require_same_parameters_for_all_frames(
    chain: Operation, inputs: Sequence[BoundInput], settings: Mapping[str, Any]
) -> None:
    """Raise if the frames' headers call for different values, since a chain's call has one set."""
    assert chain.file_parameters
    first, *later_frames = inputs[0].sources
    other_infos = [bound.first_source.info for bound in inputs[1:]]
    first_values = {**chain.defaults, **chain.file_parameters(first.info, *other_infos)}
    for source in later_frames:
        values = {**chain.defaults, **chain.file_parameters(source.info, *other_infos)}
        for name, value in values.items():
            first_value = first_values.get(name, math.nan)
            if name not in settings and not _is_nearly_equal(first_value, value):
                raise KernelmatchError(
                    f"{first.name} needs {name}={first_value} and {source.name} needs {value}, "
                    f"but a chain gives all frames one; apply {chain.stages[0].operation.name} "
                    f"first, take each kind apart, or set {name}"
                )


def _is_nearly_equal(first: Any, second: Any) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=_EXPOSURE_RTOL)
    return bool(first == second)


def _notes_on_mixed_frames(bound: BoundInput) -> Iterator[str]:
    for field in conflicting_fields(bound):
        values = _stated_values(bound, field)
        if field == "exposure":
            yield (
                f"exposures run from {min(values):g} to {max(values):g} s and are not scaled, so "
                "the result has no exposure time"
            )
        else:
            yield (
                f"{_FITS_KEYWORDS_BY_FIELD[field]} differs among the frames "
                f"({join_names(values)}); stack each kind apart, unless you mean to mix them"
            )
    eight_bit = [s.name for s in bound.sources if s.bit_depth is not None and s.bit_depth <= 8]
    if 0 < len(eight_bit) < len(bound.sources):
        names = join_names(eight_bit)
        yield f"8-bit pictures ({names}) are stacked unscaled with other kinds of frame"


def _note_on_unused_cell_size(
    operation: Operation, inputs: Sequence[BoundInput], settings: Mapping[str, Any]
) -> Iterator[str]:
    """Yield a note if a file has a cell size, and a parameter named like one keeps its default."""
    already_set = {*file_parameter_names(operation), *settings}
    unset = [n for n in operation.defaults if n in _CELL_SIZE_NAMES and n not in already_set]
    sources = (bound.first_source for bound in inputs)
    source = next((source for source in sources if source.info.dx is not None), None)
    if unset and source:
        fields = {name: "dy" if name == "dy" else "dx" for name in unset}
        values = " ".join(f"{n}={getattr(source.info, field):.7g}" for n, field in fields.items())
        entries = ", ".join(f'"{name}": file.{field}' for name, field in fields.items())
        arguments = "file, *others" if len(inputs) > 1 else "file"
        yield (
            f"{source.name}: its cell size is not used by {operation.name}; add --param {values}, "
            f"or declare file_parameters=lambda {arguments}: {{{entries}}}"
        )
