"""Finds the part of a kernel's box, away from its edges, where no bounds have to be tested."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernelmatch.compiler.ir.index import Atom, Index, Shape
from kernelmatch.compiler.kernels.kernel import FusedKernel, axis_names


class Interior:
    """The tests that come out as they do in the middle of the box, and where that is so."""

    def __init__(self, kernel: FusedKernel, examples: Mapping[str, Any]) -> None:
        self._axes = axis_names(len(kernel.shape))
        halves = (length.at(examples) // 2 for length in kernel.shape)
        self._middle = {**examples, **dict(zip(self._axes, halves, strict=True))}
        self._outside = {node.detail.counter for node in kernel.nodes if node.op == "loop"}
        self._outside |= {node.detail for node in kernel.nodes if node.op == "let"}
        self.outcomes: dict[Shape, bool] = {}
        """For each test that is skipped there, as its bounds, whether all of them hold."""
        self._tightest: dict[Any, Index] = {}
        if kernel.is_flat or kernel.is_grouped:
            return
        for node in kernel.nodes:
            for atom in (atom for index in node.indices for atom in _choices(index)):
                self._settle(atom.operands[:1])
            if node.op == "region":
                self._settle(node.detail)

    @property
    def bounds(self) -> list[Index]:
        """None of these is negative in the interior, and each has one axis with a slope of ±1."""
        return [*self._tightest.values()]

    def _settle(self, test: Shape) -> None:
        bounds = [bound.rewritten(self._chosen) for bound in test]
        slopes = [[b.slope(axis) for axis in self._axes if axis in b.names] for b in bounds]
        has_counter = any(bound.names & self._outside for bound in bounds)
        if has_counter or any(found not in ([1], [-1]) for found in slopes):
            return
        broken = [bound.negated for bound in bounds if bound.at(self._middle) < 0]
        self.outcomes[test] = not broken
        for bound in broken[:1] or bounds:
            rival = self._tightest.get(bound.terms, bound)
            self._tightest[bound.terms] = min(bound, rival, key=lambda own: own.constant)

    def _chosen(self, atom: Atom) -> Index | None:
        if atom.kind != "choice" or atom.operands[:1] not in self.outcomes:
            return None
        return atom.operands[1 if self.outcomes[atom.operands[:1]] else 2].rewritten(self._chosen)


def _choices(index: Index) -> Iterator[Atom]:
    """Yield the choices in an index, each after those that it depends on."""
    for atom in index.atoms:
        if atom.kind != "symbol":
            for operand in atom.operands:
                yield from _choices(operand)
        if atom.kind == "choice":
            yield atom
