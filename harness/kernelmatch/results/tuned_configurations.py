"""Takes tuned configurations from an earlier run (`--from`), and warns where they may not fit."""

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
    "was interrupted before it chose a configuration; to resume, tune again with --out naming that "
    "file, and with --budget SECONDS if time is short"
)
_NOT_TUNED = "holds no tuned configuration; make one with `kernelmatch tune OP --out RUN.json`"


def load_earlier_run(given: RunRecord | str | os.PathLike[str]) -> RunRecord:
    """Return the run that `--from` names. A cluster's dict or folder of runs is refused."""
    if isinstance(given, RunRecord):
        return given
    if isinstance(given, Mapping):
        choices = join_names([f"runs[{name!r}]" for name in given])
        raise KernelmatchError(f"from_run takes one worker's run; choose from {choices}")
    if files := sorted(map(str, Path(given).glob("*.json"))):
        choices = join_names(files)
        raise KernelmatchError(f"--from takes one file, not a folder; choose from {choices}")
    return load(given)


def tuned_configurations_of(
    run: RunRecord, sizes: Sequence[Size] = ()
) -> tuple[TunedConfiguration, ...]:
    """Return the configuration that the run chose for each implementation.

    It comes from the size nearest to the largest of `sizes`, or else from the run's largest size.
    A configuration that was wrong at any size is never returned.
    """
    devices = {backend.name: backend.label for backend in run.backends}
    wrong = {(case.id, case.configuration) for case in run.cases if case.status == "wrong"}
    stages = {record.id: record.parts for record in run.implementations}
    hashes = {record.id: record.hash for record in run.implementations if record.sources}
    candidates: dict[ImplementationId, list[TunedConfiguration]] = {}
    for case in run.chosen_cases:
        if not case.timings:
            continue
        for name in stages.get(case.id) or [case.id._replace(configuration=case.configuration)]:
            key = name.without_configuration
            if name.configuration and (key, name.configuration) not in wrong:
                device, source_hash = devices[case.backend], hashes.get(key, "")
                tuned = TunedConfiguration(name, device, case.size, source_hash)
                candidates.setdefault(key, []).append(tuned)

    def size_distance(tuned: TunedConfiguration) -> float:
        log_elements = math.log(count_elements(tuned.size))
        if not sizes:
            return -log_elements
        return abs(log_elements - math.log(max(map(math.prod, sizes))))

    return tuple(min(at_each_size, key=size_distance) for at_each_size in candidates.values())


def require_tuned_configurations(
    given: RunRecord | str | os.PathLike[str], sizes: Sequence[Size]
) -> tuple[TunedConfiguration, ...]:
    """Return the configurations of the run that `--from` names, or raise if it has none."""
    run = load_earlier_run(given)
    if tuned := tuned_configurations_of(run, sizes):
        return tuned
    subject = "that run" if run is given else given
    raise KernelmatchError(f"{subject} {_NOT_TUNED if run.complete else TUNING_INTERRUPTED}")


def device_mismatch_notes(
    tuned: Iterable[TunedConfiguration], backends: Iterable[BackendRecord]
) -> list[str]:
    """Return a note for each device that differs from the one on which its backend was tuned."""
    devices = {backend.name: backend.label for backend in backends if backend.device}
    pairs = dict.fromkeys((choice.device, devices.get(choice.name.backend)) for choice in tuned)
    return [
        device_mismatch_note(tuned_on, current)
        for tuned_on, current in pairs
        if current is not None and current != tuned_on
    ]


def device_mismatch_note(tuned_on: str, current: str) -> str:
    return (
        f"the run given with --from was made on another device, {tuned_on}, and its choice may "
        f"not suit {current}; make one here"
    )


def configuration_mismatch_notes(
    tuned: Sequence[TunedConfiguration],
    implementations: Sequence[ImplementationRecord],
    sizes: Sequence[str],
) -> Iterator[str]:
    """Yield notes on implementations that were not tuned, have changed, or run at other sizes.

    Without them, such a comparison would look fair.
    """
    choices = {choice.name.without_configuration: choice for choice in tuned}
    untuned = [str(name) for name in _tunable_ids(implementations) if name not in choices]
    if choices and untuned:
        yield (
            f"the run given with --from has no configuration for {join_names(untuned)}, so the "
            "default is used; tune them together for a fair comparison"
        )
    used = [(record, choices[record.id]) for record in implementations if record.id in choices]
    changed = [str(record.id) for record, choice in used if choice.hash not in ("", record.hash)]
    if changed:
        yield f"{join_names(changed)} changed after the run given with --from; tune again"
    tuned_sizes = dict.fromkeys((record.operation, choice.size) for record, choice in used)
    for operation, tuned_size in tuned_sizes:
        if other_sizes := [size for size in dict.fromkeys(sizes) if size != tuned_size]:
            yield (
                f"{operation} is built as --from chose at {tuned_size}, which may not suit "
                f"{join_names(other_sizes)}; give a run that was tuned at that size alone"
            )


def _tunable_ids(implementations: Iterable[ImplementationRecord]) -> list[ImplementationId]:
    """Return those that have a configuration. A chain is replaced by its stages."""
    names: list[ImplementationId] = []
    for record in implementations:
        names += record.parts or [record.id._replace(configuration=record.configuration)]
    return list(dict.fromkeys(name.without_configuration for name in names if name.configuration))
