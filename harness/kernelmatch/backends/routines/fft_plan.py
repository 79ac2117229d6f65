"""Breaks a Fourier transform of any axes and lengths into launches of the kernels in fft.cl."""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.backends.routines.base import NeedsNumpyError
from kernelmatch.core.arrays import Array

_USUAL_RADIX = 8
_MAX_RADIX = 1024
"""A pass takes this many terms for each element, which NumPy's algorithm for primes avoids."""


class FftStep(NamedTuple):
    """A kernel, the number of elements that it writes, and its arguments after the two arrays."""

    kernel: str
    size: int
    numbers: tuple[int, ...]


def fft_steps(
    shape: tuple[int, ...], name: str, s: tuple[int, ...], axes: tuple[int, ...]
) -> list[FftStep]:
    """`name` is fftn, ifftn, rfftn or irfftn. Each step reads what the one before it wrote."""
    lengths, steps = [*shape], list[FftStep]()

    def add(kernel: str, axis: int, *numbers: int) -> None:
        place = lengths[axis], math.prod(lengths[axis + 1 :])
        steps.append(FftStep(kernel, math.prod(lengths), (*place, *numbers)))

    def resize(axis: int, length: int, real: str = "", is_mirrored: bool = False) -> None:
        old_length, lengths[axis] = lengths[axis], length
        if real or is_mirrored or length != old_length:
            add("resize", axis, old_length, real == "source", real == "target", is_mirrored)

    pairs = [*zip(axes, s, strict=True)]
    # The last axis is the real one, so it comes first on the way there and last on the way back.
    for axis, length in pairs if name == "irfftn" else pairs[::-1]:
        is_forward, is_back = (name == own and axis == axes[-1] for own in ("rfftn", "irfftn"))
        resize(axis, length, "source" if is_forward else "", is_mirrored=is_back)
        done = 1
        for radix in _radices(length):
            add("combine", axis, done, radix)
            done *= radix
        resize(axis, length // 2 + 1 if is_forward else length, "target" if is_back else "")
    return steps


def _radices(length: int) -> list[int]:
    """Return factors whose product is the length. A length of 1 has one, which copies."""
    candidates = *range(_USUAL_RADIX, 1, -1), *range(_USUAL_RADIX + 1, _MAX_RADIX + 1)
    radix = next((own for own in candidates if length % own == 0), length)
    if radix > _MAX_RADIX:
        raise NeedsNumpyError(f"of a length with a prime factor over {_MAX_RADIX}")
    return [radix, *(_radices(length // radix) if radix < length else ())]


def roots_of_unity(length: int, is_inverse: bool, dtype: np.dtype[Any]) -> Array:
    """Whole quarter turns are taken out first, so that 1, i, -1 and -i are exact."""
    quarters, rest = np.divmod(4 * np.arange(length), length)
    roots = np.array([1, 1j, -1, -1j])[quarters] * np.exp(0.5j * np.pi * rest / length)
    return np.asarray(roots if is_inverse else roots.conj(), dtype)
