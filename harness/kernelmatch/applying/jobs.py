"""From sources to jobs, using headers alone, so that bad input is refused before any work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from kernelmatch.base.errors import KernelmatchError
from kernelmatch.formats.ndarrays import ArraySource, UniformSource
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import with_holes
from kernelmatch.model.definitions import Operation
from kernelmatch.model.layout import ArrayLayout
from kernelmatch.model.settings import require_known, typed_settings
from kernelmatch.model.sizes import read_size
from kernelmatch.operations.evaluate import generate, parameters_for
from kernelmatch.operations.layout import cached_layout, dtype_options, specialised
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.workloads.binding import Feed, bind, feeds_of
from kernelmatch.workloads.colours import by_colour
from kernelmatch.workloads.inputs import roles_note, route
from kernelmatch.workloads.metadata import file_parameter_names, header_parameters


@dataclass(frozen=True)
class Job:
    """One set of inputs. The leading one may be a video or a cube, and give many results."""

    feeds: tuple[Feed, ...]
    leading: int
    parameters: tuple[Mapping[str, Any], ...]
    """For each of the plan's operations; derived ones come later."""
    green_and_blue: tuple[tuple[Feed, ...], ...] = ()
    """For colour frames that go plane by plane, where `feeds` are the red ones."""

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
        return [Job(feeds, self.leading, self.parameters) for feeds in sets]

    @property
    def lead(self) -> Feed:
        return self.feeds[self.leading] if self.feeds else self.stand_in


@dataclass(frozen=True)
class Worklist:
    operations: tuple[Operation, ...]
    """The one asked for, after its `via` if the inputs need that."""
    jobs: tuple[Job, ...]

    @property
    def calls(self) -> int:
        return sum(job.lead.calls for job in self.jobs)

    @property
    def nbytes(self) -> int:
        return sum(job.lead.calls * feed.nbytes for job in self.jobs for feed in job.feeds)

    @property
    def sources(self) -> list[Source]:
        every = (source for job in self.jobs for feed in job.feeds for source in feed.sources)
        return list(dict.fromkeys(every))

    def settled(self) -> list[str]:
        """The parameters that headers may set, as they will be used."""
        lines = []
        for index, operation in enumerate(self.operations):
            for name in file_parameter_names(operation):
                own = (job.parameters[index] for job in self.jobs)
                used = sorted({each[name] for each in own if isinstance(each.get(name), Real)})
                if used:
                    most = f" to {float(used[-1]):.7g}" * (len(used) > 1)
                    lines.append(f"{name}={float(used[0]):.7g}{most}")
        return lines


def list_jobs(
    catalog: Catalog,
    operation: Operation,
    sources: Sequence[Source],
    named: Mapping[str, Sequence[Source] | float],
    settings: Mapping[str, Any],
    notes: list[str],
    nodata: float | None = None,
) -> Worklist:
    """`named` inputs are the same in every job. If one input is left, each source is a job."""
    options = {k: v for k, v in settings.items() if k in dtype_options(operation)}
    if (chosen := specialised(operation, options)) is not operation or "dtype" in options:
        settings = {
            k: v for k, v in settings.items() if k not in options or k in operation.defaults
        }
    operation = chosen
    if not operation.input_names and not sources:
        return Worklist((operation,), (Job((), 0, (_without_inputs(operation, settings),)),))
    first, sources = operation, with_holes(sources, nodata)
    named = {
        name: with_holes(given, nodata) if isinstance(given, Sequence) else given
        for name, given in named.items()
    }
    if not named:
        first, sources = route(catalog, operation, sources)
    operations = (operation,) if first is operation else (first, operation)
    known = [name for each in operations for name in each.defaults]
    if len(operation.input_names) > 1:
        known += operation.input_names
    if first is operation and operation.via:
        for name in sorted(set(settings) & set(catalog.operation(operation.via).defaults)):
            if name not in known:
                raise KernelmatchError(
                    f"{name} belongs to {operation.via}, which these inputs do not pass through; "
                    f"give it when you apply {operation.via}, or give that operation's input here"
                )
    require_known(settings, known, operation.name)
    typed = [typed_settings(settings, each.defaults) for each in operations]
    free = [name for name in first.input_names if name not in named]
    leading = first.input_names.index(free[0]) if free else 0
    jobs = []
    for bound in _feed_sets(first, sources, _as_sources(named, sources), free, leading, notes):
        feeds, *others = by_colour(first, bound, leading)
        if others:
            notes.append(f"{feeds[leading].first.name}: in colour, so taken plane by plane")
        for feed in feeds:
            if feed.is_series and feed is not feeds[leading]:
                raise KernelmatchError(
                    f"{feed.first.name} holds {feed.first.describe()}, but input {feed.name} of "
                    f"{first.name} is one image; give one frame"
                )
        parameters = []
        for each, own in zip(operations, typed, strict=True):
            seen = feeds if each is first else feeds[:1] * len(each.input_names)
            parameters.append({**each.defaults, **header_parameters(each, seen, own, notes), **own})
        jobs.append(Job(tuple(feeds), leading, tuple(parameters), tuple(map(tuple, others))))
    return Worklist(operations, tuple(jobs))


def _without_inputs(operation: Operation, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters, among them the lengths of the size, which are set by their axes' names."""
    axes = operation.axes or ("height", "width")
    usual = dict(zip(axes, operation.reference_size, strict=True))
    require_known(settings, [*usual, *operation.defaults], operation.name)
    size = read_size([*(usual | typed_settings(settings, usual)).values()])
    inputs = generate(operation, operation.inputs, size)
    return parameters_for(operation, inputs, typed_settings(settings, operation.defaults))


def _as_sources(
    named: Mapping[str, Sequence[Source] | float], others: Sequence[Source]
) -> dict[str, Sequence[Source]]:
    """A number stands for an image of that value, the size of the other inputs."""
    groups = {name: given for name, given in named.items() if isinstance(given, Sequence)}
    images = [*others, *(source for group in groups.values() for source in group)]
    for name, given in named.items():
        if not isinstance(given, Sequence):
            if not images:
                raise KernelmatchError(f"{name}={given:g} has no size; give an image as input too")
            groups[name] = [UniformSource(given, images[0].size)]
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
