"""The function that computes a kernel's results at one index, and the ways to use them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from kernelmatch.compiler.ir.index import Index, Shape, size_of, symbol
from kernelmatch.compiler.ir.values import BOOL, Dtype
from kernelmatch.compiler.kernels import expressions as expr
from kernelmatch.compiler.kernels.body import EDGE, BodyWriter, Known, assignments
from kernelmatch.compiler.kernels.expressions import DeviceBuffer, Element, Node, walk
from kernelmatch.compiler.kernels.interior import Interior
from kernelmatch.compiler.kernels.kernel import SIZE, FusedKernel, axis_names, axis_symbols
from kernelmatch.compiler.kernels.statements import (
    Body,
    CallFunction,
    Formal,
    KernelFunction,
    Store,
)
from kernelmatch.compiler.naming import Namespace

_OPERATOR_WORDS = {"*": "times", "-": "minus", "/": "over", "+": "plus", " ": "_"}


class ElementFunction:
    """A kernel's arguments, its box and its work at one index, which are the same on any device."""

    def __init__(
        self, kernel: FusedKernel, name: str, examples: Mapping[str, Any], comment: str
    ) -> None:
        self.kernel, self.name, self._comment = kernel, name, comment
        is_flat = kernel.is_flat and bool(kernel.shape)
        self.shape: Shape = (symbol(SIZE),) if is_flat else kernel.shape
        self.axes = axis_names(len(self.shape))
        self.interior = Interior(kernel, examples)
        self.preloaded = kernel.own_loads if is_flat else []
        """The kernel loads these itself, so that it can load several before it computes any."""
        self._counters = {node.detail.counter for node in kernel.nodes if node.op == "loop"}
        self._order = [*examples]
        buffers = [*kernel.written_buffers, *kernel.read_buffers]
        self._buffers = [*{buffer.name: buffer for buffer in buffers}.values()]
        self._names = Namespace(formal.name for formal in (*self._arrays, *self._lengths))
        self._names.taken |= dict.fromkeys([f"{name}_at", f"{name}_chunk"])
        self._numbers = {
            node: Formal(
                self._names.fresh(number_name(*node.detail)), node.dtype, source=node.detail[0]
            )
            for node in kernel.nodes
            if node.op == "number"
        }

    def locals(self) -> Namespace:
        """Return the names for one of the kernel's functions."""
        return Namespace(self._names.taken)

    def placed(self, element: Element) -> Element:
        """Return a place that the kernel itself loads or stores, in terms of its own axes."""
        if self.shape is self.kernel.shape or not self.kernel.is_own(element):
            return element
        return Element(replace(element.buffer, shape=self.shape), axis_symbols(self.shape))

    @cached_property
    def _inner_nodes(self) -> list[Node]:
        return [node for node in self.kernel.nodes if node not in self.preloaded]

    @property
    def _arrays(self) -> list[Formal]:
        written = self.kernel.written_buffers
        return [
            *(Formal(b.name, b.dtype, True, b in written) for b in self._buffers),
            *self._status,
        ]

    @property
    def _status(self) -> list[Formal]:
        return [Formal(buffer.name, buffer.dtype, True, True) for buffer in self.kernel.status]

    def _lengths_in(self, indices: Sequence[Index]) -> list[Formal]:
        used = {name for index in indices for name in index.names} - self._counters
        size = [Formal(SIZE, source=str(size_of(self.kernel.shape)))] if SIZE in used else []
        return size + [Formal(name) for name in self._order if name in used]

    @cached_property
    def _lengths(self) -> list[Formal]:
        targets = [e for e, _ in self.kernel.stores] + [r.target for r in self.kernel.reductions]
        places = [i for target in targets for axes in self.placed(target).axes for i in axes]
        return self._lengths_in([*self._inner_indices, *self.shape, *places])

    @property
    def _inner_indices(self) -> list[Index]:
        return [index for node in self._inner_nodes for index in node.indices]

    @property
    def kernel_formals(self) -> list[Formal]:
        return [*self._arrays, *self._lengths, *self._numbers.values()]

    @cached_property
    def _arguments(self) -> dict[Formal, Node]:
        """The function's formals, and what a kernel passes for each."""
        inner = {node.detail[0].buffer.name for node in self._inner_nodes if node.op == "load"}
        arrays = [Formal(b.name, b.dtype, True) for b in self._buffers if b.name in inner]
        used = {name for index in self._inner_indices for name in index.names}
        axes = [Formal(axis) for axis in self.axes if axis in used]
        arrays += self._status
        plain = [*arrays, *axes, *self._lengths_in(self._inner_indices), *self._numbers.values()]
        arguments, names = {}, Namespace(formal.name for formal in plain)
        for load in self.preloaded:
            element, part = load.detail
            name, is_complex = element.buffer.name, element.buffer.dtype.kind == "c"
            formal = Formal(
                names.fresh(f"{name}_{('real', 'imag')[part]}" if is_complex else name), load.dtype
            )
            arguments[formal] = load
        arguments |= {formal: expr.variable(formal.name, formal.dtype or BOOL) for formal in plain}
        return arguments | ({Formal("edge", BOOL): EDGE} if self.interior.outcomes else {})

    @cached_property
    def results(self) -> list[Formal]:
        kernel, names = self.kernel, self.locals()
        wishes = [f"{e.buffer.name}_value" for e, value in kernel.stores for _ in value.parts]
        wishes += [f"{r.target.buffer.name}_term" for r in kernel.reductions for _ in r.terms]
        pairs = zip(wishes, kernel.results, strict=True)
        formals = [Formal(names.fresh(wish), result.dtype) for wish, result in pairs]
        self._names.taken |= names.taken
        return formals

    @cached_property
    def function(self) -> KernelFunction:
        roots, formals = self.kernel.results, [*self._arguments]
        known: Known = {n: expr.variable(f.name, n.dtype) for n, f in self._numbers.items()}
        for formal, argument in self._arguments.items():
            if argument.op == "load":
                known[argument] = expr.variable(formal.name, argument.dtype)
        names = Namespace(formal.name for formal in (*formals, *self.results))
        body = BodyWriter(roots, names, self.kernel.labels, self.interior.outcomes).write(
            roots, known
        )
        results = [(formal, known[root]) for formal, root in zip(self.results, roots, strict=True)]
        return KernelFunction(f"{self.name}_at", formals, body, results, self._comment)

    def own_load(self, load: Node) -> Node:
        return expr.node("load", load.dtype, detail=(self.placed(load.detail[0]), load.detail[1]))

    def call(self, is_edge: bool, loaded: Mapping[Node, Node] = {}) -> tuple[Body, list[Node]]:
        """Call the function, and return its results. `loaded` has what the kernel has preloaded."""
        given = {
            EDGE: expr.constant(is_edge, BOOL),
            **{n: self.own_load(n) for n in self.preloaded},
        }
        arguments = tuple((given | dict(loaded)).get(own, own) for own in self._arguments.values())
        values = [expr.variable(formal.name, formal.dtype or BOOL) for formal in self.results]
        if len(values) == 1:
            return [], [expr.node("invoke", values[0].dtype, *arguments, detail=f"{self.name}_at")]
        return [CallFunction(f"{self.name}_at", arguments, tuple(self.results))], values

    def stores(self, results: Sequence[Node]) -> Body:
        """Store the leading results, which are the ones that are not reduced."""
        left = iter(results)
        return [
            Store(self.placed(element), tuple(next(left) for _ in value.parts))
            for element, value in self.kernel.stores
        ]

    @property
    def stored_count(self) -> int:
        return sum(len(value.parts) for _, value in self.kernel.stores)


class Accumulators:
    """The running state of a kernel's reductions, as one flat list of numbers."""

    def __init__(self, kernel: FusedKernel, names: Namespace, widens_sums: bool = False) -> None:
        self._reductions, self._names = kernel.reductions, names
        self._reducers = [
            r.reducer.widened() if widens_sums else r.reducer for r in kernel.reductions
        ]
        self.initial = [part for reducer in self._reducers for part in reducer.initial]

    def named(self, wish: str) -> list[Formal]:
        return [Formal(self._names.fresh(wish), part.dtype) for part in self.initial]

    def variables(self, wish: str) -> list[Node]:
        return [expr.variable(self._names.fresh(wish), part.dtype) for part in self.initial]

    def add(self, states: Sequence[Node], others: Sequence[Node]) -> Body:
        """Combine the other states into the first ones."""
        others = [expr.cast(other, own.dtype) for other, own in zip(others, states, strict=True)]
        triples = zip(self._reducers, self._split(states), self._split(others), strict=True)
        combined = [part for reducer, a, b in triples for part in reducer.combined(a, b)]
        return assignments(states, combined, self._names)

    def stores(self, states: Sequence[Node]) -> Body:
        triples = zip(self._reductions, self._reducers, self._split(states), strict=True)
        return [
            Store(own.target, expr.cast(reducer.result(state), own.target.buffer.dtype).parts)
            for own, reducer, state in triples
        ]

    def _split(self, states: Sequence[Node]) -> Iterator[list[Node]]:
        left = iter(states)
        return ([next(left) for _ in reducer.initial] for reducer in self._reducers)


def number_name(source: str, label: str) -> str:
    words = source.translate(str.maketrans(_OPERATOR_WORDS))
    if source.isidentifier() or not label:
        is_short = f"x{words}".isidentifier() and len(words) < 24
        return (
            words if is_short else "_".join(re.findall(r"(?<![\w.])[a-z]\w*(?![\w.(])", source)[:2])
        )
    return label


def routines(functions: Sequence[KernelFunction], built_in: Sequence[str]) -> list[KernelFunction]:
    """Return the routines that the functions call, each after any that it calls itself."""
    found: dict[str, KernelFunction] = {}

    def include(roots: Sequence[Node]) -> None:
        for routine in (node.detail for node in walk(roots) if node.op == "call"):
            if routine.name not in found and routine.replaces not in built_in:
                include([routine.result])
                formals = [Formal(own.detail, own.dtype) for own in routine.arguments]
                labels = {node: (name, 0) for node, name in routine.names.items()}
                known: Known = {}
                body = BodyWriter([routine.result], Namespace("ab"), labels).write(
                    [routine.result], known
                )
                result = Formal("", routine.result.dtype), known[routine.result]
                found[routine.name] = KernelFunction(routine.name, formals, body, [result])

    include([tree for function in functions for tree in trees_in(function)])
    return [*found.values()]


def trees_in(item: Any) -> Iterator[Node]:
    """Yield every expression in a function, a statement or a collection of those."""
    if isinstance(item, Node):
        yield item
    elif type(item) in (list, tuple):
        for part in item:
            yield from trees_in(part)
    elif type(item).__module__ == Formal.__module__ and not isinstance(item, Formal):
        yield from trees_in([*vars(item).values()])


def copy_kernel(dtype: Dtype) -> FusedKernel:
    """Return a kernel that copies `length` elements from `source` to `target`."""
    shape = (symbol("length"),)
    target, source = (DeviceBuffer(name, shape, dtype) for name in ("target", "source"))
    index = axis_symbols(shape)
    return FusedKernel(shape, 1, [(Element(target, index), expr.load(source, index))])
