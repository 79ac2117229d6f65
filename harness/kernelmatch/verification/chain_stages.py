"""Runs the references of a chain's stages on the host, passing each one's results to the next."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import CallSignature
from kernelmatch.core.definitions import ChainStage, Inputs
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.units import format_size
from kernelmatch.verification.derived_parameters import InputPlaceholder
from kernelmatch.verification.evaluate import Evaluation, evaluate, kernel_parameters
from kernelmatch.verification.shape_inference import shape_rule_of

_T = TypeVar("_T")


def run_stages(
    stages: Sequence[ChainStage], chain_inputs: Sequence[Array], chain_parameters: Mapping[str, Any]
) -> tuple[Array, ...]:
    """Return the results of the last stage."""
    results: tuple[Array, ...] = ()
    for stage in stages:
        arrays = stage_arguments(stage, results, chain_inputs)
        results = run_stage(stage, arrays, chain_parameters).results
    return results


def run_stage(
    stage: ChainStage, arrays: Sequence[Array], chain_parameters: Mapping[str, Any]
) -> Evaluation:
    def run_reference(inputs: Sequence[Array], parameters: Mapping[str, Any]) -> Evaluation:
        return evaluate(stage.operation, inputs, parameters)

    calls = map_stage_calls(stage, arrays, chain_parameters, run_reference)
    signature = calls[0].signature
    return Evaluation(signature, gather_results(stage, signature, [call.results for call in calls]))


def inputs_from_previous(stage: ChainStage, results: Sequence[Array]) -> list[Array]:
    """Return the stage's leading inputs, from the previous stage's results or from their bounds."""
    return [*results[0][: len(stage.piped_dtypes)]] if stage.takes_planes else [*results]


def stage_arguments(
    stage: ChainStage, previous_results: Sequence[Array], chain_inputs: Sequence[Array]
) -> list[Array]:
    piped = inputs_from_previous(stage, previous_results)
    converted = [stage.convert_piped(index, array) for index, array in enumerate(piped)]
    return [*converted, *stage.extra_inputs(chain_inputs)]


def map_stage_calls(
    stage: ChainStage,
    arrays: Sequence[Array],
    chain_parameters: Mapping[str, Any],
    function: Callable[[Sequence[Array], Mapping[str, Any]], _T],
) -> list[_T]:
    """Return `function(inputs, parameters)` for the stage's one call, or for each frame's call."""
    parameters = stage.to_stage_parameters(chain_parameters)
    calls = ([frame, *arrays[1:]] for frame in arrays[0]) if stage.runs_per_frame else [arrays]
    results = []
    for inputs in calls:
        require_matching_axes(stage, [array.shape for array in inputs])
        if stage.derives_each_call:
            results.append(function(inputs, with_derived_parameters(stage, inputs, parameters)))
        else:
            results.append(function(inputs, parameters))
    return results


def gather_results(
    stage: ChainStage, signature: CallSignature, call_results: Sequence[Sequence[Array]]
) -> tuple[Array, ...]:
    """Combine the results of a stage's calls into the arrays that the next stage takes."""
    if stage.runs_per_frame:
        return (np.stack([results[0] for results in call_results]),)
    return signature.pack_scalars(call_results[0])


def with_derived_parameters(
    stage: ChainStage, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> dict[str, Any]:
    return kernel_parameters(stage.operation, Inputs(tuple(arrays), parameters), parameters)


def derive_chain_parameters(stages: Sequence[ChainStage], *chain_inputs: Array) -> dict[str, Any]:
    """Return the parameters that can be derived before any stage has run."""
    derived: dict[str, Any] = {}
    for stage in stages:
        if stage.operation.derive and not stage.derives_each_call:
            arrays: list[Any] = [InputPlaceholder() for _ in stage.piped_dtypes]
            arrays += stage.extra_inputs(chain_inputs)
            if stage.runs_per_frame:
                arrays[0] = InputPlaceholder()
            derived |= stage.to_chain_parameters(stage.operation.derive(*arrays))
    return derived


def require_matching_axes(stage: ChainStage, shapes: Sequence[tuple[int, ...]]) -> None:
    """Raise if a stage's extra inputs do not fit the previous stage's result.

    A reference might broadcast them, where a kernel would read past their end.
    """
    if not (stage.piped_dtypes and stage.extra_input_indices):
        return
    rule, names = shape_rule_of(stage.operation), stage.operation.input_names
    lengths = rule.lengths_in(shapes)
    for name, input_rule, shape in zip(names, rule.inputs, shapes, strict=True):
        axes = zip(input_rule.axes, shape, strict=False)
        if any(lengths.get(str(axis), length) != length for axis, length in axes):
            raise KernelmatchError(
                f"{name} of {stage.operation.name} is {format_size(shape)}, but the stage "
                f"before gives {format_size(shapes[0])}; give inputs that fit"
            )
