"""Example arguments, from files or from Python, as they are stored."""

import numbers
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.base.arrays import Array, native
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.formats.locate import open_sources
from kernelmatch.formats.ndarrays import ArraySource
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import with_holes


def is_array(value: Any) -> bool:
    """NumPy's scalars have `__array__` too, but are numbers."""
    is_scalar = isinstance(value, np.generic | numbers.Number | type)
    return not is_scalar and (isinstance(value, list) or hasattr(value, "__array__"))


def is_data(value: Any) -> bool:
    """Among examples: an array, its frames or its files, and not a parameter."""
    is_frames = isinstance(value, tuple) and bool(value) and all(map(is_array, value))
    return isinstance(value, str) or is_array(value) or is_frames


def read_examples(given: Sequence[Any], nodata: float | None, notes: list[str]) -> list[Any]:
    """Text names files. A folder or a pattern is one array: the stack of its frames."""
    examples = []
    for number, each in enumerate(given, 1):
        if isinstance(each, str):
            sources = with_holes(open_sources([each], "plane", notes), nodata)
            examples.append(_stacked(each, sources))
            notes += [note for source in sources for note in source.notes]
        else:
            examples.append(as_example(f"example {number}", each, nodata))
    return examples


def as_example(name: str, value: Any, nodata: float | None = None) -> Any:
    if not is_array(value):
        return value
    if isinstance(value, np.ndarray) and not value.size:
        raise KernelmatchError(f"{name} is empty; give an array with at least one element")
    source = ArraySource(name, value, "plane")
    return stored_array(with_holes([source], nodata)[0]).reshape(source.shape)


def stored_array(source: Source) -> Array:
    source.check_frame_size()
    if not source.is_video:
        return native(source.whole())
    source.remark("only its first frame is used")
    return native(np.array(next(iter(source.frames()))))


def first_frame(stack: Any, nodata: float | None) -> Array:
    """Of a source, or of an array."""
    if not isinstance(stack, Source):
        (stack,) = with_holes([ArraySource("the stack", stack, "stack")], nodata)
    stack.check_frame_size()
    return native(np.array(next(iter(stack.frames()))))


def label_of(given: Sequence[Any]) -> str:
    """The name of the dataset that they make."""
    paths = [Path(each) for each in given if isinstance(each, str)]
    if not paths:
        return "examples"
    first = paths[0].name or paths[0].resolve().name
    return first if len(paths) == 1 else f"{first} and {len(paths) - 1} more"


def _stacked(name: str, sources: Sequence[Source]) -> Array:
    if len({each.shape for each in sources}) > 1:
        raise KernelmatchError(f"the files of {name} differ in shape; give frames of one shape")
    arrays = [stored_array(each) for each in sources]
    return arrays[0] if len(arrays) == 1 else np.stack(arrays)
