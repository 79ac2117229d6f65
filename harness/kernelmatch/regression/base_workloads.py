"""Today's workloads for the old version of a plain function, with that version's own defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelmatch.core.call_signature import CallSignature
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.parameter_values import coerce_settings, describe_settings
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.selection import Selection
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import ReportStep, Worker
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.regression.inventory import Inventory, StageParameters, stages_of
from kernelmatch.regression.versions import CodeVersion
from kernelmatch.verification.evaluate import evaluate, kernel_parameters
from kernelmatch.verification.problem import Problem, solve
from kernelmatch.workloads.planner import PreparedWorkload
from kernelmatch.workloads.problem_store import load_problem, save_mapped

_LEAST_TIMEOUT = 600.0
"""A measured tolerance calls the function many times, as it does in the planner."""


@dataclass(frozen=True)
class BaseWorkload:
    prepared: PreparedWorkload
    mismatch: str = ""
    """How the old function's results differ from today's, unless its defaults explain that."""
    note: str = ""


def base_workloads(
    crew: WorkerGroup, old: CodeVersion, now: Inventory, workloads: Sequence[PreparedWorkload]
) -> list[BaseWorkload]:
    """The workloads are of one operation. A plug-in's go to both sides as they are."""
    name = workloads[0].record.operation
    if name not in old.selection.wrapped_functions:
        return [BaseWorkload(workload) for workload in workloads]
    worker: Worker[_OldFunctions] = crew.spawn(old.environment)
    worker.timeout = max(old.selection.timeout, _LEAST_TIMEOUT)
    try:
        worker.build(_OldFunctions, old.selection)
        adapted = [
            worker.call(_OldFunctions.adapt, workload, now.stages[name], crew.new_folder())
            for workload in workloads
        ]
    except WorkerError as error:
        raise KernelmatchError(f"{name} cannot be compared with {old.label}: {error}") from None
    worker.stop()
    return adapted


class _OldFunctions:
    """The worker that calls the old version of a function, or of a chain that holds one."""

    def __init__(self, step: ReportStep, selection: Selection) -> None:
        step("loading plug-ins")
        self._step, self._selection = step, selection
        with in_plugin_cwd():
            self._catalog = load_catalog(selection.sources)

    def adapt(
        self, today: PreparedWorkload, stages: Sequence[StageParameters], folder: Path
    ) -> BaseWorkload:
        name = today.record.operation
        self._step(f"calling the old {name}")
        operation, stored = self._catalog.operation(name), load_problem(today.folder)
        problem = stored.problem
        shared, defaults = _todays_values(
            stages, stages_of(operation), problem.parameters, today.settings
        )
        inputs = Inputs(problem.arrays, shared | coerce_settings(shared, operation.defaults))
        own = kernel_parameters(operation, inputs)
        changed = {key: value for key, value in defaults.items() if repr(value) != repr(own[key])}
        mismatch = _mismatch(operation, problem, own)
        problem = replace(problem, parameters=own)
        if mismatch and changed and not _mismatch(operation, problem, own | changed):
            # Only the defaults make the results differ, so the old side gets its own reference.
            solved = solve(operation, problem.label, inputs)
            if not (mismatch := _other_results(solved.signature, problem.signature)):
                problem = replace(problem, expectations=solved.expectations)
        # The second set of inputs was solved with today's parameters.
        save_mapped(replace(stored, problem=problem, refill=None), folder)
        prepared = replace(
            today,
            folder=folder,
            settings={**today.settings, **coerce_settings(today.settings, operation.defaults)},
            is_users_files=today.is_users_files and self._selection.job_files(name) is not None,
        )
        before, after = describe_settings({k: own[k] for k in changed}), describe_settings(changed)
        note = f"{name}: each side ran with its own defaults ({before}, then {after})"
        return BaseWorkload(prepared, mismatch, note if changed else "")


def _todays_values(
    new_stages: Sequence[StageParameters],
    old_stages: Sequence[StageParameters],
    parameters: Mapping[str, Any],
    settings: Mapping[str, Any],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that both sides get, and the functions' defaults, by the old side's names for them.

    A chain's name for a parameter depends on its stages' defaults, so the stages are matched.
    """
    shared, defaults = {}, {}
    for new, old in zip(new_stages, old_stages, strict=True):
        for name in new.names.keys() & old.names.keys():
            if (key := new.names[name]) in parameters:
                if name not in new.own_defaults or key in settings:
                    shared[old.names[name]] = parameters[key]
                elif name in old.own_defaults:
                    defaults[old.names[name]] = parameters[key]
    return shared, dict(sorted(defaults.items()))


def _mismatch(operation: Operation, problem: Problem, parameters: Mapping[str, Any]) -> str:
    """Empty if the operation solves the problem when it is called with these parameters."""
    try:
        form, results = evaluate(operation, problem.arrays, parameters)
    except Exception as error:
        return f"it raises {describe_error(error)[0]}"
    if other := _other_results(form, problem.signature):
        return other
    return "" if problem.accepts(results) else "it gives other values"


def _other_results(old: CallSignature, new: CallSignature) -> str:
    before, after = (
        ", ".join(f"{result.dtype} {result.shape}" for result in form.results)
        for form in (old, new)
    )
    if before != after:
        return f"it gives {before}, and the new code gives {after}"
    is_alike = (old.updated_indices, old.returns_tuple) == (new.updated_indices, new.returns_tuple)
    return "" if is_alike else "it returns its results, or updates its inputs, in another way"
