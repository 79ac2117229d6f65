"""The configurations that a run chose, for another run or for `apply` to use."""

import math
import os
from collections.abc import Iterable, Sequence

from kernelmatch.base.errors import KernelmatchError
from kernelmatch.model.identity import ImplementationId
from kernelmatch.model.sizes import Size, elements_in
from kernelmatch.model.sources import Tuned
from kernelmatch.runs.records import BackendRecord, RunRecord
from kernelmatch.runs.runfile import load


def tuned_in(run: RunRecord, sizes: Sequence[Size] = ()) -> tuple[Tuned, ...]:
    """One for each implementation: from the size nearest the largest of these, or its largest."""
    devices = {each.name: each.label for each in run.backends}
    wrong = {(case.id, case.configuration) for case in run.cases if case.status == "wrong"}
    parts = {each.id: each.parts for each in run.implementations}
    found: dict[ImplementationId, list[Tuned]] = {}
    for case in (each for each in run.chosen_cases if each.timings):
        for name in parts.get(case.id) or [case.id._replace(configuration=case.configuration)]:
            if name.configuration and (name.bare, name.configuration) not in wrong:
                found.setdefault(name.bare, []).append(
                    Tuned(name, devices[case.backend], case.size)
                )

    def distance(tuned: Tuned) -> float:
        own = math.log(elements_in(tuned.size))
        return abs(own - math.log(max(map(math.prod, sizes)))) if sizes else -own

    return tuple(min(each, key=distance) for each in found.values())


def required_tuned(
    given: RunRecord | str | os.PathLike[str], sizes: Sequence[Size]
) -> tuple[Tuned, ...]:
    run = given if isinstance(given, RunRecord) else load(given)
    if tuned := tuned_in(run, sizes):
        return tuned
    why = "holds no tuned configuration" if run.complete else "was interrupted before it chose one"
    raise KernelmatchError(
        f"{'that run' if run is given else given} {why}; make one with `kernelmatch tune OP "
        "--out RUN.json`"
    )


def tuned_notes(tuned: Iterable[Tuned], backends: Iterable[BackendRecord]) -> list[str]:
    here = {each.name: each.label for each in backends if each.device}
    pairs = ((each.device, here.get(each.name.backend, each.device)) for each in tuned)
    return [on_another_device(there, now) for there, now in dict.fromkeys(pairs) if there != now]


def on_another_device(there: str, here: str) -> str:
    return (
        f"the run given with --from was made on another device, {there}, and its choice may not "
        f"suit {here}; make one here"
    )
