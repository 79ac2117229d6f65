"""Turning a selection into the list of what will run, and refusing what cannot."""

import itertools
import math
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.machine import available_memory
from kernelmatch.core.parameter_values import (
    coerce_settings,
    describe_settings,
    require_known_parameters,
)
from kernelmatch.core.presets import preset_sizes
from kernelmatch.core.scopes import JOB
from kernelmatch.core.selection import Selection, select_implementations
from kernelmatch.core.sizes import Size, describe_axes
from kernelmatch.core.text import join_names, require_among
from kernelmatch.core.units import format_bytes, format_size
from kernelmatch.plugins.catalog import GENERATED_DATASET, Catalog
from kernelmatch.plugins.implementation_record import docstring_summary, record_implementation
from kernelmatch.results.records import ImplementationRecord, OperationRecord
from kernelmatch.verification.evaluate import generator_options
from kernelmatch.verification.halo import require_true_halo
from kernelmatch.verification.loose_tolerance import refuse_loose_tolerance
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.problem import MEASURED_DESCRIPTION, describe_tolerance
from kernelmatch.verification.shape_inference import (
    dtype_options,
    infer_shape_rule,
    with_dtype_options,
)
from kernelmatch.workloads.user_inputs import input_bytes

# The stored copy, the one on a CPU device, the staging and pinned ones, and the reference's own.
_HOST_COPIES = 5
_MEASURED_COPIES = 10


@dataclass(frozen=True)
class WorkloadPlan:
    operation: str
    dataset: str
    size: Size | None
    """None for the user's inputs as they are."""
    has_pictures: bool
    settings: Mapping[str, Any] = field(compare=False)
    variant: str


@dataclass(frozen=True)
class OperationPlan:
    """An operation has one for each combination of the values that are varied."""

    record: OperationRecord
    settings: Mapping[str, Any]
    implementations: tuple[ImplementationRecord, ...]
    workloads: tuple[WorkloadPlan, ...]


@dataclass(frozen=True)
class Plan:
    operations: tuple[OperationPlan, ...]
    is_whole_suite: bool
    notes: tuple[str, ...]

    @property
    def backends(self) -> set[str]:
        return {each.backend for plan in self.operations for each in plan.implementations}


def make_plan(catalog: Catalog, selection: Selection) -> Plan:
    names = list(
        dict.fromkeys(selection.operations or catalog.user_operations or catalog.operations)
    )
    operations = [catalog.operation(name) for name in names]
    offered = [each.id for name in names for each in catalog.implementations_of(name)]
    chosen = select_implementations(
        offered, ", ".join(names), selection.backends, selection.implementations
    )
    implementations = [catalog.implementation(each) for each in chosen]
    notes = [
        *catalog.notes,
        *(note for each in selection.wrapped_functions.values() for note in each.notes),
    ]
    notes += [] if selection.backends else [n for name in names for n in catalog.chain_notes(name)]
    served = {each.operation for each in implementations}
    if selection.datasets:
        known = [dataset for name in names for dataset in catalog.generators_of(name)]
        require_among("dataset", selection.datasets, known)
        served &= {n for n in names if set(selection.datasets) & set(catalog.generators_of(n))}
    is_whole_suite = served == set(catalog.operations)
    fitting = _fitting([each for each in operations if each.name in served], selection, notes)
    unserved, served = set(names) - served, served & fitting
    operations = [each for each in operations if each.name in served]
    if not operations:
        raise KernelmatchError("no implementation runs on that dataset; see `kernelmatch list`")
    if left_out := [n for n in selection.operations or catalog.user_operations if n in unserved]:
        notes.append(f"left out {', '.join(left_out)}: no implementation or dataset was selected")
    if selection.inputs and len(operations) > 1 and not selection.operations:
        raise KernelmatchError(
            "name the operation for these inputs: kernelmatch run OP --input FILE"
        )
    if selection.nodata is not None and not selection.inputs:
        raise KernelmatchError("--nodata marks the holes in your own data; give it with --input")
    has_files = all(map(selection.job_files, served))
    if JOB in selection.scopes and (selection.is_resized or not has_files):
        raise KernelmatchError(
            "the job scope times your files as they are; give --input, and no size"
        )
    defaults = {each.name: _defaults(catalog, each, selection) for each in operations}
    owner = operations[0].name if len(operations) == 1 else "the selection"
    known = [name for each in defaults.values() for name in each]
    by_name = [
        name for each in operations for name in each.input_names if len(each.input_names) > 1
    ]
    if not selection.inputs and (named := [name for name in by_name if name in selection.settings]):
        raise KernelmatchError(f"{named[0]} is an input, so give the first one too, with --input")
    require_known_parameters(selection.settings, [*known, *by_name], owner)
    require_known_parameters(selection.varied, known, owner)
    plans = []
    for operation in operations:
        own = [each for each in implementations if each.operation == operation.name]
        settings = coerce_settings(selection.settings, defaults[operation.name])
        for variant, varied in _variants(selection.varied, defaults[operation.name]).items():
            if selection.share not in (None, (operation.name, variant)):
                continue
            chosen_values = settings | varied
            record = _examine(with_dtype_options(operation, chosen_values), chosen_values, notes)
            workloads = _plan_workloads(catalog, operation, selection, chosen_values, variant)
            records = tuple(map(record_implementation, own))
            plans.append(OperationPlan(record, chosen_values, records, tuple(workloads)))
    return Plan(tuple(plans), is_whole_suite, tuple(dict.fromkeys(notes)))


def _fitting(operations: list[Operation], selection: Selection, notes: list[str]) -> set[str]:
    """Those for which one of the sizes has the right number of lengths."""
    ranks = {len(each.reference_size) for each in operations}
    unfit = [
        each
        for each in operations
        if selection.sizes and len(each.reference_size) not in map(len, selection.sizes)
    ]
    stray = [size for size in selection.sizes if len(size) not in ranks]
    if operations and (stray or (unfit and selection.operations)):
        operation, size = (unfit or operations)[0], (stray or selection.sizes)[0]
        raise KernelmatchError(
            f"{format_size(size)} is no size for {operation.name}; write "
            f"{describe_axes(operation.axes)}, as in {format_size(operation.reference_size)}"
        )
    notes += [f"left out {each.name}, whose size is {describe_axes(each.axes)}" for each in unfit]
    return {each.name for each in operations if each not in unfit}


def _variants(
    varied: Mapping[str, Sequence[Any]], defaults: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """By their descriptions. An operation that lacks a name is not varied over it."""
    names = [name for name in varied if name in defaults]
    combinations = itertools.product(*(varied[name] for name in names))
    typed = (coerce_settings(dict(zip(names, c, strict=True)), defaults) for c in combinations)
    return {describe_settings(each): each for each in typed}


def _datasets(catalog: Catalog, operation: Operation, selection: Selection) -> list[str]:
    generators = catalog.generators_of(operation.name)
    if selection.datasets:
        return [name for name in dict.fromkeys(selection.datasets) if name in generators]
    natural = list(operation.datasets or [GENERATED_DATASET])
    require_among(f"{operation.name} dataset", natural, generators)
    return natural if selection.preset == "reference" else natural[:1]


def _defaults(catalog: Catalog, operation: Operation, selection: Selection) -> dict[str, Any]:
    """Everything that `--param` can set for this operation."""
    defaults: dict[str, Any] = {}
    if not selection.inputs:
        for name in _datasets(catalog, operation, selection):
            defaults |= generator_options(catalog.generators_of(operation.name)[name])
    else:
        defaults |= catalog.operation(operation.via).defaults if operation.via else {}
        defaults |= dtype_options(operation)
    return defaults | dict(operation.defaults)


def _examine(operation: Operation, settings: dict[str, Any], notes: list[str]) -> OperationRecord:
    """Refuse an operation whose checks would be false or empty, and note where they are weak."""
    if operation.known_shape_rule:
        return OperationRecord(
            operation.name, docstring_summary(operation.reference), MEASURED_DESCRIPTION
        )
    probes, name = probes_for(operation, settings), operation.name
    probes.require_valid_edge_cases()
    refuse_loose_tolerance(operation, probes.ordinary)
    require_true_halo(operation, infer_shape_rule(operation, settings=settings), settings)
    if probes.skipped:
        notes.append(
            f"{name} was not probed at {', '.join(probes.skipped)}, "
            "which its generator or reference does not accept, or where it reads unset memory"
        )
    if probes.refill is None and not probes.variations:
        advice = "make its generator vary more" if operation.input_names else "it takes no array"
        notes.append(
            f"no other inputs of {name} were found that change its answer, so a cached "
            f"result would pass; {advice}"
        )
    others = {} if operation.stages else probes.changed_parameters  # Its stages are tried alone.
    untried = [key for key, other in others.items() if other is None]
    if untried := [key for key in untried if operation.defaults[key] is not None]:
        notes.append(
            f"no other value of {join_names(untried)} was found that changes the answer "
            f"of {name}, so "
            "a kernel that ignores it would pass; try some with --vary"
        )
    tolerance = describe_tolerance(operation, probes.ordinary)
    return OperationRecord(name, docstring_summary(operation.reference), tolerance)


def _plan_workloads(
    catalog: Catalog,
    operation: Operation,
    selection: Selection,
    settings: dict[str, Any],
    variant: str,
) -> list[WorkloadPlan]:
    operation = with_dtype_options(operation, settings)
    if selection.inputs:
        layouts = {_label_of(selection.inputs): infer_shape_rule(operation, settings=settings)}
    else:
        generators = catalog.generators_of(operation.name)
        names = _datasets(catalog, operation, selection)
        layouts = {name: infer_shape_rule(operation, generators[name], settings) for name in names}
    sizes = [s for s in dict.fromkeys(selection.sizes) if len(s) == len(operation.reference_size)]
    if (adopted := selection.wrapped_functions.get(operation.name)) and adopted.example_size:
        is_resized = adopted.is_resizable and (sizes or selection.preset == "sweep")
        sizes = sizes if is_resized else [adopted.example_size]
    if not sizes and (not selection.inputs or selection.preset == "sweep"):
        parts = next(iter(layouts.values())).inputs or next(iter(layouts.values())).results
        sizes = preset_sizes(
            selection.preset,
            operation.reference_size,
            not operation.axes,
            lambda size: sum(part.bytes_at(size) for part in parts),
        )
    needs = {
        format_size(size): sum(each.bytes_at(size) for each in layout.arrays)
        for layout in layouts.values()
        for size in sizes
    }
    if selection.has_files:
        given = {**selection.settings, **settings}
        read = input_bytes(catalog, operation, selection.inputs, sizes, given)
        needs["that size of these files" if sizes else "the size of these files"] = 2 * read
    _refuse_what_cannot_fit(operation, needs, len(layouts))
    largest = max(sizes, key=math.prod, default=None)
    chosen: list[Size | None] = [*sizes] or [None]
    return [
        WorkloadPlan(operation.name, name, size, size == largest, settings, variant)
        for name in layouts
        for size in chosen
    ]


def _label_of(inputs: tuple[Any, ...]) -> str:
    if not isinstance(inputs[0], str):
        return "arrays"
    first = Path(inputs[0]).name or Path(inputs[0]).resolve().name
    return first if len(inputs) == 1 else f"{first} and {len(inputs) - 1} more"


def _refuse_what_cannot_fit(operation: Operation, needs: dict[str, int], datasets: int) -> None:
    if not needs:
        return
    size = max(needs, key=lambda each: needs[each])
    limits = [
        (
            "memory",
            (_MEASURED_COPIES if operation.has_measured_tolerance else _HOST_COPIES) * needs[size],
            available_memory(),
            "choose a smaller size with --size",
        ),
        (
            "space for temporary files",
            datasets * sum(needs.values()),
            shutil.disk_usage(tempfile.gettempdir()).free,
            "choose a smaller size, or point TMPDIR at a larger disk",
        ),
    ]
    for resource, need, limit, fix in limits:
        if need > limit:
            raise KernelmatchError(
                f"{operation.name} at {size} needs about {format_bytes(need)} of {resource}, "
                f"and the limit here is {format_bytes(limit)}; {fix}"
            )
