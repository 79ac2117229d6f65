"""Make the examples for a plain function that is a stage of a chain, and check that it can be."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.parameter_values import coerce_settings
from kernelmatch.core.plain_functions import PlainFunction, without_text_arguments
from kernelmatch.core.shape_rule import ArrayShapeRule
from kernelmatch.core.sizes import Size
from kernelmatch.formats.locate import open_sources
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import with_holes
from kernelmatch.functions.examples import first_frame, is_data
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.user_arguments import UserArguments, names_a_file
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.verification.evaluate import evaluate, generate, kernel_parameters
from kernelmatch.verification.shape_inference import shape_rule_of, small_inputs
from kernelmatch.workloads.raw_inputs import open_raw_calls
from kernelmatch.workloads.user_inputs import size_of_inputs

_MAX_PLANES = 4


def runs_per_frame(plain: PlainFunction, catalog: Catalog) -> bool:
    """Return whether the function is a first stage that gets each frame of a later one's stack."""
    if plain.earlier_stages:
        return False
    for name in plain.later_stages:
        if name not in catalog.pending_functions:
            inputs = shape_rule_of(catalog.stage_operation(name)).inputs
            if inputs and inputs[0].kind == "stack":
                return True
    return False


def require_usable_as_stage(
    plain: PlainFunction, info: FunctionInfo, catalog: Catalog, is_never_resized: bool = False
) -> None:
    """Raise if the function is a stage that takes only one size, and may be given another.

    `is_never_resized` says that the chain runs only on the user's own inputs, as in `apply`.
    """
    if info.has_probes or not plain.is_stage:
        return
    if plain.earlier_stages:
        earlier = _earlier_stages(plain, catalog)
        axes = [axis for result in shape_rule_of(earlier).results for axis in result.axes]
        gets_one_size = all(isinstance(n, int) for n in axes) or bool(earlier.known_shape_rule)
    else:
        gets_one_size = is_never_resized and not runs_per_frame(plain, catalog)
    if not gets_one_size:
        raise KernelmatchError(
            f"{plain.name} cannot be a stage of {plain.chain_name}: a chain is verified on small "
            "inputs of many sizes, which it refuses or is too slow for; run it alone"
        )


def examples_with_one_frame(user: UserArguments, unset_count: int) -> list[Any]:
    """Return the examples for a first stage that runs per frame: one frame, and then the rest.

    The stack is made of the leading inputs that the function's other `unset_count - 1` arguments
    do not need.
    """
    inputs = user.inputs
    stack_count = max(1, len(inputs) - unset_count + 1) if all(map(user.is_input, inputs)) else 1
    is_list_of_frames = isinstance(inputs[0], list | tuple) and inputs[0]
    stack = inputs[0] if is_list_of_frames else inputs[:stack_count]
    paths = [os.fspath(item) for item in stack if isinstance(item, str | os.PathLike)]
    first = _first_source(paths, user) if paths else stack[0]
    rest = inputs[stack_count:]
    (call,) = open_raw_calls(list(filter(user.is_input, rest)), {}, False, user.nodata, [])
    return [first_frame(first, user.nodata), *user.with_inputs_read(rest, call)]


def examples_from_earlier_stages(
    plain: PlainFunction,
    user: UserArguments,
    catalog: Catalog,
    named_arrays: Mapping[str, Array],
    unset_count: int,
) -> tuple[list[Any], dict[str, Array]]:
    """Return the earlier stages' results on small inputs, and the named arrays cropped to match."""
    earlier = _earlier_stages(plain, catalog)
    rule, inputs, cropped = shape_rule_of(earlier), small_inputs(earlier), {}
    if named_arrays:
        if not user.inputs:
            name = next(iter(named_arrays))
            raise KernelmatchError(f"{name} is an input, so give the first one too, with --input")
        data = list(filter(is_data, without_text_arguments(user.inputs)))
        real_size = size_of_inputs(catalog, earlier, data, user.settings)
        if "?" in rule.output.axes:
            # The result's shape follows no rule, so the named arrays fit only at the real size.
            inputs = generate(earlier, earlier.inputs, real_size)
        small_size = rule.size_of(inputs.arrays)
        for name, array in named_arrays.items():
            cropped[name] = _resize_like_result(array, rule.output, real_size, small_size)

    settings = coerce_settings(user.settings, earlier.defaults)
    parameters = kernel_parameters(earlier, inputs, settings)
    signature, unpacked = evaluate(earlier, inputs.arrays, parameters)
    results = list(signature.pack_scalars(unpacked))
    is_one_stack = len(results) == 1 and rule.output.kind == "stack"
    if is_one_stack and 1 < unset_count <= len(results[0]) <= _MAX_PLANES:
        # Each argument takes one plane, as hue and saturation do after hsv.
        results = list(results[0][:unset_count])
    return results, cropped


def _earlier_stages(plain: PlainFunction, catalog: Catalog) -> Operation:
    return catalog.stage_operation(STAGE_SEPARATOR.join(plain.earlier_stages))


def _first_source(paths: Sequence[str], user: UserArguments) -> Source:
    """Return the stack's first file, passing over those given by name, which often lie among it."""
    by_name = {Path(value).resolve() for value in user.settings.values() if names_a_file(value)}
    sources = open_sources(paths, "plane", [])
    frames = [s for s in sources if not s.path or s.path.resolve() not in by_name]
    return with_holes(frames or sources, user.nodata)[0]


def _resize_like_result(array: Array, result: ArrayShapeRule, old: Size, new: Size) -> Array:
    """Resize the axes that line up with the result's, matched from the last as in broadcasting."""
    old_lengths = dict(zip(result.size_labels, old, strict=False))
    new_lengths = dict(zip(result.size_labels, new, strict=False))
    unmatched = [axis for axis in result.axes if isinstance(axis, str) and axis in old_lengths]
    for axis in reversed(range(array.ndim)):
        matching = [label for label in unmatched if old_lengths[label] == array.shape[axis]]
        if matching:
            unmatched.remove(matching[-1])
            array = np.take(array, np.arange(new_lengths[matching[-1]]), axis, mode="wrap")
    return array
