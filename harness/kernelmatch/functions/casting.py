"""Cast a function's examples for `dtype=`, where neither the function nor its maker takes that."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from kernelmatch.core.arrays import NUMERIC_KINDS, Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.structure import Flattener, is_container, rebuild
from kernelmatch.functions.arguments import BoundArguments, declared_arguments
from kernelmatch.functions.loading import Function

DTYPE = "dtype"


def casts_examples(settings: Collection[str], name: str, function: Function) -> bool:
    """Return whether the names of the settings include a `dtype` that the function lacks."""
    if DTYPE not in settings:
        return False
    return all(arg.name != DTYPE for arg in declared_arguments(name, function, 0, [DTYPE]))


def parse_dtype(name: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(name)
    except (TypeError, ValueError):
        dtype = np.dtype(object)
    if dtype.kind not in NUMERIC_KINDS:
        raise KernelmatchError(f"dtype={name} is no type of number; give one such as float32")
    return dtype


def _cast_arrays(arrays: Sequence[Array], dtype: np.dtype[Any]) -> list[Array]:
    """Cast the arrays of floats, or all if there are none. Complex ones stay complex."""
    if not arrays:
        raise KernelmatchError(f"the examples hold no array to cast to {dtype}; leave dtype out")
    kinds = "fc" if any(array.dtype.kind in "fc" for array in arrays) else "biu"
    targets = dict.fromkeys(kinds, dtype) | {"c": np.result_type(dtype, np.complex64)}
    return [_cast(array, targets.get(array.dtype.kind, array.dtype)) for array in arrays]


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    """Truncated examples could be all zeros, on which wrong code would pass."""
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(cast, array):
        raise KernelmatchError(
            f"the examples hold values that {dtype} cannot; give whole numbers in its range, or a "
            "function of examples that takes dtype"
        )
    return cast


def cast_examples(examples: BoundArguments, dtype: np.dtype[Any]) -> BoundArguments:
    return examples.with_arrays(_cast_arrays([*examples.arrays.values()], dtype))


def cast_within(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return a copy of a tuple, a dict or an object, with the arrays in it cast."""

    def is_array(leaf: Any) -> bool:
        return isinstance(leaf, np.ndarray)

    flattener = Flattener(lambda item: not is_container(item), is_array)
    root = flattener.add(value, "made")
    arrays = {name: leaf for name, leaf in flattener.leaves.items() if is_array(leaf)}
    cast = dict(zip(arrays, _cast_arrays([*arrays.values()], dtype), strict=True))
    return rebuild(root, tuple(flattener.nodes), flattener.leaves | cast, {}, {})
