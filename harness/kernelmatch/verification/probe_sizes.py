"""Chooses the sizes of an operation's probes, which are awkward for a kernel but always small."""

import math

from kernelmatch.core.definitions import Operation
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.sizes import Size

_ORDINARY_1D = (4099, 4096, 65537, 65536)
_AWKWARD_1D = (7, 1, 2, 263, 1024, 1031, 720, 66679)
_ORDINARY_2D = ((61, 67), (64, 96), (64, 64), (257, 263), (256, 320), (256, 256))
_AWKWARD_2D = (
    (7, 5), (1, 1), (1, 263), (263, 1), (2, 3), (64, 64), (3, 1031), (36, 20), (131, 509),
)  # fmt: skip
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67)
_ORDINARY_ELEMENTS = 4096
_MAX_ELEMENTS = 1 << 17


def probe_sizes(operation: Operation, rule: ShapeRule) -> tuple[list[Size], list[Size]]:
    """Return the candidates for the ordinary size, with the best first, and the awkward sizes."""
    if operation.known_shape_rule:
        return [operation.reference_size], []

    def shrink(size: Size) -> Size:
        # A named axis may count the steps of a loop, whose cost no array shows.
        if operation.axes:
            limits = (max(7, length) for length in operation.reference_size)
            size = tuple(map(min, size, limits))
        while max(array_rule.growth_at(size) for array_rule in rule.arrays) > _MAX_ELEMENTS:
            size = tuple(math.ceil(length / 2) for length in size)
        return size

    ordinary, awkward = _sizes_of_rank(len(operation.reference_size))
    # An operation that accepts no small input is probed at the size that it needs.
    unshrunk = [] if operation.axes else ordinary
    return (
        list(dict.fromkeys([*map(shrink, ordinary), *unshrunk])),
        list(dict.fromkeys(map(shrink, awkward))),
    )


def _sizes_of_rank(rank: int) -> tuple[list[Size], list[Size]]:
    if rank == 1:
        return [(length,) for length in _ORDINARY_1D], [(length,) for length in _AWKWARD_1D]
    if rank == 2:
        return [*_ORDINARY_2D], [*_AWKWARD_2D]

    def prime_lengths(elements: int) -> Size:
        middle = sum(prime < elements ** (1 / rank) for prime in _PRIMES) - 1
        return tuple(_PRIMES[max(0, middle + (axis + 1) % 3 - 1)] for axis in range(rank))

    def repeating(*lengths: int) -> Size:
        return tuple(lengths[axis % len(lengths)] for axis in range(rank))

    # One axis is long. The others have length 1, or 3, at which a stencil first has an inside.
    thin = [
        tuple(263 if axis == long_axis else short for axis in range(rank))
        for short in (1, 3)
        for long_axis in range(rank)
    ]
    ordinary = [prime_lengths(_ORDINARY_ELEMENTS), repeating(16), repeating(64), repeating(256)]
    tiny = [repeating(7, 5, 3), repeating(1), repeating(2, 3, 4)]
    return ordinary, [*tiny, *thin, repeating(16), prime_lengths(16 * _ORDINARY_ELEMENTS)]
