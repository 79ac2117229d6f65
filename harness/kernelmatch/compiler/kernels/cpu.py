"""A kernel as a parallel loop over rows or chunks, whose inner loop a compiler can vectorise."""

from collections.abc import Sequence

from kernelmatch.compiler.ir.index import ZERO, Index, size_of, symbol, unravelled
from kernelmatch.compiler.ir.values import BOOL, INT64
from kernelmatch.compiler.kernels.element import Accumulators, ElementFunction
from kernelmatch.compiler.kernels.expressions import Node, holds, index_node, node, variable
from kernelmatch.compiler.kernels.statements import (
    Body,
    CallFunction,
    Declare,
    DeclareArray,
    For,
    Formal,
    If,
    KernelFunction,
    SetVariable,
    declare_index,
    extreme_index,
    item,
)

_ELEMENTS_IN_CHUNK, _ELEMENTS_IN_CHUNK_WITH_LOOPS = 4096, 64
_CHUNK, _FIRST, _LAST, _START, _STOP = map(symbol, ("chunk", "first", "last", "start", "stop"))


class CpuKernel:
    """The functions that run a kernel on the CPU. The host calls the last of them."""

    def __init__(self, element: ElementFunction) -> None:
        self._element, kernel = element, element.kernel
        _ = element.results  # Their names must be taken before any local's.
        self._sums = Accumulators(kernel, element.locals(), widens_sums=True)
        self._reduced = self._sums.variables("reduced")
        name, formals = f"{element.name}_kernel", element.kernel_formals
        if not element.shape:
            self.functions = [KernelFunction(name, formals, self._at_index(is_edge=True))]
            return
        count, work = self._chunks()
        if not kernel.reductions:
            self.functions = [KernelFunction(name, formals, [in_parallel(count, work)])]
            return
        # This is a function of its own, or Numba would take `reduced` for a sum over the chunks.
        results = self._sums.named("subtotal")
        inner = [Formal("chunk"), *formals]
        chunk = KernelFunction(
            f"{element.name}_chunk",
            inner,
            [*self._start(), *work],
            [*zip(results, self._reduced, strict=True)],
        )
        arguments = tuple(variable(formal.name, BOOL) for formal in inner)
        call = CallFunction(chunk.name, arguments, tuple(results))
        subtotals = [variable(a.name, r.dtype) for a, r in zip(results, self._reduced, strict=True)]
        if kernel.is_grouped:
            outer = map(
                declare_index, element.axes, unravelled(_CHUNK, element.shape[: kernel.kept])
            )
            body: Body = [in_parallel(count, [call, *outer, *self._sums.stores(subtotals)])]
        else:
            body = self._whole_reduction(count, call, subtotals)
        self.functions = [chunk, KernelFunction(name, formals, body)]

    def _start(self) -> Body:
        pairs = zip(self._reduced, self._sums.initial, strict=True)
        return [Declare(own.detail, own.dtype, value) for own, value in pairs]

    def _whole_reduction(self, count: Index, call: CallFunction, subtotals: Sequence[Node]) -> Body:
        arrays = self._sums.named("partials")

        def partials(position: Index) -> list[Node]:
            return [item(a.name, r.dtype, position) for a, r in zip(arrays, subtotals, strict=True)]

        return [
            *(DeclareArray(own.detail, own.dtype, count, "heap") for own in partials(ZERO)),
            in_parallel(count, [call, *map(SetVariable, partials(_CHUNK), subtotals)]),
            *self._start(),
            For("i", ZERO, count, self._sums.add(self._reduced, partials(symbol("i")))),
            *self._sums.stores(self._reduced),
        ]

    def _at_index(self, is_edge: bool) -> Body:
        element = self._element
        call, results = element.call(is_edge)
        reduce = self._sums.add(self._reduced, results[element.stored_count :])
        return [*call, *element.stores(results), *reduce]

    def _chunks(self) -> tuple[Index, Body]:
        """Return the number of chunks, and the work of one."""
        element, kernel = self._element, self._element.kernel
        shape, axes = element.shape, element.axes
        if len(shape) == 1:
            has_loop = any(own.op == "loop" for own in kernel.nodes)
            size = _ELEMENTS_IN_CHUNK_WITH_LOOPS if has_loop else _ELEMENTS_IN_CHUNK
            last = declare_index("last", extreme_index("min", _FIRST + size, shape[0]))
            ends = [declare_index("first", _CHUNK * size), last]
            return (shape[0] + size - 1) // size, [*ends, *self._along_row(_FIRST, _LAST)]
        parallel = kernel.kept if kernel.is_grouped else len(shape) - 1
        work = self._along_row(ZERO, shape[-1])
        for axis in reversed(range(parallel, len(shape) - 1)):
            work = [For(axes[axis], ZERO, shape[axis], work)]
        place = map(declare_index, axes, unravelled(_CHUNK, shape[:parallel]))
        return size_of(shape[:parallel]), [*place, *work]

    def _along_row(self, first: Index, last: Index) -> Body:
        """Run along the last axis, in three parts if the middle one can skip its tests."""
        axis, bounds = self._element.axes[-1], self._element.interior.bounds
        if not bounds:
            return [For(axis, first, last, self._at_index(is_edge=False))]
        at_zero = [(bound.slope(axis) or 0, bound.substituted({axis: ZERO})) for bound in bounds]
        starts = [first, *(-rest for slope, rest in at_zero if slope > 0)]
        stops = [last, *(rest + 1 for slope, rest in at_zero if slope < 0)]
        others = [rest for slope, rest in at_zero if not slope]
        skip = If(~holds(*others), [SetVariable(variable("stop", INT64), index_node(_START))])
        return [
            declare_index("start", extreme_index("min", extreme_index("max", *starts), last)),
            declare_index("stop", extreme_index("max", extreme_index("min", *stops), _START)),
            *([skip] if others else []),
            For(axis, first, _START, self._at_index(is_edge=True)),
            For(axis, _START, _STOP, self._at_index(is_edge=False)),
            For(axis, _STOP, last, self._at_index(is_edge=True)),
        ]


def in_parallel(count: Index, work: Body) -> For:
    # prange counts in uint64, which would make float64 of a sum with a signed number.
    signed = declare_index("chunk", node("cast", INT64, index_node(symbol("group"))))
    return For("group", ZERO, count, [signed, *work], kind="parallel")
