"""Lengths and indices: sums of named whole numbers."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Linear:
    terms: tuple[tuple[str, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(value: "Linear | str | int") -> "Linear":
        if isinstance(value, Linear):
            return value
        return Linear(((value, 1),)) if isinstance(value, str) else Linear((), value)

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.terms]

    def factor(self, name: str) -> int:
        return dict(self.terms).get(name, 0)

    def __add__(self, other: "Linear | int") -> "Linear":
        other, terms = Linear.of(other), dict(self.terms)
        for name, factor in other.terms:
            terms[name] = terms.get(name, 0) + factor
        kept = sorted(each for each in terms.items() if each[1])
        return Linear(tuple(kept), self.constant + other.constant)

    def __mul__(self, by: int) -> "Linear":
        return Linear(tuple((n, f * by) for n, f in self.terms if by), self.constant * by)

    def __sub__(self, other: "Linear | int") -> "Linear":
        return self + other * -1

    def replacing(self, name: str, value: "Linear") -> "Linear":
        return self + (value - Linear.of(name)) * self.factor(name)

    def at(self, values: Mapping[str, int]) -> int:
        return self.constant + sum(factor * values[name] for name, factor in self.terms)

    def __str__(self) -> str:
        parts = [(f, n if abs(f) == 1 else f"{abs(f)} * {n}") for n, f in self.terms]
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        parts.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if sign < 0 else '+'} {each}" for sign, each in parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    @property
    def grouped(self) -> str:
        """As a factor of a product."""
        return f"({self})" if " " in str(self) else str(self)

    def as_condition(self, subjects: tuple[str, ...] = ()) -> str:
        """That this is not negative, with one of the subjects on the left if it has any."""
        name = next((each for each in (*subjects, *self.names) if self.factor(each)), None)
        if name is None:
            return f"{self} >= 0"
        term = Linear.of(name) * self.factor(name)
        if self.factor(name) > 0:
            return f"{term} >= {term - self}"
        return f"{term * -1} < {self - term + 1}"


Lengths = tuple[Linear, ...]
ZERO, ONE = Linear.of(0), Linear.of(1)


def product(lengths: Lengths) -> str:
    factors = [each for each in lengths if each != ONE] or [ONE]
    return " * ".join(each.grouped for each in factors) if factors[1:] else str(factors[0])


def offset(index: Lengths, shape: Lengths) -> str:
    """Of an element of a C-ordered array."""
    text = "0"
    for place, length in zip(index, shape, strict=True):
        if text == "0":
            text = str(place)
        elif length != ONE:
            text = f"{f'({text})' if ' ' in text else text} * {length.grouped}"
            text += "" if place == ZERO else f" + {place}".replace("+ -", "- ")
    return text
