"""Infers how an operation's shapes follow its size, by running it at two small sizes.

It also finds the generator options that choose the dtypes of the inputs.
"""

import math
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import InputGenerator, Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import IMAGE_AXES, ArrayShapeRule, ShapeRule
from kernelmatch.core.sizes import Size
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.verification.evaluate import (
    evaluate,
    first_accepted,
    generate,
    generator_options,
    kernel_parameters,
)
from kernelmatch.verification.step_counts import ORDINARY_STEP_LIMITS, most_steps, with_at_most

_DTYPE_OPTION_TYPES = str | bool | type | np.dtype
_IMAGE_SIZE_PAIRS = [
    ((48, 80), (112, 96)),
    ((64, 64), (128, 128)),
    ((256, 320), (384, 512)),
    ((256, 256), (512, 512)),
]


@lru_cache(maxsize=64)
def shape_rule_of(operation: Operation) -> ShapeRule:
    """Return the shape rule for the operation's own generator and default parameters."""
    return infer_shape_rule(operation)


def infer_shape_rule(
    operation: Operation,
    generator: InputGenerator | None = None,
    settings: Mapping[str, Any] | None = None,
) -> ShapeRule:
    if operation.known_shape_rule:
        return operation.known_shape_rule
    labels = IMAGE_AXES if len(operation.reference_size) == 2 else operation.axes

    def infer(sizes: tuple[Size, Size]) -> ShapeRule:
        small, large = (_signature_at(operation, size, generator, settings) for size in sizes)
        infer_array = partial(_infer_array_rule, labels, sizes)
        return ShapeRule(
            tuple(map(infer_array, small.inputs, large.inputs)),
            tuple(map(infer_array, small.results, large.results)),
            tuple(spec.name for spec in small.results),
        )

    return first_accepted(infer, _size_pairs(operation))


def fixed_shape_rule(operation: Operation) -> ShapeRule:
    """Return the shape rule of an operation that accepts only its reference size."""
    signature = _signature_at(operation, operation.reference_size)

    def fixed(spec: ArraySpec) -> ArrayShapeRule:
        return ArrayShapeRule(spec.dtype, spec.shape, operation.axes, 1, 1.0)

    return ShapeRule(
        tuple(map(fixed, signature.inputs)),
        tuple(map(fixed, signature.results)),
        tuple(spec.name for spec in signature.results),
    )


def small_inputs(operation: Operation) -> Inputs:
    """Return inputs of the smallest sample size that the operation's generator accepts."""
    sizes = [operation.reference_size] if operation.known_shape_rule else _small_sizes(operation)
    return first_accepted(partial(generate, operation, operation.inputs), sizes)


def _signature_at(
    operation: Operation,
    size: Size,
    generator: InputGenerator | None = None,
    settings: Mapping[str, Any] | None = None,
) -> CallSignature:
    inputs = generate(operation, generator or operation.inputs, size, settings=settings)
    parameters = kernel_parameters(operation, inputs, settings)

    def signature_with(parameters: Mapping[str, Any]) -> CallSignature:
        return evaluate(operation, inputs.arrays, parameters).signature.with_scalars_packed()

    # A short call will do, unless the shapes follow the step count, as those of a history do.
    for limit in ORDINARY_STEP_LIMITS:
        if 2 * limit < most_steps(operation, parameters):
            with suppress(Exception):  # The reference needs more steps.
                short, longer = (
                    signature_with(with_at_most(operation, parameters, steps))
                    for steps in (limit, 2 * limit)
                )
                if short != longer:
                    break
                if all(0 not in spec.shape for spec in short.results):
                    return short
    return signature_with(parameters)


def _size_pairs(operation: Operation) -> list[tuple[Size, Size]]:
    """Return pairs of a small and a larger size, with the best first.

    In the first pair no two axes have the same two lengths, so that they can be told apart.
    """
    if not operation.axes:
        return [*_IMAGE_SIZE_PAIRS]
    rank = len(operation.axes)
    unit = {1: 8, 2: 8, 3: 4, 4: 2}.get(rank, 1)
    small = tuple(unit * (3 + axis % 3) for axis in range(rank))
    large = tuple(length + unit * (2 + axis // 3) for axis, length in enumerate(small))
    sides = [side for side in (4, 16, 32, 128, 1024) if (2 * side) ** rank <= 1 << 24]
    cubes = [((side,) * rank, (2 * side,) * rank) for side in sides]
    return [(small, large), *cubes]


def _small_sizes(operation: Operation) -> list[Size]:
    return [small for small, _ in _size_pairs(operation)]


def _infer_array_rule(
    labels: tuple[str, ...], sizes: tuple[Size, Size], small: ArraySpec, large: ArraySpec
) -> ArrayShapeRule:
    """An axis gets the label whose two lengths it has, or a fixed length, or else "?"."""
    lengths_by_label = dict(zip(labels, zip(*sizes, strict=True), strict=True))
    axes: list[int | str] = []
    for lengths in zip(small.shape, large.shape, strict=False):
        if matches := [label for label, pair in lengths_by_label.items() if pair == lengths]:
            # Where the samples are square, the axes take the labels in turn.
            unused = [label for label in matches if label not in axes]
            axes.append((unused or matches)[0])
        else:
            axes.append(lengths[0] if lengths[0] == lengths[1] else "?")

    def elements(shape: tuple[int, ...]) -> int:
        return max(1, math.prod(shape))

    array_growth = elements(large.shape) / elements(small.shape)
    size_growth = elements(sizes[1]) / elements(sizes[0])
    # This rounds down, since a border that is cut off makes small samples seem to grow faster.
    power = max(1, math.floor(math.log(array_growth, size_growth) + 0.25))
    factor = elements(large.shape) / elements(sizes[1]) ** power
    return ArrayShapeRule(small.dtype, tuple(axes), labels, power, factor)


def dtype_options(operation: Operation) -> dict[str, Any]:
    """Return the generator's options that could choose a dtype, with their defaults."""
    options = generator_options(operation.inputs)
    return {k: v for k, v in options.items() if isinstance(v, _DTYPE_OPTION_TYPES)}


def with_dtype_options(operation: Operation, settings: Mapping[str, Any]) -> Operation:
    """Return the operation with the settings that change its dtypes built into its generators.

    Probes, files and kernels must all follow such an option. Other options, such as a number of
    frames, stay out of the probes, which they could make large.
    """
    # Each option of a function's maker may have ports of its own, which the probes must reach.
    is_function = bool(operation.plain_function)
    options = generator_options(operation.inputs) if is_function else dtype_options(operation)
    chosen = tuple(
        (name, value)
        for name, value in settings.items()
        if name in options and isinstance(value, Hashable if is_function else _DTYPE_OPTION_TYPES)
    )
    return _with_dtype_options(operation, chosen) if chosen else operation


@lru_cache(maxsize=64)
def _with_dtype_options(operation: Operation, chosen: tuple[tuple[str, Any], ...]) -> Operation:
    if operation.plain_function:
        return replace(operation, inputs=partial(operation.inputs, **dict(chosen)))

    def dtypes_with(settings: dict[str, Any]) -> list[np.dtype[Any]]:
        make = partial(generate, operation, operation.inputs, settings=settings)
        return [array.dtype for array in first_accepted(make, _small_sizes(operation)).arrays]

    default_dtypes, options = dtypes_with({}), {}
    for name, value in chosen:
        try:
            if dtypes_with({name: value}) != default_dtypes:
                options[name] = value
        except Exception as error:
            raise KernelmatchError(
                f"{operation.name} cannot make inputs with {name}={value}: "
                f"{describe_error(error)[0]}; choose another value"
            ) from None
    if not options:
        return operation

    def cast_edge_case(generator: InputGenerator, shape: Size, rng: np.random.Generator) -> Inputs:
        inputs = generate(operation, generator, shape, settings=options)
        pairs = zip(inputs.arrays, dtypes_with(options), strict=True)
        return replace(inputs, arrays=tuple(array.astype(dtype) for array, dtype in pairs))

    edge_cases = {
        name: partial(cast_edge_case, generator) for name, generator in operation.edge_cases.items()
    }
    return replace(operation, inputs=partial(operation.inputs, **options), edge_cases=edge_cases)
