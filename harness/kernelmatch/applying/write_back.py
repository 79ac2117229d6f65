"""Leave the caller's dicts and objects as calling the function itself would have left them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelmatch.applying.device_arrays import copy_into, download_if_on_device
from kernelmatch.applying.out_arrays import require_writable
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.flat_results import ResultLayout, ValueOutline
from kernelmatch.core.structure import ContainerNode, rebuild, set_entry
from kernelmatch.functions.flattening import FlatCall
from kernelmatch.functions.loading import Function


def write_back(
    call: FlatCall, layout: ResultLayout, updates: Sequence[str], results: Sequence[Any]
) -> None:
    """`results` are those of `apply`: the outputs, and then the inputs named in `updates`."""
    updated = dict(zip(updates, results[len(results) - len(updates) :], strict=True))
    for name, array in call.held_arrays.items():
        if name in updated:
            _require_writable_input(name, array)
    for name, array in call.held_arrays.items():
        if name in updated:
            copy_into(array, updated[name])
    outputs = iter(results)
    flat_results = [None if name in updated else next(outputs) for name in layout.handed_back]
    values = (flat_results[position] for position in layout.positions)
    for (index, key), outline in zip(layout.slots, layout.outline, strict=True):
        container = call.containers[index]
        if key is None:
            container[:] = _value_for(outline, values, call.containers)
        elif outline is not None:
            set_entry(container, key, _value_for(outline, values, call.containers))
        elif key[0]:
            object.__delattr__(container, key[1])
        else:
            del container[key[1]]


def _require_writable_input(name: str, array: Any) -> None:
    try:
        require_writable(array)
    except KernelmatchError:
        raise KernelmatchError(
            f"the function writes to {name}, which is read-only; give a copy that is not"
        ) from None


def require_only_numbers_assigned(name: str, function: Function) -> None:
    outlines = function.layout.outline if isinstance(function, FlatFunction) else ()
    if any(outline and outline.has_constants for outline in outlines):
        raise KernelmatchError(
            f"{name} assigns something other than an array or a number within its arguments, which "
            "no kernel computes; do that outside the function, or leave it to NumPy"
        )


def _value_for(outline: ValueOutline, values: Iterator[Any], containers: Sequence[Any]) -> Any:
    if outline.node is not None:
        return containers[outline.node]
    if outline.entries is not None:
        leaves = {
            str(n): _value_for(inner, values, containers)
            for n, (_, inner) in enumerate(outline.entries)
        }
        entries = tuple((key, str(n)) for n, (key, _) in enumerate(outline.entries))
        return rebuild(0, (ContainerNode(outline.kind, entries),), leaves, {}, {})
    if not outline.is_result:
        return outline.constant
    value = next(values)
    if issubclass(outline.kind, np.ndarray):
        return value
    # A number may be on a device, and comes as an array.
    array = np.asarray(download_if_on_device(value))
    return array.tolist() if outline.kind is list else outline.kind(array.reshape(())[()])
