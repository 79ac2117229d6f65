"""Chooses the command that a verdict ends with."""

from __future__ import annotations

from dataclasses import replace

from kernelmatch.core.failure import FAULT_STATUSES
from kernelmatch.core.text import join_names
from kernelmatch.reports.machines import OperationSummary
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.verdict.command_text import direct_call, new_command, write_command
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.verdict.model import NextStep
from kernelmatch.reports.verdict.through_apply import fastest_in_apply
from kernelmatch.results.invocation import Argument, Invocation
from kernelmatch.results.records import Workload
from kernelmatch.results.tuned_configurations import tuned_configurations_of

_OPTIONS_THAT_APPLY_LACKS = ("sizes", "datasets")
# This stands for the input of a run whose file did not record its arguments.
_UNKNOWN_FILE = Argument("text", "FILE")


def choose_next_step(operation: OperationSummary, decision: Decision | None) -> NextStep:
    """Return the command that uses the winner or, if there is none yet, one that will find it."""
    if decision and decision.is_conclusive:
        return _use_the_winner(operation, decision)
    for summary in operation.in_primary_run:
        for case in summary.cases:
            if case.status in FAULT_STATUSES and not case.automatic:
                name = case.id.short_name
                invocation = _without(_invocation_of(summary), "from_run")
                return _step("verify", invocation, f"once {name} is fixed", implementations=name)
    if not any(backend.device for backend in operation.primary.run.backends):
        return NextStep("Next:", "kernelmatch doctor")
    invocation = _without(_invocation_of(operation.primary), "from_run")
    return _step("run", invocation, "to time every library")


def _use_the_winner(operation: OperationSummary, decision: Decision) -> NextStep:
    workload = decision.summary.workload
    invocation = _invocation_of(decision.summary)
    if not tuned_configurations_of(decision.summary.run):
        invocation = _without(invocation, "from_run")
    for_apply = _without(invocation, *_OPTIONS_THAT_APPLY_LACKS)
    has_named_input = any(array.name in invocation.settings for array in workload.inputs)
    has_maker = "examples" in invocation.options
    if not has_maker and (invocation.inputs or has_named_input or not workload.inputs):
        return _after_run_on_own_data(decision, for_apply)
    if not operation.sweep:
        return _step("run", _without(invocation, "sizes"), "to try other sizes", preset="sweep")

    # A dataset's own settings mean nothing for a file.
    settings = {
        name: value for name, value in invocation.settings.items() if name in workload.parameters
    }
    if has_maker:
        arguments = (Argument("variable", "*arguments"),)
        on_arguments = replace(_without(for_apply, "examples"), inputs=arguments, settings=settings)
        return _step("apply", on_arguments, implementation=decision.recommended.name)
    placeholders = [array.name.upper() for array in workload.inputs]
    files = tuple(Argument("text", placeholder) for placeholder in placeholders)
    return _step(
        "apply",
        replace(for_apply, inputs=files, settings=settings),
        f"with your files in place of {join_names(placeholders)}",
        implementation=decision.recommended.name,
    )


def _after_run_on_own_data(decision: Decision, invocation: Invocation) -> NextStep:
    """Suggest `apply` with what is fastest there, or a direct call if `apply` loses the gain."""
    fastest = fastest_in_apply(decision)
    if fastest is decision.ranking.numpy and not decision.recommends_numpy:
        is_port = decision.recommended.name.endswith("/ported")
        # A kernel that is called directly would not respect --nodata.
        if is_port and invocation.is_function and "nodata" not in invocation.options:
            return _write_out_kernels(invocation, decision.summary.workload)
        if invocation.is_on_arrays:
            if invocation.is_function and invocation.stages[0].kind == "variable":
                return NextStep("Next, go on calling it as it is:", direct_call(invocation))
            purpose = "keep to plain NumPy at this size, or try others"
            return _step("run", _without(invocation, "from_run"), purpose, preset="sweep")
    return _step("apply", invocation, implementation=fastest.name)


def _write_out_kernels(invocation: Invocation, workload: Workload) -> NextStep:
    """Suggest `kernelmatch new`. It takes only files, so each Python object gets a file name."""
    (function,) = invocation.stages
    inputs, settings = invocation.inputs, dict(invocation.settings)
    array_names = [array.name for array in workload.inputs]
    preparations = []
    if function.kind == "variable":
        function = Argument("text", f"FILE.py:{function.value}")
        preparations.append("the function in FILE.py")
    if any(argument.kind == "literal" for argument in inputs):
        inputs = tuple(argument for argument in inputs if argument.kind != "literal")
        numbers = {name: Argument("text", str(n)) for name, n in workload.parameters.items()}
        settings = numbers | settings
    if any(argument.kind == "variable" for argument in (*inputs, *settings.values())):
        preparations.append("the arrays saved")
    if any(argument.kind == "variable" for argument in inputs):
        positional = [name for name in array_names if name not in settings]
        inputs = tuple(Argument("text", f"{name}.npy") for name in positional)
    for name, argument in settings.items():
        if argument.kind == "variable":
            placeholder = f"{name}.npy" if name in array_names else name.upper()
            settings[name] = Argument("text", placeholder)
    if invocation.lacks_folders:
        preparations.append("the files' folders put back")

    introduction = "Next, to get the kernel and call it directly"
    if preparations:
        introduction += f", with {join_names(preparations)}"
    on_files = replace(invocation, stages=(function,), inputs=inputs, settings=settings)
    return NextStep(f"{introduction}:", new_command(on_files))


def _step(verb: str, invocation: Invocation, purpose: str = "", **new_options: str) -> NextStep:
    clauses = ["Next", purpose] if purpose else ["Next"]
    if any(argument is _UNKNOWN_FILE for argument in invocation.inputs):
        clauses.append("with your FILE and the path of any function or plug-in")
    if invocation.lacks_folders:
        clauses.append("with the files' folders put back")
    variables = [arg.value.lstrip("*") for arg in invocation.arguments if arg.kind == "variable"]
    if variables:
        clauses.append(f"with your {join_names(list(dict.fromkeys(variables)), 9)}")
    added = {name: Argument("text", value) for name, value in new_options.items()}
    command = write_command(verb, replace(invocation, options=invocation.options | added))
    return NextStep(f"{', '.join(clauses)}:", command)


def _invocation_of(summary: WorkloadSummary) -> Invocation:
    operation = Argument("text", summary.workload.operation)
    return summary.workload.invocation or Invocation((operation,), (_UNKNOWN_FILE,))


def _without(invocation: Invocation, *option_names: str) -> Invocation:
    kept = {name: value for name, value in invocation.options.items() if name not in option_names}
    return replace(invocation, options=kept)
