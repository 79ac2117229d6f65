"""One stage of a chain on the host: its arguments, and its reference."""

from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from typing import Any, TypeVar

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import Form
from kernelmatch.core.definitions import Inputs, Link
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.units import format_size
from kernelmatch.verification.derived_parameters import Untouchable
from kernelmatch.verification.evaluate import Solution, evaluate, parameters_for
from kernelmatch.verification.shape_inference import cached_layout

_T = TypeVar("_T")


def handed_on(link: Link, results: Sequence[Array]) -> list[Array]:
    """Its leading inputs, from the results of the stage before, or from their bounds."""
    return [*results[0][: len(link.dtypes)]] if link.takes_planes else [*results]


def arguments_of(link: Link, results: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
    return [*starmap(link.taken, enumerate(handed_on(link, results))), *link.others(inputs)]


def each_call(
    link: Link,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    call: Callable[[Sequence[Array], Mapping[str, Any]], _T],
) -> list[_T]:
    """One call, or one for each frame. `parameters` are the chain's."""
    own, found = link.own(parameters), []
    for each in ([frame, *arrays[1:]] for frame in arrays[0]) if link.is_mapped else [arrays]:
        require_tied(link, [array.shape for array in each])
        found.append(call(each, with_derived(link, each, own) if link.derives_each_call else own))
    return found


def with_derived(link: Link, arrays: Sequence[Array], own: Mapping[str, Any]) -> dict[str, Any]:
    return parameters_for(link.operation, Inputs(tuple(arrays), own), own)


def derived_for(links: Sequence[Link], *inputs: Array) -> dict[str, Any]:
    """The parameters that can be derived before the chain starts."""
    found: dict[str, Any] = {}
    for link in links:
        if link.operation.derive and not link.derives_each_call:
            arrays: list[Any] = [*link.dtypes, *link.others(inputs)]
            for place in range(max(len(link.dtypes), link.is_mapped)):
                arrays[place] = Untouchable()
            found |= link.shared(link.operation.derive(*arrays))
    return found


def require_tied(link: Link, shapes: Sequence[tuple[int, ...]]) -> None:
    """A reference might broadcast what a kernel would read past the end of."""
    if link.dtypes and link.places:
        layout, names = cached_layout(link.operation), link.operation.input_names
        lengths = layout.lengths_in(shapes)
        for name, part, shape in zip(names, layout.inputs, shapes, strict=True):
            if any(lengths.get(str(a), n) != n for a, n in zip(part.axes, shape, strict=False)):
                raise KernelmatchError(
                    f"{name} of {link.operation.name} is {format_size(shape)}, but the stage "
                    f"before gives {format_size(shapes[0])}; give inputs that fit"
                )


def run_stage(link: Link, arrays: Sequence[Array], parameters: Mapping[str, Any]) -> Solution:
    calls = each_call(link, arrays, parameters, lambda a, own: evaluate(link.operation, a, own))
    return Solution(calls[0].form, gathered(link, calls[0].form, [c.results for c in calls]))


def gathered(link: Link, form: Form, calls: Sequence[Sequence[Array]]) -> tuple[Array, ...]:
    """The calls' results as the next stage takes them."""
    return (np.stack([each[0] for each in calls]),) if link.is_mapped else form.pack(calls[0])


def run_stages(
    links: Sequence[Link], inputs: Sequence[Array], parameters: Mapping[str, Any]
) -> tuple[Array, ...]:
    results: tuple[Array, ...] = ()
    for link in links:
        results = run_stage(link, arguments_of(link, results, inputs), parameters).results
    return results
