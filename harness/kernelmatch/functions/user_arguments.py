"""A function's arguments from what the user gave, whether it stands alone or in a chain."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from inspect import Parameter
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.parameter_values import coerce_settings
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.formats.locate import open_sources
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import with_holes
from kernelmatch.functions.arguments import BoundArguments, bind_examples, declared_arguments
from kernelmatch.functions.examples import as_example, first_frame, is_array, is_data
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.verification.evaluate import evaluate, generate, kernel_parameters
from kernelmatch.verification.shape_inference import shape_rule_of, small_inputs
from kernelmatch.workloads.input_sources import NUMBER
from kernelmatch.workloads.raw_inputs import RawCallInputs, RawInput, is_path, open_raw_calls
from kernelmatch.workloads.user_inputs import size_of_inputs

_MOST_PLANES = 4


@dataclass(frozen=True)
class UserArguments:
    inputs: Sequence[Any]
    settings: Mapping[str, Any]
    varied: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    nodata: float | None = None
    per_file: bool = False
    """Whether each file is to get a result of its own, even in a folder."""
    is_exact: bool = False
    """Whether the settings are Python values that the function must get as they are."""

    def is_input(self, value: Any) -> bool:
        """Among the positional arguments. A list of numbers stays one, unless nothing else is."""
        if self.is_exact and _is_list_of_numbers(value):
            others = (*self.inputs, *filter(is_array, self.settings.values()))
            return all(map(_is_list_of_numbers, filter(is_data, others)))
        return is_data(value)


def _is_list_of_numbers(value: Any) -> bool:
    if not isinstance(value, list):
        return False
    return not any(_is_file(item) or getattr(item, "ndim", 0) for item in value)


def open_function_calls(
    plain: PlainFunction,
    function: Function,
    given: UserArguments,
    catalog: Catalog,
    notes: list[str],
) -> list[RawCallInputs]:
    """The user's inputs as calls of the function; none if a chain gives it its first arrays."""
    if plain.earlier_stages or _is_mapped(plain, catalog):
        return []
    settings, inputs = _own(plain, given.settings), given.inputs
    declared = declared_arguments(plain.name, function, len(inputs), _keywords(plain, given))
    unnamed = [a for a in declared if a.name not in {**settings, **given.varied}]
    needed = sum(argument.default is argument.empty for argument in unnamed)
    are_files = bool(inputs) and all(map(is_path, inputs))
    per_file = are_files and needed <= 1 and (given.per_file or len(inputs) > len(unnamed))
    if are_files and given.per_file and not per_file:
        inputs = _one_file_each(plain.name, inputs, needed, len(unnamed))
    named = _named_arrays(declared, settings, given.is_exact)
    return open_raw_calls([*filter(given.is_input, inputs)], named, per_file, given.nodata, notes)


def bind_first_call(
    plain: PlainFunction,
    function: Function,
    given: UserArguments,
    catalog: Catalog,
    calls: Sequence[RawCallInputs],
) -> BoundArguments:
    """For the first of `calls_for`. A stage's catalog must hold the stages before it."""
    call = calls[0] if calls else None
    settings, varied = _own(plain, given.settings), _own(plain, given.varied)
    keywords = _keywords(plain, given)
    declared = declared_arguments(plain.name, function, len(given.inputs), keywords)
    named = _named_arrays(declared, settings, given.is_exact)
    stored = (call or open_raw_calls((), named, False, given.nodata, [])[0]).named
    settings |= {name: _example(array) for name, array in stored.items()}
    required = [a.name for a in declared if a.default is a.empty]
    free = sum(name not in settings and name not in varied for name in required)
    if call:
        examples = _with_arrays(given.inputs, call, given)
    elif plain.earlier_stages:
        arrays = {name: settings[name] for name in stored}
        examples, resized = _handed_on(plain, given, catalog, arrays, free)
        settings |= resized
    else:
        examples = _with_one_frame(given, free) if given.inputs else []
    arguments = bind_examples(
        plain.name, function, examples, settings, varied, given.is_exact, keywords
    )
    if plain.earlier_stages:  # Its examples are our own samples, whose lengths the user never saw.
        arguments = replace(arguments, length_candidates=(), are_from_earlier_stages=True)
    from_chain = [] if call else [*arguments.arrays][: len(examples) if plain.earlier_stages else 1]
    if misplaced := [name for name in from_chain if name in settings]:
        raise KernelmatchError(
            f"in {plain.chain_name}, the first arrays of {plain.name} come from the chain, so "
            f"{misplaced[0]} cannot be given by name; move it after them"
        )
    return arguments


def _keywords(plain: PlainFunction, given: UserArguments) -> list[str]:
    """For its `**kwargs`. In a chain, a setting is its own only with its name in front."""
    prefix = f"{plain.name}_" if plain.is_stage else ""
    names = (*given.settings, *given.varied)
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _named_arrays(
    declared: Sequence[Parameter], settings: Mapping[str, Any], is_exact: bool
) -> dict[str, Any]:
    """The settings that are arrays, or files for arguments that have no default."""

    def is_input(argument: Parameter, value: Any) -> bool:
        if is_exact and _is_list_of_numbers(value):
            return False
        return is_array(value) or (argument.default is argument.empty and _is_file(value))

    given = (argument for argument in declared if argument.name in settings)
    return {a.name: settings[a.name] for a in given if is_input(a, settings[a.name])}


def _one_file_each(name: str, inputs: Sequence[Any], least: int, most: int) -> list[str]:
    """Nothing is stacked when results go to a folder, so a folder or pattern gives its files."""
    sources = open_sources([*map(os.fspath, inputs)], "plane", [])
    if len(sources) > max(most, len(inputs)):
        raise KernelmatchError(
            f"{name} takes {least} arrays, but these are {len(sources)} files; give one for each, "
            "or all but one by name (--param NAME=FILE), or one file as --out to stack each folder"
        )
    return [f"{s.path}[{s.selector}]" if s.selector else str(s.path) for s in sources]


def _with_arrays(inputs: Sequence[Any], call: RawCallInputs, given: UserArguments) -> list[Any]:
    """The positional arguments, with the call's arrays where the user gave data."""
    arrays = [*map(_example, call.positional)]
    if all(map(given.is_input, inputs)):
        return arrays
    return [arrays.pop(0) if given.is_input(value) else value for value in inputs]


def _example(stored: RawInput) -> Array:
    example: Array = as_example(stored.sources[0].name, stored.example())
    return example


def require_usable_as_stage(
    plain: PlainFunction, study: FunctionInfo, catalog: Catalog, may_keep_its_size: bool = False
) -> None:
    """A stage that takes only one size must be sure to get that size.

    A chain that `may_keep_its_size` is never resized, so its first stage's arrays are sure.
    """
    if not (plain.is_stage and study.known_layout):
        return
    if plain.earlier_stages:
        layout = shape_rule_of(
            before := catalog.stage_operation(STAGE_SEPARATOR.join(plain.earlier_stages))
        )
        is_fixed = all(isinstance(axis, int) for result in layout.results for axis in result.axes)
        is_sure = is_fixed or bool(before.known_shape_rule)
    else:
        is_sure = may_keep_its_size and not _is_mapped(plain, catalog)
    if not is_sure:
        raise KernelmatchError(
            f"{plain.name} cannot be a stage of {plain.chain_name}: a chain is verified "
            "on small inputs "
            "of many sizes, which it refuses or is too slow for; run it alone"
        )


def consumed_settings(plain: PlainFunction, study: FunctionInfo) -> tuple[str, ...]:
    """Those that follow the size, and those for this stage alone, which are now its defaults."""
    own = (f"{plain.name}_{each}" for each in study.arguments.parameters if plain.is_stage)
    return *study.length_names, *own


def _own(plain: PlainFunction, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A stage's name in front tells its argument from another stage's."""
    prefix = f"{plain.name}_"
    own = {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}
    return {**settings, **(own if plain.is_stage else {})}


def _is_file(value: Any) -> bool:
    """A number stays a number, even if a file or a folder happens to have that name."""
    if not is_path(value) or NUMBER.fullmatch(text := os.fspath(value)):
        return False
    return os.path.lexists(text.partition("[")[0]) or os.path.lexists(text)


def _is_mapped(plain: PlainFunction, catalog: Catalog) -> bool:
    """Whether it is a chain's first stage, and gets each frame of a later stage's stack."""
    return not plain.earlier_stages and any(
        _takes_a_stack(catalog, name) for name in plain.later_stages
    )


def _takes_a_stack(catalog: Catalog, name: str) -> bool:
    if name in catalog.pending_functions:
        return False
    return any(
        each.kind == "stack" for each in shape_rule_of(catalog.stage_operation(name)).inputs[:1]
    )


def _sources(names: Sequence[str], given: UserArguments) -> list[Source]:
    """Without the files that are given by name, which often lie among the others."""
    named = {Path(each).resolve() for each in given.settings.values() if _is_file(each)}
    sources = open_sources(names, "plane", [])
    others = [each for each in sources if not each.path or each.path.resolve() not in named]
    return with_holes(others or sources, given.nodata)


def _with_one_frame(given: UserArguments, free: int) -> list[Any]:
    """The stack takes as many of the inputs as the other arguments leave."""
    inputs = given.inputs
    taken = max(1, len(inputs) - free + 1) if all(map(given.is_input, inputs)) else 1
    stack = inputs[0] if isinstance(inputs[0], list | tuple) and inputs[0] else inputs[:taken]
    names = [os.fspath(each) for each in stack if isinstance(each, str | os.PathLike)]
    first = _sources(names, given)[0] if names else stack[0]
    (others,) = open_raw_calls(
        [*filter(given.is_input, inputs[taken:])], {}, False, given.nodata, []
    )
    return [first_frame(first, given.nodata), *_with_arrays(inputs[taken:], others, given)]


def _handed_on(
    plain: PlainFunction,
    given: UserArguments,
    catalog: Catalog,
    named: Mapping[str, Array],
    free: int,
) -> tuple[list[Array], dict[str, Array]]:
    """What the stages before it make of small inputs, and its named arrays at a size to match."""
    before = catalog.stage_operation(STAGE_SEPARATOR.join(plain.earlier_stages))
    layout, inputs, resized = shape_rule_of(before), small_inputs(before), {}
    if named:
        if not given.inputs:
            name = next(iter(named))
            raise KernelmatchError(f"{name} is an input, so give the first one too, with --input")
        data = [*filter(is_data, given.inputs)]
        size, axes = size_of_inputs(catalog, before, data, given.settings), layout.output.axes
        if "?" in axes:  # Only that size shows what they must fit.
            inputs = generate(before, before.inputs, size)
        real = dict(zip(layout.output.size_labels, size, strict=False))
        small = dict(zip(layout.output.size_labels, layout.size_of(inputs.arrays), strict=False))
        for name, array in named.items():
            # An image lies along the last axes that follow the size, as in broadcasting.
            labels = [each for each in axes if isinstance(each, str) and each in real]
            for axis in reversed(range(array.ndim)):
                if fitting := [each for each in labels if real[each] == array.shape[axis]]:
                    labels.remove(label := fitting[-1])
                    array = np.take(array, np.arange(small[label]), axis, mode="wrap")
            resized[name] = array
    parameters = kernel_parameters(before, inputs, coerce_settings(given.settings, before.defaults))
    form, made = evaluate(before, inputs.arrays, parameters)
    results = [*form.pack_scalars(made)]
    has_planes = len(results) == 1 and layout.output.kind == "stack"
    if has_planes and 1 < free <= len(results[0]) <= _MOST_PLANES:
        results = [*results[0][:free]]  # As hue and saturation come from hsv.
    return results, resized
