"""Multiplies arrays along labelled axes and sums: in a fused kernel, or as a matrix product."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import ONE, Index, size_of
from kernelmatch.compiler.ir.values import Op, Value, placeholders
from kernelmatch.compiler.numpy_ops import reductions
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, value_of
from kernelmatch.compiler.tracing.library_calls import record_library_call, without_reshape
from kernelmatch.compiler.tracing.recording import MAX_CHANNELS, RECORDING

Labels = Sequence[Any]
_MAX_FUSED_SIDE = 16
"""A product is fused if two of its three lengths are constants this small, as for 8 x 8 blocks."""


def contract(
    called: str, arrays: Sequence[TracedArray], labels: Sequence[Labels], kept: Labels
) -> Any:
    """Multiply the arrays along the axes of equal label, and sum over those that are not kept."""
    recording, lengths = RECORDING.get(), _lengths(arrays, labels)
    dtype = np.result_type(*(array.dtype for array in arrays))
    summed = [label for label in lengths if label not in kept]
    for label in lengths if summed else ():
        recording.fix_if_short(lengths[label])
    # Leading axes are summed by one thread for each result, which suits a matrix of results.
    # Trailing axes are shared among a group of threads, which suits a vector of them.
    is_matrix = sum(recording.example(lengths[label]) > MAX_CHANNELS for label in kept) > 1
    order = [*summed, *kept] if is_matrix else [*kept, *summed]
    factors = [_Factor(value_of(a, dtype), own) for a, own in zip(arrays, labels, strict=True)]
    terms = reduce(operator.mul, (TracedArray(factor.arranged(order)) for factor in factors))
    fused = reductions.reduce("add", terms, [*map(order.index, summed)], dtype)
    if len(factors) != 2 or dtype.kind not in "fc":
        return fused
    return _matrix_product(called, factors[0], factors[1], lengths, kept, fused)


def contract_in_pairs(
    called: str, arrays: Sequence[TracedArray], labels: Sequence[Labels], kept: Labels
) -> Any:
    """Contract two arrays at a time, starting with the pair that takes the fewest operations."""
    lengths = {label: RECORDING.get().example(n) for label, n in _lengths(arrays, labels).items()}
    dtype = np.result_type(*(array.dtype for array in arrays))
    arrays, labels = [array.astype(dtype, copy=False) for array in arrays], [*labels]

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        one, other = ({*labels[position]} for position in pair)
        return one.isdisjoint(other), math.prod(lengths[label] for label in one | other)

    while len(arrays) > 2:
        first, second = min(combinations(range(len(arrays)), 2), key=cost)
        pair = [arrays[first], arrays.pop(second)]
        own = [labels[first], labels.pop(second)]
        needed = {*kept}.union(*labels[:first], *labels[first + 1 :])
        labels[first] = [label for label in dict.fromkeys((*own[0], *own[1])) if label in needed]
        arrays[first] = contract(called, pair, own, labels[first])
    return contract(called, arrays, labels, kept)


def _lengths(arrays: Sequence[TracedArray], labels: Sequence[Labels]) -> dict[Any, Index]:
    lengths: dict[Any, Index] = {}
    for array, own in zip(arrays, labels, strict=True):
        for label, length in zip(own, array.lengths, strict=True):
            (lengths[label],) = build.broadcast_shapes((lengths.get(label, ONE),), (length,))
    return lengths


class _Factor:
    """An array with a label for each axis."""

    def __init__(self, value: Value, labels: Labels) -> None:
        self._value, self._labels = value, labels
        self.lengths = dict(zip(labels, value.shape, strict=True))

    def spans(self, label: Any) -> bool:
        return self.lengths.get(label, ONE) != ONE

    def arranged(self, order: Labels) -> Value:
        """Return it with an axis for each of these labels. It must span no other."""
        shape = tuple(self.lengths.get(label, ONE) for label in order)
        positions = dict(zip(order, placeholders(shape), strict=True))
        index = tuple(positions.get(label, ONE) for label in self._labels)
        return build.move(self._value, shape, index)

    def as_matrices(self, stack: Labels, rows: Labels, columns: Labels) -> tuple[Value, bool]:
        """Return it as matrices, and whether they are transposed, which may save a copy."""
        straight = self.arranged([*stack, *rows, *columns])
        transposed = self.arranged([*stack, *columns, *rows])
        needs_copy = [without_reshape(value).op is Op.MOVE for value in (straight, transposed)]
        return (transposed, True) if needs_copy == [True, False] else (straight, False)


def _matrix_product(
    called: str, a: _Factor, b: _Factor, lengths: dict[Any, Index], kept: Labels, fused: TracedArray
) -> TracedArray:
    """Return the product as a library call if it is one of real matrices, or else `fused`."""
    recording = RECORDING.get()
    stack = [label for label in kept if a.spans(label) and b.spans(label)]
    rows = [label for label in kept if a.spans(label) and label not in stack]
    columns = [label for label in kept if b.spans(label) and label not in stack]
    summed = [label for label, length in lengths.items() if label not in kept and length != ONE]
    count, *sides = (size_of(map(lengths.__getitem__, g)) for g in (stack, rows, columns, summed))
    height, width, depth = sides
    is_small = sum(not side.terms and side.constant <= _MAX_FUSED_SIDE for side in sides) > 1
    if is_small or min(map(recording.example, sides)) <= MAX_CHANNELS:
        return fused
    if not all(a.spans(label) and b.spans(label) for label in summed):
        return fused
    left, is_a_transposed = a.as_matrices(stack, rows, summed)
    right, is_b_transposed = b.as_matrices(stack, summed, columns)
    order = [*stack, *rows, *columns]
    shapes = [
        (count, height, width),
        (count, depth, height) if is_a_transposed else (count, height, depth),
        (count, width, depth) if is_b_transposed else (count, depth, width),
    ]
    transposed = "a" * is_a_transposed + "b" * is_b_transposed
    inlined = _Factor(fused.read(), kept).arranged(order)
    product = record_library_call(
        "matmul",
        called,
        [left, right],
        inlined.shape,
        fused.dtype,
        seen_as=shapes,
        inlined=inlined,
        **({"transposed": transposed} if transposed else {}),
    )
    return TracedArray(_Factor(product, order).arranged(kept))
