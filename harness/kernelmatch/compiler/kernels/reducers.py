"""How a reduction starts, and how it combines two partial results in any order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.compiler.ir.values import BOOL, INT64, Dtype
from kernelmatch.compiler.kernels.expressions import Node, constant, from_parts, select
from kernelmatch.compiler.kernels.ufuncs import apply_meaning


def identity(name: str, dtype: Dtype) -> Any:
    """Return the NumPy scalar that leaves a reduction's result as it is."""
    if name in ("add", "multiply", "fmin", "fmax"):
        return dtype.type({"add": 0, "multiply": 1}.get(name, np.nan))
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        low, high = (False, True) if dtype == BOOL else (-np.inf, np.inf)  # type: ignore[assignment]
    return dtype.type(high if "min" in name else low)


class Reducer(NamedTuple):
    """A reduction of one dtype. Its state is the parts of a number, and a position for `argmin`."""

    name: str
    dtype: Dtype

    @property
    def finds_position(self) -> bool:
        return self.name.startswith("arg")

    @property
    def initial(self) -> tuple[Node, ...]:
        start = constant(identity(self.name, self.dtype), self.dtype)
        return self.state(start, constant(np.iinfo(INT64).max, INT64))

    def widened(self) -> "Reducer":
        """Return it in float64 if it is a sum, whose running total would lose digits in float32."""
        is_float_sum = self.name == "add" and self.dtype.kind in "fc"
        return Reducer(self.name, np.result_type(self.dtype, np.float64)) if is_float_sum else self

    def state(self, term: Node, position: Node) -> tuple[Node, ...]:
        """Return the state of a reduction of this one term."""
        return (term, position) if self.finds_position else term.parts

    def combined(self, one: Sequence[Node], other: Sequence[Node]) -> tuple[Node, ...]:
        if not self.finds_position:
            return apply_meaning(self.name, from_parts(*one), from_parts(*other)).parts
        (a, a_position), (b, b_position) = one, other
        beats = "less" if self.name == "argmin" else "greater"
        wins, loses = apply_meaning(beats, b, a), apply_meaning(beats, a, b)
        if self.dtype.kind == "f":  # NaN beats any number, as in NumPy.
            is_a_nan, is_b_nan = apply_meaning("isnan", a), apply_meaning("isnan", b)
            wins, loses = wins | (is_b_nan & ~is_a_nan), loses | (is_a_nan & ~is_b_nan)
        wins = wins | (~loses & (b_position < a_position))
        return select(wins, b, a), select(wins, b_position, a_position)

    def result(self, state: Sequence[Node]) -> Node:
        return state[1] if self.finds_position else from_parts(*state)
