"""The exit status that a run earns."""

import typer

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.selection import Selection
from kernelmatch.results.records import RunRecord


def raise_exit_status(result: RunRecord, selection: Selection) -> None:
    statuses = {case.status for case in result.cases}
    # A wrong automatic route fails the command only if nothing else passed.
    if result.has_faults or ("wrong" in statuses and "ok" not in statuses):
        raise typer.Exit(1)
    present = {each.name for each in result.backends if each.device}
    # A library that works but does not take a function has given its answer.
    answered = present if selection.functions and "ok" in statuses else set()
    for name in (each for each in selection.backends if each not in answered):
        own = [case for case in result.cases if case.backend == name]
        if own and all(case.status == "unavailable" for case in own):
            raise KernelmatchError(f"--backend {name} could not run: {own[0].reason}")
    if "ok" not in statuses:
        declined = (f"{c.id.short_name}: {c.reason}" for c in result.cases if c.backend in present)
        why = next(declined, "`kernelmatch doctor` says what to install")
        raise KernelmatchError(f"nothing could run; {why}")
