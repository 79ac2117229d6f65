"""Turns the user's inputs into jobs, each of which gives one output of `apply`.

Only headers are read, so that bad input is refused before any work is done.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parameter_values import coerce_settings, require_known_parameters
from kernelmatch.core.shape_rule import ArrayShapeRule
from kernelmatch.core.sizes import Size, parse_size
from kernelmatch.formats.ndarrays import ArraySource
from kernelmatch.formats.source import Source
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.plugins.chains.operation import compose_chain
from kernelmatch.verification.evaluate import generate, kernel_parameters
from kernelmatch.verification.shape_inference import (
    dtype_options,
    shape_rule_of,
    with_dtype_options,
)
from kernelmatch.workloads.assignment import assign_sources, named_sources, notes_on_assignment
from kernelmatch.workloads.binding import BoundInput, bind_groups, require_single_frames
from kernelmatch.workloads.colour_planes import split_by_colour
from kernelmatch.workloads.file_headers import file_parameter_names, header_parameters
from kernelmatch.workloads.input_sources import OpenedInputs, open_inputs
from kernelmatch.workloads.raw_inputs import RawCallInputs, is_path, open_raw_calls
from kernelmatch.workloads.via import route_sources

PLANE_BY_PLANE_NOTE = "in colour, so taken plane by plane"


@dataclass(frozen=True)
class Job:
    """The inputs and parameters for one output of `apply`."""

    inputs: tuple[BoundInput, ...]
    leading_index: int
    """Which input gives the output its header. Only that one may be a series, such as a video."""
    parameters: Mapping[str, Any]
    """These do not yet include the derived ones."""
    green_and_blue: tuple[tuple[BoundInput, ...], ...] = ()
    """The inputs for the other two colours, where `inputs` are the red planes of colour frames."""
    user_set_names: frozenset[str] = frozenset()
    """The parameters that the user set, which no header may change."""

    @cached_property
    def leading_input(self) -> BoundInput:
        """With no inputs, this is a dummy that has no header and gives one call."""
        if self.inputs:
            return self.inputs[self.leading_index]
        rule = ArrayShapeRule(np.dtype(int), (), (), 1, 1)
        return BoundInput("", rule, (ArraySource("result", 0, "array"),))

    @property
    def colour_jobs(self) -> list[Job]:
        """One job for each colour, or just one if the inputs are not split by colour."""
        input_sets = (self.inputs, *self.green_and_blue)
        return [replace(self, inputs=inputs, green_and_blue=()) for inputs in input_sets]


@dataclass(frozen=True)
class JobList:
    """All the jobs of one `apply`, and the operation that runs them."""

    requested: Operation
    operation: Operation
    """The requested operation, or the chain of its `via` and itself if the inputs need that."""
    jobs: tuple[Job, ...]
    named_inputs: tuple[int, ...] = ()
    """The indices of the inputs that were given by name, and so are the same in every job."""
    max_frames: int | None = None
    """The most frames to take from each job."""

    def truncated(self, calls: int) -> JobList:
        """Return the start of the list, with about this many calls."""
        totals = accumulate(job.leading_input.call_count for job in self.jobs)
        jobs = self.jobs[: 1 + sum(total < calls for total in totals)]
        return replace(self, jobs=jobs, max_frames=calls)

    @property
    def call_count(self) -> int:
        counts = (job.leading_input.call_count for job in self.jobs)
        return sum(min(count, self.max_frames or count) for count in counts)

    @property
    def nbytes(self) -> int:
        """The size of the inputs of all the calls together."""
        return sum(
            job.leading_input.call_count * bound.nbytes for job in self.jobs for bound in job.inputs
        )

    @property
    def sources(self) -> list[Source]:
        sources = (source for job in self.jobs for bound in job.inputs for source in bound.sources)
        return list(dict.fromkeys(sources))

    def size_of(self, job: Job) -> Size:
        """Return the job's size, as `--size` would give it."""
        operation, rule = self.operation, shape_rule_of(self.operation)
        if operation.axes:
            lengths = rule.lengths_in([bound.shape for bound in job.inputs])
            axes = zip(rule.output.size_labels, operation.axes, strict=True)
            return tuple(lengths.get(label) or job.parameters.get(name, 1) for label, name in axes)
        if operation.unconverted_inputs:
            return rule.size_of(job.inputs)
        return job.leading_input.first_source.size

    def describe_header_parameters(self) -> list[str]:
        """Return the value or range that each parameter which headers may set will have."""
        lines = []
        for name in file_parameter_names(self.operation):
            values = (job.parameters.get(name) for job in self.jobs)
            numbers = sorted({float(value) for value in values if isinstance(value, Real)})
            if len(numbers) == 1:
                lines.append(f"{name}={numbers[0]:.7g}")
            elif numbers:
                lines.append(f"{name}={numbers[0]:.7g} to {numbers[-1]:.7g}")
        return lines


def plan_jobs(
    catalog: Catalog,
    operation: Operation,
    given: Sequence[Any],
    settings: Mapping[str, Any],
    notes: list[str],
    nodata: float | None = None,
    calls: Sequence[RawCallInputs] = (),
) -> JobList:
    """Return the jobs for the user's inputs. `calls` are a plain function's, if they are open."""
    raw_names = operation.unconverted_inputs
    if not raw_names:
        opened = open_inputs(catalog, operation, given, settings, notes, nodata)
        return _operation_jobs(catalog, operation, opened, notes)
    named = {name: settings[name] for name in raw_names if name in settings}
    if not calls:
        takes_one_positional = len(raw_names) - len(named) == 1
        per_file = takes_one_positional and len(given) > 1 and all(map(is_path, given))
        calls = open_raw_calls(given, named, per_file, nodata, notes)
    others = {name: value for name, value in settings.items() if name not in named}
    opened = open_inputs(catalog, operation, (), others, notes, nodata)
    return _plain_function_jobs(operation, calls, opened, notes)


def _operation_jobs(
    catalog: Catalog, requested: Operation, opened: OpenedInputs, notes: list[str]
) -> JobList:
    requested, settings = _take_dtype_options(requested, opened.settings)
    first_stage, sources = requested, opened.positional
    if not requested.input_names and not sources:
        job = Job((), 0, _parameters_without_inputs(requested, settings))
        return JobList(requested, requested, (job,))
    if not opened.named:
        first_stage, sources = route_sources(catalog, requested, sources)
    operation = requested
    if first_stage is not requested:
        operation = compose_chain(first_stage, requested)
        settings = {**operation.stages[1].to_chain_parameters(settings), **settings}
    elif requested.via:
        _refuse_settings_of_via(catalog.operation(requested.via), requested, settings)
    nameable_inputs = requested.input_names if len(requested.input_names) > 1 else ()
    require_known_parameters(settings, [*operation.defaults, *nameable_inputs], requested.name)
    settings = coerce_settings(settings, operation.defaults)
    leading_index = _first_unnamed(operation.input_names, opened.named)
    named = named_sources(operation, opened.named, sources)
    jobs = []
    for input_set in assign_sources(operation, sources, named, leading_index, notes):
        inputs, *green_and_blue = split_by_colour(operation, input_set, leading_index)
        leading = inputs[leading_index].first_source
        if green_and_blue:
            notes.append(f"{leading.name}: {PLANE_BY_PLANE_NOTE}")
        may_be_series = leading.path is not None or leading.is_colour
        require_single_frames(
            first_stage, _others(inputs, leading_index) if may_be_series else inputs
        )
        job = _job(operation, inputs, leading_index, settings, notes)
        jobs.append(replace(job, green_and_blue=tuple(map(tuple, green_and_blue))))
    if len(jobs) > 1 and any(source.path is None for source in sources):
        raise KernelmatchError(
            f"{first_stage.name} takes one array as {jobs[0].leading_input.name}, but got "
            f"{len(sources)}; call it once for each, and give parameters by name"
        )
    named_indices = _named_indices(operation, opened.named, leading_index)
    return JobList(requested, operation, tuple(jobs), named_indices)


def _plain_function_jobs(
    operation: Operation, calls: Sequence[RawCallInputs], opened: OpenedInputs, notes: list[str]
) -> JobList:
    """`opened` has the parameters, and the inputs of any later stages of a chain."""
    raw_names = operation.unconverted_inputs
    later_names = operation.input_names[len(raw_names) :]
    if missing := [name for name in later_names if name not in opened.named]:
        raise KernelmatchError(
            f"{operation.name} has no input {missing[0]}; give it as --param {missing[0]}=FILE"
        )
    require_known_parameters(opened.settings, [*operation.defaults, *later_names], operation.name)
    settings = coerce_settings(opened.settings, operation.defaults)
    leading_index = _first_unnamed(raw_names, calls[0].named)
    jobs = []
    for call in calls:
        raw_inputs = call.bind(raw_names, shape_rule_of(operation))
        named = named_sources(operation, opened.named, raw_inputs[leading_index].sources)
        groups = [named[name] for name in later_names]
        inputs = bind_groups(operation, groups, leading_index, raw_inputs)
        require_single_frames(operation, _others(inputs, leading_index))
        jobs.append(_job(operation, inputs, leading_index, settings, notes))
    if len(calls[0].positional) > 1:
        notes += notes_on_assignment(jobs[0].inputs)
    named_indices = _named_indices(operation, {*calls[0].named, *later_names}, leading_index)
    return JobList(operation, operation, tuple(jobs), named_indices)


def _job(
    operation: Operation,
    inputs: Sequence[BoundInput],
    leading_index: int,
    settings: Mapping[str, Any],
    notes: list[str],
) -> Job:
    from_headers = header_parameters(operation, inputs, settings, notes)
    parameters = {**operation.defaults, **operation.size_arguments, **from_headers, **settings}
    return Job(tuple(inputs), leading_index, parameters, user_set_names=frozenset(settings))


def _first_unnamed(names: Sequence[str], named: Collection[str]) -> int:
    return next((index for index, name in enumerate(names) if name not in named), 0)


def _named_indices(
    operation: Operation, named: Collection[str], leading_index: int
) -> tuple[int, ...]:
    names = enumerate(operation.input_names)
    return tuple(index for index, name in names if name in named and index != leading_index)


def _others(inputs: Sequence[BoundInput], leading_index: int) -> list[BoundInput]:
    return [bound for index, bound in enumerate(inputs) if index != leading_index]


def _take_dtype_options(
    operation: Operation, settings: Mapping[str, Any]
) -> tuple[Operation, Mapping[str, Any]]:
    """Return the operation in the dtypes that the settings choose, and the remaining settings."""
    options = {k: v for k, v in settings.items() if k in dtype_options(operation)}
    chosen = with_dtype_options(operation, options)
    if chosen is not operation or "dtype" in options:
        settings = {
            k: v for k, v in settings.items() if k not in options or k in operation.defaults
        }
    return chosen, settings


def _refuse_settings_of_via(
    via: Operation, operation: Operation, settings: Mapping[str, Any]
) -> None:
    for name in sorted(settings):
        if name in via.defaults and name not in operation.defaults:
            raise KernelmatchError(
                f"{name} belongs to {via.name}, which these inputs do not pass through; "
                f"give it when you apply {via.name}, or give that operation's input here"
            )


def _parameters_without_inputs(operation: Operation, settings: Mapping[str, Any]) -> dict[str, Any]:
    """With no input to give the size, its lengths are settings too, named after their axes."""
    if operation.plain_function:
        require_known_parameters(settings, operation.defaults, operation.name)
        settings = coerce_settings(settings, operation.defaults)
        return {**operation.defaults, **operation.size_arguments, **settings}
    axes = operation.axes or ("height", "width")
    lengths = dict(zip(axes, operation.reference_size, strict=True))
    require_known_parameters(settings, [*lengths, *operation.defaults], operation.name)
    lengths |= coerce_settings(settings, lengths)
    inputs = generate(operation, operation.inputs, parse_size([*lengths.values()]))
    return kernel_parameters(operation, inputs, coerce_settings(settings, operation.defaults))
