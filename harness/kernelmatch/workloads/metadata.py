"""Parameters from files' headers, and notes on what was assumed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.workdir import in_plugins_folder
from kernelmatch.formats.ndarrays import UniformSource
from kernelmatch.model.definitions import FileInfo, Operation
from kernelmatch.workloads.binding import Feed

FACTS = {"exposure": "exposure time", "dx": "cell size", "dy": "cell size"}
EXPOSURE_JITTER = 0.01
"""Some cameras record the time that they measured, which varies a little."""


@in_plugins_folder()
def header_parameters(
    operation: Operation, feeds: Sequence[Feed], settings: Mapping[str, Any], notes: list[str]
) -> dict[str, Any]:
    """What `operation.file_parameters` makes of the sources, with notes on what they lack."""
    for feed in feeds:
        times = {s.info.exposure for s in feed.sources if s.info.exposure is not None}
        if times and max(times) > min(times) * (1 + EXPOSURE_JITTER):
            notes.append(
                f"exposures run from {min(times):g} to {max(times):g} s and are not scaled; "
                f"the result's header is that of {feed.first.name}"
            )
    if operation.file_parameters is None:
        return {}
    found = dict(operation.file_parameters(*(feed.first.info for feed in feeds)))
    values = {**operation.defaults, **found}
    for (index, fact), names in _dependents(operation).items():
        source = feeds[index].first
        unset = [name for name in names if name not in settings]
        stated = source.info.exposure if fact == "exposure" else source.info.dx
        if fact != "exposure" and unset:
            if source.cell_problem:
                raise KernelmatchError(f"{source.name} {source.cell_problem}")
            if source.cell_note:
                notes.append(f"{source.name}: {source.cell_note}")
        # A dark of 0 s states a time, but none that can be used.
        unusable = stated is None or (stated == 0 and not found.keys() >= set(unset))
        if unset and unusable and not isinstance(source, UniformSource):
            assumed = ", ".join(f"{name}={values[name]}" for name in unset if name in values)
            # A source's own notes reach Python callers too, who may have set dx and forgotten dy.
            (notes if unset == names else source.notes).append(
                f"{source.name}: no {FACTS[fact]} is given, so assuming {assumed}"
            )
        for name in sorted(set(names) & set(settings) & set(found)):
            if fact != "exposure" and found[name] < 0 < settings[name]:
                notes.append(
                    f"{source.name}: {name} is negative in the file (it is not north-up), "
                    f"so {name}={settings[name]} mirrors it; use {name}={-settings[name]}"
                )
    return found


@lru_cache(maxsize=64)
def _dependents(operation: Operation) -> dict[tuple[int, str], list[str]]:
    """By (input, fact), the parameters that move when that fact does."""
    assert operation.file_parameters is not None
    full = [FileInfo(exposure=2.0, dx=3.0, dy=5.0)] * len(operation.input_names)
    usual = operation.file_parameters(*full)
    dependents: dict[tuple[int, str], list[str]] = {}
    for index in range(len(full)):
        for fact in FACTS:
            changed: dict[str, Any] = {fact: 7.0}
            infos = [*full[:index], replace(full[index], **changed), *full[index + 1 :]]
            moved = [k for k, v in operation.file_parameters(*infos).items() if usual.get(k) != v]
            names = dependents.setdefault((index, fact.replace("dy", "dx")), [])
            names += [name for name in moved if name not in names]
    return {key: names for key, names in dependents.items() if names}


def condensed(notes: Iterable[str]) -> tuple[str, ...]:
    """One line for a remark that many files share."""
    subjects: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        parts = re.fullmatch(r"(.+?): (.+)", note, re.DOTALL)
        subjects.setdefault(parts[2] if parts else note, []).append(note)
    return tuple(
        same[0].replace(": ", f" and {len(same) - 1} more: ", 1) if len(same) > 1 else same[0]
        for same in subjects.values()
    )
