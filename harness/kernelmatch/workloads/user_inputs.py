"""A workload's inputs from users' files or arrays: those of `apply`'s first call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelmatch.core.arrays import to_native
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.sizes import Size
from kernelmatch.core.text import pluralise
from kernelmatch.core.units import format_size
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.results.records import NOT_TIMED
from kernelmatch.verification.evaluate import kernel_parameters, reference_result
from kernelmatch.verification.shape_inference import (
    dtype_options,
    shape_rule_of,
    with_dtype_options,
)
from kernelmatch.workloads.binding import BoundInput
from kernelmatch.workloads.file_headers import file_parameter_names, merge_notes
from kernelmatch.workloads.jobs import BY_PLANE, JobList, plan_jobs
from kernelmatch.workloads.raw_inputs import BoundRawInput
from kernelmatch.workloads.value_warnings import input_warnings


@dataclass(frozen=True)
class UserInputs(Inputs):
    setup_inputs: tuple[int, ...] = ()
    """The places of those given by name."""
    narrow_dtypes: Mapping[int, np.dtype[Any]] = field(default_factory=dict)
    """By place, the dtypes of those that the user holds in a narrower one."""


def read_inputs(
    catalog: Catalog,
    operation: Operation,
    given: Sequence[Any],
    settings: Mapping[str, Any] | None = None,
    nodata: float | None = None,
    crop_to: Size | None = None,
) -> UserInputs:
    """An array that fits is not copied. Images are cropped to `within` as they are read."""
    notes: list[str] = []
    plan = _listed(catalog, operation, given, settings or {}, nodata, notes)
    job, first, parameters = plan.jobs[0], plan.operation, plan.jobs[0].parameters
    if job.green_and_blue:
        notes = [note for note in notes if not note.endswith(BY_PLANE)]
        notes.append(
            f"{job.leading_input.first_source.name}: only the red plane is timed, except in a job"
        )
    if job.leading_input.is_series:
        notes.append(
            f"{job.leading_input.first_source.name}: only its first frame is used, except in a job"
        )
    if len(plan.jobs) > 1:
        notes.append(f"only the first of {len(plan.jobs)} inputs is used, except in a job")
    feeds = _cropped([*job.inputs], crop_to, notes)
    held = [feed.first_array() for feed in feeds]
    arrays = tuple(to_native(np.asarray(a, f.rule.dtype)) for a, f in zip(held, feeds, strict=True))
    for feed, array in zip(feeds, arrays, strict=True):
        if feed.is_stack and feed.first_source.path:
            notes.append(f"{pluralise(len(array), 'frame')} used")
    notes += [f"{name}={parameters[name]}" for name in file_parameter_names(first, "exposure")]
    if first.doubts:
        every = kernel_parameters(first, Inputs(arrays, parameters), parameters)
        notes += input_warnings(first, feeds, arrays, every)
    notes += [note for feed in job.inputs for source in feed.sources for note in source.notes]
    if first is not plan.requested:
        return _through_via(plan, arrays, notes)
    stored = {
        place: each.dtype.newbyteorder("=")
        for place, each in enumerate(held)
        if each.dtype.itemsize < arrays[place].itemsize
    }
    return UserInputs(
        arrays, _told(first, parameters), merge_notes(notes), plan.named_inputs, stored
    )


def _through_via(plan: JobList, arrays: Sequence[Any], notes: list[str]) -> UserInputs:
    job, (link, *later), asked = plan.jobs[0], plan.operation.stages, plan.requested
    own = link.to_stage_parameters(job.parameters)
    own = kernel_parameters(link.operation, Inputs(tuple(arrays), own), own)
    planes = reference_result(link.operation, arrays, own)[: len(asked.input_names)]
    notes.append(f"{job.leading_input.first_source.name}: passed through {asked.via} first")
    notes.append(
        f"{asked.via} is {NOT_TIMED}; run {asked.via}{STAGE_SEPARATOR}{asked.name} to include it"
    )
    told = job.parameters if asked.stages else later[0].to_stage_parameters(job.parameters)
    parameters = _told(asked, {name: told[name] for name in told if name in asked.defaults})
    return UserInputs(tuple(map(to_native, planes)), parameters, merge_notes(notes))


def _told(operation: Operation, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Those that headers or the user have set."""
    return {k: v for k, v in parameters.items() if v is not operation.defaults.get(k)}


def input_bytes(
    catalog: Catalog,
    operation: Operation,
    paths: Sequence[str],
    sizes: Sequence[Size] = (),
    settings: Mapping[str, Any] | None = None,
) -> int:
    """The most bytes that `read_inputs` would return within any of the sizes, from the headers."""
    plan = _listed(catalog, operation, paths, settings or {}, None, [])
    feeds = [*plan.jobs[0].inputs]
    sets = [_cropped(feeds, size, []) for size in sizes] or [feeds]
    if plan.operation is plan.requested:
        return max(sum(feed.nbytes for feed in each) for each in sets)
    layouts = shape_rule_of(operation).inputs
    return max(sum(part.bytes_at(each[0].first_source.size) for part in layouts) for each in sets)


def size_of_inputs(
    catalog: Catalog, operation: Operation, given: Sequence[Any], settings: Mapping[str, Any]
) -> Size:
    """From the headers."""
    plan = _listed(catalog, operation, given, settings, None, [])
    return plan.size_of(plan.jobs[0])


def settings_for_operation(
    catalog: Catalog, operation: Operation, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Of a selection's, which the planner has checked, and which may be for other operations."""
    via = catalog.operation(operation.via).defaults if operation.via else {}
    choosers = (
        dtype_options(operation) if with_dtype_options(operation, given) is not operation else {}
    )
    known = {*operation.input_names, *operation.defaults, *via, *choosers}
    return {name: value for name, value in given.items() if name in known}


def _listed(
    catalog: Catalog,
    operation: Operation,
    given: Sequence[Any],
    settings: Mapping[str, Any],
    nodata: float | None,
    notes: list[str],
) -> JobList:
    own = settings_for_operation(catalog, operation, settings)
    return plan_jobs(catalog, operation, given, own, notes, nodata)


def _cropped(feeds: list[BoundInput], size: Size | None, notes: list[str]) -> list[BoundInput]:
    is_whole = any(isinstance(f, BoundRawInput) or f.rule.kind == "array" for f in feeds)
    if size is None or not feeds or is_whole:
        return feeds
    full = feeds[0].first_source.size
    if size[0] >= full[0] and size[1] >= full[1]:
        return feeds
    notes.append(f"cropped from {format_size(full)}")
    return [feed.cropped((size[0], size[1])) for feed in feeds]
