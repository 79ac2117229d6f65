"""Join the variants of a function into one operation, and their kernels into one of each name.

A value of `--vary` that goes to the maker can change the arrays' dtypes, so each combination of
such values has its own analysis and ports. As with any plug-in, the values are options of the
operation's generator, and a kernel tells the variants apart by its arguments.
"""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, update_wrapper
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from kernelmatch.backends import open_backend
from kernelmatch.core.definitions import (
    Dataset,
    Definition,
    Device,
    Implementation,
    InputGenerator,
    Inputs,
    Kernel,
    Operation,
)
from kernelmatch.core.errors import Unsupported
from kernelmatch.core.parameter_values import coerce_settings, comparable_text, describe_settings
from kernelmatch.core.randomness.missing_seeds import with_missing_seeds
from kernelmatch.core.sizes import Size
from kernelmatch.functions.arguments import BoundArguments


@dataclass(frozen=True)
class FunctionVariant:
    """A function's definitions for one combination of its maker's options."""

    options: Mapping[str, Any]
    arguments: BoundArguments
    operation: Operation
    examples: InputGenerator
    implementations: Sequence[Implementation]


def join_variants(
    variants: Sequence[FunctionVariant], dataset: str, device: str | None
) -> list[Definition]:
    first = variants[0]
    operations = [variant.operation for variant in variants]
    rule = next(filter(None, (operation.known_shape_rule for operation in operations)), None)
    reference_sizes = (operation.reference_size for operation in operations)
    made = {k: v for k, v in first.arguments.parameters.items() if k in first.arguments.given}

    def takes_settings(name: str) -> bool:
        """A setting that goes to the maker may reach the function only as the maker returns it."""
        return name not in first.options or all(
            repr(variant.arguments.parameters[name]) == repr(variant.options[name])
            for variant in variants
        )

    operation = replace(
        first.operation,
        inputs=_joined_generator(variants, [operation.inputs for operation in operations]),
        defaults={k: v for k, v in first.operation.defaults.items() if takes_settings(k)},
        size_arguments=made,
        datasets=(dataset,),
        reference_size=tuple(map(min, zip(*reference_sizes, strict=True))),
        known_shape_rule=rule,
        by_rows=all(operation.by_rows for operation in operations),
    )
    generator = _joined_generator(variants, [variant.examples for variant in variants])
    examples = Dataset(dataset, (operation.name,), generator)
    by_id = [{found.id: found for found in variant.implementations} for variant in variants]
    implementations = [
        _joined_implementation(variants, [found[name] for found in by_id], device)
        for name in by_id[0]
    ]
    return [operation, examples, *implementations]


def _joined_generator(
    variants: Sequence[FunctionVariant], generators: Sequence[InputGenerator]
) -> InputGenerator:
    defaults = variants[0].options
    indices = {describe_settings(variant.options): n for n, variant in enumerate(variants)}

    def generator(size: Size, rng: np.random.Generator, /, **options: Any) -> Inputs:
        index = indices[describe_settings({**defaults, **coerce_settings(options, defaults)})]
        inputs = generators[index](size, rng)
        assert isinstance(inputs, Inputs)
        parameters = {**variants[index].arguments.parameters, **inputs.parameters}
        return replace(inputs, parameters=parameters)

    declared = [
        *(Parameter(name, Parameter.POSITIONAL_ONLY) for name in ("_size", "_rng")),
        *(
            Parameter(name, Parameter.KEYWORD_ONLY, default=value)
            for name, value in defaults.items()
        ),
    ]
    generator.__signature__ = Signature(declared)  # type: ignore[attr-defined]
    return generator


def _joined_implementation(
    variants: Sequence[FunctionVariant],
    implementations: Sequence[Implementation],
    device_name: str | None,
) -> Implementation:
    shown = next((found for found in implementations if not found.is_refusal), implementations[0])
    if all(found.build is shown.build for found in implementations):
        return shown
    draws = variants[0].operation.generators is not None

    def build(device: Device, **configuration: Any) -> Kernel:
        @cache
        def kernel_of(implementation: Implementation) -> Kernel:
            kernel = implementation.build(device, **configuration if implementation.space else {})
            # It is built too late for whoever reseeds the joined kernel to find it.
            return with_missing_seeds(kernel) if draws else kernel

        layout_of = open_backend(shown.backend, device_name).arrays.layout_of
        return _dispatching_kernel(
            [variant.arguments for variant in variants],
            lambda index: kernel_of(implementations[index]),
            lambda array: layout_of(array).dtype,
        )

    # This makes reports show one variant's source.
    update_wrapper(build, shown.build, assigned=(), updated=())
    return replace(shown, build=build)


def _dispatching_kernel(
    examples: Sequence[BoundArguments],
    kernel_of: Callable[[int], Kernel],
    dtype_of: Callable[[Any], np.dtype[Any]],
) -> Kernel:
    """Return a kernel that calls the first variant that has its arguments' types and takes them."""
    input_count = len(examples[0].arrays)
    deciding = [
        name
        for name in examples[0].parameters
        if len({_kind(example.parameters[name]) for example in examples}) > 1
    ]
    example_types = [
        (
            [(array.dtype, array.ndim) for array in example.arrays.values()],
            [_kind(example.parameters[name]) for name in deciding],
        )
        for example in examples
    ]
    candidates_by_key: dict[object, list[int]] = {}

    def kernel(*args: Any, **parameters: Any) -> Any:
        arrays, kinds = args[len(args) - input_count :], [_kind(parameters[k]) for k in deciding]
        key = *[(array.dtype, array.ndim) for array in arrays], *kinds
        if (candidates := candidates_by_key.get(key)) is None:
            types = [(dtype_of(array), array.ndim) for array in arrays], kinds
            candidates = [n for n, wanted in enumerate(example_types) if wanted == types]
            candidates_by_key[key] = candidates
        refusals = {}
        for position, index in enumerate(candidates):
            try:
                returned = kernel_of(index)(*args, **parameters)
            except Unsupported as error:
                refusals[index] = error
                continue
            if position:  # It goes first from now on, so that no timed call pays for a refusal.
                candidates.insert(0, candidates.pop(position))
            return returned
        if not refusals:
            raise Unsupported("no example has arguments of these types")
        raise refusals[
            max(refusals, key=lambda n: _count_equal(examples[n].parameters, parameters))
        ]

    return kernel


def _count_equal(example: Mapping[str, Any], parameters: Mapping[str, Any]) -> int:
    return sum(repr(value) == repr(parameters.get(name)) for name, value in example.items())


def _kind(parameter: Any) -> object:
    """Return what a trace may depend on: a number's type, or any other value itself."""
    return type(parameter) if isinstance(parameter, numbers.Number) else comparable_text(parameter)
