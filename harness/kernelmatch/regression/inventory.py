"""Which implementations a version of the code has, found out in a worker."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from kernelmatch.base.errors import KernelmatchError
from kernelmatch.model.definitions import Implementation
from kernelmatch.model.failure import WorkerError
from kernelmatch.model.identity import ImplementationId
from kernelmatch.model.selection import DEFAULT_TIMEOUT
from kernelmatch.model.sources import Sources
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.plugins.loader import load_path
from kernelmatch.regression.versions import Version
from kernelmatch.workers.crew import Crew
from kernelmatch.workers.worker import Step, Worker


@dataclass(frozen=True)
class Inventory:
    operations: frozenset[str]
    names: frozenset[ImplementationId]
    own: frozenset[ImplementationId]
    """Those that belong to this version. The rest are the installed ones."""


def count(_: object, sources: Sources) -> Inventory:
    """It runs plug-ins' code, so it is a request for a worker, whatever that worker holds."""
    catalog = load_catalog(sources)
    names = own = frozenset(catalog.implementations)
    if not sources.builtin:
        found = [each for path in sources.paths for each in load_path(Path(path))]
        own = frozenset(each.id for each in found if isinstance(each, Implementation))
    return Inventory(frozenset(catalog.operations), names, own)


def take_inventory(crew: Crew, version: Version) -> Inventory:
    worker: Worker[object] = crew.spawn(version.environment)
    worker.timeout = max(version.selection.timeout, DEFAULT_TIMEOUT)
    try:
        worker.build(_idle)
        inventory = worker.call(count, version.selection.sources)
    except WorkerError as error:
        raise KernelmatchError(
            f"nothing can be compared until {version.label} loads: {error}"
        ) from None
    worker.stop()
    return inventory


def _idle(step: Step) -> object:
    step("loading plug-ins")
    return object()
