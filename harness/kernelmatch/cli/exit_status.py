"""Turns the outcome of a run into the command's exit status."""

import typer

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.selection import Selection
from kernelmatch.results.records import RunRecord


def raise_exit_status(run: RunRecord, selection: Selection) -> None:
    """Return if the run succeeded.

    Exit with status 1 if a case was wrong or failed. Raise KernelmatchError, which gives status 2,
    if nothing could run or a backend that the user named could not.
    """
    any_passed = any(case.status == "ok" for case in run.cases)
    any_wrong = any(case.status == "wrong" for case in run.cases)
    # A plain function's wrong port or route is not a fault, unless nothing else passed.
    if run.has_faults or (any_wrong and not any_passed):
        raise typer.Exit(1)

    working_backends = {backend.name for backend in run.backends if backend.device}
    for name in selection.backends:
        if selection.functions and any_passed and name in working_backends:
            continue  # If a library cannot take a plain function, that is an answer, not an error.
        cases = [case for case in run.cases if case.backend == name]
        if cases and all(case.status == "unavailable" for case in cases):
            raise KernelmatchError(f"--backend {name} could not run: {cases[0].reason}")
    if not any_passed:
        reasons = (
            f"{case.id.short_name}: {case.reason}"
            for case in run.cases
            if case.backend in working_backends
        )
        reason = next(reasons, "`kernelmatch doctor` says what to install")
        raise KernelmatchError(f"nothing could run; {reason}")
