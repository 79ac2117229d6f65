"""Writing and accumulating at positions that arrays give, which may repeat."""

from functools import partial
from typing import Any

import numpy as np

from kernelmatch.compiler.ir.index import ONE, Index, Shape, flat_index, size_of
from kernelmatch.compiler.ir.values import INT64, Value, placeholders
from kernelmatch.compiler.ir.window import Stride, Window
from kernelmatch.compiler.kernels.reducers import identity
from kernelmatch.compiler.numpy_ops.element_loops import read_index
from kernelmatch.compiler.numpy_ops.elementwise import where
from kernelmatch.compiler.numpy_ops.gathers import take_within
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import TracedArray, as_array, sample, value_of
from kernelmatch.compiler.tracing.branches import run_if
from kernelmatch.compiler.tracing.loops import run_loop
from kernelmatch.compiler.tracing.numbers import HostNumber
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError, handles

_MAX_COPIES, _TERMS_FOR_COPY = 255, 16
"""Threads that add to one element wait for each other, so a small result is summed in copies."""


def flat(value: Value) -> Value:
    return build.reshape(value, (size_of(value.shape),))


def offsets_in(shape: Shape) -> Any:
    """Return the array of this shape whose elements are their own offsets."""
    return TracedArray(build.positions(shape, flat_index(placeholders(shape), shape)))


def _combined(name: str, size: Index, offsets: Value, terms: Value, start: Any) -> Value:
    """Combine each term with the element at its offset. One with a negative offset is left out."""
    offsets, terms = flat(offsets), flat(build.broadcast_to(terms, offsets.shape))
    result = TracedArray(
        build.broadcast_to(build.constant(np.asarray(start, terms.dtype)), (size,))
    )

    def step(number: Index) -> None:
        offset = read_index(build.move(offsets, (), (number,)), "offset")
        cell, term = result.element((offset,)), build.move(terms, (), (number,))

        def combine() -> None:
            cell.write(build.apply(name, terms.dtype, cell.read(), term))

        run_if(HostNumber.of_index(offset) >= 0, combine, lambda: None)

    def in_numpy(offsets: Any, terms: Any) -> Any:
        example = np.full(RECORDING.get().example(size), start, terms.dtype)
        is_kept = (offsets >= 0) & (offsets < example.size)
        getattr(np, name).at(example, offsets[is_kept], terms[is_kept])
        return example

    run_loop(offsets.shape[0], step)
    build.set_example(result.read(), in_numpy, offsets, terms)
    return result.read()


def last_numbers(size: Index, offsets: Value) -> Value:
    """Return, for each element, the last place at which the offsets name it, or else -1."""
    return _combined("maximum", size, offsets, offsets_in(offsets.shape).read(), -1)


def sums_at(size: Index, offsets: Any, terms: Any) -> Any:
    """Return the sum of the terms at each offset, in the widest dtype of their kind."""
    terms, recording = as_array(terms), RECORDING.get()
    if terms.dtype.kind == "c":
        parts = (sums_at(size, offsets, part).read() for part in (terms.real, terms.imag))
        return TracedArray(build.apply("complex", np.dtype(complex), *parts))
    count = size_of(offsets.lengths)
    source = f"min({count.grouped} // {(size * _TERMS_FOR_COPY + ONE).grouped} | 1, {_MAX_COPIES})"
    copies = recording.derive(source, eval(source, dict(recording.examples)))
    copy = TracedArray(
        build.positions(
            offsets.lengths,
            flat_index(placeholders(offsets.lengths), offsets.lengths) % copies * size,
        )
    )
    spread = where(offsets < 0, offsets, offsets + copy)
    wide = value_of(terms, np.float64 if terms.dtype.kind == "f" else INT64)
    totals = _combined("add", copies * size, spread.read(), wide, 0)
    return TracedArray(build.reduce("add", build.reshape(totals, (copies, size)), (0,)))


def assign_at(target: TracedArray, offsets: Any, values: Any) -> None:
    """Write to the target's elements at these offsets. Of equal offsets the last counts."""
    shape, new = target.lengths, value_of(values, target.dtype)
    last: Any = TracedArray(build.reshape(last_numbers(size_of(shape), offsets.read()), shape))
    if new.shape:
        # There may be no values at all, so elements that get none read a spare one in front.
        given = flat(build.broadcast_to(new, offsets.lengths))
        spare = build.broadcast_to(build.constant(np.zeros((), new.dtype)), (given.shape[0] + 1,))
        padded = build.update(spare, Window(given.shape, (ONE,), (Stride(0, 1),)), given)
        new = take_within(padded, [(last + 1).read()])
    target.write(build.apply("where", target.dtype, (last >= 0).read(), new, target.read()))


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    a, name = as_array(a), ufunc.__name__
    is_sum = name in ("add", "subtract")
    dtype = np.result_type(a.dtype, sample(b))
    is_extreme = dtype == a.dtype and dtype.kind == "i"
    if dtype.kind != a.dtype.kind or dtype.kind == "b" or not (is_sum or is_extreme):
        raise NoKernelError
    offsets, size = offsets_in(a.lengths)[indices], size_of(a.lengths)
    if is_sum:
        change = sums_at(size, offsets, TracedArray(value_of(b, dtype))).reshape(a.shape)
        a[...] = ufunc(a.astype(change.dtype), change).astype(a.dtype)
        return
    terms = build.cast(value_of(b, a.dtype), INT64)
    extremes = _combined(name, size, offsets.read(), terms, identity(name, a.dtype))
    a[...] = ufunc(a, TracedArray(extremes).reshape(a.shape).astype(a.dtype))


for _ufunc in np.add, np.subtract, np.maximum, np.minimum:
    handles(_ufunc.at)(partial(_at, _ufunc))
