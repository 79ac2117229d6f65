"""Builds a chain's input generator from the generators of its stages."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import ChainStage, InputGenerator, Inputs
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.sizes import Size
from kernelmatch.verification.chain_stages import (
    derive_chain_parameters,
    inputs_from_previous,
    run_stages,
)
from kernelmatch.verification.evaluate import generate, generator_options
from kernelmatch.verification.shape_inference import shape_rule_of

DATASET_FRAME_COUNT = 32
GENERATED_FRAME_COUNT = 8


def chain_generator(
    stages: Sequence[ChainStage],
    first_generator: InputGenerator,
    frame_count: int = DATASET_FRAME_COUNT,
) -> InputGenerator:
    """Return a generator of the chain's inputs, given one of its first stage's generators.

    It has that generator's options. If the first stage runs on each frame of a stack, it also has
    `count`, the number of frames.
    """
    first = stages[0]
    options = dict(generator_options(first_generator))
    if first.runs_per_frame:
        options = {"count": frame_count} | options

    def generate_inputs(shape: Size, rng: np.random.Generator, **kwargs: Any) -> Inputs:
        settings, seed = options | kwargs, int(rng.integers(1 << 30))
        inputs = generate(first.operation, first_generator, shape, seed, settings)
        arrays, parameters = list(inputs.arrays), first.to_chain_parameters(inputs.parameters)
        if first.runs_per_frame:
            if (count := settings["count"]) < 1:
                raise KernelmatchError(
                    f"count={count} is no number of frames; give 1, 2, 3 or more"
                )
            stack = np.empty((count, *arrays[0].shape), arrays[0].dtype)
            stack[0] = arrays[0]
            for index in range(1, count):
                frame = generate(first.operation, first_generator, shape, seed + index, settings)
                stack[index] = frame.arrays[0]
            arrays[0] = stack
        for index, stage in enumerate(stages[1:], start=1):
            if stage.extra_input_indices:
                size = _stage_size(stages[:index], stage, arrays, parameters)
                extra = generate(stage.operation, stage.operation.inputs, size, seed + index)
                arrays += extra.arrays[len(stage.piped_dtypes) :]
                parameters = stage.to_chain_parameters(extra.parameters) | parameters
        return Inputs(tuple(arrays), parameters, inputs.notes)

    generate_inputs.__signature__ = _generator_signature(options)  # type: ignore[attr-defined]
    return generate_inputs


def _generator_signature(options: Mapping[str, Any]) -> inspect.Signature:
    positional = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in ("shape", "rng")
    ]
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        for name, default in options.items()
    ]
    return inspect.Signature(positional + keywords)


def _stage_size(
    earlier_stages: Sequence[ChainStage],
    stage: ChainStage,
    arrays: Sequence[Array],
    parameters: dict[str, Any],
) -> Size:
    """Return the size that a later stage runs at, which takes running the stages before it."""
    defaults: dict[str, Any] = {}
    for earlier in earlier_stages:
        defaults |= earlier.to_chain_parameters(earlier.operation.defaults)
    derived = derive_chain_parameters(earlier_stages, *arrays)
    results = run_stages(earlier_stages, arrays, defaults | parameters | derived)
    shapes = [
        piped.shape[1:] if stage.runs_per_frame else piped.shape
        for piped in inputs_from_previous(stage, results)
    ]
    unknown_shapes = [() for _ in stage.extra_input_indices]
    rule = shape_rule_of(stage.operation)
    known = rule.lengths_in([*shapes, *unknown_shapes])
    # A length that the piped inputs leave open is kept no larger than those that they fix.
    usual = zip(rule.output.size_labels, stage.operation.reference_size, strict=True)
    return tuple(known.get(label, min([length, *known.values()])) for label, length in usual)
