"""Learning an operation's layout from two small samples of its inputs."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from kernelmatch.base.arrays import Array
from kernelmatch.model.definitions import Generator, Operation
from kernelmatch.model.layout import ArrayLayout, Layout
from kernelmatch.model.sizes import Size
from kernelmatch.operations.evaluate import (
    first_accepted,
    generate,
    parameters_for,
    reference_result,
)

_SAMPLE_SHAPES = [
    ((48, 80), (112, 96)),
    ((64, 64), (128, 128)),
    ((256, 320), (384, 512)),
    ((256, 256), (512, 512)),
]


def layout_of(
    operation: Operation,
    generator: Generator | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Layout:
    def sample(shape: Size) -> tuple[Array, ...]:
        inputs = generate(operation, generator or operation.inputs, shape, settings=settings)
        parameters = parameters_for(operation, inputs, settings)
        return *inputs.arrays, reference_result(operation, inputs.arrays, parameters)

    def learn(shapes: tuple[Size, Size]) -> Layout:
        pairs = zip(*map(sample, shapes), strict=True)
        *inputs, output = (_array_layout(small, larger, shapes) for small, larger in pairs)
        return Layout(tuple(inputs), output)

    return first_accepted(learn, _SAMPLE_SHAPES)


def _array_layout(small: Array, larger: Array, shapes: tuple[Size, Size]) -> ArrayLayout:
    heights, widths = zip(*shapes, strict=True)
    axes: list[int | Literal["H", "W", "?"]] = []
    for lengths in zip(small.shape, larger.shape, strict=False):
        if lengths == heights and not (heights == widths and "H" in axes):
            axes.append("H")
        elif lengths == widths:
            axes.append("W")
        else:
            axes.append(lengths[0] if lengths[0] == lengths[1] else "?")
    return ArrayLayout(small.dtype, tuple(axes), larger.nbytes / math.prod(shapes[1]))


@lru_cache(maxsize=64)
def cached_layout(operation: Operation) -> Layout:
    return layout_of(operation)
