"""The shapes and dtypes of one call's arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array


class ArraySpec(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def empty(self) -> Array:
        return np.empty(self.shape, self.dtype)


@dataclass(frozen=True)
class CallSignature:
    """Problems of one form fit the same buffers."""

    inputs: tuple[ArraySpec, ...]
    outputs: tuple[ArraySpec, ...]
    """What the reference returns."""
    returns_tuple: bool = False
    updated_indices: tuple[int, ...] = ()
    """The places of the inputs that change."""

    @property
    def results(self) -> tuple[ArraySpec, ...]:
        return *self.outputs, *(self.inputs[place] for place in self.updated_indices)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (*self.inputs, *self.outputs))

    @property
    def returns_scalars(self) -> bool:
        """A tuple of numbers, which may also be taken as one short array."""
        return (
            self.returns_tuple
            and not self.updated_indices
            and not any(each.shape for each in self.outputs)
        )

    def with_scalars_packed(self) -> "CallSignature":
        """With a tuple of numbers as one array."""
        if not self.returns_scalars:
            return self
        dtype = np.result_type(*(each.dtype for each in self.outputs))
        return CallSignature(self.inputs, (ArraySpec("out", (len(self.outputs),), dtype),))

    def pack_scalars(self, results: Sequence[Array]) -> tuple[Array, ...]:
        """These results, as `packed` has them."""
        return (np.stack(results),) if self.returns_scalars else tuple(results)

    def with_shapes(
        self, inputs: Sequence[tuple[int, ...]], outputs: Sequence[tuple[int, ...]]
    ) -> "CallSignature":
        def reshaped(
            specs: Sequence[ArraySpec], shapes: Sequence[tuple[int, ...]]
        ) -> tuple[ArraySpec, ...]:
            return tuple(s._replace(shape=shape) for s, shape in zip(specs, shapes, strict=False))

        return replace(
            self, inputs=reshaped(self.inputs, inputs), outputs=reshaped(self.outputs, outputs)
        )

    def kernel_arguments(self, outputs: Sequence[Any], inputs: Sequence[Any]) -> tuple[Any, ...]:
        """In a kernel's order."""
        return (tuple(outputs), *inputs) if self.returns_tuple else (*outputs, *inputs)


def collection_to_tuple(answer: Any) -> Any:
    """A list or a dict of results, from a user's plain function, counts as a tuple."""
    if isinstance(answer, Mapping):  # Numba's dict is no `dict`.
        return tuple(answer.values())
    return tuple(answer) if isinstance(answer, list) else answer
