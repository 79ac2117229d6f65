"""Find out by trial which other sizes and values a function accepts, and if it can have probes."""

import math
import numbers
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import ArraySpec
from kernelmatch.core.definitions import Operation
from kernelmatch.core.shape_rule import IMAGE_AXES, ArrayShapeRule, ShapeRule
from kernelmatch.core.sizes import Size
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.core.text import join_names
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.behaviour import (
    CallFailedError,
    FunctionBehaviour,
    finite_share,
    observe,
    observe_once,
)
from kernelmatch.functions.dims import DimMap, candidate_dim_maps
from kernelmatch.functions.function_info import FunctionInfo, ProbeValues
from kernelmatch.functions.loading import Function
from kernelmatch.functions.sorted_inputs import find_sorted_inputs
from kernelmatch.functions.step_lengths import find_step_lengths
from kernelmatch.functions.timeout import TooSlowError, cpu_time_limit
from kernelmatch.functions.trace_facts import TraceFacts
from kernelmatch.verification.compare import Expectation
from kernelmatch.verification.evaluate import evaluate, first_accepted, generate, kernel_parameters
from kernelmatch.verification.loose_tolerance import LooseToleranceError, refuse_loose_tolerance
from kernelmatch.verification.probes import Probes, probes_for
from kernelmatch.verification.problem import Problem
from kernelmatch.verification.step_counts import shortened_parameters

_MAX_SMALL_CALL_SECONDS = 1.0
_MAX_PROBE_SECONDS = 4.0
"""Other processes make the probes again, so they must be cheap."""
_CALLS_PER_TOLERANCE = 50
"""This is twice the reruns of a small probe, since a rerun may have noise or long doubles."""
_SLOW_CALL_SECONDS = 0.5
"""A slower function gets no other values, which would cost as much as measuring the tolerance."""
_MIN_TIMEOUT_SECONDS = 0.1
_TIMEOUT_IN_CALLS = 20
_LONG_VECTOR = 4099
"""This is the ordinary probe's length. A short vector leaves most bins of a histogram empty."""
_MAX_CROPS = 3
PROBES_TOO_SLOW = "is too slow or too unstable on small inputs to be probed"
TraceFunction = Callable[[FunctionInfo, Function], TraceFacts]


def analyse_function(
    name: str,
    function: Function,
    arguments: BoundArguments,
    tolerance: StatedTolerance | None = None,
    trace_function: TraceFunction = lambda info, function: TraceFacts(),
) -> tuple[FunctionInfo, list[str]]:
    """Return what is known about the function, and notes on what will go unchecked."""
    fixed = first_look(name, function, arguments, tolerance, trace_function)
    first_resizable = None
    no_probes_reason = PROBES_TOO_SLOW
    with suppress(TooSlowError):
        for info in _resizable_variants(fixed, function):
            info = finish_checks(info, function)
            first_resizable = first_resizable or info
            if info.behaviour.is_slow:
                info = replace(info, probe_limit=half_of(info.dims.example_size))
            error = error_making_probes(info.operation(function))
            if error is None:
                return info, [*info.behaviour.notes, *_length_notes(info)]
            if tolerance and isinstance(error, LooseToleranceError):
                no_probes_reason = "has too loose an atol or rtol to be probed on small inputs"

    if first_resizable:
        info = first_resizable
    else:
        info = _with_other_values(finish_checks(fixed, function), function)
        no_probes_reason = "accepts no other size that was made from its examples"
    is_slow = info.behaviour.is_slow or info.behaviour.cpu_seconds_per_call > _SLOW_CALL_SECONDS
    if is_slow and info.probe_values != "random":
        info = replace(info, probe_values="same")
    note = f"{name} {no_probes_reason}, so only the data that is timed is verified"
    if info.probe_values == "same":
        note += ", and a cached result would pass"
    return without_probes(info), [*info.behaviour.notes, *_length_notes(info), note]


def first_look(
    name: str,
    function: Function,
    arguments: BoundArguments,
    tolerance: StatedTolerance | None,
    trace_function: TraceFunction,
    dims: DimMap | None = None,
) -> FunctionInfo:
    """Return what the examples themselves show. A slow function still needs `finish_checks`."""
    behaviour, results = observe(name, function, arguments)

    def info_for(arguments: BoundArguments, step_counts: tuple[str, ...]) -> FunctionInfo:
        dim_map = dims or _dim_maps(arguments, behaviour)[0]
        info = FunctionInfo(name, arguments, behaviour, dim_map, "same", is_resizable=False)
        return replace(info, tolerance=tolerance, step_counts=step_counts)

    info = info_for(arguments, ())
    if tolerance and not dims:
        # This uses the examples themselves, since a function without probes has no other check.
        expectations = tuple(Expectation(r, tolerance.atol, tolerance.rtol, 0) for r in results)
        arrays, parameters = tuple(arguments.arrays.values()), arguments.parameters
        problem = Problem("its inputs", behaviour.signature, arrays, parameters, expectations)
        refuse_loose_tolerance(info.operation(function), problem)
    facts = trace_function(info, function)
    limits = facts.loop_limits
    counts = tuple(key for key in limits if isinstance(arguments.values[key], numbers.Integral))
    lengths = tuple(key for key in arguments.length_candidates if key not in counts)
    info = replace(
        info_for(replace(arguments, length_candidates=lengths), counts),
        trace_facts=facts,
        sorted_inputs=find_sorted_inputs(function, arguments),
    )
    if counts or not limits:
        return info
    step_lengths = find_step_lengths(info, info.operation(function), limits)
    return replace(info, step_counts=tuple(step_lengths), step_lengths=step_lengths)


def finish_checks(info: FunctionInfo, function: Function) -> FunctionInfo:
    """Check a slow function for determinism and unseen writes, on a smaller or shorter call."""
    if info.behaviour.is_confirmed:
        return info
    for arguments in _cheaper_arguments(info, function):
        with suppress(CallFailedError):
            behaviour, _ = observe(info.name, function, arguments)
            if behaviour.is_confirmed:
                return replace(info, behaviour=info.behaviour.confirmed_by(behaviour))
            break
    return info


def _cheaper_arguments(info: FunctionInfo, function: Function) -> Iterator[BoundArguments]:
    operation, arguments = info.operation(function), info.arguments
    *shorter, full = shortened_parameters(operation, arguments.values)
    for size in _sizes_to_try(info.dims.example_size) if info.is_resizable else ():
        if math.prod(size) < math.prod(info.dims.example_size):
            inputs = generate(operation, operation.inputs, size)
            for values in (*shorter, full):
                resized = replace(arguments, values={**values, **inputs.parameters})
                yield resized.with_arrays(inputs.arrays)
    yield from (replace(arguments, values=values) for values in shorter)


def _dim_maps(arguments: BoundArguments, behaviour: FunctionBehaviour) -> list[DimMap]:
    return candidate_dim_maps(arguments, [spec.shape for spec in behaviour.signature.results])


def half_of(size: Size) -> Size:
    """Return the limit that keeps the probes, which may be as large as this size, below it."""
    return tuple(math.ceil(length / 2) for length in size)


def analyse_one_call(
    name: str, function: Function, arguments: BoundArguments
) -> tuple[FunctionInfo, list[Array]]:
    """Analyse, without probes, a function that only NumPy will run. Return its results too."""
    behaviour, results = observe_once(name, function, arguments)
    dims = _dim_maps(arguments, behaviour)[0]
    info = FunctionInfo(name, arguments, behaviour, dims, "same", is_resizable=False)
    return without_probes(info), results


def can_be_probed(info: FunctionInfo, operation: Operation) -> bool:
    """Return whether the operation's generator gives inputs that suit the function at any size."""
    try:
        return _accepts_other_sizes(info, operation) and error_making_probes(operation) is None
    except TooSlowError:
        return False


def error_making_probes(operation: Operation) -> Exception | None:
    """Try every probe that a worker will, and return the error, if any. May raise TooSlowError."""
    try:
        with cpu_time_limit(_MAX_PROBE_SECONDS):
            probes = probes_for(operation)
            refuse_loose_tolerance(operation, probes.ordinary)
            if not _are_plainly_cheap(probes):
                probes.make_all()
    except Exception as error:
        return error
    return None


def _are_plainly_cheap(probes: Probes) -> bool:
    """Make the probes without their tolerances, and tell from that what those would cost."""
    start = time.thread_time()
    replace(probes, operation=replace(probes.operation, has_measured_tolerance=False)).make_all()
    return time.thread_time() - start < _MAX_PROBE_SECONDS / _CALLS_PER_TOLERANCE


def _resizable_variants(fixed: FunctionInfo, function: Function) -> Iterator[FunctionInfo]:
    """For each map that the function accepts, yield it with the most varied values that work."""
    if fixed.arguments.are_random:
        yield replace(fixed, probe_values="random", is_resizable=True)
        return
    if _has_index_array(list(fixed.arguments.arrays.values())):
        return
    most_varied_first: tuple[ProbeValues, ...] = ("shifted", "scaled", "same")
    for dims in _dim_maps(fixed.arguments, fixed.behaviour):
        if not dims.has_resizable_lengths:
            continue
        for probe_values in most_varied_first:
            info = replace(fixed, dims=dims, probe_values=probe_values, is_resizable=True)
            if _accepts_other_sizes(info, info.operation(function)):
                yield info
                break


def _has_index_array(arrays: list[Array]) -> bool:
    """Return whether an array looks like indices into another, as in a sparse matrix.

    Cropped indices may still run without an error, but they no longer mean anything.
    """
    for array in arrays:
        if array.dtype.kind in "iu" and array.itemsize >= 4 and array.min() >= 0:
            others = [other for other in arrays if other.shape != array.shape]
            # Offsets into a whole array count too, and Numba checks none that go through `flat`.
            lengths = [n for other in others for n in (*other.shape, other.size)]
            largest = int(array.max())
            if any(0.8 * length <= largest <= length for length in lengths):
                return True
    return False


def _accepts_other_sizes(info: FunctionInfo, operation: Operation) -> bool:
    sizes = _sizes_to_try(info.dims.example_size)
    return any(_accepts(info, operation, size, _MAX_SMALL_CALL_SECONDS) for size in sizes)


def _sizes_to_try(example_size: Size) -> list[Size]:
    """Return small sizes with odd lengths, even lengths and powers of two.

    The lengths within a size all differ, so the function fails if two of them must agree.
    """
    rank = len(example_size)
    first_odd = {1: 23, 2: 23, 3: 11}.get(rank, 5)
    odd: list[int] = []
    for axis, example_length in enumerate(example_size):
        longest = min(first_odd + 2 * axis, example_length - 1)
        odd.append(next((n for n in range(longest, 0, -1) if n not in odd), 1))
    sizes = [tuple(odd)]
    if rank <= 3:
        sizes += [tuple(24 * (n + 1) for n in range(rank)), tuple(32 << n for n in range(rank))]
    if rank == 1 and example_size[0] > _LONG_VECTOR:
        sizes.append((_LONG_VECTOR,))
    return [size for size in sizes if size != example_size]


def _accepts(info: FunctionInfo, operation: Operation, size: Size, max_seconds: float) -> bool:
    """Return whether the function gives sound results at this size. May raise TooSlowError.

    Bad inputs, such as a matrix that is no longer definite, often show only as NaN in the result.
    """
    with cpu_time_limit(max_seconds), suppress(Exception):
        for seed in range(_MAX_CROPS):
            inputs = generate(operation, operation.inputs, size, seed)
            choices = shortened_parameters(operation, kernel_parameters(operation, inputs))
            results = first_accepted(partial(evaluate, operation, inputs.arrays), choices).results
            if len(results) != len(info.behaviour.signature.results):
                return False
            # A crop may fall into a hole of the examples, which says nothing about the size.
            if not inputs.arrays or finite_share(inputs.arrays) > 0.5 or seed == _MAX_CROPS - 1:
                is_finite = finite_share(results) >= info.behaviour.finite_share / 2
                return is_finite and all(result.size for result in results)
    return False


def _with_other_values(fixed: FunctionInfo, function: Function) -> FunctionInfo:
    """Try other values at the examples' own size, so that a cached result can still be caught.

    If there are floats, only they change, because the integers may be indices.
    """
    arrays, call_seconds = fixed.arguments.arrays.values(), fixed.behaviour.cpu_seconds_per_call
    if not arrays or fixed.behaviour.is_slow or call_seconds > _SLOW_CALL_SECONDS:
        return fixed
    has_floats = any(array.dtype.kind in "fc" for array in arrays)
    info = replace(fixed, probe_values="scaled" if has_floats else "shifted")
    timeout = _MIN_TIMEOUT_SECONDS + _TIMEOUT_IN_CALLS * call_seconds
    try:
        is_accepted = _accepts(info, info.operation(function), fixed.dims.example_size, timeout)
    except TooSlowError:
        return replace(fixed, timeout_seconds=timeout)
    return info if is_accepted else fixed


def _length_notes(info: FunctionInfo) -> list[str]:
    if not info.length_names:
        return []
    return [f"the size of {info.name} also sets {join_names(info.length_names, 9)}"]


def without_probes(info: FunctionInfo, axes: tuple[str, ...] = ()) -> FunctionInfo:
    """Guess the shape rule from the examples: an axis follows the size's length that it equals."""
    size = info.dims.example_size
    labels = IMAGE_AXES if len(size) == 2 else axes or info.dims.axis_names

    def rule(spec: ArraySpec) -> ArrayShapeRule:
        found: list[int | str] = []
        for length in spec.shape:
            matching = [label for label, n in zip(labels, size, strict=True) if n == length]
            found.append(min(matching, key=found.count) if matching else length)
        return ArrayShapeRule(spec.dtype, tuple(found), labels, 1, 1.0)

    signature = info.behaviour.signature.with_scalars_packed()
    inputs, results = tuple(map(rule, signature.inputs)), tuple(map(rule, signature.results))
    result_names = tuple(spec.name for spec in signature.results)
    return replace(info, guessed_shape_rule=ShapeRule(inputs, results, result_names))
