"""Warnings about values: inputs and results that are valid, but probably not what was meant."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, HostInput
from kernelmatch.core.definitions import Operation
from kernelmatch.formats.ndarrays import UniformSource
from kernelmatch.plugins.chains.input_warnings import rows_checked_for_warnings
from kernelmatch.verification.evaluate import call_with_accepted
from kernelmatch.workloads.binding import BoundInput

_SAMPLE = 1 << 16


def input_warnings(
    operation: Operation,
    feeds: Sequence[BoundInput],
    held: Sequence[HostInput],
    parameters: Mapping[str, Any],
) -> list[str]:
    """What `operation.doubts` says, except about numbers that were typed in place of images."""
    if operation.doubts is None:
        return []
    rows = rows_checked_for_warnings(operation)
    arrays = [
        np.asarray(feed.rule.take_rows(each, rows), feed.rule.dtype, order="C")
        for feed, each in zip(feeds, held, strict=True)
    ]
    sources = {feed.name: feed.first_source for feed in feeds}
    files = {name: source.info for name, source in sources.items()}
    return [
        f"{sources[name].name}: {remark}"
        for name, remark in call_with_accepted(
            operation.doubts, arrays, {**parameters, "files": files}
        )
        if not isinstance(sources[name], UniformSource)
    ]


class MissingValueCounter:
    """Counts what is missing from a result, which may come in parts."""

    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        self._missing = self._cells = 0

    def add(self, values: Array, top: bool = True, bottom: bool = True) -> None:
        """`top` and `bottom` say that it lies at that edge, where a stencil leaves a border."""
        if (halo := self._operation.halo) and values.ndim == 2:
            values = values[halo * top : -halo if bottom else None, halo:-halo]
        self._cells += values.size
        # Some rows tell whether it is mostly empty, and all would cost as much as the kernel.
        rows = values[..., :: 1 + values.size // _SAMPLE, :] if values.ndim > 1 else values
        if values.dtype.kind in "fc" or self._operation.nodata is not None:
            missing = (
                np.isnan(rows) if values.dtype.kind in "fc" else rows == self._operation.nodata
            )
            self._missing += round(np.count_nonzero(missing) * values.size / max(1, rows.size))

    def notes(self, subject: str) -> list[str]:
        if 2 * self._missing <= self._cells:
            return []
        return [
            f"{subject}: the result is mostly NaN or nodata; check that the inputs hold data, "
            f"are in the right order, and are in the range that {self._operation.name} takes"
        ]


def result_warnings(operation: Operation, subject: str, result: Array) -> list[str]:
    gaps = MissingValueCounter(operation)
    gaps.add(result)
    return gaps.notes(subject)
