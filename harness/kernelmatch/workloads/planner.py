"""The worker that runs plug-ins' host code: it plans, and makes each input and reference once."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.base.arrays import Array, bytes_of
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.parallel import map_slices
from kernelmatch.base.tracebacks import without_paths
from kernelmatch.base.units import format_size
from kernelmatch.base.workdir import in_plugins_folder
from kernelmatch.model.definitions import Inputs, Operation
from kernelmatch.model.layout import Layout
from kernelmatch.model.selection import Selection
from kernelmatch.model.sizes import Size
from kernelmatch.operations.evaluate import generate, require_same_kinds
from kernelmatch.operations.layout import layout_of
from kernelmatch.operations.previews import preview_png, preview_text
from kernelmatch.operations.probes import is_refill
from kernelmatch.operations.problem import Problem, solve
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.runs.records import ArrayRecord, Workload
from kernelmatch.workers.worker import Step
from kernelmatch.workloads.inputs import conform_arrays, read_inputs
from kernelmatch.workloads.plan import Plan, WorkloadPlan, make_plan
from kernelmatch.workloads.storage import Stored, store

# Above this, a second reference costs more than it can find: the probes have had new values too.
_REFILL_UP_TO = 32 << 20
_HASH_PIECE = 16 << 20


@dataclass(frozen=True)
class Prepared:
    """A workload that is ready in a folder. The record's pictures are base64, not yet keys."""

    record: Workload
    folder: Path
    settings: Mapping[str, Any]

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class Planner:
    def __init__(self, step: Step, selection: Selection) -> None:
        step("loading plug-ins")
        self._step, self._selection = step, selection
        with in_plugins_folder():
            self._catalog = load_catalog(selection.sources)
        self._given: tuple[str, Inputs] | None = None

    def plan(self) -> Plan:
        self._step("trying the generators and references on small inputs")
        return make_plan(self._catalog, self._selection)

    def prepare(self, plan: WorkloadPlan, folder: Path) -> Prepared:
        self._step(f"making the inputs and the reference for {plan.operation}")
        operation, settings = self._catalog.operation(plan.operation), plan.settings
        layout = layout_of(operation, settings=settings)
        inputs = self._inputs(operation, plan, settings, layout)
        size = layout.size_of(inputs.arrays) if plan.size is None else plan.size
        label = f"{plan.dataset} at {format_size(size)}"
        require_same_kinds(operation, label, inputs.arrays, [each.dtype for each in layout.inputs])
        problem = solve(operation, label, inputs, settings, layout)
        if any(0 in shape for shape, _ in problem.form):
            raise KernelmatchError(
                f"{operation.name} has an empty input or result on {label}; choose a larger size"
            )
        refill = _refill(operation, problem, size, settings, layout)
        store(Stored(problem, refill, plan.pictured), folder)
        return Prepared(_record(operation, plan, size, problem, inputs.notes), folder, settings)

    def _inputs(
        self, operation: Operation, plan: WorkloadPlan, settings: Mapping[str, Any], layout: Layout
    ) -> Inputs:
        given = self._selection.inputs
        if not given:
            assert plan.size is not None
            generator = self._catalog.generators_of(operation.name)[plan.dataset]
            return generate(operation, generator, plan.size, settings=settings)
        if self._given is None or self._given[0] != operation.name:
            read = read_inputs if isinstance(given[0], str) else conform_arrays
            self._given = operation.name, read(self._catalog, operation, given, settings)
        inputs = self._given[1]
        return inputs if plan.size is None else _resized(operation, inputs, layout, plan.size)


def _resized(operation: Operation, inputs: Inputs, layout: Layout, size: Size) -> Inputs:
    original = layout.size_of(inputs.arrays)
    if original == size:
        return inputs
    arrays = []
    for array, part in zip(inputs.arrays, layout.inputs, strict=True):
        if "?" in part.axes:
            raise KernelmatchError(
                f"the inputs of {operation.name} are not images, so they cannot be tiled to a "
                "size; leave out --size and the sweep preset"
            )
        for axis, role in enumerate(part.axes):
            if role in ("H", "W"):
                array = np.take(array, np.arange(size[role == "W"]), axis, mode="wrap")
        arrays.append(array)
    how = "tiled" if size[0] > original[0] or size[1] > original[1] else "cropped"
    note = f"{how} from {format_size(original)}"
    return Inputs(tuple(arrays), inputs.parameters, (*inputs.notes, note))


def _refill(
    operation: Operation, problem: Problem, size: Size, settings: Mapping[str, Any], layout: Layout
) -> Problem | None:
    if sum(array.nbytes for array in problem.arrays) > _REFILL_UP_TO:
        return None
    try:
        inputs = generate(operation, operation.inputs, size, 1, settings)
        label = f"generated values at {format_size(size)}"
        other = solve(operation, label, inputs, settings, layout)
    except Exception:  # The user's own data may have a size that the generator does not make.
        return None
    return other if is_refill(problem, other) else None


def _record(
    operation: Operation, plan: WorkloadPlan, size: Size, problem: Problem, notes: tuple[str, ...]
) -> Workload:
    wanted, arrays = problem.expectation.wanted, problem.arrays
    moved = sum(array.nbytes for array in (wanted, *arrays))
    return Workload(
        operation.name,
        plan.dataset,
        format_size(size),
        tuple(
            ArrayRecord(name, array.shape, array.dtype.name, array.nbytes, _hash(array))
            for name, array in zip(problem.names, arrays, strict=True)
        ),
        ArrayRecord("out", wanted.shape, wanted.dtype.name, wanted.nbytes),
        int(operation.bytes_moved(wanted, *arrays)) if operation.bytes_moved else moved,
        {name: without_paths(str(value))[:200] for name, value in problem.parameters.items()},
        tuple(notes),
        preview_png(arrays[0]) if plan.pictured else "",
        preview_png(wanted) if plan.pictured else "",
        preview_text(wanted),
    )


def _hash(array: Array) -> str:
    """Of the hashes of fixed pieces, which all cores can work on."""
    memory = bytes_of(array)
    pieces = map_slices(
        lambda at: hashlib.sha256(memory[at].data).digest(), memory.size, _HASH_PIECE
    )
    return hashlib.sha256(
        f"{array.dtype.name}{array.shape}".encode() + b"".join(pieces)
    ).hexdigest()[:16]
