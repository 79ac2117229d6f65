"""Finding out which other sizes and values a function accepts, and whether probes are cheap."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import ArraySpec
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.shape_rule import IMAGE_AXES, ArrayShapeRule, ShapeRule
from kernelmatch.core.sizes import Size
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.core.text import join_names
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.behaviour import finite_share, observe, observe_once
from kernelmatch.functions.dims import DimMap, candidate_dim_maps
from kernelmatch.functions.function_info import FunctionInfo, ProbeValues
from kernelmatch.functions.loading import Function
from kernelmatch.functions.timeout import TooSlowError, cpu_time_limit
from kernelmatch.verification.evaluate import evaluate, generate, kernel_parameters
from kernelmatch.verification.loose_tolerance import (
    LooseToleranceError,
    refuse_loose_tolerance,
)
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.problem import solve

_SECONDS_FOR_A_SMALL_CALL = 1.0
_LEAST_PATIENCE = 0.1
_SECONDS_FOR_PROBES = 4.0
"""Every worker pays this again."""
_LONG_LINE = 4099
"""As long as the ordinary probe. A few dozen samples leave most bins of a histogram empty."""
_SLOW_SECONDS = 0.5
"""Of one call. Other values would cost as many more calls as the measured tolerance does."""
_UNSTEADY = "is too slow or too unsteady on small inputs to be probed"


def analyse_function(
    name: str,
    function: Function,
    arguments: BoundArguments,
    tolerance: StatedTolerance | None = None,
) -> tuple[FunctionInfo, list[str]]:
    """With notes on what will go unchecked."""
    behaviour = observe(name, function, arguments)
    choices = candidate_dim_maps(arguments, [each.shape for each in behaviour.signature.results])
    notes = list(behaviour.notes)
    first = FunctionInfo(
        name, arguments, behaviour, choices[0], "same", is_resizable=False, tolerance=tolerance
    )
    if tolerance:
        # On the examples themselves, since a function that gets no probes has no other check.
        operation, examples = first.operation(function), Inputs((*arguments.arrays.values(),))
        refuse_loose_tolerance(operation, solve(operation, "its inputs", examples))
    resizable, why = None, _UNSTEADY
    with suppress(TooSlowError):
        for study in _resizable(first, function, choices):
            resizable = resizable or study
            fault = _fault_of_probes(study.operation(function))
            if fault is None:
                return study, notes + _on_lengths(study)
            if tolerance and isinstance(fault, LooseToleranceError):
                why = "has too loose an atol or rtol to be probed on small inputs"
    if resizable:
        study = resizable
        notes += _on_lengths(study)
    else:
        study = _with_other_values(first, function)
        why = "accepts no other size that was made from its examples"
    if behaviour.cpu_seconds_per_call > _SLOW_SECONDS and study.probe_values != "random":
        study = replace(study, probe_values="same")
    cached = ", and a cached result would pass" * (study.probe_values == "same")
    notes.append(f"{name} {why}, so only the data that is timed is verified{cached}")
    return replace(study, known_layout=_layout(study)), notes


def analyse_one_call(
    name: str, function: Function, arguments: BoundArguments
) -> tuple[FunctionInfo, list[Array]]:
    """For a function that only NumPy will run, and so needs no probes. Also returns its results."""
    behaviour, results = observe_once(name, function, arguments)
    ties = candidate_dim_maps(arguments, [spec.shape for spec in behaviour.signature.results])[0]
    study = FunctionInfo(name, arguments, behaviour, ties, "same", is_resizable=False)
    return replace(study, known_layout=_layout(study)), results


def has_sound_probes(operation: Operation) -> bool:
    """Raises TooSlowError."""
    return _fault_of_probes(operation) is None


def _fault_of_probes(operation: Operation) -> Exception | None:
    """Makes all that a worker will. Raises TooSlowError."""
    try:
        with cpu_time_limit(_SECONDS_FOR_PROBES):
            probes = probes_for(operation)
            refuse_loose_tolerance(operation, probes.ordinary)
            _ = probes.awkward_shapes, probes.variations, probes.changed_parameters
    except Exception as error:
        return error
    return None


def accepts_other_sizes(study: FunctionInfo, operation: Operation) -> bool:
    """Raises TooSlowError."""
    sizes = _trial_sizes(study.dims)
    return any(_accepts(study, operation, size, _SECONDS_FOR_A_SMALL_CALL) for size in sizes)


def _resizable(
    first: FunctionInfo, function: Function, choices: list[DimMap]
) -> Iterator[FunctionInfo]:
    if first.arguments.are_random:
        yield replace(first, probe_values="random", is_resizable=True)
        return
    if _has_indices([*first.arguments.arrays.values()]):
        return
    kinds: tuple[ProbeValues, ...] = ("moved", "scaled", "same")
    for ties in choices:
        if ties.length_arguments or any(any(axes) for axes in ties.input_dims):
            studies = (replace(first, dims=ties, probe_values=v, is_resizable=True) for v in kinds)
            accepted = (s for s in studies if accepts_other_sizes(s, s.operation(function)))
            if study := next(accepted, None):
                yield study


def _has_indices(arrays: list[Array]) -> bool:
    """Whole numbers that span another array. Cropped, they may run without meaning anything."""
    return any(
        0.8 * length <= int(each.max()) <= length
        for each in arrays
        if each.dtype.kind in "iu" and each.itemsize >= 4 and each.min() >= 0
        for other in arrays
        if other.shape != each.shape
        for length in other.shape
    )


def _trial_sizes(ties: DimMap) -> list[Size]:
    """No two lengths agree, so that any which must are found out: odd, even, and powers of two."""
    rank = len(ties.example_size)
    least = {1: 23, 2: 23, 3: 11}.get(rank, 5)
    odd: list[int] = []
    for place, own in enumerate(ties.example_size):
        length = min(least + 2 * place, own - 1)
        odd.append(next((n for n in range(length, 0, -1) if n not in odd), 1))
    sizes = [tuple(odd)]
    if rank <= 3:
        sizes += [tuple(24 * (n + 1) for n in range(rank)), tuple(32 << n for n in range(rank))]
    if rank == 1 and ties.example_size[0] > _LONG_LINE:
        sizes.append((_LONG_LINE,))
    return [each for each in sizes if each != ties.example_size]


def _accepts(study: FunctionInfo, operation: Operation, size: Size, seconds: float) -> bool:
    """Bad values, such as a matrix that is no longer definite, often show only as NaN."""
    with cpu_time_limit(seconds), suppress(Exception):
        for seed in range(3):
            inputs = generate(operation, operation.inputs, size, seed)
            results = evaluate(
                operation, inputs.arrays, kernel_parameters(operation, inputs)
            ).results
            if len(results) != len(study.behaviour.signature.results):
                return False
            # A crop may fall into a hole of the examples, which is no fault of the size.
            if not inputs.arrays or finite_share(inputs.arrays) > 0.5 or seed == 2:
                is_finite = finite_share(results) >= study.behaviour.finite_share / 2
                return is_finite and all(each.size for each in results)
    return False


def _with_other_values(first: FunctionInfo, function: Function) -> FunctionInfo:
    """At the examples' own size, where the inputs may be indices that must stay as they are."""
    arrays, seconds = first.arguments.arrays.values(), first.behaviour.cpu_seconds_per_call
    if not arrays or seconds > _SLOW_SECONDS:
        return first
    values: ProbeValues = "scaled" if any(each.dtype.kind in "fc" for each in arrays) else "moved"
    study, patience = replace(first, probe_values=values), _LEAST_PATIENCE + 20 * seconds
    try:
        is_accepted = _accepts(study, study.operation(function), first.dims.example_size, patience)
    except TooSlowError:
        return replace(first, timeout_seconds=patience)
    return study if is_accepted else first


def _on_lengths(study: FunctionInfo) -> list[str]:
    if not study.length_names:
        return []
    return [f"the size of {study.name} also sets {join_names(study.length_names, 9)}"]


def _layout(study: FunctionInfo) -> ShapeRule:
    """From the examples alone. A result's axis is taken to follow the length that it has."""
    size = study.dims.example_size
    labels = IMAGE_AXES if len(size) == 2 else study.dims.axis_names

    def layout(spec: ArraySpec) -> ArrayShapeRule:
        axes: list[int | str] = []
        for length in spec.shape:
            fitting = [label for label, own in zip(labels, size, strict=True) if own == length]
            axes.append(min(fitting, key=axes.count) if fitting else length)
        return ArrayShapeRule(spec.dtype, tuple(axes), labels, 1, 1.0)

    form = study.behaviour.signature.with_scalars_packed()
    names = tuple(each.name for each in form.results)
    return ShapeRule(tuple(map(layout, form.inputs)), tuple(map(layout, form.results)), names)
