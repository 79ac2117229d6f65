"""Analyse and trace a function on what its maker gives at a small size, and plan its probes."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.sizes import Size
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.core.text import join_names
from kernelmatch.core.units import format_size
from kernelmatch.functions.analysis import (
    PROBES_TOO_SLOW,
    TraceFunction,
    error_making_probes,
    finish_checks,
    first_look,
    half_of,
    without_probes,
)
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.behaviour import CallFailedError
from kernelmatch.functions.dims import DimMap
from kernelmatch.functions.function_info import FunctionInfo, scale_floats
from kernelmatch.functions.loading import Function
from kernelmatch.functions.maker import MadeCall, MadeExamples, differing_constants
from kernelmatch.functions.timeout import TooSlowError, cpu_time_limit
from kernelmatch.verification.compare import identical
from kernelmatch.verification.evaluate import first_accepted, generate, kernel_parameters
from kernelmatch.verification.problem import solve_with_parameters
from kernelmatch.verification.step_counts import shortened_parameters

_SMALL_LENGTHS = (37, 41, 23, 29, 64, 100, 128, 256, 512, 1000, 1024)
"""The first are over 32, since a trace may unroll a shorter loop and then take no other length."""
_TINY_LENGTHS = (11, 13, 7)
_SIZES_COMPARED = 5
_PROBE_LENGTHS = ((37, 32), (67, 64), (131, 128), (263, 256), (1031, 1024), (4099, 4096))
"""Each odd length has a power of two beside it, for a maker that takes only those."""
_MAX_SECONDS_PER_PROBE = 0.06
_MAX_SMALL_ELEMENTS = 1 << 17
_MIN_SAFE_LENGTH = 8


@dataclass(frozen=True)
class MadeGenerator:
    """An operation's generator that calls the maker."""

    examples: MadeExamples
    info: FunctionInfo
    function: Function
    largest_size: Size
    """The largest size that the user asked for."""

    def __call__(self, size: Size, rng: np.random.Generator) -> Inputs:
        # A short length may be an exponent or a number of levels, which must not be exceeded.
        longest = max(_MIN_SAFE_LENGTH, *self.largest_size)
        if longest < min(_SMALL_LENGTHS) and max(size) > longest:
            raise ValueError(f"{format_size(size)} is beyond the sizes that were asked for")
        is_first_seed = rng.bit_generator.state == np.random.default_rng(0).bit_generator.state
        call = self.examples.bind(size, 0 if is_first_seed else int(rng.integers(1, 1 << 31)))
        _require_same_arguments(call, self.function, self.info.arguments)
        arguments = call.arguments
        arrays = list(arguments.arrays.values())
        if self.info.probe_values == "scaled" and not is_first_seed:
            arrays = [scale_floats(array, rng) for array in arrays]
        return Inputs(tuple(arrays), arguments.parameters)


def made_operation(
    examples: MadeExamples, info: FunctionInfo, function: Function, largest_size: Size
) -> Operation:
    """Return the operation whose inputs come from the maker at every size."""
    operation = info.operation(function)
    return replace(
        operation,
        port_limits=operation.port_limits and operation.port_limits._replace(examples=None),
        inputs=MadeGenerator(examples, info, function, largest_size),
        axes=examples.maker.axes_for([largest_size]),
    )


def analyse_made_examples(
    examples: MadeExamples,
    sizes: Sequence[Size],
    tolerance: StatedTolerance | None,
    trace_function: TraceFunction,
) -> tuple[Function, FunctionInfo, list[str]]:
    """Return the flat function, what is known about it, and notes on what will go unchecked."""
    name, largest = examples.name, max(sizes, key=math.prod)
    function, info = _first_look_at_small_size(examples, sizes, tolerance, trace_function)
    info = finish_checks(info, function)

    def operation_of(info: FunctionInfo) -> Operation:
        return made_operation(examples, info, function, largest)

    notes = list(info.behaviour.notes)
    small = info.dims.example_size
    has_cheaper_calls = small not in sizes or not info.behaviour.is_slow
    for limit in _probe_limits(operation_of(info), small, largest) if has_cheaper_calls else ():
        with suppress(TooSlowError):
            for probed in _with_most_varied_values(examples, replace(info, probe_limit=limit)):
                if error_making_probes(operation_of(probed)) is None:
                    return function, probed, notes
    reason = PROBES_TOO_SLOW
    if small in sizes:
        reason = f"gets no inputs from {examples.maker.name} that are small enough for probes"
    notes.append(f"{name} {reason}, so only the data that is timed is verified")
    return function, without_probes(info, operation_of(info).axes), notes


def _first_look_at_small_size(
    examples: MadeExamples,
    sizes: Sequence[Size],
    tolerance: StatedTolerance | None,
    trace_function: TraceFunction,
) -> tuple[Function, FunctionInfo]:
    """Use the first small size that the maker and the function accept, or else the user's own."""

    def look(call: MadeCall) -> FunctionInfo:
        size, function, arguments, _ = call
        # No axis is ever cropped or tiled, since the maker gives every size.
        dims = DimMap(size, tuple((None,) * len(shape) for shape in arguments.shapes), {})
        return first_look(examples.name, function, arguments, tolerance, trace_function, dims)

    smallest = min(sizes, key=math.prod)
    for call in _best_first(small_calls(examples, smallest)):
        with suppress(CallFailedError):
            return call.function, look(call)
    call = examples.bind(smallest)
    return call.function, look(call)


def _of_rank(length: int, rank: int) -> Size:
    """An odd length gives a size whose lengths differ, and an even one a size whose are equal."""
    return tuple(length + 2 * axis * (length % 2) for axis in range(rank))


def _small_sizes(limit: Size) -> list[Size]:
    """Return sizes below the limit, with the best for an analysis first."""
    rank = len(limit)
    lengths = (*_SMALL_LENGTHS, *_TINY_LENGTHS) if rank < 3 else (*_TINY_LENGTHS, *_SMALL_LENGTHS)
    sizes = [_of_rank(length, rank) for length in lengths]
    # Halving keeps a ratio or a common factor that the maker may insist on.
    halved = [
        tuple(n >> shift for n in limit) for shift in range(min(limit).bit_length() - 4, 0, -1)
    ]
    below = [size for size in sizes if size != limit and all(map(int.__le__, size, limit))]
    return list(dict.fromkeys([*below, *halved]))


def small_calls(examples: MadeExamples, limit: Size) -> Iterator[MadeCall]:
    """Yield the examples at the sizes below the limit that the maker accepts."""
    for size in _small_sizes(limit):
        with suppress(KernelmatchError):
            yield examples.bind(size)


def _best_first(calls: Iterator[MadeCall]) -> Iterator[MadeCall]:
    """Of the first few calls, prefer those with the fewest lengths that are equal by chance.

    A trace would take such lengths for one, and a length of 1 for an axis that is broadcast.
    """

    def distinct_lengths(call: MadeCall) -> int:
        arguments = call.arguments
        integers = [v for v in arguments.parameters.values() if isinstance(v, int | np.integer)]
        return len({0, 1, *integers, *(length for shape in arguments.shapes for length in shape)})

    first: list[MadeCall] = []
    for call in islice(calls, _SIZES_COMPARED):
        first.append(call)
        if any(math.prod(shape) > _MAX_SMALL_ELEMENTS for shape in call.arguments.shapes):
            break
    yield from sorted(first, key=distinct_lengths, reverse=True)
    yield from calls


def _probe_limits(operation: Operation, small: Size, largest: Size) -> list[Size]:
    """Return the largest size at which a probe is cheap to make, and then the small one.

    One length may stand for several axes, so the usual sizes of probes can be far too large.
    """
    best = small
    for lengths in _PROBE_LENGTHS:
        for length in lengths:
            size = tuple(map(max, small, map(min, _of_rank(length, len(small)), half_of(largest))))
            if size == best:
                break
            try:
                seconds = _seconds_for_probe(operation, size)
            except Exception:  # The maker or the function does not take this size.
                continue
            if seconds > _MAX_SECONDS_PER_PROBE:
                return list(dict.fromkeys([best, small]))
            best = size
            break
    return list(dict.fromkeys([best, small]))


def _seconds_for_probe(operation: Operation, size: Size) -> float:
    start = time.thread_time()
    try:
        with cpu_time_limit(_MAX_SECONDS_PER_PROBE):
            inputs = generate(operation, operation.inputs, size)
            choices = shortened_parameters(operation, kernel_parameters(operation, inputs))
            first_accepted(partial(solve_with_parameters, operation, "", inputs.arrays), choices)
    except TooSlowError:
        return math.inf
    return time.thread_time() - start


def _with_most_varied_values(examples: MadeExamples, info: FunctionInfo) -> Iterator[FunctionInfo]:
    """A maker with a fixed seed has its values scaled, since a cached result would pass on them."""
    with suppress(KernelmatchError):
        again = examples.bind(info.dims.example_size, seed=1).arguments.arrays.values()
        if all(map(identical, again, info.arguments.arrays.values())):
            yield replace(info, probe_values="scaled")
    yield info


def _require_same_arguments(call: MadeCall, function: Function, analysed: BoundArguments) -> None:
    """Only arrays and parameters reach a kernel, so all else must be what was analysed."""

    def outline(function: Function, arguments: BoundArguments) -> object:
        flat = function if isinstance(function, FlatFunction) else None
        structure = flat and (flat.structure.outline, flat.linked)
        return list(arguments.arrays), list(arguments.values), structure

    differing = sorted(differing_constants(function, call.function))
    if differing or outline(call.function, call.arguments) != outline(function, analysed):
        what = f"another {join_names(differing)}" if differing else "other arguments"
        raise KernelmatchError(
            f"{call.arguments.made_by} gives {what} than {analysed.made_by}; let only the arrays' "
            "shapes and values, and numbers, change with the size"
        )
