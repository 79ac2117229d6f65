"""The functions that run a LoopKernel on a GPU or on the CPU."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernelmatch.compiler.ir.index import ONE, ZERO, Index, size_of, symbol, unravelled
from kernelmatch.compiler.ir.values import BOOL
from kernelmatch.compiler.kernels import expressions as expr
from kernelmatch.compiler.kernels import statements as tree
from kernelmatch.compiler.kernels.body import BodyWriter, Known, assigned_together
from kernelmatch.compiler.kernels.cpu import in_parallel
from kernelmatch.compiler.kernels.element import number_name
from kernelmatch.compiler.kernels.expressions import Node
from kernelmatch.compiler.kernels.gpu import THREADS
from kernelmatch.compiler.kernels.loop_kernel import WORKER, LoopKernel, count_of
from kernelmatch.compiler.kernels.row_tiles import RowTiles
from kernelmatch.compiler.kernels.statements import Body, Formal, KernelFunction, declare_index
from kernelmatch.compiler.naming import Namespace

_ITERATION, _FIRST, _LAST = map(symbol, ("iteration", "first", "last"))


class LoopFunction:
    """A loop kernel's arguments and its statements, which are the same on any device."""

    def __init__(
        self, kernel: LoopKernel, name: str, examples: Mapping[str, Any], comment: str
    ) -> None:
        self.kernel, self.name, self.comment = kernel, name, comment
        written = kernel.written_buffers + kernel.status
        buffers = dict.fromkeys([*written, *kernel.read_buffers])
        own = tree.names_set_in([*kernel.before, *kernel.levels, *kernel.body])
        used = {name for node in kernel.nodes for index in node.indices for name in index.names}
        lengths = [name for name in examples if name in (used - own) | {kernel.workers}]
        self.kernel_formals = [Formal(b.name, b.dtype, True, b in written) for b in buffers]
        self.kernel_formals += map(Formal, lengths)
        self._names = Namespace([*(formal.name for formal in self.kernel_formals), *own])
        self._known: Known = {}
        for node in (node for node in kernel.nodes if node.op == "number"):
            formal = Formal(
                self._names.fresh(number_name(*node.detail)), node.dtype, source=node.detail[0]
            )
            self.kernel_formals.append(formal)
            self._known[node] = expr.variable(formal.name, node.dtype)
        self.counts = [self._count(level) for level in kernel.levels]
        self.before, self.body, self.after = map(
            self._written, (kernel.before, kernel.body, kernel.after)
        )
        for status in kernel.status:  # After a failure, a `while` might never end.
            has_failed = expr.cast(expr.load(status, ()), BOOL)
            self.before.insert(0, tree.If(has_failed, [tree.Jump("return")]))

    def _count(self, level: tree.For) -> Index:
        self.kernel_formals.append(Formal(self._names.fresh("count"), source=count_of(level)))
        return symbol(self.kernel_formals[-1].name)

    def counter_values(self, positions: Sequence[Index], first_level: int = 0) -> dict[str, Index]:
        """Return the counters of the parallel loops, given how far each has got."""
        return {
            self._counter(level.counter): level.start + position * level.step
            for level, position in zip(self.kernel.levels[first_level:], positions, strict=False)
        }

    def counters(self, positions: Sequence[Index], first_level: int = 0) -> Body:
        values = self.counter_values(positions, first_level)
        return [*map(declare_index, values, values.values())]

    def locals(self) -> Namespace:
        return Namespace(self._names.taken)

    def _counter(self, name: str) -> str:
        if name.startswith("@") and name not in self._known:
            self._known[name] = symbol(self._names.fresh("element"))
        return str(self._known.get(name, name))

    def _written(self, body: Body) -> Body:
        for level in self.kernel.levels:
            self._counter(level.counter)
        return [written for statement in body for written in self._statement(statement)]

    def _statement(self, statement: tree.Instruction) -> Body:
        """Give the shared parts of the statement's expressions variables, and all their names."""
        if isinstance(statement, tree.Simultaneous):
            return self._writes(statement.statements)
        if isinstance(statement, tree.Write):
            return self._writes([statement])
        if isinstance(statement, tree.If):
            known = dict(self._known)
            body = self._writer([statement.condition]).write([statement.condition], known)
            sides = map(self._written, tree.inner_bodies(statement))
            return [*body, tree.If(known[statement.condition], *sides)]
        if isinstance(statement, tree.For):
            statement = replace(statement, counter=self._counter(statement.counter))
        if isinstance(statement, tree.For | tree.Forever):
            return [replace(statement, body=self._written(statement.body))]
        return [statement]

    def _writer(self, roots: Sequence[Node], labels: Mapping[Node, Any] = {}) -> BodyWriter:
        own = {n: label for n, label in self.kernel.labels.items() if n not in roots}
        return BodyWriter(roots, self._names, own, are_kept=True)

    def _writes(self, statements: Sequence[tree.Write]) -> Body:
        roots = [
            n for s in statements for n in (s.parts if isinstance(s, tree.Store) else [s.value])
        ]
        has_hazard = len(roots) > 1 and any(isinstance(s, tree.Store) for s in statements)
        known, writer = dict(self._known), self._writer(roots)
        body = writer.write(roots, known, roots if has_hazard else ())
        assigned = [s for s in statements if isinstance(s, tree.SetVariable)]
        for statement in statements:
            if isinstance(statement, tree.Declare):
                name = self._variable(expr.variable(statement.name, statement.value.dtype)).detail
                body.append(replace(statement, name=name, value=known[statement.value]))
            elif isinstance(statement, tree.Store):
                element = writer.element(statement.element, known, body)
                body.append(tree.Store(element, tuple(known[part] for part in statement.parts)))
            elif isinstance(statement, tree.Accumulate):
                element = writer.element(statement.element, known, body)
                body.append(replace(statement, element=element, value=known[statement.value]))
        targets = [self._variable(statement.target) for statement in assigned]
        return body + assigned_together(targets, [known[s.value] for s in assigned], self._names)

    def _variable(self, variable: Node) -> Node:
        if variable.detail.startswith("@") and variable not in self._known:
            name = self._names.fresh(self.kernel.labels[variable][0])
            self._known[variable] = expr.variable(name, variable.dtype)
        found: Node = self._known.get(variable, variable)
        return found


class GpuLoop:
    """The launch of a loop kernel. Neighbouring threads take neighbouring iterations."""

    has_strip = False

    def __init__(self, loop: LoopFunction) -> None:
        self._loop, self._workers = loop, symbol(loop.kernel.workers)
        work = self._with_tiles() or self._thread_by_thread()
        name = f"{loop.name}_kernel"
        self.functions = [KernelFunction(name, loop.kernel_formals, work, comment=loop.comment)]
        self.grid = {"blocks": f"({self._workers} + threads - 1) // threads"}
        self.partials: list[Formal] = []

    def _thread_by_thread(self) -> Body:
        loop, workers, body = self._loop, self._workers, self._loop.body
        if loop.counts:
            counters = loop.counters(unravelled(_ITERATION, tuple(loop.counts)))
            body = [tree.For("iteration", WORKER, size_of(loop.counts), counters + body, workers)]
        return [
            declare_index("worker", tree.builtin("thread")),
            tree.If(expr.holds(WORKER - workers), [tree.Jump("return")]),
            *loop.before,
            *body,
            *loop.after,
        ]

    def _with_tiles(self) -> Body:
        """Return nothing unless tiles help, and no worker has variables or memory of its own."""
        loop, total = self._loop, size_of(self._loop.counts)
        has_memory = any(WORKER.names <= node.free_names for node in loop.kernel.nodes)
        if loop.before or has_memory or not loop.counts:
            return []

        def counting(iteration: Index) -> dict[str, Index]:
            return loop.counter_values(unravelled(iteration, tuple(loop.counts)))

        tiles = RowTiles(loop.body, [*counting(_ITERATION)], loop.locals())
        if not tiles.width:
            return []
        stride = (self._workers + THREADS - 1) // THREADS * THREADS
        return [
            *tiles.declarations(),
            declare_index("lane", tree.builtin("lane")),
            declare_index("group", tree.builtin("block")),
            tree.For(
                "first", symbol("group") * THREADS, total, tiles.iterations(total, counting), stride
            ),
        ]


class CpuLoop:
    """The functions for a loop kernel. A worker takes one run of iterations, row by row."""

    def __init__(self, loop: LoopFunction) -> None:
        workers, formals = symbol(loop.kernel.workers), [Formal("worker"), *loop.kernel_formals]
        work = [
            *loop.before,
            *(self._run(loop, workers) if loop.counts else loop.body),
            *loop.after,
        ]
        chunk = KernelFunction(f"{loop.name}_chunk", formals, work, comment=loop.comment)
        arguments = (
            expr.variable(name, BOOL) for name in ("chunk", *(f.name for f in loop.kernel_formals))
        )
        call = tree.CallFunction(chunk.name, tuple(arguments), ())
        has_atomics = any(isinstance(own, tree.Accumulate) for own in loop.kernel.instructions)
        is_serial = has_atomics or not loop.counts
        all_workers = (
            tree.For("chunk", ZERO, workers, [call]) if is_serial else in_parallel(workers, [call])
        )
        self.functions = [
            chunk,
            KernelFunction(f"{loop.name}_kernel", loop.kernel_formals, [all_workers]),
        ]

    def _run(self, loop: LoopFunction, workers: Index) -> Body:
        *outer, width = loop.counts
        total, row, column = size_of(loop.counts), symbol("row"), symbol("column")
        ends = [
            declare_index("size", (total + workers - 1) // workers),
            declare_index("first", WORKER * symbol("size")),
            declare_index("last", tree.extreme_index("min", _FIRST + symbol("size"), total)),
        ]
        body = [*loop.counters([column], len(outer)), *loop.body]
        if not outer:
            return [*ends, tree.For("column", _FIRST, _LAST, body)]
        along_row: Body = [
            *loop.counters(unravelled(row, tuple(outer))),
            declare_index("start", tree.extreme_index("max", _FIRST - row * width, ZERO)),
            declare_index("stop", tree.extreme_index("min", _LAST - row * width, width)),
            tree.For("column", symbol("start"), symbol("stop"), body),
        ]
        rows = tree.For("row", _FIRST // width, (_LAST + width - ONE) // width, along_row)
        return [*ends, tree.If(expr.holds(total - 1), [rows])]
