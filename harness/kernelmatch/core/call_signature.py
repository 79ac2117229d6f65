"""The shapes and dtypes of the arrays in one call of a kernel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array

_Shapes = Sequence[tuple[int, ...]]


class ArraySpec(NamedTuple):
    """The name, shape and dtype of one array."""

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
    """The arrays of one call. Calls with equal signatures can use the same buffers."""

    inputs: tuple[ArraySpec, ...]
    outputs: tuple[ArraySpec, ...]
    """The arrays that the reference returns."""
    returns_tuple: bool = False
    updated_indices: tuple[int, ...] = ()
    """The indices of the inputs that are changed in place."""

    @property
    def results(self) -> tuple[ArraySpec, ...]:
        """The outputs, followed by the inputs that are changed in place."""
        return *self.outputs, *(self.inputs[index] for index in self.updated_indices)

    @property
    def nbytes(self) -> int:
        return sum(spec.nbytes for spec in (*self.inputs, *self.outputs))

    @property
    def returns_scalars(self) -> bool:
        """Whether the only result is a tuple of numbers, which can be packed into one array."""
        all_scalars = all(spec.shape == () for spec in self.outputs)
        return self.returns_tuple and all_scalars and not self.updated_indices

    def with_scalars_packed(self) -> "CallSignature":
        """Return the signature in which a tuple of numbers is one short array."""
        if not self.returns_scalars:
            return self
        dtype = np.result_type(*(spec.dtype for spec in self.outputs))
        return CallSignature(self.inputs, (ArraySpec("out", (len(self.outputs),), dtype),))

    def pack_scalars(self, results: Sequence[Array]) -> tuple[Array, ...]:
        """Return the results as `with_scalars_packed` describes them."""
        return (np.stack(results),) if self.returns_scalars else tuple(results)

    def with_shapes(self, inputs: _Shapes, outputs: _Shapes) -> "CallSignature":
        return replace(
            self, inputs=_reshape(self.inputs, inputs), outputs=_reshape(self.outputs, outputs)
        )

    def kernel_arguments(self, outputs: Sequence[Any], inputs: Sequence[Any]) -> tuple[Any, ...]:
        """Return a kernel's positional arguments: `out`, if there is one, and then the inputs."""
        return (tuple(outputs), *inputs) if self.returns_tuple else (*outputs, *inputs)


def _reshape(specs: Sequence[ArraySpec], shapes: _Shapes) -> tuple[ArraySpec, ...]:
    return tuple(spec._replace(shape=shape) for spec, shape in zip(specs, shapes, strict=False))


def collection_to_tuple(returned: Any) -> Any:
    """Turn a list or a dict that a plain function returned into a tuple. Leave all else alone."""
    if isinstance(returned, Mapping):  # Numba's dict is a Mapping, but not a `dict`.
        return tuple(returned.values())
    return tuple(returned) if isinstance(returned, list) else returned
