"""A chain's generators, made from those of its stages."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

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

FRAMES, FEW_FRAMES = 32, 8


def chain_generator(
    links: Sequence[ChainStage], first: InputGenerator, frames: int = FRAMES
) -> InputGenerator:
    """`first` is one of the first stage's. A stack's `count` joins its options."""
    head = links[0]
    options = {**({"count": frames} if head.runs_per_frame else {}), **generator_options(first)}

    def make(shape: Size, rng: np.random.Generator, **given: Any) -> Inputs:
        settings, seed = options | given, int(rng.integers(1 << 30))
        made = generate(head.operation, first, shape, seed, settings)
        arrays, parameters = [*made.arrays], head.to_chain_parameters(made.parameters)
        if head.runs_per_frame:
            if (count := settings["count"]) < 1:
                raise KernelmatchError(
                    f"count={count} is no number of frames; give 1, 2, 3 or more"
                )
            stack = np.empty((count, *arrays[0].shape), arrays[0].dtype)
            stack[0], arrays[0] = arrays[0], stack
            for n in range(1, count):
                stack[n] = generate(head.operation, first, shape, seed + n, settings).arrays[0]
        for number, link in enumerate(links):
            if number and link.extra_input_indices:
                size = _size_at(links[:number], link, arrays, parameters)
                own = generate(link.operation, link.operation.inputs, size, seed + number)
                arrays += own.arrays[len(link.piped_dtypes) :]
                parameters = link.to_chain_parameters(own.parameters) | parameters
        return Inputs(tuple(arrays), parameters, made.notes)

    argument = inspect.Parameter
    signature = [argument(name, argument.POSITIONAL_ONLY) for name in ("shape", "rng")]
    signature += [argument(k, argument.KEYWORD_ONLY, default=v) for k, v in options.items()]
    make.__signature__ = inspect.Signature(signature)  # type: ignore[attr-defined]
    return make


def _size_at(
    before: Sequence[ChainStage],
    link: ChainStage,
    arrays: Sequence[Any],
    parameters: dict[str, Any],
) -> Size:
    """Of a later stage, which only the stages before it can tell."""
    defaults = {
        k: v
        for each in before
        for k, v in each.to_chain_parameters(each.operation.defaults).items()
    }
    results = run_stages(
        before, arrays, defaults | parameters | derive_chain_parameters(before, *arrays)
    )
    given = inputs_from_previous(link, results)
    layout = shape_rule_of(link.operation)
    shapes = [each.shape[link.runs_per_frame :] for each in given]
    told = layout.lengths_in([*shapes, *[()] * len(link.extra_input_indices)])
    usual = zip(layout.output.size_labels, link.operation.reference_size, strict=True)
    return tuple(told.get(label, min([length, *told.values()])) for label, length in usual)
