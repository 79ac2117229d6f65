"""Open a user's inputs as calls of a plain function, and bind the first call as its examples."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from inspect import Parameter
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.formats.locate import open_sources
from kernelmatch.functions.arguments import BoundArguments, bind_examples, declared_arguments
from kernelmatch.functions.chain_stage import (
    examples_from_earlier_stages,
    examples_with_one_frame,
    runs_per_frame,
)
from kernelmatch.functions.examples import is_array
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.functions.user_arguments import (
    UserArguments,
    is_list_of_numbers,
    names_a_file,
    read_example,
)
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.workloads.raw_inputs import RawCallInputs, is_path, open_raw_calls


def open_function_calls(
    plain: PlainFunction,
    function: Function,
    user: UserArguments,
    catalog: Catalog,
    notes: list[str],
) -> list[RawCallInputs]:
    """Return the inputs of each call, or nothing if a chain supplies the first arrays."""
    if plain.earlier_stages or runs_per_frame(plain, catalog):
        return []
    settings, inputs = _own_settings(plain, user.settings), user.inputs
    declared = declared_arguments(plain.name, function, len(inputs), _extra_keywords(plain, user))
    unset = [arg for arg in declared if arg.name not in settings and arg.name not in user.varied]
    required_count = sum(arg.default is arg.empty for arg in unset)
    are_files = bool(inputs) and all(map(is_path, inputs))
    per_file = are_files and required_count <= 1 and (user.per_file or len(inputs) > len(unset))
    if are_files and user.per_file and not per_file:
        inputs = _one_file_per_argument(plain.name, inputs, required_count, len(unset))
    named_inputs = _named_inputs(declared, settings, user.keep_types)
    positional = [value for value in inputs if user.is_input(value)]
    return open_raw_calls(positional, named_inputs, per_file, user.nodata, notes)


def bind_first_call(
    plain: PlainFunction,
    function: Function,
    user: UserArguments,
    catalog: Catalog,
    calls: Sequence[RawCallInputs],
) -> BoundArguments:
    """Read and bind the arguments of the first of `calls`, which `open_function_calls` returned.

    For a stage of a chain, the catalog must hold the stages before it.
    """
    settings, varied = _own_settings(plain, user.settings), _own_settings(plain, user.varied)
    keywords = _extra_keywords(plain, user)
    declared = declared_arguments(plain.name, function, len(user.inputs), keywords)
    if calls:
        call = calls[0]
    else:
        named_inputs = _named_inputs(declared, settings, user.keep_types)
        call = open_raw_calls((), named_inputs, False, user.nodata, [])[0]
    named_arrays = {name: read_example(raw_input) for name, raw_input in call.named.items()}
    required = [arg.name for arg in declared if arg.default is arg.empty]
    unset_count = sum(name not in {*settings, *named_arrays, *varied} for name in required)

    if calls:
        examples, piped_count = user.with_inputs_read(user.inputs, call), 0
    elif plain.earlier_stages:
        examples, named_arrays = examples_from_earlier_stages(
            plain, user, catalog, named_arrays, unset_count
        )
        piped_count = len(examples)
    else:
        examples = examples_with_one_frame(user, unset_count) if user.inputs else []
        piped_count = 1
    settings |= named_arrays
    arguments = bind_examples(
        plain.name, function, examples, settings, varied, user.keep_types, keywords
    )
    for name in list(arguments.arrays)[:piped_count]:
        if name in settings:
            raise KernelmatchError(
                f"in {plain.chain_name}, the first arrays of {plain.name} come from the chain, so "
                f"{name} cannot be given by name; move it after them"
            )
    if plain.earlier_stages:
        # The user never saw these arrays, so an integer can equal their lengths only by chance.
        return replace(arguments, length_candidates=(), are_from_earlier_stages=True)
    return arguments


def consumed_settings(plain: PlainFunction, info: FunctionInfo) -> tuple[str, ...]:
    """Return the names of the settings that wrapping has used up, and that must not be passed on.

    These are the length arguments, and the settings for this stage alone, now its defaults.
    """
    if not plain.is_stage:
        return info.length_names
    return *info.length_names, *(f"{plain.name}_{name}" for name in info.arguments.parameters)


def _own_settings(plain: PlainFunction, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings as this function sees them: in a chain, STAGE_NAME overrides NAME."""
    if not plain.is_stage:
        return dict(settings)
    prefix = f"{plain.name}_"
    prefixed = {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}
    return {**settings, **prefixed}


def _extra_keywords(plain: PlainFunction, user: UserArguments) -> list[str]:
    """Return the names that may go to `**kwargs`. In a chain, only prefixed settings do."""
    prefix = f"{plain.name}_" if plain.is_stage else ""
    names = (*user.settings, *user.varied)
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _named_inputs(
    declared: Sequence[Parameter], settings: Mapping[str, Any], keep_types: bool
) -> dict[str, Any]:
    """Return the settings that are arrays, or that are files for arguments with no default."""
    inputs = {}
    for arg in declared:
        if arg.name not in settings:
            continue
        value = settings[arg.name]
        if keep_types and is_list_of_numbers(value):
            continue
        if is_array(value) or (arg.default is arg.empty and names_a_file(value)):
            inputs[arg.name] = value
    return inputs


def _one_file_per_argument(
    name: str, inputs: Sequence[Any], min_arrays: int, max_arrays: int
) -> list[str]:
    """Expand folders and patterns into files, since nothing is stacked for an output folder."""
    sources = open_sources([os.fspath(path) for path in inputs], "plane", [])
    if len(sources) > max(max_arrays, len(inputs)):
        raise KernelmatchError(
            f"{name} takes {min_arrays} arrays, but these are {len(sources)} files; give one for "
            "each, or all but one by name (--param NAME=FILE), or one file as --out to stack each "
            "folder"
        )
    return [f"{s.path}[{s.selector}]" if s.selector else str(s.path) for s in sources]
