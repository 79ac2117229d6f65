"""The configurations that a run chose, for another run or for `apply` to use."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.plugin_sources import TunedConfiguration
from kernelmatch.core.sizes import Size, count_elements
from kernelmatch.core.text import join_names
from kernelmatch.results.records import BackendRecord, ImplementationRecord, RunRecord
from kernelmatch.results.runfile import load

TUNING_INTERRUPTED = (
    "was interrupted before it chose a configuration; tune again, with --budget SECONDS if time "
    "is short"
)


def load_earlier_run(given: RunRecord | str | os.PathLike[str]) -> RunRecord:
    """What `--from` names. A cluster gives several runs, each with only its worker's shares."""
    if isinstance(given, RunRecord):
        return given
    if isinstance(given, Mapping):
        choices = join_names([f"runs[{name!r}]" for name in given])
        raise KernelmatchError(f"from_run takes one worker's run; choose from {choices}")
    if files := sorted(map(str, Path(given).glob("*.json"))):
        raise KernelmatchError(
            f"--from takes one file, not a folder; choose from {join_names(files)}"
        )
    return load(given)


def tuned_configurations_of(
    run: RunRecord, sizes: Sequence[Size] = ()
) -> tuple[TunedConfiguration, ...]:
    """One for each implementation: from the size nearest the largest of these, or its largest."""
    devices = {each.name: each.label for each in run.backends}
    wrong = {(case.id, case.configuration) for case in run.cases if case.status == "wrong"}
    parts = {each.id: each.parts for each in run.implementations}
    hashes = {each.id: each.hash for each in run.implementations if each.sources}
    found: dict[ImplementationId, list[TunedConfiguration]] = {}
    for case in (each for each in run.chosen_cases if each.timings):
        for name in parts.get(case.id) or [case.id._replace(configuration=case.configuration)]:
            if name.configuration and (name.without_configuration, name.configuration) not in wrong:
                found.setdefault(name.without_configuration, []).append(
                    TunedConfiguration(
                        name,
                        devices[case.backend],
                        case.size,
                        hashes.get(name.without_configuration, ""),
                    )
                )

    def distance(tuned: TunedConfiguration) -> float:
        own = math.log(count_elements(tuned.size))
        return abs(own - math.log(max(map(math.prod, sizes)))) if sizes else -own

    return tuple(min(each, key=distance) for each in found.values())


def require_tuned_configurations(
    given: RunRecord | str | os.PathLike[str], sizes: Sequence[Size]
) -> tuple[TunedConfiguration, ...]:
    run = load_earlier_run(given)
    if tuned := tuned_configurations_of(run, sizes):
        return tuned
    untuned = "holds no tuned configuration; make one with `kernelmatch tune OP --out RUN.json`"
    why = untuned if run.complete else TUNING_INTERRUPTED
    raise KernelmatchError(f"{'that run' if run is given else given} {why}")


def device_mismatch_notes(
    tuned: Iterable[TunedConfiguration], backends: Iterable[BackendRecord]
) -> list[str]:
    here = {each.name: each.label for each in backends if each.device}
    pairs = ((each.device, here.get(each.name.backend, each.device)) for each in tuned)
    return [device_mismatch_note(there, now) for there, now in dict.fromkeys(pairs) if there != now]


def configuration_mismatch_notes(
    tuned: Sequence[TunedConfiguration],
    implementations: Sequence[ImplementationRecord],
    sizes: Sequence[str],
) -> Iterator[str]:
    """Where one operation's rivals are not all as tuned, which would look like a fair contest."""
    known = {each.name.without_configuration: each for each in tuned}
    built = (e.parts or [e.id._replace(configuration=e.configuration)] for e in implementations)
    tunable = dict.fromkeys(
        name.without_configuration for names in built for name in names if name.configuration
    )
    if known and (untuned := [str(name) for name in tunable if name not in known]):
        yield (
            f"the run given with --from has no configuration for {join_names(untuned)}, so the "
            "default is used; tune them together for a fair comparison"
        )
    used = [(each, known[each.id]) for each in implementations if each.id in known]
    if changed := [str(now.id) for now, then in used if then.hash not in ("", now.hash)]:
        yield f"{join_names(changed)} changed after the run given with --from; tune again"
    for operation, size in dict.fromkeys((now.operation, then.size) for now, then in used):
        if others := [each for each in dict.fromkeys(sizes) if each != size]:
            yield (
                f"{operation} is built as --from chose at {size}, which may not suit "
                f"{join_names(others)}; give a run that was tuned at that size alone"
            )


def device_mismatch_note(there: str, here: str) -> str:
    return (
        f"the run given with --from was made on another device, {there}, and its choice may not "
        f"suit {here}; make one here"
    )
