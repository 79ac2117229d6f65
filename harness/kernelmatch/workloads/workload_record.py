"""Describes a workload for the run file: its arrays, parameters, pictures and amount of work."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

from kernelmatch.core.arrays import Array, byte_view
from kernelmatch.core.call_signature import ArraySpec
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parallel import map_slices
from kernelmatch.core.parameter_values import describe_value
from kernelmatch.core.sizes import Size
from kernelmatch.core.units import format_size
from kernelmatch.results.records import ArrayRecord, Workload
from kernelmatch.verification.evaluate import call_with_accepted
from kernelmatch.verification.loose_tolerance import weak_data_cautions
from kernelmatch.verification.previews import preview_png, preview_text
from kernelmatch.verification.problem import Problem
from kernelmatch.workloads.plan import WorkloadPlan

_HASH_CHUNK_BYTES = 16 << 20


def record_workload(
    operation: Operation, plan: WorkloadPlan, size: Size, problem: Problem, notes: tuple[str, ...]
) -> Workload:
    arrays = problem.arrays
    results = [expectation.wanted for expectation in problem.expectations]
    output, *other_results = map(_array_record, problem.signature.with_scalars_packed().results)
    bytes_moved = _declared_count(operation.bytes_moved, "bytes_moved=", problem)
    if bytes_moved is None:
        bytes_moved = sum(array.nbytes for array in (*arrays, *results))
    return Workload(
        operation=operation.name,
        dataset=plan.dataset,
        size=format_size(size),
        inputs=tuple(_input_record(problem, index) for index in range(len(arrays))),
        output=output,
        bytes_moved=int(bytes_moved),
        parameters={name: describe_value(value) for name, value in problem.parameters.items()},
        notes=tuple(notes),
        input_picture=preview_png(arrays[0]) if plan.has_pictures and arrays else "",
        reference_picture=preview_png(results[0]) if plan.has_pictures else "",
        reference_text=preview_text(*results),
        variant=plan.variant,
        settings={name: describe_value(value) for name, value in plan.settings.items()},
        axes=operation.axes,
        other_results=tuple(other_results),
        flops=_declared_count(operation.flops, "flops=", problem),
        cautions=tuple(weak_data_cautions(problem)),
    )


def _array_record(spec: ArraySpec) -> ArrayRecord:
    return ArrayRecord(spec.name, spec.shape, spec.dtype.name, spec.nbytes)


def _input_record(problem: Problem, index: int) -> ArrayRecord:
    array, narrow_dtype = problem.arrays[index], problem.narrow_dtypes.get(index)
    return replace(
        _array_record(problem.signature.inputs[index]),
        hash=_hash(array),
        is_setup=index in problem.setup_inputs,
        stored_nbytes=None if narrow_dtype is None else array.size * narrow_dtype.itemsize,
    )


def _declared_count(
    function: Callable[..., float] | None, keyword: str, problem: Problem
) -> float | None:
    """Call an operation's `flops=` or `bytes_moved=`, which take the same arguments as a kernel."""
    if function is None:
        return None
    signature = problem.signature.with_scalars_packed()
    results = problem.signature.pack_scalars([e.wanted for e in problem.expectations])
    args = signature.kernel_arguments(results[: len(signature.outputs)], problem.arrays)
    try:
        return float(call_with_accepted(function, args, problem.parameters))
    except TypeError as error:
        names = [spec.name for spec in signature.inputs]
        arguments = ", ".join(["out", *names] if signature.outputs else names)
        raise KernelmatchError(
            f"{keyword} must be a function of ({arguments}) that returns a number ({error})"
        ) from None


def _hash(array: Array) -> str:
    """Return a hash of the hashes of fixed chunks, so that all cores can share the work."""
    memory = byte_view(array)
    digests = map_slices(
        lambda chunk: hashlib.sha256(memory[chunk].data).digest(), memory.size, _HASH_CHUNK_BYTES
    )
    header = f"{array.dtype.name}{array.shape}".encode()
    return hashlib.sha256(header + b"".join(digests)).hexdigest()[:16]
