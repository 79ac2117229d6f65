"""The sizes at which an operation is probed: awkward, and small at any rank."""

import math

from kernelmatch.core.definitions import Operation
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.sizes import Size

_ORDINARY = ((61, 67), (64, 96), (64, 64), (257, 263), (256, 320), (256, 256))
_AWKWARD = ((7, 5), (1, 1), (1, 263), (263, 1), (2, 3), (64, 64), (3, 1031), (36, 20), (131, 509))
_LINES = (4099, 4096, 65537, 65536), (7, 1, 2, 263, 1024, 1031, 720, 66679)
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67)
_USUAL_ELEMENTS, _MOST_ELEMENTS = 4096, 1 << 17


def probe_sizes(operation: Operation, layout: ShapeRule) -> tuple[list[Size], list[Size]]:
    """Those that may serve as the ordinary size, best first; and the awkward ones."""
    if operation.known_shape_rule:
        return [operation.reference_size], []

    def fitted(size: Size) -> Size:
        # A named axis may count steps of a loop, whose cost no array shows.
        if operation.axes:
            size = tuple(map(min, size, (max(7, each) for each in operation.reference_size)))
        while max(each.growth_at(size) for each in layout.arrays) > _MOST_ELEMENTS:
            size = tuple(math.ceil(each / 2) for each in size)
        return size

    ordinary, awkward = _by_rank(len(operation.reference_size))
    # An operation that accepts no small input is probed at the size that it needs.
    needed = [] if operation.axes else ordinary
    return (
        list(dict.fromkeys([*map(fitted, ordinary), *needed])),
        list(dict.fromkeys(map(fitted, awkward))),
    )


def _by_rank(rank: int) -> tuple[list[Size], list[Size]]:
    if rank == 1:
        return [(each,) for each in _LINES[0]], [(each,) for each in _LINES[1]]
    if rank == 2:
        return [*_ORDINARY], [*_AWKWARD]

    def primes(elements: int) -> Size:
        middle = sum(each < elements ** (1 / rank) for each in _PRIMES) - 1
        return tuple(_PRIMES[max(0, middle + (axis + 1) % 3 - 1)] for axis in range(rank))

    def one_long(axis: int, length: int, others: int) -> Size:
        return tuple(length if each == axis else others for each in range(rank))

    cubes = [(side,) * rank for side in (16, 64, 256)]
    small = [tuple(pattern[axis % 3] for axis in range(rank)) for pattern in ((7, 5, 3), (2, 3, 4))]
    # Three is the least at which a stencil has an inside.
    thin = [one_long(axis, 263, others) for others in (1, 3) for axis in range(rank)]
    awkward = [small[0], (1,) * rank, small[1], *thin, cubes[0], primes(16 * _USUAL_ELEMENTS)]
    return [primes(_USUAL_ELEMENTS), *cubes], awkward
