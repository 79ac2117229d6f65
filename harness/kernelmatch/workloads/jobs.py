"""From sources to jobs, using headers alone, so that bad input is refused before any work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
from kernelmatch.formats.ndarrays import ArraySource, UniformSource
from kernelmatch.formats.source import Source
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.plugins.chains.operation import compose_chain
from kernelmatch.verification.evaluate import generate, kernel_parameters
from kernelmatch.verification.shape_inference import (
    dtype_options,
    shape_rule_of,
    with_dtype_options,
)
from kernelmatch.workloads.binding import BoundInput, bind, check_single, feeds_of
from kernelmatch.workloads.colour_planes import by_colour
from kernelmatch.workloads.file_headers import file_parameter_names, header_parameters
from kernelmatch.workloads.input_sources import OpenedInputs, open_inputs, roles_note, route
from kernelmatch.workloads.raw_inputs import RawCallInputs, is_path, open_raw_calls, stored_feed

BY_PLANE = "in colour, so taken plane by plane"


@dataclass(frozen=True)
class Job:
    """One set of inputs. The leading one may be a video or a cube, and give many results."""

    inputs: tuple[BoundInput, ...]
    leading_index: int
    parameters: Mapping[str, Any]
    """Derived ones come later."""
    green_and_blue: tuple[tuple[BoundInput, ...], ...] = ()
    """For colour frames that go plane by plane, where `feeds` are the red ones."""
    user_set_names: frozenset[str] = frozenset()
    """The names of the parameters that the user set, which no header may change."""

    @cached_property
    def stand_in(self) -> BoundInput:
        """Where there is no input, something that has no header and gives one call."""
        return BoundInput(
            "", ArrayShapeRule(np.dtype(int), (), (), 1, 1), (ArraySource("result", 0, "array"),)
        )

    @property
    def colour_jobs(self) -> list[Job]:
        """A job for each plane."""
        sets = (self.inputs, *self.green_and_blue)
        return [replace(self, inputs=feeds, green_and_blue=()) for feeds in sets]

    @property
    def leading_input(self) -> BoundInput:
        return self.inputs[self.leading_index] if self.inputs else self.stand_in


@dataclass(frozen=True)
class JobList:
    requested: Operation
    operation: Operation
    """The same, or if the inputs need its `via`, the chain of the two."""
    jobs: tuple[Job, ...]
    named_inputs: tuple[int, ...] = ()
    """The places of the inputs that were given by name."""
    max_frames: int | None = None
    """To take from each job."""

    def truncated(self, calls: int) -> JobList:
        """Cut short, to about so many calls."""
        totals = accumulate(job.leading_input.call_count for job in self.jobs)
        jobs = self.jobs[: 1 + sum(total < calls for total in totals)]
        return replace(self, jobs=jobs, max_frames=calls)

    @property
    def call_count(self) -> int:
        return sum(
            min(job.leading_input.call_count, self.max_frames or job.leading_input.call_count)
            for job in self.jobs
        )

    @property
    def nbytes(self) -> int:
        return sum(
            job.leading_input.call_count * feed.nbytes for job in self.jobs for feed in job.inputs
        )

    @property
    def sources(self) -> list[Source]:
        every = (source for job in self.jobs for feed in job.inputs for source in feed.sources)
        return list(dict.fromkeys(every))

    def size_of(self, job: Job) -> Size:
        layout = shape_rule_of(self.operation)
        if not (axes := self.operation.axes):
            return (
                layout.size_of(job.inputs)
                if self.operation.unconverted_inputs
                else job.leading_input.first_source.size
            )
        told = layout.lengths_in([feed.shape for feed in job.inputs])
        named = zip(layout.output.size_labels, axes, strict=True)
        return tuple(told.get(label) or job.parameters.get(name, 1) for label, name in named)

    def describe_header_parameters(self) -> list[str]:
        """The parameters that headers may set, as they will be used."""
        lines = []
        for name in file_parameter_names(self.operation):
            own = (job.parameters.get(name) for job in self.jobs)
            if used := sorted({float(each) for each in own if isinstance(each, Real)}):
                lines.append(f"{name}={used[0]:.7g}" + f" to {used[-1]:.7g}" * (len(used) > 1))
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
    """The jobs for what the user gave. `calls` hold the `stored_inputs`, if those are open."""
    if not (names := operation.unconverted_inputs):
        opened = open_inputs(catalog, operation, given, settings, notes, nodata)
        return list_jobs(catalog, operation, opened, notes)
    named = {name: settings[name] for name in names if name in settings}
    if not calls:
        is_surplus = len(names) - len(named) == 1 < len(given) and all(map(is_path, given))
        calls = open_raw_calls(given, named, is_surplus, nodata, notes)
    others = {name: value for name, value in settings.items() if name not in named}
    opened = open_inputs(catalog, operation, (), others, notes, nodata)
    return _list_stored_jobs(operation, calls, opened, notes)


def _list_stored_jobs(
    operation: Operation, calls: Sequence[RawCallInputs], opened: OpenedInputs, notes: list[str]
) -> JobList:
    """`opened` has the parameters, and the inputs of a chain's later stages."""
    names, layout = operation.unconverted_inputs, shape_rule_of(operation)
    later = operation.input_names[len(names) :]
    if missing := [name for name in later if name not in opened.named]:
        raise KernelmatchError(
            f"{operation.name} has no input {missing[0]}; give it as --param {missing[0]}=FILE"
        )
    require_known_parameters(opened.settings, [*operation.defaults, *later], operation.name)
    own = coerce_settings(opened.settings, operation.defaults)
    leading = next((n for n, name in enumerate(names) if name not in calls[0].named), 0)
    jobs = []
    for call in calls:
        inputs = call.in_order(names)
        fits = layout.accepts_shapes([stored.shape for stored in inputs])
        stored = [stored_feed(*parts, fits) for parts in zip(names, layout.inputs, inputs)]  # noqa: B905
        groups = _as_sources(operation, opened.named, inputs[leading].sources)
        feeds = feeds_of(operation, [groups[name] for name in later], leading, stored)
        check_single(operation, feeds[:leading] + feeds[leading + 1 :])
        headers = header_parameters(operation, feeds, own, notes)
        parameters = {**operation.defaults, **operation.size_arguments, **headers, **own}
        jobs.append(Job(tuple(feeds), leading, parameters, user_set_names=frozenset(own)))
    if len(calls[0].positional) > 1:
        notes += roles_note(jobs[0].inputs)
    by_name = {*calls[0].named, *later}
    places = (n for n, name in enumerate(operation.input_names) if name in by_name)
    return JobList(operation, operation, tuple(jobs), tuple(n for n in places if n != leading))


def list_jobs(
    catalog: Catalog, asked: Operation, opened: OpenedInputs, notes: list[str]
) -> JobList:
    """Named inputs are the same in every job. If one input is left, each source is a job."""
    sources, named, settings = opened.sources, opened.named, opened.settings
    options = {k: v for k, v in settings.items() if k in dtype_options(asked)}
    if (chosen := with_dtype_options(asked, options)) is not asked or "dtype" in options:
        settings = {k: v for k, v in settings.items() if k not in options or k in asked.defaults}
    operation = first = asked = chosen
    if not asked.input_names and not sources:
        return JobList(asked, asked, (Job((), 0, _without_inputs(asked, settings)),))
    if not named:
        first, sources = route(catalog, asked, sources)
    if first is not asked:
        operation = compose_chain(first, asked)
        settings = {**operation.stages[1].to_chain_parameters(settings), **settings}
    elif asked.via:
        for name in sorted(set(settings) & set(catalog.operation(asked.via).defaults)):
            if name not in asked.defaults:
                raise KernelmatchError(
                    f"{name} belongs to {asked.via}, which these inputs do not pass through; "
                    f"give it when you apply {asked.via}, or give that operation's input here"
                )
    by_name = asked.input_names if len(asked.input_names) > 1 else ()
    require_known_parameters(settings, [*operation.defaults, *by_name], asked.name)
    own = coerce_settings(settings, operation.defaults)
    free = [name for name in operation.input_names if name not in named]
    leading = operation.input_names.index(free[0]) if free else 0
    jobs = []
    groups = _as_sources(operation, named, sources)
    for bound in _feed_sets(operation, sources, groups, free, leading, notes):
        feeds, *others = by_colour(operation, bound, leading)
        if others:
            notes.append(f"{feeds[leading].first_source.name}: {BY_PLANE}")
        lead = feeds[leading].first_source
        is_one_array = lead.path is None and not lead.is_colour
        check_single(first, feeds if is_one_array else feeds[:leading] + feeds[leading + 1 :])
        parameters = {
            **operation.defaults,
            **operation.size_arguments,
            **header_parameters(operation, feeds, own, notes),
            **own,
        }
        green_and_blue = tuple(map(tuple, others))
        jobs.append(Job(tuple(feeds), leading, parameters, green_and_blue, frozenset(own)))
    if len(jobs) > 1 and any(source.path is None for source in sources):
        raise KernelmatchError(
            f"{first.name} takes one array as {jobs[0].leading_input.name}, but got "
            f"{len(sources)}; "
            "call it once for each, and give parameters by name"
        )
    places = tuple(n for n, name in enumerate(operation.input_names) if name in named)
    return JobList(asked, operation, tuple(jobs), tuple(n for n in places if n != leading))


def _without_inputs(operation: Operation, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters, among them the lengths of the size, which are set by their axes' names."""
    if operation.plain_function:
        require_known_parameters(settings, operation.defaults, operation.name)
        own = coerce_settings(settings, operation.defaults)
        return {**operation.defaults, **operation.size_arguments, **own}
    axes = operation.axes or ("height", "width")
    usual = dict(zip(axes, operation.reference_size, strict=True))
    require_known_parameters(settings, [*usual, *operation.defaults], operation.name)
    size = parse_size([*(usual | coerce_settings(settings, usual)).values()])
    inputs = generate(operation, operation.inputs, size)
    return kernel_parameters(operation, inputs, coerce_settings(settings, operation.defaults))


def _as_sources(
    operation: Operation, named: Mapping[str, Sequence[Source] | float], others: Sequence[Source]
) -> dict[str, Sequence[Source]]:
    """A number stands for an image of that value, the size of the other inputs, unless the input
    has no axes."""
    layouts = dict(zip(operation.input_names, shape_rule_of(operation).inputs, strict=True))
    groups = {name: given for name, given in named.items() if isinstance(given, Sequence)}
    images = [*others, *(source for group in groups.values() for source in group)]
    for name, given in named.items():
        if isinstance(given, Sequence):
            continue
        if not layouts[name].axes:
            groups[name] = [ArraySource(f"{given:g}", given, "plane")]
        elif images:
            groups[name] = [UniformSource(given, images[0].size)]
        else:
            raise KernelmatchError(f"{name}={given:g} has no size; give an image as input too")
    return groups


def _feed_sets(
    operation: Operation,
    sources: Sequence[Source],
    named: Mapping[str, Sequence[Source]],
    free: Sequence[str],
    leading: int,
    notes: list[str],
) -> list[list[BoundInput]]:
    names = operation.input_names
    kinds = {n: each.kind for n, each in zip(names, shape_rule_of(operation).inputs, strict=True)}
    for name, group in named.items():
        if len(group) > 1 and kinds[name] != "stack":
            raise KernelmatchError(
                f"{name} names {len(group)} files; give one, such as their stack_median"
            )
    if len(free) == 1 and sources:
        groups = [sources] if kinds[free[0]] == "stack" else [[source] for source in sources]
        return [
            feeds_of(operation, [named.get(name, group) for name in names], leading)
            for group in groups
        ]
    if len(sources) != len(free) and (named or "stack" not in kinds.values()):
        wanted = f"takes {len(names)} inputs ({', '.join(names)})"
        others = " ".join(f"--param {name}=FILE" for name in names[1:])
        raise KernelmatchError(
            f"{operation.name} {wanted}{', or colour pictures' * bool(operation.via)}, but got "
            f"{len(sources) + len(named)}; give one for each, in order, or any number for "
            f"{names[0]} and the others by name ({others})"
        )
    if named:
        given = {**named, **{name: [source] for name, source in zip(free, sources, strict=True)}}
        feeds = feeds_of(operation, [given[name] for name in names], leading)
    else:
        feeds = bind(operation, sources)
    notes += roles_note(feeds)
    return [feeds]
