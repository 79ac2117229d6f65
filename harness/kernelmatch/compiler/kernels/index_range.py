"""Bounds the integers that a loop kernel computes as indices, so that it may use 32 bits."""

from collections import defaultdict
from collections.abc import Mapping
from math import prod

from kernelmatch.compiler.ir.index import ONE, ZERO, Atom, Index, Monomial
from kernelmatch.compiler.kernels.loop_kernel import LoopKernel
from kernelmatch.compiler.kernels.statements import For


def index_magnitude(kernel: LoopKernel, known: Mapping[str, Index]) -> Index | None:
    """Return a bound on the size of every index and count, or None if the data has a say in one.

    `known` has the size of each of the host's variables that is known before any kernel runs.
    """
    limits: dict[str, list[Index]] = defaultdict(list)
    for loop in (own for own in kernel.instructions if isinstance(own, For)):
        limits[loop.counter] += loop.start, loop.stop, loop.step
    for node in (own for own in kernel.nodes if own.op == "loop"):
        limits[node.detail.counter] += node.indices

    def of_index(index: Index, outer: tuple[str, ...] = ()) -> Index:
        terms = (
            prod((of_atom(atom, outer) for atom in atoms), start=Index.of(abs(factor)))
            for atoms, factor in index.terms
        )
        return sum(terms, Index.of(abs(index.constant)))

    def of_atom(atom: Atom, outer: tuple[str, ...]) -> Index:
        if atom.kind != "symbol":
            return _greatest([of_index(operand, outer) for operand in atom.operands])
        if atom.name in limits and atom.name not in outer:
            return _greatest([of_index(own, (*outer, atom.name)) for own in limits[atom.name]])
        return known[atom.name]

    try:
        spans = (of_index(level.start) + of_index(level.stop) for level in kernel.levels)
        indices = (of_index(index) for node in kernel.nodes for index in node.indices)
        return _greatest([prod(spans, start=ONE), *indices])
    except KeyError:
        return None


def _greatest(polynomials: list[Index]) -> Index:
    """Return a polynomial that is above them all, given that none has a negative term."""
    factors: dict[Monomial, int] = defaultdict(int)
    for polynomial in polynomials:
        for monomial, factor in polynomial.terms:
            factors[monomial] = max(factors[monomial], factor)
    constant = max(own.constant for own in polynomials)
    return sum((Index((term,)) for term in factors.items()), ZERO) + constant
