"""How a kernel's box is shared among a GPU's threads.

A thread takes a strip: rows of a column, or on one axis, elements a block's width apart.
It finishes loading before it stores, since a compiler may not move a load above a store.
"""

from collections.abc import Sequence

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, Shape, size_of, symbol, unravelled
from kernelmatch.compiler.kernels.element import Accumulators, ElementFunction
from kernelmatch.compiler.kernels.expressions import Node, holds, index_node
from kernelmatch.compiler.kernels.statements import (
    Barrier,
    Body,
    Declare,
    DeclareArray,
    For,
    Formal,
    If,
    KernelFunction,
    SetVariable,
    builtin,
    declare_index,
    extreme_index,
    item,
)

TUNING_SPACE = {"threads": [256, 64, 128, 512], "strip": [4, 1, 2, 8]}
"""These are the threads of a block, which a reduction halves, and the elements of a thread. With
one element, too few bytes are usually in flight to fill a GPU's memory bus."""
THREADS, STRIP = symbol("threads"), symbol("strip")
_THREAD, _FIRST, _LANE, _LANES, _K = map(symbol, ("thread", "first", "lane", "lanes", "k"))
_MAX_STRIPS_REDUCED = 8
"""A thread adds up few strips, so that a float32 sum stays as accurate as NumPy's pairwise one."""
_MIN_BLOCKS = 1024
"""A large GPU runs about this many blocks at once, so a reduction gives up none below that."""
_TERMS_IN_CHUNK = 128
"""For the same reason, a thread of a group adds its terms in chunks."""
_MAX_RESULTS_IN_STRIP = 8
"""More results for each element of a strip would not fit in the registers."""


class GpuKernel:
    """The one or two launches that run a kernel on a GPU."""

    def __init__(self, element: ElementFunction) -> None:
        self._element, kernel = element, element.kernel
        has_loop = any(node.op == "loop" for node in kernel.nodes)
        is_heavy = element.stored_count > _MAX_RESULTS_IN_STRIP and not kernel.is_flat
        self.has_strip = bool(kernel.shape) and not (has_loop or is_heavy or kernel.is_grouped)
        _ = element.results  # Their names must be taken before any local's.
        self._names = element.locals()
        self._sums = Accumulators(kernel, self._names)
        self._reduced = self._sums.variables("reduced")
        self.partials = [] if kernel.is_grouped else self._sums.named("partials")
        """A reduction of the whole box needs these arrays, with an item for each block."""
        self.grid: dict[str, str] = {}
        """This has Python for `blocks`, and for the variables before it that shape the launch."""
        self.functions = self._functions()
        """A second one combines the blocks' partial results, if there are several blocks."""

    def _functions(self) -> list[KernelFunction]:
        element, kernel = self._element, self._element.kernel
        name, formals = f"{element.name}_kernel", element.kernel_formals
        if kernel.is_grouped:
            groups, terms = (
                size_of(kernel.shape[: kernel.kept]),
                size_of(kernel.shape[kernel.kept :]),
            )
            most = "threads"
            if kernel.has_neighbouring_groups:  # Up to 8 groups share a read, if there are plenty.
                most += f" >> min(3, ({groups.grouped} // {_MIN_BLOCKS // 4}).bit_length())"
            self.grid["lanes"] = f"min({most}, 1 << ({(terms - 1).grouped} // 8).bit_length())"
            self.grid["blocks"] = _ceiling(groups * _LANES, THREADS)
            return [KernelFunction(name, [*formals, Formal("lanes")], self._grouped())]
        self.grid["blocks"] = self._blocks(THREADS)
        if not kernel.reductions:
            return [KernelFunction(name, formals, self._strip_of_thread(builtin("thread")))]
        self.grid = {
            "groups": self.grid["blocks"],
            "chunks": f"min({_MAX_STRIPS_REDUCED}, groups // {_MIN_BLOCKS} + 1)",
            "blocks": "max(1, (groups + chunks - 1) // chunks)",
        }
        targets = {reduction.target.buffer.name for reduction in kernel.reductions}
        partials = [own._replace(is_array=True, is_written=True) for own in self.partials]
        first = [*partials, *formals, Formal("chunks"), Formal("blocks")]
        second = [formal for formal in formals if formal.name in targets]
        second += [*(own._replace(is_written=False) for own in partials), Formal("blocks")]
        return [
            KernelFunction(name, first, self._partial_results()),
            KernelFunction(f"{element.name}_finish", second, self._finish()),
        ]

    def _blocks(self, threads: Index) -> str:
        shape, strip = self._element.kernel.shape, STRIP if self.has_strip else ONE
        if len(self._element.shape) < 2:
            return _ceiling(size_of(shape), threads * strip)
        *outer, height, width = shape
        strips = height if strip == ONE else symbol(f"({_ceiling(height, strip)})")
        return _ceiling(size_of((*outer, strips, width)), threads)

    def _use(self, results: Sequence[Node]) -> Body:
        """Store an index's results, and add the rest to the reductions."""
        return [*self._element.stores(results), *self._accumulate(results)]

    def _accumulate(self, results: Sequence[Node]) -> Body:
        return self._sums.add(self._reduced, results[self._element.stored_count :])

    def _single(self) -> Body:
        call, results = self._element.call(is_edge=True)
        return call + self._use(results)

    def _position(self) -> Body:
        """Go from the thread's number to its strip's first element."""
        shape, axes, strip = (
            self._element.shape,
            self._element.axes,
            STRIP if self.has_strip else ONE,
        )
        if len(shape) == 1:
            start = _THREAD // THREADS * THREADS * STRIP + _THREAD % THREADS
            return [declare_index("first", start if self.has_strip else _THREAD)]
        *outer, height, width = shape
        strips = [declare_index("strips", (height + strip - 1) // strip)] if outer else []
        *planes, first, column = unravelled(_THREAD, (*outer, symbol("strips"), width))
        named = zip((*axes[:-2], "first", axes[-1]), (*planes, first * strip, column), strict=True)
        return [*strips, *(declare_index(name, value) for name, value in named)]

    def _whole_strip(self, axis: str, step: Index) -> Body:
        element = self._element

        def for_strip(body: Body) -> For:
            return For(
                "k", ZERO, STRIP, [declare_index(axis, _FIRST + step * _K), *body], kind="unrolled"
            )

        if element.preloaded:
            wishes = [f"{load.detail[0].buffer.name}_strip" for load in element.preloaded]
            held = self._held(wishes, element.preloaded)
            values = [*map(element.own_load, element.preloaded)]
            call, results = element.call(False, dict(zip(element.preloaded, held, strict=True)))
            first, second = [*map(SetVariable, held, values)], call + self._use(results)
        else:
            call, results = element.call(is_edge=False)
            if not element.stored_count:
                return [for_strip(call + self._accumulate(results))]
            stored = results[: element.stored_count]
            held = self._held(
                [f"{own.name.replace('_value', '')}_strip" for own in element.results], stored
            )
            first = [*call, *map(SetVariable, held, stored), *self._accumulate(results)]  # type: ignore[list-item]
            second = element.stores(held)
        arrays = [DeclareArray(own.detail, own.dtype, STRIP, "local") for own in held]
        return [*arrays, for_strip([*first]), for_strip(second)]

    def _held(self, wishes: Sequence[str], values: Sequence[Node]) -> list[Node]:
        return [
            item(self._names.fresh(w), v.dtype, _K) for w, v in zip(wishes, values, strict=False)
        ]

    def _strip_of_thread(self, thread: Node) -> Body:
        element, start = self._element, declare_index("thread", thread)
        if not element.shape:
            return [start, If(holds(-_THREAD), self._single())]
        along = max(0, len(element.shape) - 2)
        axis, length = element.axes[along], element.shape[along]
        step = THREADS if len(element.shape) == 1 else ONE
        if not self.has_strip:
            work = If(holds(length - 1 - _FIRST), [declare_index(axis, _FIRST), *self._single()])
        else:
            last = _FIRST + step * (STRIP - 1)
            bounds = [
                bound.substituted({axis: _FIRST if (bound.slope(axis) or 0) > 0 else last})
                for bound in element.interior.bounds
            ]
            fits = length - 1 - last
            if not any(b.terms == fits.terms and b.constant <= fits.constant for b in bounds):
                bounds.append(fits)
            stop = declare_index("stop", extreme_index("min", _FIRST + step * STRIP, length))
            rest = For(axis, _FIRST, symbol("stop"), self._single(), step)
            work = If(holds(*bounds), self._whole_strip(axis, step), [stop, rest])
        if along:
            work = If(holds(element.shape[0] - 1 - symbol(element.axes[0])), [work])
        return [start, *self._position(), work]

    def _in_block(
        self, gather: Body, lanes: Index, member: Index, spacing: Index = ONE
    ) -> tuple[Body, list[Node]]:
        """Gather into `reduced`, and combine in pairs those of `lanes` threads, `spacing` apart."""
        shared, gap = self._sums.named("shared"), symbol("gap")
        own, other = (
            [item(a.name, r.dtype, at) for a, r in zip(shared, self._reduced, strict=True)]
            for at in (_LANE, _LANE + gap * spacing)
        )
        level: Body = [Barrier(), If(holds(gap - 1 - member), self._sums.add(own, other))]
        return [
            *(DeclareArray(array.detail, array.dtype, THREADS, "shared") for array in own),
            declare_index("lane", builtin("lane")),
            *_declared(self._reduced, self._sums.initial),
            *gather,
            *map(SetVariable, own, self._reduced),
            For("gap", lanes // 2, ZERO, level, kind="halving"),
        ], own

    def _partial_results(self) -> Body:
        block, chunks = symbol("group"), symbol("chunks")
        thread = (block * chunks + symbol("chunk")) * THREADS + _LANE
        strips = For("chunk", ZERO, chunks, self._strip_of_thread(index_node(thread)))
        body, totals = self._in_block(
            [declare_index("group", builtin("block")), strips], THREADS, _LANE
        )
        partials: Body = [*map(SetVariable, self._partials_at(block), totals)]
        store = If(holds(symbol("blocks") - 2), partials, self._sums.stores(totals))
        return [*body, If(holds(-_LANE), [store])]

    def _partials_at(self, position: Index) -> list[Node]:
        return [
            item(a.name, r.dtype, position)
            for a, r in zip(self.partials, self._reduced, strict=True)
        ]

    def _finish(self) -> Body:
        add = self._sums.add(self._reduced, self._partials_at(symbol("i")))
        body, totals = self._in_block(
            [For("i", _LANE, symbol("blocks"), add, THREADS)], THREADS, _LANE
        )
        return [*body, If(holds(-_LANE), self._sums.stores(totals))]

    def _grouped(self) -> Body:
        """Give each reduction `lanes` threads, placed so that neighbours read side by side."""
        element, kept = self._element, self._element.kernel.kept
        group, member, term = symbol("group"), symbol("member"), symbol("term")
        groups, terms = size_of(element.shape[:kept]), size_of(element.shape[kept:])
        outer = _positions(element.axes[:kept], group, element.shape[:kept])
        inner = _positions(element.axes[kept:], term, element.shape[kept:])
        chunk, span = self._sums.variables("partial"), _LANES * _TERMS_IN_CHUNK
        call, results = element.call(is_edge=True)
        add_terms: Body = [
            declare_index("stop", extreme_index("min", _FIRST + span, terms)),
            *_declared(chunk, self._sums.initial),
            For(
                "term",
                _FIRST,
                symbol("stop"),
                [*inner, *call, *self._sums.add(chunk, results)],
                _LANES,
            ),
            *self._sums.add(self._reduced, chunk),
        ]
        place: dict[str, Index | Node] = {"thread": builtin("thread")}
        if element.kernel.has_neighbouring_groups:
            spacing = symbol("spacing")
            place["spacing"] = THREADS // _LANES
            place["group"] = _THREAD // THREADS * spacing + _LANE % spacing
            place["member"] = _LANE // spacing
        else:
            spacing = ONE
            place |= {"group": _THREAD // _LANES, "member": _THREAD % _LANES}
        gather: Body = [
            *map(declare_index, place, place.values()),
            *outer,
            If(holds(groups - 1 - group), [For("first", member, terms, add_terms, span)]),
        ]
        body, totals = self._in_block(gather, _LANES, member, spacing)
        return [*body, If(holds(-member, groups - 1 - group), self._sums.stores(totals))]


def _positions(axes: Sequence[str], offset: Index, shape: Shape) -> Body:
    return [*map(declare_index, axes, unravelled(offset, shape))]


def _declared(variables: Sequence[Node], values: Sequence[Node]) -> Body:
    return [
        Declare(own.detail, own.dtype, value) for own, value in zip(variables, values, strict=True)
    ]


def _ceiling(count: Index, by: Index) -> str:
    return "1" if count == ONE else f"({count} + {by} - 1) // {by.grouped}"
