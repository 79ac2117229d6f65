"""Merges one machine's runs of different parts of a selection into a single run."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernelmatch.results.records import RunRecord

# A run has one record for each key, so the earlier part's record wins. In a list that is not named
# here, the whole record is the key.
_KEYS_BY_FIELD: dict[str, Callable[[Any], object]] = {
    "backends": lambda backend: backend.name,
    "operations": lambda operation: operation.name,
    "implementations": lambda implementation: implementation.id,
    "workloads": lambda workload: workload.id,
    "cases": lambda case: (case.id, case.configuration, case.workload_id),
    "ceilings": lambda ceiling: (ceiling.device, ceiling.nbytes),
    "buses": lambda bus: (bus.device, bus.operation),
}


def merge_runs(earlier: RunRecord, later: RunRecord) -> RunRecord:
    lists: dict[str, Any] = {
        field: _merge_lists(field, records, getattr(later, field))
        for field, records in vars(earlier).items()
        if isinstance(records, list)
    }
    # A library that failed to start for one part may have times in another.
    started_later = {backend.name: backend for backend in later.backends if backend.device}
    lists["backends"] = [
        backend if backend.device else started_later.get(backend.name, backend)
        for backend in lists["backends"]
    ]
    return replace(
        earlier,
        complete=earlier.complete and later.complete,
        elapsed_s=round(earlier.elapsed_s + later.elapsed_s, 1),
        pictures=earlier.pictures | later.pictures,
        **lists,
    )


def _merge_lists(field: str, earlier: list[Any], later: list[Any]) -> list[Any]:
    key: Callable[[Any], object] = _KEYS_BY_FIELD.get(field, lambda record: record)
    known_keys = [key(record) for record in earlier]
    return earlier + [record for record in later if key(record) not in known_keys]
