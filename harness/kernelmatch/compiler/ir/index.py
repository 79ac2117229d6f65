"""Symbolic lengths and indices: polynomials in named integers, with `//`, `%` and a choice."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np

AtomKind = Literal["symbol", "//", "%", "choice"]


@dataclass(frozen=True, eq=False)
class Atom:
    """A factor of a polynomial's term. Equal atoms are one object.

    | kind   | operands                                                                    |
    | symbol | None, or its extent if it is known to lie in range(extent)                  |
    | //, %  | A dividend that is not negative, so that C and Python agree, and a divisor  |
    | choice | A bound, the value where that is not negative, and the value elsewhere      |
    """

    kind: AtomKind
    name: str
    operands: tuple["Index", ...]

    @cached_property
    def text(self) -> str:
        """Python that gives its value, and that can stand as a factor."""
        if self.kind == "symbol":
            return self.name
        if self.kind == "choice":
            bound, then, otherwise = self.operands
            return f"({then} if {bound.as_condition()} else {otherwise})"
        return f"({self.operands[0].grouped} {self.kind} {self.operands[1].grouped})"

    @cached_property
    def names(self) -> frozenset[str]:
        if self.kind == "symbol":
            return frozenset([self.name])
        return frozenset().union(*(operand.names for operand in self.operands))

    @property
    def extent(self) -> "Index | None":
        return self.operands[-1] if self.operands and self.kind in ("symbol", "%") else None


Monomial = tuple[Atom, ...]
_ATOMS: WeakValueDictionary[Any, Atom] = WeakValueDictionary()


@dataclass(frozen=True)
class Index:
    """An integer expression, in a canonical form so that equal polynomials compare equal."""

    terms: tuple[tuple[Monomial, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(value: "Index | int") -> "Index":
        return value if isinstance(value, Index) else Index((), int(value))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset().union(*(atom.names for atom in self.atoms))

    @property
    def atoms(self) -> list[Atom]:
        return [*dict.fromkeys(atom for monomial, _ in self.terms for atom in monomial)]

    def slope(self, name: str) -> int | None:
        """Return the constant factor of a symbol, or None if it occurs in any other way."""
        terms = [term for term in self.terms if any(name in atom.names for atom in term[0])]
        if any(len(monomial) > 1 or monomial[0].kind != "symbol" for monomial, _ in terms):
            return None
        return sum(factor for _, factor in terms)

    def __add__(self, other: "Index | int") -> "Index":
        other = Index.of(other)
        if self.terms and other.terms:
            return _polynomial([*self._all_terms, *other._all_terms])
        return Index(self.terms or other.terms, self.constant + other.constant)

    def __neg__(self) -> "Index":
        return self * -1

    def __sub__(self, other: "Index | int") -> "Index":
        return self + -Index.of(other)

    def __mul__(self, other: "Index | int") -> "Index":
        other = Index.of(other)
        if not (self.terms and other.terms):
            scaled, by = (self, other.constant) if self.terms else (other, self.constant)
            terms = tuple((atoms, factor * by) for atoms, factor in scaled.terms if by)
            return Index(terms, scaled.constant * by)
        return _polynomial(
            (tuple(sorted(left + right, key=lambda atom: atom.text)), a * b)
            for left, a in self._all_terms
            for right, b in other._all_terms
        )

    def __floordiv__(self, other: "Index | int") -> "Index":
        return self._divided(Index.of(other))[0]

    def __mod__(self, other: "Index | int") -> "Index":
        return self._divided(Index.of(other))[1]

    def _divided(self, divisor: "Index") -> tuple["Index", "Index"]:
        if not (self.terms or divisor.terms):
            quotient, remainder = divmod(self.constant, divisor.constant)
            return Index.of(quotient), Index.of(remainder)
        if divisor == ONE:
            return self, ZERO
        whole, rest = self.long_division(divisor)
        if rest == ZERO or (rest.holds() and (divisor - 1 - rest).holds()):
            return whole, rest
        return _compound("//", self, divisor), _compound("%", self, divisor)

    def long_division(self, divisor: "Index") -> tuple["Index", "Index"]:
        leading, leading_factor = max(divisor._all_terms, key=_degree_order)
        whole, rest, left = ZERO, ZERO, self
        while left != ZERO:
            monomial, factor = max(left._all_terms, key=_degree_order)
            others = _without(monomial, leading)
            if others is None or factor % leading_factor:
                term = _polynomial([(monomial, factor)])
                rest, left = rest + term, left - term
            else:
                term = _polynomial([(others, factor // leading_factor)])
                whole, left = whole + term, left - term * divisor
        return whole, rest

    def holds(self) -> bool:
        """Return whether the extents of its atoms prove that it is never negative."""
        least = _least_value(self)
        return not least.terms and least.constant >= 0

    @property
    def negated(self) -> "Index":
        """The bound that is not negative exactly where this one is."""
        return -self - 1

    @property
    def _all_terms(self) -> list[tuple[Monomial, int]]:
        return [*self.terms, ((), self.constant)] if self.constant else [*self.terms]

    def rewritten(self, replace: Callable[[Atom], "Index | None"]) -> "Index":
        """Replace atoms, outermost first. Where `replace` gives None, their operands are tried."""

        def factor(atom: Atom) -> Index:
            if (found := replace(atom)) is not None:
                return found
            if atom.kind == "symbol":
                return Index((((atom,), 1),))
            first, *others = (operand.rewritten(replace) for operand in atom.operands)
            if atom.kind == "choice":
                return choice(first, *others)
            return first // others[0] if atom.kind == "//" else first % others[0]

        terms = (prod(map(factor, atoms), start=Index.of(k)) for atoms, k in self.terms)
        return sum(terms, Index.of(self.constant))

    def substituted(self, values: Mapping[str, "Index"]) -> "Index":
        if self.names.isdisjoint(values):
            return self
        return self.rewritten(lambda atom: values.get(atom.name))

    def at(self, values: Mapping[str, Any]) -> Any:
        """Evaluate it, on integers or on arrays of them."""

        def factor(atom: Atom) -> Any:
            if atom.kind == "symbol":
                return values[atom.name]
            first, *others = (operand.at(values) for operand in atom.operands)
            if atom.kind == "choice":
                return np.where(first >= 0, *others)[()]
            return first // others[0] if atom.kind == "//" else first % others[0]

        return sum((prod(map(factor, atoms), start=k) for atoms, k in self.terms), self.constant)

    def __str__(self) -> str:
        parts = []
        for atoms, factor in self.terms:
            texts = [atom.text for atom in atoms]
            if abs(factor) != 1:
                texts.insert(0, str(abs(factor)))
            is_bare_division = factor == 1 and len(atoms) == 1 and atoms[0].kind in ("//", "%")
            parts.append((factor, texts[0][1:-1] if is_bare_division else " * ".join(texts)))
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    @property
    def grouped(self) -> str:
        """Its text as a factor of a product."""
        return f"({self})" if " " in str(self) else str(self)

    def as_condition(self, subjects: Iterable[str] = ()) -> str:
        """Write that it is not negative, with one of the subjects on the left if it has any."""
        name = next((name for name in (*subjects, *sorted(self.names)) if self.slope(name)), None)
        if name is None:
            return f"{self} >= 0"
        term = _polynomial(term for term in self.terms if term[0][0].name == name)
        if term.terms[0][1] > 0:
            return f"{term} >= {term - self}"
        return f"{-term} < {self - term + 1}"


Shape = tuple[Index, ...]
"""The lengths of an array's axes, or a position along each."""
ZERO, ONE = Index.of(0), Index.of(1)


def symbol(name: str, extent: Index | None = None) -> Index:
    return _atom("symbol", name, () if extent is None else (extent,))


def choice(bound: Index, then: Index, otherwise: Index) -> Index:
    """Return `then` where the bound is not negative, and `otherwise` elsewhere."""
    if then == otherwise or bound.holds():
        return then
    return otherwise if bound.negated.holds() else _compound("choice", bound, then, otherwise)


def wrapped(position: Index, length: Index) -> Index:
    """Bring a position that is at most one length out of range into it, periodically."""
    upper = choice(length - 1 - position, position, position - length)
    return choice(position, upper, position + length)


def size_of(shape: Iterable[Index]) -> Index:
    return prod(shape, start=ONE)


def flat_index(index: Shape, shape: Shape) -> Index:
    """Return an element's offset in an array in C order."""
    offset = ZERO
    for position, length in zip(*merged_axes(index, shape), strict=True):
        offset = offset * length + position
    return offset


def unravelled(offset: Index, shape: Shape) -> Shape:
    """Return the position along each axis of the element at this offset."""
    positions = []
    for length in shape[:0:-1]:
        positions.append(offset % length)
        offset //= length
    return (offset, *positions[::-1]) if shape else ()


def merged_axes(index: Shape, shape: Shape) -> tuple[Shape, Shape]:
    """Join neighbouring axes whose positions are one number's quotient and remainder."""
    positions: list[Index] = []
    lengths: list[Index] = []
    for position, length in zip(index, shape, strict=True):
        whole = next((atom.operands[0] for atom in position.atoms if atom.kind == "%"), None)
        if whole and positions and (positions[-1], position) == whole._divided(length):
            positions[-1], lengths[-1] = whole, lengths[-1] * length
        else:
            positions.append(position)
            lengths.append(length)
    return tuple(positions), tuple(lengths)


@lru_cache(maxsize=4096)
def _least_value(index: Index) -> Index:
    """Put each atom that has an extent at whichever end of it makes the index smaller."""
    for atom in index.atoms:
        if atom.extent is not None:
            factor, rest = index.long_division(Index((((atom,), 1),)))
            is_rising = factor == ZERO or max(factor._all_terms, key=_degree_order)[1] > 0
            index = rest if is_rising else rest + factor * (atom.extent - 1)
    return index


def _compound(kind: AtomKind, *operands: Index) -> Index:
    return _atom(kind, "", operands)


def _atom(kind: AtomKind, name: str, operands: tuple[Index, ...]) -> Index:
    atom = _ATOMS.setdefault((kind, name, operands), Atom(kind, name, operands))
    return Index((((atom,), 1),))


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Index:
    factors: dict[Monomial, int] = {}
    for monomial, factor in terms:
        factors[monomial] = factors.get(monomial, 0) + factor
    constant = factors.pop((), 0)
    kept = [term for term in factors.items() if term[1]]
    kept.sort(key=lambda term: (-len(term[0]), [atom.text for atom in term[0]]))
    return Index(tuple(kept), constant)


def _degree_order(term: tuple[Monomial, int]) -> tuple[int, list[str]]:
    return len(term[0]), [atom.text for atom in term[0]]


def _without(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    left = [*monomial]
    for atom in divisor:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)
