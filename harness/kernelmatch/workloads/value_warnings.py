"""Warns of inputs and results whose values are valid, but probably not what the user meant."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, HostInput
from kernelmatch.core.definitions import Operation
from kernelmatch.formats.ndarrays import UniformSource
from kernelmatch.plugins.chains.input_warnings import rows_checked_for_warnings
from kernelmatch.verification.evaluate import call_with_accepted
from kernelmatch.workloads.binding import BoundInput

_SAMPLE_ELEMENTS = 1 << 16


def input_warnings(
    operation: Operation,
    inputs: Sequence[BoundInput],
    arrays: Sequence[HostInput],
    parameters: Mapping[str, Any],
) -> list[str]:
    """Return what the operation's `doubts=` says, except about numbers given in place of images."""
    if operation.doubts is None:
        return []
    rows = rows_checked_for_warnings(operation)
    args = [
        np.asarray(bound.rule.take_rows(array, rows), bound.rule.dtype, order="C")
        for bound, array in zip(inputs, arrays, strict=True)
    ]
    sources = {bound.name: bound.first_source for bound in inputs}
    kwargs = {**parameters, "files": {name: source.info for name, source in sources.items()}}
    return [
        f"{sources[name].name}: {warning}"
        for name, warning in call_with_accepted(operation.doubts, args, kwargs)
        if not isinstance(sources[name], UniformSource)
    ]


def result_warnings(operation: Operation, subject: str, result: Array) -> list[str]:
    counter = MissingValueCounter(operation)
    counter.add(result)
    return counter.notes(subject)


class MissingValueCounter:
    """Estimates how much of a result is NaN or nodata. The result may come in bands."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        self._missing = 0
        self._total = 0

    def add(self, values: Array, top: bool = True, bottom: bool = True) -> None:
        """Count a band. If it is at the `top` or `bottom`, a stencil's border there is left out."""
        halo, nodata = self._operation.halo, self._operation.nodata
        if halo and values.ndim == 2:
            rows = slice(halo if top else 0, -halo if bottom else None)
            values = values[rows, halo:-halo]
        self._total += values.size
        # A few rows tell whether it is mostly empty, and all would cost as much as the kernel.
        row_step = 1 + values.size // _SAMPLE_ELEMENTS
        sample = values[..., ::row_step, :] if values.ndim > 1 else values
        is_float = values.dtype.kind in "fc"
        if is_float or nodata is not None:
            missing = np.count_nonzero(np.isnan(sample) if is_float else sample == nodata)
            self._missing += round(missing * values.size / max(1, sample.size))

    def notes(self, subject: str) -> list[str]:
        """Return a warning if more than half of the result is missing."""
        if 2 * self._missing <= self._total:
            return []
        return [
            f"{subject}: the result is mostly NaN or nodata; check that the inputs hold data, "
            f"are in the right order, and are in the range that {self._operation.name} takes"
        ]
