"""Turns a selection into a plan: which implementations will run, on which workloads."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelmatch.core.definitions import Implementation, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.parameter_values import (
    coerce_settings,
    describe_settings,
    require_known_parameters,
)
from kernelmatch.core.presets import preset_sizes
from kernelmatch.core.scopes import JOB
from kernelmatch.core.selection import Selection, is_selected, select_implementations
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.sizes import Size, describe_axes
from kernelmatch.core.text import join_names, require_among
from kernelmatch.core.units import format_size
from kernelmatch.plugins.catalog import GENERATED_DATASET, Catalog
from kernelmatch.plugins.implementation_record import record_implementation
from kernelmatch.results.records import ImplementationRecord, OperationRecord
from kernelmatch.verification.evaluate import generator_options
from kernelmatch.verification.shape_inference import (
    dtype_options,
    infer_shape_rule,
    with_dtype_options,
)
from kernelmatch.verification.step_counts import most_steps
from kernelmatch.workloads.operation_checks import check_operation
from kernelmatch.workloads.problem_store import save_probes
from kernelmatch.workloads.resource_limits import require_host_resources
from kernelmatch.workloads.user_inputs import input_bytes


@dataclass(frozen=True)
class WorkloadPlan:
    """Names a workload whose inputs have not been made yet."""

    operation: str
    dataset: str
    size: Size | None
    """None means the user's inputs at their own size."""
    has_pictures: bool
    settings: Mapping[str, Any] = field(compare=False)
    variant: str
    """The values that `--vary` chose, as in "gain=3.0", or "" if it chose none."""


@dataclass(frozen=True)
class OperationPlan:
    """The implementations and workloads of an operation, for one combination of varied values."""

    record: OperationRecord
    settings: Mapping[str, Any]
    implementations: tuple[ImplementationRecord, ...]
    workloads: tuple[WorkloadPlan, ...]
    probes: Path | None = None
    """The folder that holds its probes, if they were saved."""
    steps: int = 0
    """Its largest step count, or 0 if it has none."""


@dataclass(frozen=True)
class Plan:
    """Everything that a selection will run, with notes for the user on what it leaves out."""

    operations: tuple[OperationPlan, ...]
    is_whole_suite: bool
    notes: tuple[str, ...]

    @property
    def backends(self) -> set[str]:
        return {record.backend for plan in self.operations for record in plan.implementations}


def make_plan(catalog: Catalog, selection: Selection, folder: Path | None = None) -> Plan:
    """Return the plan, or raise KernelmatchError if some part of the selection cannot run.

    The probes that were made on the way are saved in the folder.
    """
    asked_for = selection.operations or catalog.user_operations
    names = list(dict.fromkeys(asked_for or catalog.operations))
    operations = [catalog.operation(name) for name in names]
    implementations = _selected_implementations(catalog, selection, names)
    notes = _notes_from_loading(catalog, selection, names)
    runnable = _runnable_operations(catalog, selection, names, implementations)
    operations = [operation for operation in operations if operation.name in runnable]
    operations = _with_fitting_size(operations, selection, notes)
    if not operations:
        raise KernelmatchError("no implementation runs on that dataset; see `kernelmatch list`")
    if left_out := [name for name in asked_for if name not in runnable]:
        notes.append(f"left out {', '.join(left_out)}: no implementation or dataset was selected")
    _require_consistent_options(selection, operations)
    settable = {op.name: _settable_parameters(catalog, op, selection) for op in operations}
    _require_known_settings(selection, operations, settable)
    plans: list[OperationPlan] = []
    for operation in operations:
        own = [impl for impl in implementations if impl.operation == operation.name]
        fixed = coerce_settings(selection.settings, settable[operation.name])
        for variant, varied in _variants(selection.varied, settable[operation.name]).items():
            if selection.share not in (None, (operation.name, variant)):
                continue
            settings = fixed | varied
            in_chosen_dtypes = with_dtype_options(operation, settings)
            record, probes = check_operation(in_chosen_dtypes, settings, notes)
            workloads = _plan_workloads(catalog, in_chosen_dtypes, selection, settings, variant)
            records = tuple(map(record_implementation, own))
            stored = None
            if probes and folder:
                (stored := folder / str(len(plans))).mkdir()
                save_probes(probes, stored)
            steps = most_steps(operation, {**operation.defaults, **settings})
            plans.append(OperationPlan(record, settings, records, workloads, stored, steps))
    is_whole_suite = runnable == set(catalog.operations)
    return Plan(tuple(plans), is_whole_suite, tuple(dict.fromkeys(notes)))


def _selected_implementations(
    catalog: Catalog, selection: Selection, names: Sequence[str]
) -> list[Implementation]:
    offered = [impl.id for name in names for impl in catalog.implementations_of(name)]
    chosen = select_implementations(
        offered, ", ".join(names), selection.backends, selection.implementations
    )
    return [*map(catalog.implementation, chosen)]


def _notes_from_loading(catalog: Catalog, selection: Selection, names: Sequence[str]) -> list[str]:
    notes = [*catalog.notes]
    for function in selection.wrapped_functions.values():
        notes += function.notes
        filters = selection.backends, selection.implementations
        if left_out := [
            own.short_name for own in function.rivals if not is_selected(own, *filters)
        ]:
            notes.append(f"left out {', '.join(left_out)}: not among those that were selected")
    functions = [name for name in names if name in selection.wrapped_functions]
    if len(functions) > 1 and not any(STAGE_SEPARATOR in name for name in functions):
        notes.append(
            f"{join_names(functions)} are not compared with each other; if they are versions of "
            "one function, give the later ones with --rival or rivals="
        )
    if not selection.backends:
        notes += [note for name in names for note in catalog.chain_notes(name)]
    return notes


def _runnable_operations(
    catalog: Catalog,
    selection: Selection,
    names: Sequence[str],
    implementations: Sequence[Implementation],
) -> set[str]:
    """Return the operations that have a selected implementation, and a selected dataset."""
    runnable = {implementation.operation for implementation in implementations}
    if not selection.datasets:
        return runnable
    known = [dataset for name in names for dataset in catalog.generators_of(name)]
    require_among("dataset", selection.datasets, known)
    return {name for name in runnable if set(selection.datasets) & set(catalog.generators_of(name))}


def _with_fitting_size(
    operations: Sequence[Operation], selection: Selection, notes: list[str]
) -> list[Operation]:
    """Leave out the operations for which no selected size has the right number of lengths.

    Raise if the user named such an operation, or if a size fits no operation at all.
    """
    size_ranks = {len(size) for size in selection.sizes}
    operation_ranks = {len(operation.reference_size) for operation in operations}
    unfit = [op for op in operations if size_ranks and len(op.reference_size) not in size_ranks]
    unused_sizes = [size for size in selection.sizes if len(size) not in operation_ranks]
    if operations and (unused_sizes or (unfit and selection.operations)):
        operation, size = (unfit or operations)[0], (unused_sizes or selection.sizes)[0]
        raise KernelmatchError(
            f"{format_size(size)} is no size for {operation.name}; write "
            f"{describe_axes(operation.axes)}, as in {format_size(operation.reference_size)}"
        )
    notes += [f"left out {op.name}, whose size is {describe_axes(op.axes)}" for op in unfit]
    return [operation for operation in operations if operation not in unfit]


def _require_consistent_options(selection: Selection, operations: Sequence[Operation]) -> None:
    if selection.inputs and len(operations) > 1 and not selection.operations:
        raise KernelmatchError(
            "name the operation for these inputs: kernelmatch run OP --input FILE"
        )
    if selection.nodata is not None and not selection.inputs:
        raise KernelmatchError("--nodata marks the holes in your own data; give it with --input")
    has_files = all(selection.job_files(operation.name) for operation in operations)
    if JOB in selection.scopes and (selection.is_resized or not has_files):
        raise KernelmatchError(
            "the job scope times your files as they are; give --input, and no size"
        )


def _settable_parameters(
    catalog: Catalog, operation: Operation, selection: Selection
) -> dict[str, Any]:
    """Return everything that `--param` can set for this operation, with the defaults."""
    defaults: dict[str, Any] = {}
    if selection.inputs:
        if operation.via:
            defaults |= catalog.operation(operation.via).defaults
        defaults |= dtype_options(operation)
    else:
        for name in _datasets(catalog, operation, selection):
            defaults |= generator_options(catalog.generators_of(operation.name)[name])
    return defaults | dict(operation.defaults)


def _require_known_settings(
    selection: Selection, operations: Sequence[Operation], settable: Mapping[str, Mapping[str, Any]]
) -> None:
    parameters = [name for defaults in settable.values() for name in defaults]
    nameable_inputs = [n for op in operations if len(op.input_names) > 1 for n in op.input_names]
    named_inputs = [name for name in nameable_inputs if name in selection.settings]
    if named_inputs and not selection.inputs:
        raise KernelmatchError(
            f"{named_inputs[0]} is an input, so give the first one too, with --input"
        )
    owner = operations[0].name if len(operations) == 1 else "the selection"
    require_known_parameters(selection.settings, [*parameters, *nameable_inputs], owner)
    require_known_parameters(selection.varied, parameters, owner)


def _variants(
    varied: Mapping[str, Sequence[Any]], defaults: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return each combination by its description. Names that the operation lacks are ignored."""
    names = [name for name in varied if name in defaults]
    variants = {}
    for values in itertools.product(*(varied[name] for name in names)):
        settings = coerce_settings(dict(zip(names, values, strict=True)), defaults)
        variants[describe_settings(settings)] = settings
    return variants


def _datasets(catalog: Catalog, operation: Operation, selection: Selection) -> list[str]:
    generators = catalog.generators_of(operation.name)
    if selection.datasets:
        return [name for name in dict.fromkeys(selection.datasets) if name in generators]
    declared = list(operation.datasets or [GENERATED_DATASET])
    require_among(f"{operation.name} dataset", declared, generators)
    return declared if selection.preset == "reference" else declared[:1]


def _plan_workloads(
    catalog: Catalog,
    operation: Operation,
    selection: Selection,
    settings: dict[str, Any],
    variant: str,
) -> tuple[WorkloadPlan, ...]:
    if selection.inputs:
        rules = {_dataset_name(selection.inputs): infer_shape_rule(operation, settings=settings)}
    else:
        generators = catalog.generators_of(operation.name)
        names = _datasets(catalog, operation, selection)
        rules = {name: infer_shape_rule(operation, generators[name], settings) for name in names}
    sizes = _sizes(operation, selection, next(iter(rules.values())), settings)
    bytes_by_size = {
        format_size(size): sum(array_rule.bytes_at(size) for array_rule in rule.arrays)
        for rule in rules.values()
        for size in sizes
    }
    if selection.has_files:
        all_settings = {**selection.settings, **settings}
        nbytes = input_bytes(catalog, operation, selection.inputs, sizes, all_settings)
        label = "that size of these files" if sizes else "the size of these files"
        bytes_by_size[label] = 2 * nbytes  # The results are taken to be as large as the inputs.
    require_host_resources(operation, bytes_by_size, len(rules))
    largest = max(sizes, key=math.prod, default=None)
    planned_sizes: list[Size | None] = [*sizes] or [None]
    return tuple(
        WorkloadPlan(operation.name, dataset, size, size == largest, settings, variant)
        for dataset in rules
        for size in planned_sizes
    )


def _sizes(
    operation: Operation, selection: Selection, rule: ShapeRule, settings: Mapping[str, Any]
) -> list[Size]:
    """Return the sizes to run at, or none if the user's inputs run at their own size."""
    rank, is_sweep = len(operation.reference_size), selection.preset == "sweep"
    sizes = [size for size in dict.fromkeys(selection.sizes) if len(size) == rank]
    function = selection.wrapped_functions.get(operation.name)
    example_size = function.example_size_for(settings) if function else None
    if function and example_size and not (function.is_resizable and (sizes or is_sweep)):
        return [example_size]
    if sizes or (selection.inputs and not is_sweep):
        return sizes

    def nbytes_at(size: Size) -> int:
        return sum(array_rule.bytes_at(size) for array_rule in rule.inputs or rule.results)

    largest = (function and function.sweep_size) or operation.reference_size
    return preset_sizes(selection.preset, largest, not operation.axes, nbytes_at)


def _dataset_name(inputs: tuple[Any, ...]) -> str:
    """Return what a report calls the user's inputs."""
    if not isinstance(inputs[0], str):
        return "arrays"
    first = Path(inputs[0]).name or Path(inputs[0]).resolve().name
    return first if len(inputs) == 1 else f"{first} and {len(inputs) - 1} more"
