"""One stage of a chain on the host: its arguments, and its reference."""

from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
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


def inputs_from_previous(link: ChainStage, results: Sequence[Array]) -> list[Array]:
    """Its leading inputs, from the results of the stage before, or from their bounds."""
    return [*results[0][: len(link.piped_dtypes)]] if link.takes_planes else [*results]


def stage_arguments(
    link: ChainStage, results: Sequence[Array], inputs: Sequence[Array]
) -> list[Array]:
    return [
        *starmap(link.convert_piped, enumerate(inputs_from_previous(link, results))),
        *link.extra_inputs(inputs),
    ]


def map_stage_calls(
    link: ChainStage,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    call: Callable[[Sequence[Array], Mapping[str, Any]], _T],
) -> list[_T]:
    """One call, or one for each frame. `parameters` are the chain's."""
    own, found = link.to_stage_parameters(parameters), []
    for each in ([frame, *arrays[1:]] for frame in arrays[0]) if link.runs_per_frame else [arrays]:
        require_matching_axes(link, [array.shape for array in each])
        found.append(
            call(each, with_derived_parameters(link, each, own) if link.derives_each_call else own)
        )
    return found


def with_derived_parameters(
    link: ChainStage, arrays: Sequence[Array], own: Mapping[str, Any]
) -> dict[str, Any]:
    return kernel_parameters(link.operation, Inputs(tuple(arrays), own), own)


def derive_chain_parameters(links: Sequence[ChainStage], *inputs: Array) -> dict[str, Any]:
    """The parameters that can be derived before the chain starts."""
    found: dict[str, Any] = {}
    for link in links:
        if link.operation.derive and not link.derives_each_call:
            arrays: list[Any] = [*link.piped_dtypes, *link.extra_inputs(inputs)]
            for place in range(max(len(link.piped_dtypes), link.runs_per_frame)):
                arrays[place] = InputPlaceholder()
            found |= link.to_chain_parameters(link.operation.derive(*arrays))
    return found


def require_matching_axes(link: ChainStage, shapes: Sequence[tuple[int, ...]]) -> None:
    """A reference might broadcast what a kernel would read past the end of."""
    if link.piped_dtypes and link.extra_input_indices:
        layout, names = shape_rule_of(link.operation), link.operation.input_names
        lengths = layout.lengths_in(shapes)
        for name, part, shape in zip(names, layout.inputs, shapes, strict=True):
            if any(lengths.get(str(a), n) != n for a, n in zip(part.axes, shape, strict=False)):
                raise KernelmatchError(
                    f"{name} of {link.operation.name} is {format_size(shape)}, but the stage "
                    f"before gives {format_size(shapes[0])}; give inputs that fit"
                )


def run_stage(
    link: ChainStage, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> Evaluation:
    calls = map_stage_calls(
        link, arrays, parameters, lambda a, own: evaluate(link.operation, a, own)
    )
    return Evaluation(
        calls[0].signature, gather_results(link, calls[0].signature, [c.results for c in calls])
    )


def gather_results(
    link: ChainStage, form: CallSignature, calls: Sequence[Sequence[Array]]
) -> tuple[Array, ...]:
    """The calls' results as the next stage takes them."""
    return (
        (np.stack([each[0] for each in calls]),)
        if link.runs_per_frame
        else form.pack_scalars(calls[0])
    )


def run_stages(
    links: Sequence[ChainStage], inputs: Sequence[Array], parameters: Mapping[str, Any]
) -> tuple[Array, ...]:
    results: tuple[Array, ...] = ()
    for link in links:
        results = run_stage(link, stage_arguments(link, results, inputs), parameters).results
    return results
