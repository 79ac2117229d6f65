"""Tell a function's array arguments from its parameters, and read them as example arrays."""

import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, to_native
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.ndarrays import ArraySource
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import with_holes


def is_array(value: Any) -> bool:
    """Return whether the value is a list or is array-like. NumPy's scalars count as numbers."""
    is_scalar = isinstance(value, np.generic | numbers.Number | type)
    return not is_scalar and (isinstance(value, list) or hasattr(value, "__array__"))


def is_data(value: Any) -> bool:
    """Return whether the value is an array, a tuple of frames or a path, and not a parameter."""
    is_frames = isinstance(value, tuple) and bool(value) and all(map(is_array, value))
    return isinstance(value, str | os.PathLike) or is_array(value) or is_frames


def as_example(name: str, value: Any) -> Any:
    """Return an array-like value as a NumPy array, and any other value as it is."""
    if not is_array(value):
        return value
    if isinstance(value, np.ndarray) and not value.size:
        raise KernelmatchError(f"{name} is empty; give an array with at least one element")
    return ArraySource(name, value, "plane").read_all()


def first_frame(stack: Any, nodata: float | None) -> Array:
    """Return a copy of the first frame of a Source or of an array."""
    if not isinstance(stack, Source):
        (stack,) = with_holes([ArraySource("the stack", stack, "stack")], nodata)
    stack.check_frame_size()
    return to_native(np.array(next(iter(stack.frames()))))


def dataset_name(inputs: Sequence[Any]) -> str:
    """Return the name under which reports show these examples, such as "nir.tif and 1 more"."""
    paths = [Path(value) for value in inputs if isinstance(value, str)]
    if not paths:
        return "examples"
    first = paths[0].name or paths[0].resolve().name
    return first if len(paths) == 1 else f"{first} and {len(paths) - 1} more"
