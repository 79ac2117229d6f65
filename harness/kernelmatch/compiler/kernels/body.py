"""Turns expressions with shared parts into statements, with a variable for each part."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kernelmatch.compiler.ir.index import Atom, Index, Shape, symbol
from kernelmatch.compiler.ir.values import BOOL
from kernelmatch.compiler.kernels.expressions import (
    DeviceBuffer,
    Element,
    Node,
    constant,
    holds,
    index_node,
    node,
    select,
    variable,
    walk,
)
from kernelmatch.compiler.kernels.statements import Body, Declare, For, If, SetVariable, Store
from kernelmatch.compiler.naming import Namespace
from kernelmatch.compiler.refusal import TOO_LONG, Refusal

EDGE = variable("edge", BOOL)
ROUNDED = "rounded"
"""This is the detail of a product that a compiler must not fuse with the sum that follows."""
_PASSING_TO_SUMS = ("+", "-", "negate", "select", "region", "loop", "let", "checked")
_LARGEST_TREE = 24
_MAX_NODES_WRITTEN = 6000

Known = dict[Any, Any]
"""This has the tree for each node that a scope has, and the symbol for each atom or counter."""


class BodyWriter:
    """Writes the statements of one function."""

    def __init__(
        self,
        roots: Sequence[Node],
        namespace: Namespace,
        labels: Mapping[Node, tuple[str, int]] = {},
        outcomes: Mapping[Shape, bool] = {},
        are_kept: bool = False,
    ) -> None:
        """Roots that `are_kept` go into variables, which later statements may add to."""
        self._namespace, self._labels, self._outcomes = namespace, labels, outcomes
        nodes = walk(roots)
        self._uses = Counter([*roots, *(operand for own in nodes for operand in own.operands)])
        sums = (own for own in nodes if own.op in _PASSING_TO_SUMS)
        self._added = {operand for own in sums for operand in own.operands}
        self._added.update(roots if are_kept else ())
        self._sizes: dict[Node, int] = {}
        self._nodes_written = 0

    def write(self, roots: Sequence[Node], known: Known, named: Iterable[Node] = ()) -> Body:
        """Add the roots to what is known. Those that are `named` get variables in any case."""
        body: Body = []
        needed, named = set(walk(roots, always=True)), set(named)
        latest: dict[str, Node] = {}
        for own in walk(roots):
            if own not in needed or own in known:
                continue
            self._nodes_written += 1
            if self._nodes_written > _MAX_NODES_WRITTEN:
                raise Refusal(TOO_LONG)
            if own.op in ("region", "loop", "let", "checked"):
                getattr(self, f"_write_{own.op}")(own, known, body)
                continue
            known[own] = tree = self._tree(own, known, body)
            wish, line = self._labels.get(own, ("", 0))
            is_large = self._sizes[tree] > _LARGEST_TREE and own not in roots
            is_named = (wish and own.op != "load") or is_large
            if tree.op in ("constant", "variable", "index"):
                continue
            if not (is_named or own in named or self._uses[own] > 1):
                continue
            if self._is_replacing(own, earlier := latest.get(wish, own)):
                known[own] = known[earlier]
                body.append(SetVariable(known[own], tree, line))
            else:
                usual = f"{own.detail[0].buffer.name}_here" if own.op == "load" else "value"
                known[own] = self._declare(wish if is_named and wish else usual, tree, body, line)
            latest[wish] = own
        return body

    def _declare(self, wish: str, tree: Node, body: Body, line: int = 0) -> Node:
        name = self._namespace.fresh(wish)
        body.append(Declare(name, tree.dtype, tree, line))
        return variable(name, tree.dtype)

    def _is_replacing(self, own: Node, earlier: Node) -> bool:
        """Return whether it is the only use of a variable, as in `total += x`, and can reuse it."""
        is_only_use = earlier in own.operands and self._uses[earlier] == 1
        return is_only_use and earlier.dtype == own.dtype

    def _tree(self, own: Node, known: Known, body: Body) -> Node:
        if own.op == "result":
            tree: Node = known[own.operands[0]][own.detail]
        elif own.op == "index":
            tree = index_node(self._index(own.detail, known, body))
        elif own.op == "holds":
            tree = self._test(own.detail, known, body)
        elif own.op == "load":
            element, part = own.detail
            tree = node("load", own.dtype, detail=(self.element(element, known, body), part))
        else:
            is_rounded = own.op == "*" and own.dtype.kind == "f" and own in self._added
            operands = [known[operand] for operand in own.operands]
            tree = node(own.op, own.dtype, *operands, detail=ROUNDED if is_rounded else own.detail)
        own_size = 5 if own.op == "load" else 1
        self._sizes[tree] = own_size + sum(self._sizes.get(operand, 1) for operand in tree.operands)
        return tree

    def element(self, element: Element, known: Known, body: Body) -> Element:
        index, shape = element.axes
        index = tuple(self._index(position, known, body) for position in index)
        # No offset needs the first length, so the function may not have been given its names.
        shape = (*shape[:1], *(self._index(length, known, body) for length in shape[1:]))
        return Element(DeviceBuffer(element.buffer.name, shape, element.buffer.dtype), index)

    def _index(self, index: Index, known: Known, body: Body) -> Index:
        """Give the index its counters' final names, and a variable for each choice in it."""

        def replaced(atom: Atom) -> Index | None:
            if atom.kind == "choice" and atom not in known:
                then, otherwise = (self._index(side, known, body) for side in atom.operands[1:])
                test = self._test(atom.operands[:1], known, body)
                axes = [own.name for own in then.atoms if own.kind == "symbol" and own.extent]
                name = self._namespace.fresh(f"{axes[0]}_moved" if axes else "moved")
                body.append(
                    Declare(name, None, select(test, index_node(then), index_node(otherwise)))
                )
                known[atom] = symbol(name)
            found: Index | None = known.get(atom if atom.kind == "choice" else atom.name)
            return found

        return index.rewritten(replaced)

    def _test(self, bounds: Shape, known: Known, body: Body) -> Node:
        test = holds(*(self._index(bound, known, body) for bound in bounds))
        if bounds not in self._outcomes:
            return test
        return (
            node("||", BOOL, ~EDGE, test)
            if self._outcomes[bounds]
            else node("&&", BOOL, EDGE, test)
        )

    def _write_region(self, own: Node, known: Known, body: Body) -> None:
        inside, outside = own.operands
        test = self._test(own.detail, known, body)
        result = self._declare(self._labels.get(own, ("chosen",))[0], known[outside], body)
        inner = dict(known)  # What the branch computes is forgotten after it.
        body.append(If(test, [*self.write([inside], inner), SetVariable(result, inner[inside])]))
        known[own] = result

    def _write_let(self, own: Node, known: Known, body: Body) -> None:
        position, inner = own.operands
        if own.detail not in known:
            tree = known[position]
            if tree.op != "variable":
                tree = self._declare("position", tree, body)
            known[own.detail] = symbol(tree.detail)
        body += self.write([inner], known)
        known[own] = known[inner]
        if known[own].op != "variable" and (self._uses[own] > 1 or own in self._labels):
            known[own] = self._declare(self._labels.get(own, ("taken",))[0], known[own], body)

    def _write_checked(self, own: Node, known: Known, body: Body) -> None:
        """Note a failure, and go on with 0, which is safe as a position."""
        (number, condition), (status, code) = own.operands, own.detail
        result = self._declare(self._labels.get(own, ("checked",))[0], known[number], body)
        failure: Body = [set_status(status, code), SetVariable(result, result.like(0))]
        body.append(If(~known[condition], failure))
        known[own] = result

    def _write_loop(self, own: Node, known: Known, body: Body) -> None:
        counter, start, stop, accumulators = own.detail
        initial, updates = own.operands[: len(accumulators)], own.operands[len(accumulators) :]
        varying = {counter, *(accumulator.detail for accumulator in accumulators)}
        for other in reversed(walk(updates)):
            if other.op == "let" and other.operands[0].free_names & varying:
                varying.add(other.detail)
        always = walk(updates, always=True)
        moving = [other for other in always if other.free_names & varying]
        invariant = [a for other in moving for a in other.operands if not a.free_names & varying]
        invariant = [other for other in invariant if other in set(always)]
        body += self.write(invariant, known, invariant)
        known[own] = [
            self._declare(self._labels.get(accumulator, ("total",))[0], known[first], body)
            for accumulator, first in zip(accumulators, initial, strict=True)
        ]
        # An outer loop may have used the same internal names for other things.
        inner = {key: item for key, item in known.items() if not _names_of(key) & varying}
        name = self._namespace.fresh(counter.rstrip("0123456789") if "@" in counter else counter)
        inner |= {counter: symbol(name), **dict(zip(accumulators, known[own], strict=True))}
        statements = self.write(updates, inner)
        statements += assigned_together(
            known[own], [inner[update] for update in updates], self._namespace
        )
        limits = (self._index(limit, known, body) for limit in (start, stop))
        body.append(For(name, *limits, statements))  # type: ignore[call-arg, arg-type]


def set_status(status: DeviceBuffer, code: int) -> Store:
    return Store(Element(status, ()), (constant(code, status.dtype),))


def _names_of(key: Any) -> frozenset[str]:
    if isinstance(key, str):
        return frozenset([key])
    names: frozenset[str] = key.free_names if isinstance(key, Node) else key.names
    return names


def assigned_together(targets: Sequence[Node], trees: Sequence[Node], namespace: Namespace) -> Body:
    """Assign each tree to its target, as if all were evaluated before any is assigned."""
    body: Body = []
    delayed: Body = []
    for position, (target, tree) in enumerate(zip(targets, trees, strict=True)):
        later = trees[position + 1 :]
        if target in walk(later) or any(target.detail in other.free_names for other in later):
            name = namespace.fresh(f"next_{target.detail}")
            body.append(Declare(name, tree.dtype, tree))
            delayed.append(SetVariable(target, variable(name, tree.dtype)))
        elif tree is not target:
            body.append(SetVariable(target, tree))
    return body + delayed


def assignments(targets: Sequence[Node], values: Sequence[Node], namespace: Namespace) -> Body:
    """Assign expressions that may share parts, and whose leaves are variables, items and calls."""
    known: Known = {own: own for own in walk(values) if own.op in ("item", "load", "invoke")}
    body = BodyWriter(values, namespace).write(values, known)
    return body + assigned_together(targets, [known[value] for value in values], namespace)
