"""The worker that runs plug-ins' host code: it plans, and makes each input and reference once."""

import hashlib
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, byte_view
from kernelmatch.core.call_signature import ArraySpec
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parallel import map_slices
from kernelmatch.core.parameter_values import describe_value
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.selection import Selection
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.sizes import Size
from kernelmatch.core.units import format_size
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.results.records import ArrayRecord, Workload
from kernelmatch.verification.compare import identical
from kernelmatch.verification.evaluate import call_with_accepted, generate, require_same_dtypes
from kernelmatch.verification.loose_tolerance import weak_data_cautions
from kernelmatch.verification.previews import preview_png, preview_text
from kernelmatch.verification.probes import is_refill
from kernelmatch.verification.problem import Problem, solve, solve_probe
from kernelmatch.verification.shape_inference import infer_shape_rule, with_dtype_options
from kernelmatch.workloads.plan import Plan, WorkloadPlan, make_plan
from kernelmatch.workloads.privacy import is_private, with_private_ports
from kernelmatch.workloads.problem_store import StoredProblem, save_mapped
from kernelmatch.workloads.user_inputs import UserInputs, read_inputs
from kernelmatch.workloads.value_warnings import result_warnings

# Above this, a second reference costs more than it can find: the probes have had new values too.
_REFILL_UP_TO = 32 << 20
_HASH_PIECE = 16 << 20


@dataclass(frozen=True)
class PreparedWorkload:
    """A workload that is ready in a folder. The record's pictures are base64, not yet keys."""

    record: Workload
    folder: Path
    settings: Mapping[str, Any]
    is_staged_on_host: bool = False
    """Whether `apply` would do more on the CPU than call the kernel: widen, or go in bands."""
    is_users_files: bool = False
    """Whether it is the user's files as they are, and so has a job."""

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class Planner:
    def __init__(self, step: ReportStep, selection: Selection) -> None:
        step("loading plug-ins")
        self._step, self._selection = step, selection
        with in_plugin_cwd():
            self._catalog = load_catalog(selection.sources)

    def plan(self) -> Plan:
        self._step("trying the generators and references on small inputs")
        plan = make_plan(self._catalog, self._selection)
        return with_private_ports(self._catalog, self._selection, plan)

    def prepare(self, plan: WorkloadPlan, folder: Path) -> PreparedWorkload:
        self._step(f"making the inputs and the reference for {plan.operation}")
        settings = plan.settings
        operation = with_dtype_options(self._catalog.operation(plan.operation), settings)
        layout = infer_shape_rule(operation, settings=settings)
        inputs = self._inputs(operation, plan, settings, layout)
        size = layout.size_of(inputs.arrays) if plan.size is None else plan.size
        label = f"{plan.dataset} at {format_size(size)}"
        require_same_dtypes(operation, label, inputs.arrays, [each.dtype for each in layout.inputs])
        problem = solve(operation, label, inputs, settings, layout)
        if isinstance(inputs, UserInputs):
            setup = tuple(
                place
                for place in inputs.setup_inputs
                if place not in problem.signature.updated_indices
            )
            problem = replace(problem, setup_inputs=setup, narrow_dtypes=inputs.narrow_dtypes)
        if problem.is_empty:
            raise KernelmatchError(
                f"{operation.name} has an empty input or result on {label}; choose a larger size"
            )
        refill = _refill(operation, problem, size, settings, layout)
        save_mapped(StoredProblem(problem, refill, plan.has_pictures, plan.operation), folder)
        notes = inputs.notes
        if self._selection.inputs:
            notes += tuple(result_warnings(operation, plan.dataset, problem.expectation.wanted))
        told = {**operation.defaults, **inputs.parameters, **settings}
        record = replace(
            _record(operation, plan, size, problem, notes),
            is_private=is_private(self._catalog, self._selection, plan),
            is_from_inputs=bool(
                self._selection.inputs or plan.operation in self._selection.wrapped_functions
            ),
            derived=tuple(
                name
                for name, value in problem.parameters.items()
                if name not in told or describe_value(value) != describe_value(told[name])
            ),
        )
        adopted = self._selection.wrapped_functions.get(plan.operation)
        is_as_given = plan.size in (None, adopted and adopted.example_size)
        is_files = is_as_given and self._selection.job_files(plan.operation) is not None
        return PreparedWorkload(
            record, folder, settings, bool(problem.narrow_dtypes or operation.stages), is_files
        )

    def _inputs(
        self,
        operation: Operation,
        plan: WorkloadPlan,
        settings: Mapping[str, Any],
        layout: ShapeRule,
    ) -> Inputs:
        given = self._selection.inputs
        if not given:
            assert plan.size is not None
            generator = self._catalog.generators_of(operation.name)[plan.dataset]
            return generate(operation, generator, plan.size, settings=settings)
        settings, nodata = {**self._selection.settings, **settings}, self._selection.nodata
        inputs = read_inputs(self._catalog, operation, given, settings, nodata, plan.size)
        return inputs if plan.size is None else _resized(operation, inputs, layout, plan.size)


def _resized(operation: Operation, inputs: Inputs, layout: ShapeRule, size: Size) -> Inputs:
    original, lengths = (
        layout.size_of(inputs.arrays),
        dict(zip(layout.output.size_labels, size, strict=True)),
    )
    if original == size:
        return inputs
    is_told = layout.lengths_in([each.shape for each in inputs.arrays]).keys() == lengths.keys()
    if any("?" in part.axes for part in layout.inputs) or (operation.axes and not is_told):
        raise KernelmatchError(
            f"the axes of the inputs of {operation.name} are not the lengths of its size, so they "
            "cannot be tiled to one; leave out --size and the sweep preset"
        )
    arrays = []
    for array, part in zip(inputs.arrays, layout.inputs, strict=True):
        for axis, role in enumerate(part.axes):
            if isinstance(role, str):
                array = np.take(array, np.arange(lengths[role]), axis, mode="wrap")
        arrays.append(array)
    how = "tiled" if any(new > old for new, old in zip(size, original, strict=True)) else "cropped"
    note = f"{how} from {format_size(original)}"
    return replace(inputs, arrays=tuple(arrays), notes=(*inputs.notes, note))


def _refill(
    operation: Operation,
    problem: Problem,
    size: Size,
    settings: Mapping[str, Any],
    layout: ShapeRule,
) -> Problem | None:
    if sum(array.nbytes for array in problem.arrays) > _REFILL_UP_TO:
        return None
    try:
        inputs = generate(operation, operation.inputs, size, 1, settings)
        if all(map(identical, inputs.arrays, problem.arrays)):
            return None
        label = f"generated values at {format_size(size)}"
        other = solve_probe(operation, label, inputs, settings, layout)
    except Exception:  # The user's own data may have a size that the generator does not make.
        return None
    return other if is_refill(problem, other) else None


def _record(
    operation: Operation, plan: WorkloadPlan, size: Size, problem: Problem, notes: tuple[str, ...]
) -> Workload:
    form, arrays = problem.signature, problem.arrays
    wanted = [each.wanted for each in problem.expectations]
    output, *others = (_array_record(each) for each in form.with_scalars_packed().results)
    moved = _counted(operation.bytes_moved, "bytes_moved=", problem)
    return Workload(
        operation.name,
        plan.dataset,
        format_size(size),
        tuple(_input_record(problem, place) for place in range(len(arrays))),
        output,
        sum(each.nbytes for each in (*arrays, *wanted)) if moved is None else int(moved),
        {name: describe_value(value) for name, value in problem.parameters.items()},
        tuple(notes),
        preview_png(arrays[0]) if plan.has_pictures and arrays else "",
        preview_png(wanted[0]) if plan.has_pictures else "",
        preview_text(*wanted),
        plan.variant,
        {name: describe_value(value) for name, value in plan.settings.items()},
        operation.axes,
        tuple(others),
        _counted(operation.flops, "flops=", problem),
        tuple(weak_data_cautions(problem)),
    )


def _array_record(spec: ArraySpec) -> ArrayRecord:
    return ArrayRecord(spec.name, spec.shape, spec.dtype.name, spec.nbytes)


def _input_record(problem: Problem, place: int) -> ArrayRecord:
    array, stored = problem.arrays[place], problem.narrow_dtypes.get(place)
    return replace(
        _array_record(problem.signature.inputs[place]),
        hash=_hash(array),
        is_setup=place in problem.setup_inputs,
        stored_nbytes=None if stored is None else array.size * stored.itemsize,
    )


def _counted(count: Callable[..., float] | None, label: str, problem: Problem) -> float | None:
    """It takes a kernel's arrays, and those of the parameters that it asks for."""
    if count is None:
        return None
    form, results = (
        problem.signature.with_scalars_packed(),
        problem.signature.pack_scalars([e.wanted for e in problem.expectations]),
    )
    arrays = form.kernel_arguments(results[: len(form.outputs)], problem.arrays)
    names = ["out"] * bool(form.outputs) + [each.name for each in form.inputs]
    try:
        return float(call_with_accepted(count, arrays, problem.parameters))
    except TypeError as error:
        raise KernelmatchError(
            f"{label} must be a function of ({', '.join(names)}) that returns a number ({error})"
        ) from None


def _hash(array: Array) -> str:
    """Of the hashes of fixed pieces, which all cores can work on."""
    memory = byte_view(array)
    pieces = map_slices(
        lambda at: hashlib.sha256(memory[at].data).digest(), memory.size, _HASH_PIECE
    )
    return hashlib.sha256(
        f"{array.dtype.name}{array.shape}".encode() + b"".join(pieces)
    ).hexdigest()[:16]
