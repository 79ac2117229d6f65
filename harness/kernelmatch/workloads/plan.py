"""Turning a selection into the list of what will run, and refusing what cannot."""

import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.machine import available_memory
from kernelmatch.base.text import require_among
from kernelmatch.base.units import format_bytes, format_size
from kernelmatch.model.definitions import Implementation, Operation
from kernelmatch.model.layout import Layout
from kernelmatch.model.presets import preset_sizes
from kernelmatch.model.selection import Selection, select_among
from kernelmatch.model.settings import require_known, typed_settings
from kernelmatch.model.sizes import Size
from kernelmatch.operations.evaluate import options_of
from kernelmatch.operations.layout import layout_of
from kernelmatch.operations.probes import (
    probes_for,
    refuse_vacuous_tolerance,
)
from kernelmatch.operations.problem import describe_tolerance
from kernelmatch.operations.reach import refuse_false_reach
from kernelmatch.plugins.catalog import GENERATED, Catalog
from kernelmatch.plugins.source_text import record_implementation, summary_of
from kernelmatch.runs.records import ImplementationRecord, OperationRecord
from kernelmatch.workloads.inputs import input_bytes

# The stored copy, the one on a CPU device, the staging and pinned ones, and the reference's own.
_HOST_COPIES = 5


@dataclass(frozen=True)
class WorkloadPlan:
    operation: str
    dataset: str
    size: Size | None
    """None for the user's inputs as they are."""
    pictured: bool
    settings: Mapping[str, Any] = field(compare=False)


@dataclass(frozen=True)
class OperationPlan:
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
    names = list(dict.fromkeys(selection.operations or catalog.touched or catalog.operations))
    operations = [catalog.operation(name) for name in names]
    offered = [each.id for name in names for each in catalog.implementations_of(name)]
    chosen = select_among(offered, ", ".join(names), selection.backends, selection.implementations)
    implementations = [catalog.implementations[each] for each in chosen]
    notes = list(catalog.notes)
    served = {each.operation for each in implementations}
    if selection.datasets:
        known = [dataset for name in names for dataset in catalog.generators_of(name)]
        require_among("dataset", selection.datasets, known)
        served &= {n for n in names if set(selection.datasets) & set(catalog.generators_of(n))}
    operations = [each for each in operations if each.name in served]
    if not operations:
        raise KernelmatchError("no implementation runs on that dataset; see `kernelmatch list`")
    if left_out := [n for n in selection.operations or catalog.touched if n not in served]:
        notes.append(f"left out {', '.join(left_out)}: no implementation or dataset was selected")
    if selection.inputs and len(operations) > 1 and not selection.operations:
        raise KernelmatchError(
            "name the operation for these inputs: kernelmatch run OP --input FILE"
        )
    if selection.nodata is not None and not selection.inputs:
        raise KernelmatchError("--nodata marks the holes in your own data; give it with --input")
    defaults = {each.name: _defaults(catalog, each, selection) for each in operations}
    owner = operations[0].name if len(operations) == 1 else "the selection"
    require_known(selection.settings, (k for each in defaults.values() for k in each), owner)
    plans = []
    for operation in operations:
        settings = typed_settings(selection.settings, defaults[operation.name])
        own = [each for each in implementations if each.operation == operation.name]
        plans.append(_plan_operation(catalog, operation, own, selection, settings, notes))
    return Plan(tuple(plans), served == set(catalog.operations), tuple(notes))


def _datasets(catalog: Catalog, operation: Operation, selection: Selection) -> list[str]:
    generators = catalog.generators_of(operation.name)
    if selection.datasets:
        return [name for name in dict.fromkeys(selection.datasets) if name in generators]
    natural = list(operation.datasets or [GENERATED])
    require_among(f"{operation.name} dataset", natural, generators)
    return natural if selection.preset == "reference" else natural[:1]


def _defaults(catalog: Catalog, operation: Operation, selection: Selection) -> dict[str, Any]:
    """Everything that `--param` can set for this operation."""
    defaults: dict[str, Any] = {}
    if not selection.inputs:
        for name in _datasets(catalog, operation, selection):
            defaults |= options_of(catalog.generators_of(operation.name)[name])
    elif operation.via:
        defaults |= catalog.operation(operation.via).defaults
    return defaults | dict(operation.defaults)


def _plan_operation(
    catalog: Catalog,
    operation: Operation,
    implementations: list[Implementation],
    selection: Selection,
    settings: dict[str, Any],
    notes: list[str],
) -> OperationPlan:
    probes = probes_for(operation, settings)
    refuse_vacuous_tolerance(operation, probes.ordinary)
    refuse_false_reach(operation, layout_of(operation, settings=settings), settings)
    if probes.skipped:
        notes.append(
            f"{operation.name} was not probed at {', '.join(probes.skipped)}, "
            "which its generator or reference does not accept"
        )
    if probes.refilled is None and not probes.variations:
        notes.append(
            f"no other inputs of {operation.name} were found that change its answer, so a cached "
            "result would pass; make its generator vary more"
        )
    tolerance = describe_tolerance(operation, probes.ordinary.expectation.wanted.dtype)
    return OperationPlan(
        OperationRecord(operation.name, summary_of(operation.reference), tolerance),
        settings,
        tuple(record_implementation(each) for each in implementations),
        tuple(_plan_workloads(catalog, operation, selection, settings)),
    )


def _plan_workloads(
    catalog: Catalog, operation: Operation, selection: Selection, settings: dict[str, Any]
) -> list[WorkloadPlan]:
    if selection.inputs:
        layouts = {_label_of(selection.inputs): layout_of(operation, settings=settings)}
    else:
        generators = catalog.generators_of(operation.name)
        names = _datasets(catalog, operation, selection)
        layouts = {name: layout_of(operation, generators[name], settings) for name in names}
    sizes = list(dict.fromkeys(selection.sizes))
    if not sizes and (not selection.inputs or selection.preset == "sweep"):
        parts = next(iter(layouts.values())).inputs
        sizes = preset_sizes(
            selection.preset,
            operation.reference_size,
            lambda size: sum(part.bytes_at(size) for part in parts),
        )
    needs = {format_size(s): _bytes_at(layout, s) for layout in layouts.values() for s in sizes}
    if selection.inputs and isinstance(selection.inputs[0], str):
        read = input_bytes(catalog, operation, selection.inputs, sizes)
        needs["that size of these files" if sizes else "the size of these files"] = 2 * read
    _refuse_what_cannot_fit(operation.name, needs, len(layouts))
    largest = max(sizes, key=lambda size: size[0] * size[1], default=None)
    chosen: list[Size | None] = [*sizes] or [None]
    return [
        WorkloadPlan(operation.name, n, s, s == largest, settings) for n in layouts for s in chosen
    ]


def _label_of(inputs: tuple[Any, ...]) -> str:
    if not isinstance(inputs[0], str):
        return "arrays"
    first = Path(inputs[0]).name or Path(inputs[0]).resolve().name
    return first if len(inputs) == 1 else f"{first} and {len(inputs) - 1} more"


def _bytes_at(layout: Layout, size: Size) -> int:
    return sum(each.bytes_at(size) for each in (*layout.inputs, layout.output))


def _refuse_what_cannot_fit(operation: str, needs: dict[str, int], datasets: int) -> None:
    if not needs:
        return
    size = max(needs, key=lambda each: needs[each])
    limits = [
        (
            "memory",
            _HOST_COPIES * needs[size],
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
                f"{operation} at {size} needs about {format_bytes(need)} of {resource}, "
                f"and the limit here is {format_bytes(limit)}; {fix}"
            )
