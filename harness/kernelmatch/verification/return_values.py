"""Checks what a `returns=True` kernel returned, so that no work is left outside the clock."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import has_overlapping_elements
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.text import pluralise
from kernelmatch.verification.evaluate import returned_outputs

_DTYPE_KINDS_BY_PYTHON_TYPE = {bool: "biufc", int: "iufc", float: "fc", complex: "c"}
"""The kinds of dtype that each type of Python number may stand for."""
IMMUTABLE_ADVICE = (
    "Return the reference's results, then each input that it updates, in the order of the "
    "arguments (a plug-in's kernel needs returns=True for that)"
)


class BadReturnError(Exception):
    """A kernel returned something that is not a finished result of the right shape and dtype."""

    def __init__(self, fault: str, evidence: str, advice: str) -> None:
        super().__init__(f"{fault}: {evidence}. {advice}")
        self.fault, self.evidence, self.advice = fault, evidence, advice


def checked_returns(
    backend: Backend, signature: CallSignature, returned: object, inputs: Sequence[DeviceArray]
) -> list[Any]:
    """Return the results as contiguous device arrays and NumPy scalars, or raise BadReturnError.

    Where arrays are immutable, the updated inputs follow the outputs.
    """
    if signature.updated_indices and not backend.has_mutable_arrays:
        return _checked_with_updates(backend, signature, returned_outputs(returned, ()), inputs)
    items = returned_outputs(returned, [inputs[index] for index in signature.updated_indices])
    if len(items) != len(signature.outputs):
        raise BadReturnError(
            f"returned {pluralise(len(items), 'result')}",
            f"the reference returns {len(signature.outputs)}",
            "Return what the reference does, several as a tuple",
        )
    return [
        _checked_item(backend, signature, spec, item, inputs)
        for spec, item in zip(signature.outputs, items, strict=True)
    ]


def _checked_with_updates(
    backend: Backend, signature: CallSignature, items: Sequence[Any], inputs: Sequence[DeviceArray]
) -> list[Any]:
    if len(items) != len(signature.results):
        names = ", ".join(spec.name for spec in signature.results)
        raise BadReturnError(
            f"returned {pluralise(len(items), 'result')}",
            f"the arrays of {backend.name} cannot be written to, so it must return {names}",
            IMMUTABLE_ADVICE,
        )
    results = []
    for index, (spec, item) in enumerate(zip(signature.results, items, strict=True)):
        # An update with nothing to change may be the input itself. Its values are checked later.
        not_to_overlap = inputs if index < len(signature.outputs) else ()
        results.append(_checked_item(backend, signature, spec, item, not_to_overlap))
    return results


def _checked_item(
    backend: Backend,
    signature: CallSignature,
    spec: ArraySpec,
    item: Any,
    inputs: Sequence[DeviceArray],
) -> Any:
    item = _as_numpy_scalar_if_number(item, spec.dtype)
    is_number = isinstance(item, np.generic)
    if not (is_number or backend.arrays.is_array(item)):
        raise BadReturnError(
            "returned something other than an array",
            f"{type(item).__module__}.{type(item).__name__}, whose work the clock may miss",
            f"Return finished arrays of {backend.name} on its device, or numbers",
        )
    # Not every library can make an array with no axes, so any one element will do for a number.
    shape = () if not spec.shape and math.prod(item.shape) == 1 else tuple(item.shape)
    layout = item if is_number else backend.arrays.layout_of(item)
    for what, got, wanted in (("shape", shape, spec.shape), ("dtype", layout.dtype, spec.dtype)):
        if got != wanted:
            evidence = f"{spec.name} has {got}, and the reference's has {wanted}"
            raise BadReturnError(f"returned the wrong {what}", evidence, "Make it the same")
    if is_number:
        return item
    for input_spec, array in zip(signature.inputs, inputs, strict=False):
        if backend.arrays.starts_in(item, array):
            evidence = f"{spec.name} lies in input {input_spec.name}, so nothing was written"
            raise BadReturnError("returned a view of an input", evidence, "Return a copy")
    if has_overlapping_elements(layout):
        evidence = f"{spec.name} repeats its memory, so the work is left to whoever reads it"
        raise BadReturnError("returned a lazy view", evidence, "Return a copy")
    if (contiguous := backend.arrays.as_contiguous(item)) is None:
        evidence = f"{backend.name} cannot download {spec.name}"
        raise BadReturnError("returned a strided array", evidence, "Return it in C order")
    return contiguous


def _as_numpy_scalar_if_number(item: Any, dtype: np.dtype[Any]) -> Any:
    """A Python number has no dtype of its own, so it takes the reference's if it can."""
    if dtype.kind in _DTYPE_KINDS_BY_PYTHON_TYPE.get(type(item), ""):
        return dtype.type(item)
    if type(item) in _DTYPE_KINDS_BY_PYTHON_TYPE or (type(item) is np.ndarray and not item.shape):
        return np.asarray(item)[()]
    return item
