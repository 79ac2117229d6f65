"""A function's arguments from what the user gave, whether it stands alone or in a chain."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.adopting.arguments import Arguments, bind_examples, declared_arguments
from kernelmatch.adopting.examples import (
    as_example,
    first_frame,
    is_array,
    is_data,
    read_examples,
    stored_array,
)
from kernelmatch.adopting.finding import Function
from kernelmatch.adopting.study import FunctionStudy
from kernelmatch.base.arrays import Array
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.formats.locate import open_sources
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import with_holes
from kernelmatch.model.functions import PlainFunction
from kernelmatch.model.identity import JOIN
from kernelmatch.model.settings import typed_settings
from kernelmatch.operations.evaluate import evaluate, generate, parameters_for
from kernelmatch.operations.layout import cached_layout, small_inputs
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.workloads.inputs import size_of_inputs

_MOST_PLANES = 4


@dataclass(frozen=True)
class Given:
    inputs: Sequence[Any]
    settings: Mapping[str, Any]
    varied: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    nodata: float | None = None
    is_series: bool = False
    """Whether each file is to get a result of its own, even in a folder."""


def arguments_for(
    plain: PlainFunction, function: Function, given: Given, catalog: Catalog, notes: list[str]
) -> Arguments:
    """Only a stage needs the catalog, which must hold the stages before it."""
    settings = _own(plain, given.settings)
    declared = declared_arguments(plain.name, function, len(given.inputs))
    required = [each.name for each in declared if each.default is each.empty]
    files = {k: os.fspath(v) for k, v in settings.items() if k in required and _is_file(v)}
    settings |= zip(files, read_examples([*files.values()], given.nodata, notes), strict=True)
    varied = _own(plain, given.varied)
    free = [each for each in required if each not in settings and each not in varied]
    is_mapped = not plain.before and any(_takes_a_stack(catalog, each) for each in plain.after)
    are_files = bool(given.inputs) and all(isinstance(each, str) for each in given.inputs)
    is_surplus = len(free) == 1 and len(given.inputs) > len(declared) - len(files)
    if plain.before:
        named = {a.name: settings[a.name] for a in declared if is_array(settings.get(a.name))}
        arrays = {name: as_example(name, value) for name, value in named.items()}
        examples, resized = _handed_on(plain, given, catalog, arrays, len(free))
        settings |= resized
    elif is_mapped and given.inputs:
        examples = _with_one_frame(given, len(free))
    elif are_files and (given.is_series or is_surplus):
        examples = [*map(stored_array, _sources(given.inputs, given)[: len(free) or None])]
    else:
        examples = read_examples(given.inputs, given.nodata, notes)
    arguments = bind_examples(plain.name, function, examples, settings, varied)
    if plain.before:  # Its examples are our own samples, whose lengths the user never saw.
        arguments = replace(arguments, may_be_lengths=())
    leading = [*arguments.arrays][: len(examples) if plain.before else is_mapped]
    if misplaced := [name for name in leading if name in settings]:
        raise KernelmatchError(
            f"in {plain.chain}, the first arrays of {plain.name} come from the chain, so "
            f"{misplaced[0]} cannot be given by name; move it after them"
        )
    return arguments


def require_fit_for_its_place(plain: PlainFunction, study: FunctionStudy) -> None:
    if plain.is_stage and study.known_layout:
        raise KernelmatchError(
            f"{plain.name} cannot be a stage of {plain.chain}: a chain is verified on small inputs "
            "of many sizes, which it refuses or is too slow for; run it alone"
        )


def spent_settings(plain: PlainFunction, study: FunctionStudy) -> tuple[str, ...]:
    """Those that follow the size, and those for this stage alone, which are now its defaults."""
    own = (f"{plain.name}_{each}" for each in study.arguments.parameters if plain.is_stage)
    return *study.lengths, *own


def _own(plain: PlainFunction, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A stage's name in front tells its argument from another stage's."""
    prefix = f"{plain.name}_"
    own = {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}
    return {**settings, **(own if plain.is_stage else {})}


def _is_file(value: Any) -> bool:
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else ""
    return os.path.lexists(text.partition("[")[0]) or os.path.lexists(text)


def _takes_a_stack(catalog: Catalog, name: str) -> bool:
    if name in catalog.awaited:
        return False
    return any(each.kind == "stack" for each in cached_layout(catalog.stage(name)).inputs[:1])


def _sources(names: Sequence[str], given: Given) -> list[Source]:
    """Without the files that are given by name, which often lie among the others."""
    named = {Path(each).resolve() for each in given.settings.values() if _is_file(each)}
    sources = open_sources(names, "plane", [])
    others = [each for each in sources if not each.path or each.path.resolve() not in named]
    return with_holes(others or sources, given.nodata)


def _with_one_frame(given: Given, free: int) -> list[Any]:
    """The stack takes as many of the inputs as the other arguments leave."""
    inputs = given.inputs
    taken = max(1, len(inputs) - free + 1) if all(map(is_data, inputs)) else 1
    stack = inputs[0] if isinstance(inputs[0], list | tuple) and inputs[0] else inputs[:taken]
    names = [os.fspath(each) for each in stack if isinstance(each, str | os.PathLike)]
    first = _sources(names, given)[0] if names else stack[0]
    return [first_frame(first, given.nodata), *read_examples(inputs[taken:], given.nodata, [])]


def _handed_on(
    plain: PlainFunction, given: Given, catalog: Catalog, named: Mapping[str, Array], free: int
) -> tuple[list[Array], dict[str, Array]]:
    """What the stages before it make of small inputs, and its named arrays at a size to match."""
    before = catalog.stage(JOIN.join(plain.before))
    layout, inputs, resized = cached_layout(before), small_inputs(before), {}
    if named:
        if not given.inputs:
            name = next(iter(named))
            raise KernelmatchError(f"{name} is an input, so give the first one too, with --input")
        data = [*filter(is_data, given.inputs)]
        size, axes = size_of_inputs(catalog, before, data, given.settings), layout.output.axes
        if "?" in axes:  # Only that size shows what they must fit.
            inputs = generate(before, before.inputs, size)
        real = dict(zip(layout.output.labels, size, strict=False))
        small = dict(zip(layout.output.labels, layout.size_of(inputs.arrays), strict=False))
        for name, array in named.items():
            # An image lies along the last axes that follow the size, as in broadcasting.
            labels = [each for each in axes if isinstance(each, str) and each in real]
            for axis in reversed(range(array.ndim)):
                if fitting := [each for each in labels if real[each] == array.shape[axis]]:
                    labels.remove(label := fitting[-1])
                    array = np.take(array, np.arange(small[label]), axis, mode="wrap")
            resized[name] = array
    parameters = parameters_for(before, inputs, typed_settings(given.settings, before.defaults))
    form, made = evaluate(before, inputs.arrays, parameters)
    results = [*form.pack(made)]
    has_planes = len(results) == 1 and layout.output.kind == "stack"
    if has_planes and 1 < free <= len(results[0]) <= _MOST_PLANES:
        results = [*results[0][:free]]  # As hue and saturation come from hsv.
    return results, resized
