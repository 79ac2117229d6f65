"""Bounds on an index, given the intervals that its counters lie in."""

from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from kernelmatch.compiler.ir.index import ZERO, Atom, Index


class Interval(NamedTuple):
    """The least and the greatest value of a counter. They may depend on earlier counters."""

    low: Index
    high: Index


def lower_bounds(
    index: Index, counters: Mapping[str, Interval], positive: Iterable[str]
) -> list[Index]:
    """Return indices that this one is never below, without the counters where that is possible.

    The counters are in order from the outermost loop to the innermost. `positive` has the text of
    each atom that is known not to be negative.
    """
    return _lower_bounds(index, (*counters.items(),), frozenset(positive))


@lru_cache(maxsize=4096)
def _lower_bounds(
    index: Index, counters: tuple[tuple[str, Interval], ...], positive: frozenset[str]
) -> list[Index]:
    depths = {name: depth for depth, (name, _) in enumerate(counters)}
    for atom in sorted(index.atoms, key=lambda own: -depths.get(own.name, len(depths))):
        if atom.kind == "symbol" and atom.name not in depths and atom.extent is None:
            continue
        factor, rest = index.long_division(Index((((atom,), 1),)))
        is_rising, is_falling = (is_never_negative(own, positive) for own in (factor, -factor))
        is_monotonic = (is_rising or is_falling) and atom not in factor.atoms
        if is_monotonic and (ends := _ends(atom, is_rising, dict(counters))):
            return [
                b for end in ends for b in _lower_bounds(rest + factor * end, counters, positive)
            ]
    return [index]


def is_never_negative(index: Index, positive: Container[str]) -> bool:
    return index.constant >= 0 and all(
        factor > 0 and all(atom.text in positive for atom in atoms) for atoms, factor in index.terms
    )


def _ends(atom: Atom, is_low: bool, counters: Mapping[str, Interval]) -> list[Index]:
    """Return values that the atom is never below, or else never above."""
    if atom.name in counters:
        return [counters[atom.name].low if is_low else counters[atom.name].high]
    if atom.extent is not None:
        return [ZERO if is_low else atom.extent - 1]
    if atom.kind == "//" and is_low:
        return [ZERO]
    if atom.kind == "choice":
        bound, then, otherwise = atom.operands
        is_extreme = bound == (then - otherwise if is_low else otherwise - then)
        return [then, otherwise] if is_extreme else []
    return []
