"""What a kernel may return: results that are finished, and its own."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import has_overlapping_elements
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.text import pluralise
from kernelmatch.verification.evaluate import returned_outputs

_PYTHON_KINDS = {bool: "biufc", int: "iufc", float: "fc", complex: "c"}
IMMUTABLE_ADVICE = (
    "Declare the kernel with returns=True, and return the reference's results, then each input "
    "that it updates, in the order of the arguments"
)


class BadReturnError(Exception):
    def __init__(self, fault: str, evidence: str, advice: str) -> None:
        super().__init__(f"{fault}: {evidence}. {advice}")
        self.fault, self.evidence, self.advice = fault, evidence, advice


def checked_returns(
    backend: Backend, form: CallSignature, returned: object, inputs: Sequence[DeviceArray]
) -> list[Any]:
    """Device arrays that can be downloaded, and NumPy scalars.

    Where arrays are immutable, the updated inputs follow the outputs.
    """
    if form.updated_indices and not backend.has_mutable_arrays:
        return _checked_with_updates(backend, form, returned_outputs(returned, ()), inputs)
    items = returned_outputs(returned, [inputs[place] for place in form.updated_indices])
    if len(items) != len(form.outputs):
        raise BadReturnError(
            f"returned {pluralise(len(items), 'result')}",
            f"the reference returns {len(form.outputs)}",
            "With returns=True, return what the reference does, several as a tuple",
        )
    return [
        _checked(backend, form, spec, item, inputs)
        for spec, item in zip(form.outputs, items, strict=True)
    ]


def _checked_with_updates(
    backend: Backend, form: CallSignature, items: Sequence[Any], inputs: Sequence[DeviceArray]
) -> list[Any]:
    if len(items) != len(form.results):
        wanted = ", ".join(each.name for each in form.results)
        evidence = f"the arrays of {backend.name} cannot be written to, so it must return {wanted}"
        raise BadReturnError(
            f"returned {pluralise(len(items), 'result')}", evidence, IMMUTABLE_ADVICE
        )
    # An update may have nothing to change, and its values tell whether it had.
    return [
        _checked(backend, form, spec, item, inputs if place < len(form.outputs) else ())
        for place, (spec, item) in enumerate(zip(form.results, items, strict=True))
    ]


def _checked(
    backend: Backend, form: CallSignature, spec: ArraySpec, item: Any, inputs: Sequence[DeviceArray]
) -> Any:
    # A Python number has no dtype of its own, so it takes the reference's.
    if spec.dtype.kind in _PYTHON_KINDS.get(type(item), ""):
        item = spec.dtype.type(item)
    elif type(item) in _PYTHON_KINDS or (type(item) is np.ndarray and not item.shape):
        item = np.asarray(item)[()]
    is_number = isinstance(item, np.generic)
    if not (is_number or backend.arrays.is_array(item)):
        raise BadReturnError(
            "returned something other than an array",
            f"{type(item).__module__}.{type(item).__name__}, whose work the clock may miss",
            f"Return finished arrays of {backend.name} on its device, or numbers",
        )
    # Not every library can make an array with no axes.
    shape = () if not spec.shape and math.prod(item.shape) == 1 else tuple(item.shape)
    placed = item if is_number else backend.arrays.layout_of(item)
    for what, got, wanted in (("shape", shape, spec.shape), ("dtype", placed.dtype, spec.dtype)):
        if got != wanted:
            evidence = f"{spec.name} has {got}, and the reference's has {wanted}"
            raise BadReturnError(f"returned the wrong {what}", evidence, "Make it the same")
    if is_number:
        return item
    for each, array in zip(form.inputs, inputs, strict=False):
        if backend.arrays.starts_in(item, array):
            evidence = f"{spec.name} lies in input {each.name}, so nothing was written"
            raise BadReturnError("returned a view of an input", evidence, "Return a copy")
    if has_overlapping_elements(placed):
        evidence = f"{spec.name} repeats its memory, so the work is left to whoever reads it"
        raise BadReturnError("returned a lazy view", evidence, "Return a copy")
    if (whole := backend.arrays.as_contiguous(item)) is None:
        evidence = f"{backend.name} cannot download {spec.name}"
        raise BadReturnError("returned a strided array", evidence, "Return it in C order")
    return whole
