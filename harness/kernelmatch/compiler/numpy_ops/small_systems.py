"""Gaussian elimination of a few rows, written out so that it fuses and can run inside a loop."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from kernelmatch.compiler.tracing.arrays import TracedArray
from kernelmatch.compiler.tracing.branches import raise_unless
from kernelmatch.compiler.tracing.recording import RECORDING

MAX_SMALL_SYSTEM = 3


def is_small(matrices: TracedArray) -> bool:
    """Return whether they are real and have few columns, whose number is then fixed."""
    recording, length = RECORDING.get(), matrices.lengths[-1]
    if matrices.dtype.kind == "c" or not length.names <= recording.known.axes.keys():
        return False
    return 0 < recording.example(length) <= MAX_SMALL_SYSTEM and bool(recording.fix_length(length))


def _rows(matrices: TracedArray) -> list[list[Any]]:
    """Return each element of each row. NumPy, too, works in float64 whatever it is given."""
    wide, (height, width) = matrices.astype(float), matrices.shape[-2:]
    return [[wide[..., row, column] for column in range(width)] for row in range(height)]


def _triangulate(rows: list[list[Any]]) -> Any:
    """Eliminate with partial pivoting, as LAPACK does, and return the sign of the permutation."""
    sign: Any = 1.0
    for top in range(len(rows)):
        for row in range(top + 1, len(rows)):
            swaps = abs(rows[row][top]) > abs(rows[top][top])
            pairs = [*zip(rows[top], rows[row], strict=True)]
            rows[top] = [np.where(swaps, lower, upper) for upper, lower in pairs]
            rows[row] = [np.where(swaps, upper, lower) for upper, lower in pairs]
            sign = np.where(swaps, -sign, sign)
        for row in range(top + 1, len(rows)):
            factor = np.where(rows[top][top] == 0, 0, rows[row][top] / rows[top][top])
            rows[row] = [a - factor * b for a, b in zip(rows[row], rows[top], strict=True)]
    return sign


def small_determinant(matrices: TracedArray) -> Any:
    rows = _rows(matrices)
    sign = _triangulate(rows)
    return reduce(operator.mul, (row[n] for n, row in enumerate(rows)), sign)


def small_solution(matrices: TracedArray, right: TracedArray) -> Any:
    """Solve for each of the few columns of `right`, which has the same stack of matrices."""
    rows = [a + b for a, b in zip(_rows(matrices), _rows(right), strict=True)]
    _triangulate(rows)
    is_regular = reduce(operator.and_, (row[n] != 0 for n, row in enumerate(rows)))
    raise_unless(np.all(is_regular), np.linalg.LinAlgError("Singular matrix"))
    solved: dict[int, list[Any]] = {}
    for n, row in reversed([*enumerate(rows)]):
        rests = row[len(rows) :]
        for later, known in solved.items():
            rests = [rest - row[later] * x for rest, x in zip(rests, known, strict=True)]
        solved[n] = [rest / row[n] for rest in rests]
    return np.stack([np.stack(solved[n], -1) for n in range(len(rows))], -2)
