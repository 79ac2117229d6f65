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
from kernelmatch.core.parameter_values import require_known, typed_settings
from kernelmatch.core.shape_rule import ArrayLayout
from kernelmatch.core.sizes import Size, read_size
from kernelmatch.formats.ndarrays import ArraySource, UniformSource
from kernelmatch.formats.source import Source
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.plugins.chains.operation import compose
from kernelmatch.verification.evaluate import generate, parameters_for
from kernelmatch.verification.shape_inference import cached_layout, dtype_options, specialised
from kernelmatch.workloads.binding import Feed, bind, check_single, feeds_of
from kernelmatch.workloads.colours import by_colour
from kernelmatch.workloads.metadata import file_parameter_names, header_parameters
from kernelmatch.workloads.opening import Opened, open_inputs, roles_note, route
from kernelmatch.workloads.stored import StoredCall, is_path, open_calls, stored_feed

BY_PLANE = "in colour, so taken plane by plane"


@dataclass(frozen=True)
class Job:
    """One set of inputs. The leading one may be a video or a cube, and give many results."""

    feeds: tuple[Feed, ...]
    leading: int
    parameters: Mapping[str, Any]
    """Derived ones come later."""
    green_and_blue: tuple[tuple[Feed, ...], ...] = ()
    """For colour frames that go plane by plane, where `feeds` are the red ones."""
    given: frozenset[str] = frozenset()
    """The names of the parameters that the user set, which no header may change."""

    @cached_property
    def stand_in(self) -> Feed:
        """Where there is no input, something that has no header and gives one call."""
        return Feed(
            "", ArrayLayout(np.dtype(int), (), (), 1, 1), (ArraySource("result", 0, "array"),)
        )

    @property
    def colours(self) -> list[Job]:
        """A job for each plane."""
        sets = (self.feeds, *self.green_and_blue)
        return [replace(self, feeds=feeds, green_and_blue=()) for feeds in sets]

    @property
    def lead(self) -> Feed:
        return self.feeds[self.leading] if self.feeds else self.stand_in


@dataclass(frozen=True)
class Worklist:
    asked: Operation
    operation: Operation
    """The same, or if the inputs need its `via`, the chain of the two."""
    jobs: tuple[Job, ...]
    named: tuple[int, ...] = ()
    """The places of the inputs that were given by name."""
    most_frames: int | None = None
    """To take from each job."""

    def first(self, calls: int) -> Worklist:
        """Cut short, to about so many calls."""
        totals = accumulate(job.lead.calls for job in self.jobs)
        jobs = self.jobs[: 1 + sum(total < calls for total in totals)]
        return replace(self, jobs=jobs, most_frames=calls)

    @property
    def calls(self) -> int:
        return sum(min(job.lead.calls, self.most_frames or job.lead.calls) for job in self.jobs)

    @property
    def nbytes(self) -> int:
        return sum(job.lead.calls * feed.nbytes for job in self.jobs for feed in job.feeds)

    @property
    def sources(self) -> list[Source]:
        every = (source for job in self.jobs for feed in job.feeds for source in feed.sources)
        return list(dict.fromkeys(every))

    def size_of(self, job: Job) -> Size:
        layout = cached_layout(self.operation)
        if not (axes := self.operation.axes):
            return (
                layout.size_of(job.feeds) if self.operation.stored_inputs else job.lead.first.size
            )
        told = layout.lengths_in([feed.shape for feed in job.feeds])
        named = zip(layout.output.labels, axes, strict=True)
        return tuple(told.get(label) or job.parameters.get(name, 1) for label, name in named)

    def settled(self) -> list[str]:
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
    calls: Sequence[StoredCall] = (),
) -> Worklist:
    """The jobs for what the user gave. `calls` hold the `stored_inputs`, if those are open."""
    if not (names := operation.stored_inputs):
        opened = open_inputs(catalog, operation, given, settings, notes, nodata)
        return list_jobs(catalog, operation, opened, notes)
    named = {name: settings[name] for name in names if name in settings}
    if not calls:
        is_surplus = len(names) - len(named) == 1 < len(given) and all(map(is_path, given))
        calls = open_calls(given, named, is_surplus, nodata, notes)
    others = {name: value for name, value in settings.items() if name not in named}
    opened = open_inputs(catalog, operation, (), others, notes, nodata)
    return _list_stored_jobs(operation, calls, opened, notes)


def _list_stored_jobs(
    operation: Operation, calls: Sequence[StoredCall], opened: Opened, notes: list[str]
) -> Worklist:
    """`opened` has the parameters, and the inputs of a chain's later stages."""
    names, layout = operation.stored_inputs, cached_layout(operation)
    later = operation.input_names[len(names) :]
    if missing := [name for name in later if name not in opened.named]:
        raise KernelmatchError(
            f"{operation.name} has no input {missing[0]}; give it as --param {missing[0]}=FILE"
        )
    require_known(opened.settings, [*operation.defaults, *later], operation.name)
    own = typed_settings(opened.settings, operation.defaults)
    leading = next((n for n, name in enumerate(names) if name not in calls[0].named), 0)
    jobs = []
    for call in calls:
        inputs = call.in_order(names)
        fits = layout.fits([stored.shape for stored in inputs])
        stored = [stored_feed(*parts, fits) for parts in zip(names, layout.inputs, inputs)]  # noqa: B905
        groups = _as_sources(operation, opened.named, inputs[leading].sources)
        feeds = feeds_of(operation, [groups[name] for name in later], leading, stored)
        check_single(operation, feeds[:leading] + feeds[leading + 1 :])
        headers = header_parameters(operation, feeds, own, notes)
        parameters = {**operation.defaults, **operation.lengths, **headers, **own}
        jobs.append(Job(tuple(feeds), leading, parameters, given=frozenset(own)))
    if len(calls[0].positional) > 1:
        notes += roles_note(jobs[0].feeds)
    by_name = {*calls[0].named, *later}
    places = (n for n, name in enumerate(operation.input_names) if name in by_name)
    return Worklist(operation, operation, tuple(jobs), tuple(n for n in places if n != leading))


def list_jobs(catalog: Catalog, asked: Operation, opened: Opened, notes: list[str]) -> Worklist:
    """Named inputs are the same in every job. If one input is left, each source is a job."""
    sources, named, settings = opened.sources, opened.named, opened.settings
    options = {k: v for k, v in settings.items() if k in dtype_options(asked)}
    if (chosen := specialised(asked, options)) is not asked or "dtype" in options:
        settings = {k: v for k, v in settings.items() if k not in options or k in asked.defaults}
    operation = first = asked = chosen
    if not asked.input_names and not sources:
        return Worklist(asked, asked, (Job((), 0, _without_inputs(asked, settings)),))
    if not named:
        first, sources = route(catalog, asked, sources)
    if first is not asked:
        operation = compose(first, asked)
        settings = {**operation.links[1].shared(settings), **settings}
    elif asked.via:
        for name in sorted(set(settings) & set(catalog.operation(asked.via).defaults)):
            if name not in asked.defaults:
                raise KernelmatchError(
                    f"{name} belongs to {asked.via}, which these inputs do not pass through; "
                    f"give it when you apply {asked.via}, or give that operation's input here"
                )
    by_name = asked.input_names if len(asked.input_names) > 1 else ()
    require_known(settings, [*operation.defaults, *by_name], asked.name)
    own = typed_settings(settings, operation.defaults)
    free = [name for name in operation.input_names if name not in named]
    leading = operation.input_names.index(free[0]) if free else 0
    jobs = []
    groups = _as_sources(operation, named, sources)
    for bound in _feed_sets(operation, sources, groups, free, leading, notes):
        feeds, *others = by_colour(operation, bound, leading)
        if others:
            notes.append(f"{feeds[leading].first.name}: {BY_PLANE}")
        lead = feeds[leading].first
        is_one_array = lead.path is None and not lead.colour
        check_single(first, feeds if is_one_array else feeds[:leading] + feeds[leading + 1 :])
        parameters = {
            **operation.defaults,
            **operation.lengths,
            **header_parameters(operation, feeds, own, notes),
            **own,
        }
        green_and_blue = tuple(map(tuple, others))
        jobs.append(Job(tuple(feeds), leading, parameters, green_and_blue, frozenset(own)))
    if len(jobs) > 1 and any(source.path is None for source in sources):
        raise KernelmatchError(
            f"{first.name} takes one array as {jobs[0].lead.name}, but got {len(sources)}; "
            "call it once for each, and give parameters by name"
        )
    places = tuple(n for n, name in enumerate(operation.input_names) if name in named)
    return Worklist(asked, operation, tuple(jobs), tuple(n for n in places if n != leading))


def _without_inputs(operation: Operation, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters, among them the lengths of the size, which are set by their axes' names."""
    if operation.function:
        require_known(settings, operation.defaults, operation.name)
        own = typed_settings(settings, operation.defaults)
        return {**operation.defaults, **operation.lengths, **own}
    axes = operation.axes or ("height", "width")
    usual = dict(zip(axes, operation.reference_size, strict=True))
    require_known(settings, [*usual, *operation.defaults], operation.name)
    size = read_size([*(usual | typed_settings(settings, usual)).values()])
    inputs = generate(operation, operation.inputs, size)
    return parameters_for(operation, inputs, typed_settings(settings, operation.defaults))


def _as_sources(
    operation: Operation, named: Mapping[str, Sequence[Source] | float], others: Sequence[Source]
) -> dict[str, Sequence[Source]]:
    """A number stands for an image of that value, the size of the other inputs, unless the input
    has no axes."""
    layouts = dict(zip(operation.input_names, cached_layout(operation).inputs, strict=True))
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
) -> list[list[Feed]]:
    names = operation.input_names
    kinds = {n: each.kind for n, each in zip(names, cached_layout(operation).inputs, strict=True)}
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
