"""Reads a workload's inputs from the user's files or arrays, as `apply`'s first call gets them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, to_native
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.sizes import Size
from kernelmatch.core.text import pluralise
from kernelmatch.core.units import format_size
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.results.records import NOT_TIMED
from kernelmatch.verification.chain_stages import run_stages, stage_arguments
from kernelmatch.verification.evaluate import kernel_parameters
from kernelmatch.verification.shape_inference import (
    dtype_options,
    shape_rule_of,
    with_dtype_options,
)
from kernelmatch.workloads.binding import BoundInput
from kernelmatch.workloads.file_headers import file_parameter_names, merge_notes
from kernelmatch.workloads.jobs import PLANE_BY_PLANE_NOTE, JobList, plan_jobs
from kernelmatch.workloads.raw_inputs import BoundRawInput
from kernelmatch.workloads.value_warnings import input_warnings


@dataclass(frozen=True)
class UserInputs(Inputs):
    """Inputs from the user's data, with what is needed to time their transfer fairly."""

    setup_inputs: tuple[int, ...] = ()
    """The indices of the inputs that were given by name, which a job uploads only once."""
    narrow_dtypes: Mapping[int, np.dtype[Any]] = field(default_factory=dict)
    """By index, the dtypes of the inputs that the user holds in a narrower one than kernels get."""


def read_inputs(
    catalog: Catalog,
    operation: Operation,
    given: Sequence[Any],
    settings: Mapping[str, Any] | None = None,
    nodata: float | None = None,
    crop_to: Size | None = None,
) -> UserInputs:
    """Return the first call's inputs. An array that needs no conversion is not copied."""
    notes: list[str] = []
    job_list = _plan_jobs(catalog, operation, given, settings or {}, notes, nodata)
    job, operation = job_list.jobs[0], job_list.operation
    if job.green_and_blue:
        notes = [note for note in notes if not note.endswith(PLANE_BY_PLANE_NOTE)]
    notes += _notes_on_what_is_left_out(job_list)
    inputs = _cropped(job.inputs, crop_to, notes)
    as_read = [bound.first_array() for bound in inputs]
    arrays = tuple(
        to_native(np.asarray(array, bound.rule.dtype))
        for array, bound in zip(as_read, inputs, strict=True)
    )
    for bound, array in zip(inputs, arrays, strict=True):
        if bound.is_stack and bound.first_source.path:
            notes.append(f"{pluralise(len(array), 'frame')} used")
    for name in file_parameter_names(operation, "exposure"):
        notes.append(f"{name}={job.parameters[name]}")
    if operation.doubts:
        with_derived = kernel_parameters(operation, Inputs(arrays, job.parameters), job.parameters)
        notes += input_warnings(operation, inputs, arrays, with_derived)
    notes += [note for bound in job.inputs for source in bound.sources for note in source.notes]
    if operation is not job_list.requested:
        return _after_via(job_list, arrays, notes)
    narrow_dtypes = {
        index: array.dtype.newbyteorder("=")
        for index, array in enumerate(as_read)
        if array.dtype.itemsize < arrays[index].itemsize
    }
    parameters = _without_defaults(operation, job.parameters)
    return UserInputs(arrays, parameters, merge_notes(notes), job_list.named_inputs, narrow_dtypes)


def input_bytes(
    catalog: Catalog,
    operation: Operation,
    paths: Sequence[str],
    sizes: Sequence[Size] = (),
    settings: Mapping[str, Any] | None = None,
) -> int:
    """Return the most bytes that `read_inputs` would give at any of the sizes, from the headers."""
    job_list = _plan_jobs(catalog, operation, paths, settings or {}, [])
    whole = job_list.jobs[0].inputs

    def nbytes(inputs: Sequence[BoundInput]) -> int:
        if job_list.operation is job_list.requested:
            return sum(bound.nbytes for bound in inputs)
        picture_size = inputs[0].first_source.size
        return sum(rule.bytes_at(picture_size) for rule in shape_rule_of(operation).inputs)

    return max(nbytes(_cropped(whole, size, [])) for size in sizes) if sizes else nbytes(whole)


def size_of_inputs(
    catalog: Catalog, operation: Operation, given: Sequence[Any], settings: Mapping[str, Any]
) -> Size:
    """Return the size of the first call, from the headers."""
    job_list = _plan_jobs(catalog, operation, given, settings, [])
    return job_list.size_of(job_list.jobs[0])


def settings_for_operation(
    catalog: Catalog, operation: Operation, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Return those of a selection's settings that are meant for this one of its operations."""
    names = {*operation.input_names, *operation.defaults}
    if operation.via:
        names.update(catalog.operation(operation.via).defaults)
    if with_dtype_options(operation, settings) is not operation:
        names.update(dtype_options(operation))
    return {name: value for name, value in settings.items() if name in names}


def _plan_jobs(
    catalog: Catalog,
    operation: Operation,
    given: Sequence[Any],
    settings: Mapping[str, Any],
    notes: list[str],
    nodata: float | None = None,
) -> JobList:
    settings = settings_for_operation(catalog, operation, settings)
    return plan_jobs(catalog, operation, given, settings, notes, nodata)


def _notes_on_what_is_left_out(job_list: JobList) -> list[str]:
    job, notes = job_list.jobs[0], []
    name = job.leading_input.first_source.name
    if job.green_and_blue:
        notes.append(f"{name}: only the red plane is timed, except in a job")
    if job.leading_input.is_series:
        notes.append(f"{name}: only its first frame is used, except in a job")
    if len(job_list.jobs) > 1:
        notes.append(f"only the first of {len(job_list.jobs)} inputs is used, except in a job")
    return notes


def _cropped(
    inputs: Sequence[BoundInput], size: Size | None, notes: list[str]
) -> Sequence[BoundInput]:
    """Return inputs that read no more than `size`, if all of them are images."""
    if size is None or not inputs:
        return inputs
    if any(isinstance(bound, BoundRawInput) or bound.rule.kind == "array" for bound in inputs):
        return inputs
    full_size = inputs[0].first_source.size
    if size[0] >= full_size[0] and size[1] >= full_size[1]:
        return inputs
    notes.append(f"cropped from {format_size(full_size)}")
    return [bound.cropped((size[0], size[1])) for bound in inputs]


def _after_via(job_list: JobList, arrays: Sequence[Array], notes: list[str]) -> UserInputs:
    """Run the reference of the `via`, and return its planes as the requested operation's inputs."""
    job, chain, requested = job_list.jobs[0], job_list.operation, job_list.requested
    via, next_stage = chain.stages[:2]
    with_derived = kernel_parameters(chain, Inputs(tuple(arrays), job.parameters), job.parameters)
    planes = stage_arguments(next_stage, run_stages([via], arrays, with_derived), arrays)
    chain_name = f"{requested.via}{STAGE_SEPARATOR}{requested.name}"
    notes.append(f"{job.leading_input.first_source.name}: passed through {requested.via} first")
    notes.append(f"{requested.via} is {NOT_TIMED}; run {chain_name} to include it")
    values = job.parameters if requested.stages else next_stage.to_stage_parameters(job.parameters)
    values = {name: value for name, value in values.items() if name in requested.defaults}
    parameters = _without_defaults(requested, values)
    return UserInputs(tuple(map(to_native, planes)), parameters, merge_notes(notes))


def _without_defaults(operation: Operation, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that the user or a header has set."""
    return {k: v for k, v in parameters.items() if v is not operation.defaults.get(k)}
