"""The configurations that a run chose, for another run or for `apply` to use."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.identity import ImplementationId
from kernelmatch.core.plugin_sources import Tuned
from kernelmatch.core.sizes import Size, elements_in
from kernelmatch.core.text import listed
from kernelmatch.results.records import BackendRecord, ImplementationRecord, RunRecord
from kernelmatch.results.runfile import load

INTERRUPTED = (
    "was interrupted before it chose a configuration; tune again, with --budget SECONDS if time "
    "is short"
)


def earlier_run(given: RunRecord | str | os.PathLike[str]) -> RunRecord:
    """What `--from` names. A cluster gives several runs, each with only its worker's shares."""
    if isinstance(given, RunRecord):
        return given
    if isinstance(given, Mapping):
        choices = listed([f"runs[{name!r}]" for name in given])
        raise KernelmatchError(f"from_run takes one worker's run; choose from {choices}")
    if files := sorted(map(str, Path(given).glob("*.json"))):
        raise KernelmatchError(f"--from takes one file, not a folder; choose from {listed(files)}")
    return load(given)


def tuned_in(run: RunRecord, sizes: Sequence[Size] = ()) -> tuple[Tuned, ...]:
    """One for each implementation: from the size nearest the largest of these, or its largest."""
    devices = {each.name: each.label for each in run.backends}
    wrong = {(case.id, case.configuration) for case in run.cases if case.status == "wrong"}
    parts = {each.id: each.parts for each in run.implementations}
    hashes = {each.id: each.hash for each in run.implementations if each.sources}
    found: dict[ImplementationId, list[Tuned]] = {}
    for case in (each for each in run.chosen_cases if each.timings):
        for name in parts.get(case.id) or [case.id._replace(configuration=case.configuration)]:
            if name.configuration and (name.bare, name.configuration) not in wrong:
                found.setdefault(name.bare, []).append(
                    Tuned(name, devices[case.backend], case.size, hashes.get(name.bare, ""))
                )

    def distance(tuned: Tuned) -> float:
        own = math.log(elements_in(tuned.size))
        return abs(own - math.log(max(map(math.prod, sizes)))) if sizes else -own

    return tuple(min(each, key=distance) for each in found.values())


def required_tuned(
    given: RunRecord | str | os.PathLike[str], sizes: Sequence[Size]
) -> tuple[Tuned, ...]:
    run = earlier_run(given)
    if tuned := tuned_in(run, sizes):
        return tuned
    untuned = "holds no tuned configuration; make one with `kernelmatch tune OP --out RUN.json`"
    why = untuned if run.complete else INTERRUPTED
    raise KernelmatchError(f"{'that run' if run is given else given} {why}")


def tuned_notes(tuned: Iterable[Tuned], backends: Iterable[BackendRecord]) -> list[str]:
    here = {each.name: each.label for each in backends if each.device}
    pairs = ((each.device, here.get(each.name.backend, each.device)) for each in tuned)
    return [on_another_device(there, now) for there, now in dict.fromkeys(pairs) if there != now]


def misfit_notes(
    tuned: Sequence[Tuned], implementations: Sequence[ImplementationRecord], sizes: Sequence[str]
) -> Iterator[str]:
    """Where one operation's rivals are not all as tuned, which would look like a fair contest."""
    known = {each.name.bare: each for each in tuned}
    built = (e.parts or [e.id._replace(configuration=e.configuration)] for e in implementations)
    tunable = dict.fromkeys(name.bare for names in built for name in names if name.configuration)
    if known and (untuned := [str(name) for name in tunable if name not in known]):
        yield (
            f"the run given with --from has no configuration for {listed(untuned)}, so the "
            "default is used; tune them together for a fair comparison"
        )
    used = [(each, known[each.id]) for each in implementations if each.id in known]
    if changed := [str(now.id) for now, then in used if then.hash not in ("", now.hash)]:
        yield f"{listed(changed)} changed after the run given with --from; tune again"
    for operation, size in dict.fromkeys((now.operation, then.size) for now, then in used):
        if others := [each for each in dict.fromkeys(sizes) if each != size]:
            yield (
                f"{operation} is built as --from chose at {size}, which may not suit "
                f"{listed(others)}; give a run that was tuned at that size alone"
            )


def on_another_device(there: str, here: str) -> str:
    return (
        f"the run given with --from was made on another device, {there}, and its choice may not "
        f"suit {here}; make one here"
    )
