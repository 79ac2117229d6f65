"""Adapts the head's workloads to the base version of a plain function, which keeps its defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelmatch.core.call_signature import CallSignature
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.parameter_values import coerce_settings, comparable_text, describe_settings
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.selection import Selection
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import ReportStep, Worker
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.regression.inventory import Inventory, StageParameters, stage_parameters
from kernelmatch.regression.versions import CodeVersion
from kernelmatch.verification.evaluate import evaluate, kernel_parameters
from kernelmatch.verification.problem import Problem, solve
from kernelmatch.workloads.planner import PreparedWorkload
from kernelmatch.workloads.problem_store import load_problem, save_mapped

_MIN_TIMEOUT_SECONDS = 600.0
"""Measuring a tolerance calls the function many times, as it does in the planner."""


@dataclass(frozen=True)
class BaseWorkload:
    """One of the head's workloads, in the form that the base side runs."""

    prepared: PreparedWorkload
    mismatch: str = ""
    """How the base function's results differ from the head's, unless its defaults explain that."""
    note: str = ""


def base_workloads(
    workers: WorkerGroup,
    base: CodeVersion,
    head_inventory: Inventory,
    workloads: Sequence[PreparedWorkload],
) -> list[BaseWorkload]:
    """Adapt one operation's workloads. Those of a plug-in go to both sides as they are."""
    name = workloads[0].record.operation
    if name not in base.selection.wrapped_functions:
        return [BaseWorkload(workload) for workload in workloads]
    worker: Worker[_BaseFunctionWorker] = workers.spawn(base.environment)
    worker.timeout = max(base.selection.timeout, _MIN_TIMEOUT_SECONDS)
    head_stages = head_inventory.stage_parameters[name]
    try:
        worker.build(_BaseFunctionWorker, base.selection)
        adapted = [
            worker.call(_BaseFunctionWorker.adapt, workload, head_stages, workers.new_folder())
            for workload in workloads
        ]
    except WorkerError as error:
        raise KernelmatchError(f"{name} cannot be compared with {base.label}: {error}") from None
    worker.stop()
    return adapted


class _BaseFunctionWorker:
    """The worker that calls the base version of a function, or of a chain that holds one."""

    def __init__(self, report_step: ReportStep, selection: Selection) -> None:
        report_step("loading plug-ins")
        self._report_step, self._selection = report_step, selection
        with in_plugin_cwd():
            self._catalog = load_catalog(selection.sources)

    def adapt(
        self, head: PreparedWorkload, head_stages: Sequence[StageParameters], folder: Path
    ) -> BaseWorkload:
        """Store the workload in `folder`, with the parameters and results that the base has."""
        name = head.record.operation
        self._report_step(f"calling the old {name}")
        operation, stored = self._catalog.operation(name), load_problem(head.folder)
        problem = stored.problem
        shared, head_defaults = _split_head_parameters(
            head_stages, stage_parameters(operation), problem.parameters, head.settings
        )
        inputs = Inputs(problem.arrays, shared | coerce_settings(shared, operation.defaults))
        parameters = kernel_parameters(operation, inputs)
        changed = {
            key: value
            for key, value in head_defaults.items()
            if comparable_text(value) != comparable_text(parameters[key])
        }
        mismatch = _result_mismatch(operation, problem, parameters)
        problem = replace(problem, parameters=parameters)
        if mismatch and changed and not _result_mismatch(operation, problem, parameters | changed):
            # Only the defaults make the results differ, so the base gets its own reference.
            solved = solve(operation, problem.label, inputs)
            if not (mismatch := _signature_mismatch(solved.signature, problem.signature)):
                problem = replace(problem, expectations=solved.expectations)
        # The other problems are dropped, because they were solved with the head's parameters.
        save_mapped(replace(stored, problem=problem, refill=None, related=()), folder)
        prepared = replace(
            head,
            folder=folder,
            settings={**head.settings, **coerce_settings(head.settings, operation.defaults)},
            is_users_files=head.is_users_files and self._selection.job_files(name) is not None,
        )
        if not changed:
            return BaseWorkload(prepared, mismatch)
        before = describe_settings({key: parameters[key] for key in changed})
        after = describe_settings(changed)
        note = f"{name}: each side ran with its own defaults ({before}, then {after})"
        return BaseWorkload(prepared, mismatch, note)


def _split_head_parameters(
    head_stages: Sequence[StageParameters],
    base_stages: Sequence[StageParameters],
    parameters: Mapping[str, Any],
    user_settings: Mapping[str, Any],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the values that both sides get, and the head's own defaults, by the base's names.

    A chain's name for a parameter depends on its stages' defaults, so they are matched by stage.
    """
    shared, defaults = {}, {}
    for head, base in zip(head_stages, base_stages, strict=True):
        for name in head.chain_names.keys() & base.chain_names.keys():
            head_name, base_name = head.chain_names[name], base.chain_names[name]
            if head_name not in parameters:
                continue
            if name not in head.with_function_default or head_name in user_settings:
                shared[base_name] = parameters[head_name]
            elif name in base.with_function_default:
                defaults[base_name] = parameters[head_name]
    return shared, dict(sorted(defaults.items()))


def _result_mismatch(operation: Operation, problem: Problem, parameters: Mapping[str, Any]) -> str:
    """Return how the operation fails to solve the problem, or "" if it solves it."""
    try:
        signature, results = evaluate(operation, problem.arrays, parameters)
    except Exception as error:
        return f"it raises {describe_error(error)[0]}"
    if mismatch := _signature_mismatch(signature, problem.signature):
        return mismatch
    return "" if problem.accepts(results) else "it gives other values"


def _signature_mismatch(base: CallSignature, head: CallSignature) -> str:
    before, after = (
        ", ".join(f"{result.dtype} {result.shape}" for result in signature.results)
        for signature in (base, head)
    )
    if before != after:
        return f"it gives {before}, and the new code gives {after}"
    if (base.updated_indices, base.returns_tuple) != (head.updated_indices, head.returns_tuple):
        return "it returns its results, or updates its inputs, in another way"
    return ""
