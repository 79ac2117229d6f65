"""Chooses the sizes of an operation's probes, which are awkward for a kernel but always small."""

import math
from contextlib import suppress
from functools import lru_cache

from kernelmatch.core.definitions import Operation
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.sizes import Size
from kernelmatch.verification.cheap_calls import evaluate_with_cost
from kernelmatch.verification.evaluate import generate, kernel_parameters
from kernelmatch.verification.step_counts import shortened_parameters

_ORDINARY_1D = (4099, 4096, 65537, 65536)
_AWKWARD_1D = (7, 1, 2, 263, 1024, 1031, 720, 66679)
_ORDINARY_2D = ((61, 67), (64, 96), (64, 64), (257, 263), (256, 320), (256, 256))
_AWKWARD_2D = (
    (7, 5), (1, 1), (1, 263), (263, 1), (2, 3), (64, 64), (3, 1031), (36, 20), (131, 509),
)  # fmt: skip
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67)
_ORDINARY_ELEMENTS = 4096
_MAX_ELEMENTS = 1 << 17
_MIN_ELEMENTS = 64
_MIN_LENGTH = 8
"""A size of one length may go down to this, since that length can stand for several axes."""
_MAX_CALL_SECONDS = 0.01
"""Making the probes takes several hundred calls of the reference, in every worker."""
_MAX_AWKWARD_SECONDS = 0.05
"""This is for one call of a plain function at each of the awkward sizes."""


def probe_sizes(operation: Operation, rule: ShapeRule) -> tuple[list[Size], list[Size]]:
    """Return the candidates for the ordinary size, with the best first, and the awkward sizes."""
    if operation.known_shape_rule:
        return [operation.reference_size], []

    ordinary, awkward = _sizes_of_rank(len(operation.reference_size))
    max_product = _max_affordable_product(operation, rule)

    def shrink(size: Size) -> Size:
        # A named axis may count the steps of a loop, whose cost no array shows.
        if operation.axes:
            limits = (max(7, length) for length in operation.reference_size)
            size = tuple(map(min, size, limits))
        while _largest_array(rule, size) > _MAX_ELEMENTS or math.prod(size) > max_product:
            size = tuple(math.ceil(length / 2) for length in size)
        return size

    # An operation that accepts no small input is probed at the size that it needs.
    unshrunk = [] if operation.axes else ordinary
    awkward = [*map(shrink, awkward)]
    if operation.plain_function:
        awkward = _halved_until_cheap(operation, tuple(awkward))
    return list(dict.fromkeys([*map(shrink, ordinary), *unshrunk])), list(dict.fromkeys(awkward))


@lru_cache(maxsize=64)
def _halved_until_cheap(operation: Operation, sizes: tuple[Size, ...]) -> list[Size]:
    """Halve the dearest size until all are cheap together. The cost may follow only one length."""
    timed = [_timed_halves(operation, size) for size in sizes]
    while sum(halves[-1][0] for halves in timed) > _MAX_AWKWARD_SECONDS:
        if not (reducible := [halves for halves in timed if len(halves) > 1]):
            break
        max(reducible, key=lambda halves: halves[-1][0]).pop()
    return [halves[-1][1] for halves in timed]


def _timed_halves(operation: Operation, size: Size) -> list[tuple[float, Size]]:
    """Return the cost of each half of the size, from the smallest up to the first that is dear."""
    halves = [size]
    while math.prod(halves[0]) > _least_product(len(size)):
        halves.insert(0, tuple(math.ceil(length / 2) for length in halves[0]))
    timed = []
    for half in halves:
        seconds = min(_call_seconds(operation, half) for _ in range(2))
        timed.append((seconds, half))
        if seconds > _MAX_AWKWARD_SECONDS / 2:
            break
    return timed


def _least_product(rank: int) -> int:
    return _MIN_LENGTH if rank == 1 else _MIN_ELEMENTS


def _largest_array(rule: ShapeRule, size: Size) -> int:
    return max(array_rule.growth_at(size) for array_rule in rule.arrays)


@lru_cache(maxsize=64)
def _max_affordable_product(operation: Operation, rule: ShapeRule) -> float:
    """Return a limit on the product of a probe's lengths, by timing ever larger calls.

    The arrays do not show the cost of all pairs, or of loops in Python. A function with no step
    count is limited only if it is too slow for the ordinary probe.
    """
    if not (operation.step_counts or operation.plain_function):
        return math.inf
    rank = len(operation.reference_size)
    last_product = _MAX_ELEMENTS if operation.step_counts else _ORDINARY_ELEMENTS
    if operation.axes:  # No probe is larger, and the real size may be just above it.
        last_product = min(last_product, math.prod(operation.reference_size))
    size = (max(2, round(_least_product(rank) ** (1 / rank))),) * rank
    affordable = math.prod(size)
    while math.prod(size) <= last_product and _largest_array(rule, size) <= _MAX_ELEMENTS:
        # The first call may be slow only because it imports or compiles something.
        if all(_call_seconds(operation, size) > _MAX_CALL_SECONDS for _ in range(2)):
            return affordable
        affordable, size = math.prod(size), tuple(2 * length for length in size)
    return math.inf


def _call_seconds(operation: Operation, size: Size) -> float:
    """Return the cost of a call with few steps, or 0 if it fails."""
    with suppress(Exception):
        inputs = generate(operation, operation.inputs, size)
        parameters = shortened_parameters(operation, kernel_parameters(operation, inputs))[0]
        return evaluate_with_cost(operation, inputs.arrays, parameters)[1]
    return 0.0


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
