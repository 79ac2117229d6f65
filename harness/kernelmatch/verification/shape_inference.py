"""Learning an operation's layout from two small samples of its inputs."""

import dataclasses
import math
from collections.abc import Mapping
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

_DTYPES = str | bool | type | np.dtype
_IMAGE_SAMPLES = [
    ((48, 80), (112, 96)),
    ((64, 64), (128, 128)),
    ((256, 320), (384, 512)),
    ((256, 256), (512, 512)),
]


def _sample_sizes(operation: Operation) -> list[tuple[Size, Size]]:
    """In order of preference. No two axes of the first have the same pair of lengths."""
    if not operation.axes:
        return [*_IMAGE_SAMPLES]
    rank = len(operation.axes)
    unit = {1: 8, 2: 8, 3: 4, 4: 2}.get(rank, 1)
    small = tuple(unit * (3 + axis % 3) for axis in range(rank))
    larger = tuple(length + unit * (2 + axis // 3) for axis, length in enumerate(small))
    sides = [side for side in (4, 16, 32, 128, 1024) if (2 * side) ** rank <= 1 << 24]
    return [(small, larger), *(((side,) * rank, (2 * side,) * rank) for side in sides)]


def infer_shape_rule(
    operation: Operation,
    generator: InputGenerator | None = None,
    settings: Mapping[str, Any] | None = None,
) -> ShapeRule:
    if operation.known_shape_rule:
        return operation.known_shape_rule
    labels = IMAGE_AXES if len(operation.reference_size) == 2 else operation.axes

    def sample(shape: Size) -> CallSignature:
        inputs = generate(operation, generator or operation.inputs, shape, settings=settings)
        parameters = kernel_parameters(operation, inputs, settings)
        return evaluate(operation, inputs.arrays, parameters).signature.with_scalars_packed()

    def learn(sizes: tuple[Size, Size]) -> ShapeRule:
        small, larger = map(sample, sizes)
        both = partial(_array_layout, labels, sizes)
        names = tuple(each.name for each in small.results)
        inputs = tuple(map(both, small.inputs, larger.inputs))
        return ShapeRule(inputs, tuple(map(both, small.results, larger.results)), names)

    return first_accepted(learn, _sample_sizes(operation))


def fixed_shape_rule(operation: Operation) -> ShapeRule:
    """Of an operation that takes no other size than its reference size."""
    inputs = generate(operation, operation.inputs, operation.reference_size)
    form = evaluate(
        operation, inputs.arrays, kernel_parameters(operation, inputs)
    ).signature.with_scalars_packed()

    def layouts(specs: tuple[ArraySpec, ...]) -> tuple[ArrayShapeRule, ...]:
        return tuple(
            ArrayShapeRule(spec.dtype, spec.shape, operation.axes, 1, 1.0) for spec in specs
        )

    names = tuple(spec.name for spec in form.results)
    return ShapeRule(layouts(form.inputs), layouts(form.results), names)


def small_inputs(operation: Operation) -> Inputs:
    sizes = [small for small, _ in _sample_sizes(operation)]
    make = partial(generate, operation, operation.inputs)
    return first_accepted(make, [operation.reference_size] if operation.known_shape_rule else sizes)


@lru_cache(maxsize=64)
def shape_rule_of(operation: Operation) -> ShapeRule:
    return infer_shape_rule(operation)


def _array_layout(
    labels: tuple[str, ...], sizes: tuple[Size, Size], small: ArraySpec, larger: ArraySpec
) -> ArrayShapeRule:
    pairs = dict(zip(labels, zip(*sizes, strict=True), strict=True))
    axes: list[int | str] = []
    for lengths in zip(small.shape, larger.shape, strict=False):
        fitting = [label for label, pair in pairs.items() if pair == lengths]
        # Where the samples are square, the axes take the labels in turn.
        fitting.sort(key=lambda label: label in axes)
        axes.append(fitting[0] if fitting else lengths[0] if lengths[0] == lengths[1] else "?")
    (fewer, more), (low, high) = (
        [max(1, math.prod(each)) for each in two] for two in ((small.shape, larger.shape), sizes)
    )
    # Rounded down, since a border that is cut off makes small samples seem to grow faster.
    power = max(1, math.floor(math.log(more / fewer, high / low) + 0.25))
    return ArrayShapeRule(small.dtype, tuple(axes), labels, power, more / high**power)


def with_dtype_options(operation: Operation, settings: Mapping[str, Any]) -> Operation:
    """With those of its generator's options built in that choose dtypes.

    Probes, files and kernels must all follow such an option. Others, such as a number of frames,
    stay out of the probes, which they could make large.
    """
    options = dtype_options(operation)
    chosen = tuple((k, v) for k, v in settings.items() if k in options and isinstance(v, _DTYPES))
    return _specialised(operation, chosen) if chosen else operation


def dtype_options(operation: Operation) -> dict[str, Any]:
    """Those of its generator's options that could choose a dtype, with their defaults."""
    return {k: v for k, v in generator_options(operation.inputs).items() if isinstance(v, _DTYPES)}


@lru_cache(maxsize=64)
def _specialised(operation: Operation, options: tuple[tuple[str, Any], ...]) -> Operation:
    def dtypes(settings: dict[str, Any]) -> list[np.dtype[Any]]:
        sizes = [small for small, _ in _sample_sizes(operation)]
        make = partial(generate, operation, operation.inputs, settings=settings)
        return [each.dtype for each in first_accepted(make, sizes).arrays]

    usual, bound = dtypes({}), {}
    for name, value in options:
        try:
            if dtypes({name: value}) != usual:
                bound[name] = value
        except Exception as error:
            raise KernelmatchError(
                f"{operation.name} cannot make inputs with {name}={value}: "
                f"{describe_error(error)[0]}; choose another value"
            ) from None
    if not bound:
        return operation

    def edge_case(generator: InputGenerator, shape: Size, rng: np.random.Generator) -> Inputs:
        made = generate(operation, generator, shape, settings=bound)
        arrays = (a.astype(dtype) for a, dtype in zip(made.arrays, dtypes(bound), strict=True))
        return dataclasses.replace(made, arrays=tuple(arrays))

    edge_cases = {name: partial(edge_case, each) for name, each in operation.edge_cases.items()}
    inputs = partial(operation.inputs, **bound)
    return dataclasses.replace(operation, inputs=inputs, edge_cases=edge_cases)
