"""One machine's runs of different parts of a selection, as the one run that it could have made."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernelmatch.results.records import RunRecord

# A run has one record for each of these, whichever part needed it first.
_KEYS: dict[str, Callable[[Any], object]] = {
    "backends": lambda each: each.name,
    "operations": lambda each: each.name,
    "implementations": lambda each: each.id,
    "workloads": lambda each: each.id,
    "cases": lambda each: (each.id, each.configuration, each.workload_id),
    "ceilings": lambda each: (each.device, each.nbytes),
    "buses": lambda each: (each.device, each.operation),
}


def merge_runs(earlier: RunRecord, later: RunRecord) -> RunRecord:
    lists: dict[str, Any] = {}
    for name, first in vars(earlier).items():
        if isinstance(first, list):
            key: Callable[[Any], object] = _KEYS.get(name, lambda each: each)
            known = list(map(key, first))
            lists[name] = first + [each for each in vars(later)[name] if key(each) not in known]
    # A library that failed to start for one part may have times in another.
    working = {each.name: each for each in later.backends if each.device}
    lists["backends"] = [b if b.device else working.get(b.name, b) for b in lists["backends"]]
    return replace(
        earlier,
        complete=earlier.complete and later.complete,
        elapsed_s=round(earlier.elapsed_s + later.elapsed_s, 1),
        pictures=earlier.pictures | later.pictures,
        **lists,
    )
