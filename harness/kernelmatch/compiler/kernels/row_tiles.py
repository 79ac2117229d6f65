"""Takes rows through shared memory, for a GPU's loop in which each thread walks along its own.

Otherwise neighbouring threads would be a row apart in memory. The block copies a few columns of all
its rows together, and each thread then works on its part of that tile, in the same order as before.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, symbol
from kernelmatch.compiler.kernels import expressions as expr
from kernelmatch.compiler.kernels import statements as tree
from kernelmatch.compiler.kernels.expressions import Element, Node
from kernelmatch.compiler.kernels.gpu import THREADS, TUNING_SPACE
from kernelmatch.compiler.kernels.statements import Body, declare_index
from kernelmatch.compiler.naming import Namespace

_SHARED_BYTES, _SECTOR_BYTES = 44 * 1024, 32
_FIRST, _K, _LANE, _START = map(symbol, ("first", "k", "lane", "start"))


class RowTiles:
    """One iteration of a parallel loop, with tiles for what its inner loop walks along."""

    def __init__(self, body: Body, counters: list[str], names: Namespace) -> None:
        """`counters` are those of the parallel loop. `width` is 0 if tiles cannot be used."""
        self.width, self._body, self._counters = 0, body, counters
        position = next((n for n, own in enumerate(body) if not isinstance(own, tree.Declare)), 0)
        inner = body[position] if body else None
        if not (isinstance(inner, tree.For) and self._is_in_step(inner)):
            return
        self._before, self._inner, self._after = body[:position], inner, body[position + 1 :]
        self._loads, self._stores = self._row_loads(), self._row_stores()
        self._tiles = {own: f"{own.buffer.name}_tile" for own in (*self._loads, *self._stores)}
        self._tiles = {own: names.fresh(wish) for own, wish in self._tiles.items()}
        self._reuse_tile()
        sizes = {name: own.buffer.dtype.itemsize for own, name in self._tiles.items()}
        # A spare column puts the threads' rows in different banks.
        columns = _SHARED_BYTES // max(TUNING_SPACE["threads"]) // max(1, sum(sizes.values())) - 1
        width = 1 << min(columns, 32).bit_length() - 1 if columns > 0 else 0
        self.width = width if width * min(sizes.values(), default=0) >= _SECTOR_BYTES else 0

    def _is_in_step(self, inner: tree.For) -> bool:
        """Return whether all threads take the same steps, and so reach each barrier."""
        varying = tree.names_set_in(self._body).union(self._counters)
        has_jump = any(isinstance(own, tree.Jump) for own in tree.all_instructions(self._body))
        is_plain = inner.kind == "serial" and inner.step == ONE and not has_jump
        return is_plain and not (inner.start.names | inner.stop.names) & varying

    def _is_along_row(self, element: Element) -> bool:
        offset, counter = element.offset, self._inner.counter
        is_known = offset.names.isdisjoint(tree.names_set_in(self._body) - {counter})
        is_apart = offset.slope(self._counters[-1]) not in (-1, 0, 1)
        is_real = element.buffer.dtype.kind in "iuf"
        return is_real and is_known and is_apart and offset.slope(counter) == 1

    def _names_written(self) -> list[str]:
        writes = tree.all_instructions(self._body)
        return [
            s.element.buffer.name for s in writes if isinstance(s, tree.Store | tree.Accumulate)
        ]

    def _row_loads(self) -> dict[Element, list[Node]]:
        """Return the elements that each step reads, of buffers that the kernel leaves alone."""
        written, found = self._names_written(), dict[Element, list[Node]]()
        for load in _loads_in([own for own in self._inner.body if isinstance(own, tree.Write)]):
            element = load.detail[0]
            if element.buffer.name not in written and self._is_along_row(element):
                same = next((own for own in found if _is_same(own, element)), element)
                found.setdefault(same, []).append(load)
        return found

    def _row_stores(self) -> list[Element]:
        """Return the elements that each step writes, of buffers that nothing else touches."""
        loads = _loads_in([*tree.all_instructions(self._body)])
        touched = [*self._names_written(), *(load.detail[0].buffer.name for load in loads)]
        stores = (own.element for own in self._inner.body if isinstance(own, tree.Store))
        return [e for e in stores if touched.count(e.buffer.name) == 1 and self._is_along_row(e)]

    def _reuse_tile(self) -> None:
        """Let a result take the place of an operand that no later statement needs."""
        for position, store in enumerate(self._inner.body):
            if isinstance(store, tree.Store) and store.element in self._stores:
                later = _loads_in(self._inner.body[position + 1 :])
                for element, loads in self._loads.items():
                    is_alike = element.buffer.dtype == store.element.buffer.dtype
                    if is_alike and not set(later).intersection(loads):
                        self._tiles[store.element] = self._tiles[element]
                        return

    def declarations(self) -> Body:
        dtypes = {name: element.buffer.dtype for element, name in self._tiles.items()}
        length = THREADS * (self.width + 1)
        return [tree.DeclareArray(name, dtype, length, "shared") for name, dtype in dtypes.items()]

    def _item(self, element: Element, row: Index, column: Index) -> Node:
        return tree.item(
            self._tiles[element], element.buffer.dtype, row * (self.width + 1) + column
        )

    def iterations(self, total: Index, counting: Callable[[Index], dict[str, Index]]) -> Body:
        """Run a block's iterations from `first` on. `counting` gives an iteration's counters."""
        inner, column = self._inner, symbol(self._inner.counter) - _START
        held = {n: self._item(e, _LANE, column) for e, loads in self._loads.items() for n in loads}
        step: Body = []
        for own in inner.body:
            if isinstance(own, tree.Store) and own.element in self._stores:
                own = tree.SetVariable(self._item(own.element, _LANE, column), own.parts[0])
            step.append(_with_loads_replaced(own, held))
        is_active = expr.holds(total - 1 - _FIRST - _LANE)
        stop = declare_index("stop", tree.extreme_index("min", _START + self.width, inner.stop))
        tile: Body = [
            *self._copying(total, counting, is_loading=True),
            tree.If(
                is_active, [stop, replace(inner, start=_START, stop=symbol("stop"), body=step)]
            ),
            tree.Barrier(),
            *self._copying(total, counting, is_loading=False),
        ]
        # A surplus thread must still reach the barriers, so it sets up the last iteration again.
        own_iteration = tree.extreme_index("min", _FIRST + _LANE, total - 1)
        counters = counting(symbol("iteration"))
        # Without a barrier after the branch, PoCL has every thread take the first one's side.
        after: Body = [tree.If(is_active, self._after), tree.Barrier()] if self._after else []
        return [
            declare_index("iteration", own_iteration),
            *map(declare_index, counters, counters.values()),
            *self._before,
            tree.For("start", inner.start, inner.stop, tile, Index.of(self.width)),
            *after,
        ]

    def _copying(
        self, total: Index, counting: Callable[[Index], dict[str, Index]], is_loading: bool
    ) -> Body:
        row, column = symbol("row"), symbol("column")
        counters = counting(_FIRST + row) | {self._inner.counter: _START + column}
        copies: Body = []
        for element in self._loads if is_loading else self._stores:
            place = Element(
                element.buffer, tuple(p.substituted(counters) for p in element.position)
            )
            item = self._item(element, row, column)
            load = tree.SetVariable(item, expr.load(*place))
            copies.append(load if is_loading else tree.Store(place, (item,)))
        is_inside = expr.holds(total - 1 - _FIRST - row, self._inner.stop - 1 - _START - column)
        body: Body = [
            declare_index("row", _K * (THREADS // self.width) + _LANE // self.width),
            declare_index("column", _LANE % self.width),
            tree.If(is_inside, copies),
        ]
        loop = tree.For("k", ZERO, Index.of(self.width), body, kind="unrolled")
        return [loop, tree.Barrier()] if copies else []


def _is_same(one: Element, other: Element) -> bool:
    return one.buffer.name == other.buffer.name and one.offset == other.offset


def _loads_in(statements: Body) -> list[Node]:
    values = (value for statement in statements for value in tree.values_of(statement))
    return [own for own in expr.walk(values) if own.op == "load"]


def _with_loads_replaced(
    statement: tree.Instruction, held: Mapping[Node, Node]
) -> tree.Instruction:
    def replaced(own: Node) -> Node:
        operands = map(replaced, own.operands)
        return held.get(own) or expr.node(own.op, own.dtype, *operands, detail=own.detail)

    if isinstance(statement, tree.Store):
        return replace(statement, parts=tuple(map(replaced, statement.parts)))
    if isinstance(statement, tree.Declare | tree.SetVariable | tree.Accumulate):
        return replace(statement, value=replaced(statement.value))
    return statement
