"""Plans a selection and prepares its workloads, in a worker process because it runs user code."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parameter_values import describe_value
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.selection import Selection
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.sizes import Size
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.core.units import format_size
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.results.records import JITTED_BASELINE, Workload
from kernelmatch.verification.cheap_calls import Resizer
from kernelmatch.verification.compare import identical
from kernelmatch.verification.evaluate import generate, require_same_dtypes
from kernelmatch.verification.loose_tolerance import refuse_loose_tolerance
from kernelmatch.verification.probes import is_refill
from kernelmatch.verification.problem import Problem, solve, solve_probe
from kernelmatch.verification.related_problems import related_problems
from kernelmatch.verification.shape_inference import infer_shape_rule, with_dtype_options
from kernelmatch.verification.step_counts import most_steps
from kernelmatch.workloads.plan import Plan, WorkloadPlan, make_plan
from kernelmatch.workloads.privacy import is_private, with_private_ports
from kernelmatch.workloads.problem_store import StoredProblem, save_mapped
from kernelmatch.workloads.user_inputs import UserInputs, read_inputs
from kernelmatch.workloads.value_warnings import result_warnings
from kernelmatch.workloads.workload_record import record_workload

_MAX_REFILL_BYTES = 32 << 20
"""Above this, a second reference costs more than it can find, as the probes have had a refill."""


@dataclass(frozen=True)
class PreparedWorkload:
    """A workload whose inputs and reference results are saved in a folder, for workers to map."""

    record: Workload
    """Its pictures are still base64, and not yet keys into the run file's pictures."""
    folder: Path
    settings: Mapping[str, Any]
    needs_host_staging: bool = False
    """Whether `apply` would do more on a CPU than call the kernel: widen inputs, or use bands."""
    is_users_files: bool = False
    """Whether it is the user's files at their own size, so that the `job` scope can be timed."""
    is_slow: bool = False
    """Whether the reference is so slow that a run calls it as few times as it can."""
    reference_seconds: float = 0.0

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class Planner:
    """Makes the plan, and then makes each workload's inputs and reference once for all backends."""

    def __init__(self, step: ReportStep, selection: Selection) -> None:
        step("loading plug-ins")
        self._step = step
        self._selection = selection
        with in_plugin_cwd():
            self._catalog = load_catalog(selection.sources)

    def plan(self, folder: Path | None = None) -> Plan:
        """Return the plan. Given a folder, save the probes there for the backends' workers."""
        self._step("trying the generators and references on small inputs")
        plan = make_plan(self._catalog, self._selection, folder)
        return with_private_ports(self._catalog, self._selection, plan)

    def prepare(self, plan: WorkloadPlan, folder: Path) -> PreparedWorkload:
        """Make the workload's inputs, run the reference, and save both in the folder."""
        self._step(f"making the inputs and the reference for {plan.operation}")
        settings = plan.settings
        operation = with_dtype_options(self._catalog.operation(plan.operation), settings)
        rule = infer_shape_rule(operation, settings=settings)
        inputs = self._inputs(operation, plan, rule)
        size = rule.size_of(inputs.arrays) if plan.size is None else plan.size
        resizer = Resizer(
            size, partial(self._smaller_inputs, operation, plan, inputs, rule), settings
        )
        problem = _solve(operation, f"{plan.dataset} at {format_size(size)}", inputs, rule, resizer)
        if self._selection.maker and self._selection.tolerance:
            refuse_loose_tolerance(operation, problem)  # So far it was tried only at a small size.
        self._step(f"making shorter and smaller problems for {plan.operation}")
        related = related_problems(operation, problem, resizer)
        refill = _refill(operation, problem, size, settings, rule)
        stored = StoredProblem(problem, refill, plan.has_pictures, plan.operation, related.problems)
        save_mapped(stored, folder)
        record = self._record(operation, plan, size, inputs, problem)
        return PreparedWorkload(
            replace(record, notes=record.notes + related.notes, unchecked=related.unchecked),
            folder,
            settings,
            needs_host_staging=bool(problem.narrow_dtypes or operation.stages),
            is_users_files=self._is_users_files(plan),
            is_slow=problem.is_slow,
            reference_seconds=problem.reference_seconds,
        )

    def _inputs(self, operation: Operation, plan: WorkloadPlan, rule: ShapeRule) -> Inputs:
        selection = self._selection
        if not selection.inputs:
            assert plan.size is not None
            generator = self._catalog.generators_of(operation.name)[plan.dataset]
            return generate(operation, generator, plan.size, settings=plan.settings)
        settings = {**selection.settings, **plan.settings}
        inputs = read_inputs(
            self._catalog, operation, selection.inputs, settings, selection.nodata, plan.size
        )
        return inputs if plan.size is None else _resized(operation, inputs, rule, plan.size)

    def _smaller_inputs(
        self, operation: Operation, plan: WorkloadPlan, inputs: Inputs, rule: ShapeRule, size: Size
    ) -> Inputs:
        if self._selection.inputs:
            return _resized(operation, inputs, rule, size)
        return self._inputs(operation, replace(plan, size=size), rule)

    def _record(
        self, operation: Operation, plan: WorkloadPlan, size: Size, inputs: Inputs, problem: Problem
    ) -> Workload:
        selection, notes = self._selection, inputs.notes
        notes += (JITTED_BASELINE,) if operation.is_jitted else ()
        if selection.inputs:
            notes += tuple(result_warnings(operation, plan.dataset, problem.expectation.wanted))
        stated = {**operation.defaults, **inputs.parameters, **plan.settings}
        derived = tuple(
            name
            for name, value in problem.parameters.items()
            if name not in stated or describe_value(value) != describe_value(stated[name])
        )
        repeats = most_steps(operation, problem.parameters) > 1 or any(
            part.may_repeat_passes for part in (operation, *(s.operation for s in operation.stages))
        )
        return replace(
            record_workload(operation, plan, size, problem, notes),
            is_private=is_private(self._catalog, selection, plan),
            is_from_inputs=bool(selection.inputs) or plan.operation in selection.wrapped_functions,
            derived=derived,
            has_uncounted_steps=repeats and operation.bytes_moved is None,
        )

    def _is_users_files(self, plan: WorkloadPlan) -> bool:
        function = self._selection.wrapped_functions.get(plan.operation)
        example_size = function.example_size if function else None
        has_own_size = plan.size in (None, example_size)
        return has_own_size and self._selection.job_files(plan.operation) is not None


def _solve(
    operation: Operation, label: str, inputs: Inputs, rule: ShapeRule, resizer: Resizer
) -> Problem:
    # A function without probes has one guessed rule, but its variants may differ in dtype.
    if not (operation.plain_function and operation.known_shape_rule):
        dtypes = [input_rule.dtype for input_rule in rule.inputs]
        require_same_dtypes(operation, label, inputs.arrays, dtypes)
    try:
        problem = solve(operation, label, inputs, resizer.settings, rule, resizer)
    except (KernelmatchError, MemoryError):
        raise
    except Exception as error:
        if not operation.plain_function:
            raise
        summary, detail = describe_error(error)
        raise KernelmatchError(
            f"{operation.name} fails on {label}: {summary}; fix it, or choose another size or "
            f"other parameters\n{detail}".rstrip()
        ) from None
    if problem.is_empty:
        raise KernelmatchError(
            f"{operation.name} has an empty input or result on {label}; choose a larger size"
        )
    if not isinstance(inputs, UserInputs):
        return problem
    updated = problem.signature.updated_indices
    setup_inputs = tuple(index for index in inputs.setup_inputs if index not in updated)
    return replace(problem, setup_inputs=setup_inputs, narrow_dtypes=inputs.narrow_dtypes)


def _resized(operation: Operation, inputs: Inputs, rule: ShapeRule, size: Size) -> Inputs:
    """Return the user's inputs, cropped or tiled to this size."""
    original_size = rule.size_of(inputs.arrays)
    if original_size == size:
        return inputs
    lengths = dict(zip(rule.output.size_labels, size, strict=True))
    shapes = [array.shape for array in inputs.arrays]
    has_every_axis = rule.lengths_in(shapes).keys() == lengths.keys()
    has_unknown_axis = any("?" in input_rule.axes for input_rule in rule.inputs)
    if has_unknown_axis or (operation.axes and not has_every_axis):
        raise KernelmatchError(
            f"the axes of the inputs of {operation.name} are not the lengths of its size, so they "
            "cannot be tiled to one; leave out --size and the sweep preset"
        )
    arrays = []
    for array, input_rule in zip(inputs.arrays, rule.inputs, strict=True):
        for axis, label in enumerate(input_rule.axes):
            if isinstance(label, str):
                array = np.take(array, np.arange(lengths[label]), axis, mode="wrap")
        arrays.append(array)
    has_grown = any(new > old for new, old in zip(size, original_size, strict=True))
    note = f"{'tiled' if has_grown else 'cropped'} from {format_size(original_size)}"
    return replace(inputs, arrays=tuple(arrays), notes=(*inputs.notes, note))


def _refill(
    operation: Operation, problem: Problem, size: Size, settings: Mapping[str, Any], rule: ShapeRule
) -> Problem | None:
    """Return generated values for the problem's buffers that have another answer, if any."""
    if problem.is_slow or sum(array.nbytes for array in problem.arrays) > _MAX_REFILL_BYTES:
        return None
    try:
        inputs = generate(operation, operation.inputs, size, seed=1, settings=settings)
        if all(map(identical, inputs.arrays, problem.arrays)):
            return None
        label = f"generated values at {format_size(size)}"
        refill = solve_probe(operation, label, inputs, settings, rule)
    except Exception:  # The user's own data may have a size that the generator does not make.
        return None
    return refill if is_refill(problem, refill) else None
