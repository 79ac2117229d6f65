"""Loops over single elements that the compiler writes itself. They run in kernels, as users' do."""

from collections.abc import Callable
from typing import Any

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, Shape, size_of, symbol
from kernelmatch.compiler.ir.values import Value
from kernelmatch.compiler.tracing import build
from kernelmatch.compiler.tracing.arrays import as_array
from kernelmatch.compiler.tracing.conversions import read_number
from kernelmatch.compiler.tracing.host_steps import MAX_FOLDED_ELEMENTS
from kernelmatch.compiler.tracing.loops import run_loop
from kernelmatch.compiler.tracing.numbers import source_of
from kernelmatch.compiler.tracing.recording import RECORDING
from kernelmatch.compiler.tracing.registry import NoKernelError


def for_each(shape: Shape, body: Callable[[Shape], Any], outer: Shape = ()) -> None:
    """Trace the body in a loop along each axis of the shape."""
    if not shape:
        body(outer)
    elif shape[0] == ONE:
        for_each(shape[1:], body, (*outer, ZERO))
    else:
        run_loop(shape[0], lambda position: for_each(shape[1:], body, (*outer, position)))


def read_index(value: Value, wish: str, example: int = 0) -> Index:
    """Return an integer that was computed on the device as an index."""
    source = f"int({source_of(read_number(value))})"
    return symbol(RECORDING.get().assign(wish, source, example, may_raise=False))


def leave_small_constants(*operands: Any) -> None:
    """Leave a call on small constants to NumPy, which then makes it once, while tracing."""
    values = [as_array(operand).read_full_size() for operand in operands]
    sizes = (size_of(value.shape) for value in values)
    are_small = all(not size.terms and size.constant <= MAX_FOLDED_ELEMENTS for size in sizes)
    if are_small and all(map(build.is_constant, values)):
        raise NoKernelError
