"""Chooses the command that a verdict ends with."""

from __future__ import annotations

import ast
from contextlib import suppress
from dataclasses import replace

from kernelmatch.core.failure import FAULT_STATUSES
from kernelmatch.core.libraries import library_named
from kernelmatch.core.text import join_names
from kernelmatch.reports.machines import OperationSummary
from kernelmatch.reports.summaries import WorkloadSummary
from kernelmatch.reports.verdict.command_text import direct_call, write_command
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.verdict.model import NextStep
from kernelmatch.reports.verdict.through_apply import fastest_in_apply
from kernelmatch.results.invocation import Argument, Invocation
from kernelmatch.results.records import JITTED_BASELINE
from kernelmatch.results.tuned_configurations import tuned_configurations_of

_OPTIONS_THAT_APPLY_LACKS = ("sizes", "datasets")
_PORTED = "ported"
_NUMBA_OPTIONS = {"numba-cpu/as_is": "parallel=True", "numba-cpu/serial": "parallel=False"}
_UNCHANGED_ROUTES = ("numpy/plain", "cupy/as_is", "torch/compiled", "jax/jit", *_NUMBA_OPTIONS)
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


def how_to_call(decision: Decision) -> str:
    """Return a clause on how to call a winner that is the function's own code."""
    step = _call_unchanged(decision, _invocation_of(decision.summary))
    return f"{step.introduction.removeprefix('Next, ')} {step.command}"


def _use_the_winner(operation: OperationSummary, decision: Decision) -> NextStep:
    invocation = _invocation_of(decision.summary)
    if not tuned_configurations_of(decision.summary.run):
        invocation = _without(invocation, "from_run")
    general = _apply_or_sweep(operation, decision, invocation)
    winner = decision.recommended.case
    if decision.recommended.is_rival:
        return _call_the_rival(decision, invocation)
    # Only `apply` respects --nodata.
    if not invocation.is_function or "nodata" in invocation.options:
        return general
    if winner.implementation == _PORTED:
        last = _take_the_port(invocation, winner.backend)
    elif winner.id.short_name in _UNCHANGED_ROUTES:
        last = _call_unchanged(decision, invocation)
    else:
        return general
    is_on_files = bool(invocation.inputs) and not invocation.is_on_arrays
    if _is_cast(decision, invocation):
        return last
    if is_on_files and (decision.recommends_numpy or last.command.startswith("km.")):
        return general
    if not _has_own_data(decision, invocation) and not operation.sweep:
        return replace(last, alternative=general)
    if is_on_files and fastest_in_apply(decision) is not decision.ranking.numpy:
        return replace(last, alternative=general)
    return last


def _is_cast(decision: Decision, invocation: Invocation) -> bool:
    """Return whether the user's own inputs were cast, which `apply` would not do."""
    is_parameter = "dtype" in decision.summary.workload.parameters
    return "dtype" in invocation.settings and not is_parameter and bool(invocation.inputs)


def _has_own_data(decision: Decision, invocation: Invocation) -> bool:
    inputs = decision.summary.workload.inputs
    has_named_input = any(array.name in invocation.settings for array in inputs)
    has_data = bool(invocation.inputs) or has_named_input or not inputs
    return has_data and "examples" not in invocation.options


def _apply_or_sweep(
    operation: OperationSummary, decision: Decision, invocation: Invocation
) -> NextStep:
    workload, for_apply = (
        decision.summary.workload,
        _without(invocation, *_OPTIONS_THAT_APPLY_LACKS),
    )
    if _has_own_data(decision, invocation):
        fastest = fastest_in_apply(decision)
        loses_gain = fastest is decision.ranking.numpy and not decision.recommends_numpy
        if loses_gain and invocation.is_on_arrays:
            purpose = "keep to plain NumPy at this size, or try others"
            return _step("run", _without(for_apply, "from_run"), purpose, preset="sweep")
        return _step("apply", for_apply, implementation=fastest.name)
    if not operation.sweep:
        return _step("run", _without(invocation, "sizes"), "to try other sizes", preset="sweep")

    # A dataset's own settings mean nothing for a file.
    settings = {
        name: value for name, value in invocation.settings.items() if name in workload.parameters
    }
    if "examples" in invocation.options:
        on_arguments = _on_arguments(replace(for_apply, settings=settings))
        return _step("apply", on_arguments, implementation=decision.recommended.name)
    placeholders = [array.name.upper() for array in workload.inputs]
    files = tuple(Argument("text", placeholder) for placeholder in placeholders)
    return _step(
        "apply",
        replace(for_apply, inputs=files, settings=settings),
        f"with your files in place of {join_names(placeholders)}",
        implementation=decision.recommended.name,
    )


def _on_arguments(invocation: Invocation) -> Invocation:
    """Turn it into a call from Python, where a number must not be text."""

    def in_python(argument: Argument) -> Argument:
        with suppress(ValueError, SyntaxError):
            return Argument("literal", repr(ast.literal_eval(argument.value)))
        return argument

    settings = {name: in_python(argument) for name, argument in invocation.settings.items()}
    inputs = (Argument("variable", "*arguments"),)
    return replace(_without(invocation, "examples"), inputs=inputs, settings=settings)


def _take_the_port(invocation: Invocation, backend: str) -> NextStep:
    if "examples" not in invocation.options:
        invocation = _without(invocation, *_OPTIONS_THAT_APPLY_LACKS)
    if invocation.is_python:
        step = _step("port", invocation, "to get the port as a function", backend=backend)
        return replace(step, command=f"fast = {step.command}")
    purpose, out = "to write the port as a module", f"{invocation.kernels}.py"
    return _step("port", invocation, purpose, backend=backend, out=out)


def _call_unchanged(decision: Decision, invocation: Invocation) -> NextStep:
    """Only Numba takes the code as it is. The other libraries need the adapters of `km.apply`."""
    workload, winner = decision.summary.workload, decision.recommended
    call = _as_direct_call(decision, invocation)
    function = invocation.stages[0].value.rpartition(":")[2]
    if decision.recommends_numpy:
        call = replace(call, stages=(Argument("variable", function),))
        return NextStep("Next, go on calling it as it is:", direct_call(call))
    if options := _NUMBA_OPTIONS.get(winner.case.id.short_name):
        function += ".py_func" if JITTED_BASELINE in workload.notes else ""
        introduction = "Next, compile it with Numba, and likewise any helpers:"
        return NextStep(introduction, f"fast = numba.njit({options})({function})")
    return _step("apply", call, "call it through kernelmatch", implementation=winner.name)


def _call_the_rival(decision: Decision, invocation: Invocation) -> NextStep:
    winner, call = decision.recommended, _as_direct_call(decision, invocation)
    call = replace(call, stages=(Argument("variable", winner.case.implementation),))
    arrays = "" if library_named(winner.backend).is_host else f" on the arrays of {winner.backend}"
    return NextStep(f"Next, call your own {winner.name}{arrays}:", direct_call(call))


def _as_direct_call(decision: Decision, invocation: Invocation) -> Invocation:
    workload = decision.summary.workload
    known = {*workload.parameters, *(array.name for array in workload.inputs)}
    settings = {name: value for name, value in invocation.settings.items() if name in known}
    call = replace(_without(invocation, *_OPTIONS_THAT_APPLY_LACKS), settings=settings)
    return call if invocation.is_on_arrays else _on_arguments(call)


def _step(verb: str, invocation: Invocation, purpose: str = "", **new_options: str) -> NextStep:
    if verb not in ("run", "verify"):
        invocation = replace(invocation, rivals=())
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
