"""Analyse and trace a function on what its maker gives at a small size, and plan its probes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.sizes import Size
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.core.text import join_names
from kernelmatch.core.units import format_size
from kernelmatch.functions.analysis import (
    PROBES_TOO_SLOW,
    FindStepCounts,
    error_making_probes,
    finish_checks,
    first_look,
    without_probes,
)
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.behaviour import CallFailedError
from kernelmatch.functions.dims import DimMap
from kernelmatch.functions.function_info import FunctionInfo, scale_floats
from kernelmatch.functions.loading import Function
from kernelmatch.functions.maker import MadeExamples
from kernelmatch.functions.probe_limit import MAX_PROBE_ELEMENTS, find_probe_limit
from kernelmatch.functions.timeout import TooSlowError
from kernelmatch.verification.compare import identical

_SMALL_LENGTHS = (23, 29, 37, 64, 100, 128, 256, 512, 1000, 1024)
_TINY_LENGTHS = (11, 13, 7)
_SIZES_COMPARED = 5
_MIN_SAFE_LENGTH = 8


@dataclass(frozen=True)
class MadeGenerator:
    """An operation's generator that calls the maker."""

    examples: MadeExamples
    info: FunctionInfo
    largest_size: Size
    """The largest size that the user asked for."""

    def __call__(self, size: Size, rng: np.random.Generator) -> Inputs:
        # A short length may be an exponent or a number of levels, which must not be exceeded.
        longest = max(_MIN_SAFE_LENGTH, *self.largest_size)
        if longest < _SMALL_LENGTHS[0] and max(size) > longest:
            raise ValueError(f"{format_size(size)} is beyond the sizes that were asked for")
        is_first_seed = rng.bit_generator.state == np.random.default_rng(0).bit_generator.state
        arguments = self.examples.bind(size, 0 if is_first_seed else int(rng.integers(1, 1 << 31)))
        _require_same_arguments(self.examples, size, arguments, self.info)
        arrays = list(arguments.arrays.values())
        if self.info.probe_values == "scaled" and not is_first_seed:
            arrays = [scale_floats(array, rng) for array in arrays]
        return Inputs(tuple(arrays), arguments.parameters)


def made_operation(
    examples: MadeExamples, info: FunctionInfo, function: Function, largest_size: Size
) -> Operation:
    """Return the operation whose inputs come from the maker at every size."""
    return replace(
        info.operation(function),
        inputs=MadeGenerator(examples, info, largest_size),
        axes=examples.maker.axes_for([largest_size]),
    )


def analyse_made_examples(
    examples: MadeExamples,
    sizes: Sequence[Size],
    tolerance: StatedTolerance | None,
    find_step_counts: FindStepCounts,
) -> tuple[FunctionInfo, list[str]]:
    """Return what is known about the function, and notes on what will go unchecked."""
    name, function, largest = examples.name, examples.function, max(sizes, key=math.prod)
    info = _first_look_at_small_size(examples, sizes, tolerance, find_step_counts)
    info = finish_checks(info, function)

    def operation_of(info: FunctionInfo) -> Operation:
        return made_operation(examples, info, function, largest)

    notes = list(info.behaviour.notes)
    has_cheaper_calls = info.dims.example_size not in sizes or not info.behaviour.is_slow
    with suppress(TooSlowError):
        if has_cheaper_calls and (limit := find_probe_limit(operation_of(info), largest)):
            for probed in _with_most_varied_values(examples, replace(info, probe_limit=limit)):
                if error_making_probes(operation_of(probed)) is None:
                    return probed, notes
    reason = PROBES_TOO_SLOW
    if info.dims.example_size in sizes:
        reason = f"gets no inputs from {examples.maker.name} that are small enough for probes"
    notes.append(f"{name} {reason}, so only the data that is timed is verified")
    return without_probes(info, operation_of(info).axes), notes


def _first_look_at_small_size(
    examples: MadeExamples,
    sizes: Sequence[Size],
    tolerance: StatedTolerance | None,
    find_step_counts: FindStepCounts,
) -> FunctionInfo:
    """Use the first small size that the maker and the function accept, or else the user's own."""

    def look(size: Size, arguments: BoundArguments) -> FunctionInfo:
        # No axis is ever cropped or tiled, since the maker gives every size.
        dims = DimMap(size, tuple((None,) * len(shape) for shape in arguments.shapes), {})
        call = examples.maker.describe_call(size, examples.options)
        arguments = replace(arguments, made_by=call)
        return first_look(
            examples.name, examples.function, arguments, tolerance, find_step_counts, dims
        )

    smallest = min(sizes, key=math.prod)
    for size, arguments in _best_first(_accepted(examples.bind, _small_sizes(smallest))):
        with suppress(CallFailedError):
            return look(size, arguments)
    return look(smallest, examples.bind(smallest))


def _small_sizes(limit: Size) -> list[Size]:
    """Return sizes below the limit. The lengths within one differ, if they do not have to agree."""
    rank = len(limit)
    lengths = (*_SMALL_LENGTHS, *_TINY_LENGTHS) if rank < 3 else (*_TINY_LENGTHS, *_SMALL_LENGTHS)
    sizes = [tuple(n + 2 * axis * (n % 2) for axis in range(rank)) for n in lengths]
    # Halving keeps a ratio or a common factor that the maker may insist on.
    halved = [
        tuple(n >> shift for n in limit) for shift in range(min(limit).bit_length() - 4, 0, -1)
    ]
    below = [size for size in sizes if size != limit and all(map(int.__le__, size, limit))]
    return list(dict.fromkeys([*below, *halved]))


_Sample = tuple[Size, BoundArguments]


def _accepted(bind: Callable[[Size], BoundArguments], sizes: Sequence[Size]) -> Iterator[_Sample]:
    for size in sizes:
        with suppress(KernelmatchError):
            yield size, bind(size)


def _best_first(samples: Iterator[_Sample]) -> Iterator[_Sample]:
    """Of the first few samples, prefer those with the fewest lengths that are equal by chance.

    A trace would take such lengths for one, and a length of 1 for an axis that is broadcast.
    """

    def distinct_lengths(sample: _Sample) -> int:
        arguments = sample[1]
        integers = [v for v in arguments.parameters.values() if isinstance(v, int | np.integer)]
        return len({0, 1, *integers, *(length for shape in arguments.shapes for length in shape)})

    first: list[_Sample] = []
    for sample in islice(samples, _SIZES_COMPARED):
        first.append(sample)
        if any(math.prod(shape) > MAX_PROBE_ELEMENTS for shape in sample[1].shapes):
            break
    yield from sorted(first, key=distinct_lengths, reverse=True)
    yield from samples


def _with_most_varied_values(examples: MadeExamples, info: FunctionInfo) -> Iterator[FunctionInfo]:
    """A maker with a fixed seed has its values scaled, since a cached result would pass on them."""
    with suppress(KernelmatchError):
        again = examples.bind(info.dims.example_size, seed=1).arrays.values()
        if all(map(identical, again, info.arguments.arrays.values())):
            yield replace(info, probe_values="scaled")
    yield info


def _require_same_arguments(
    examples: MadeExamples, size: Size, arguments: BoundArguments, info: FunctionInfo
) -> None:
    analysed = info.arguments
    if (list(arguments.arrays), list(arguments.values)) != (
        list(analysed.arrays),
        list(analysed.values),
    ):
        raise KernelmatchError(
            f"{examples.maker.describe_call(size, examples.options)} gives other arguments than "
            f"{analysed.made_by} ({join_names(list(analysed.values), 9)}); give the same arrays "
            "and numbers at every size"
        )
