"""Finding the records that may hold the user's data, which a run file then leaves out."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.base.fingerprint import Fingerprint, OpaqueError
from kernelmatch.model.definitions import Definition, function_of
from kernelmatch.model.selection import Selection
from kernelmatch.model.settings import MOST_NUMBERS_SHOWN, is_shown_in_full
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.plugins.loader import bundled_root
from kernelmatch.runs.records import ImplementationRecord
from kernelmatch.workloads.plan import Plan, WorkloadPlan


def is_private(catalog: Catalog, selection: Selection, plan: WorkloadPlan) -> bool:
    """True unless all of it is built in, since the user's code may read data from anywhere."""
    if selection.inputs or not all(map(is_shown_in_full, plan.settings.values())):
        return True
    links = catalog.operation(plan.operation).links
    stages = [link.operation.name for link in links] or [plan.operation]
    datasets = (catalog.datasets.get((name, plan.dataset)) for name in (plan.operation, *stages))
    definitions: list[Definition] = [*map(catalog.operation, stages), *filter(None, datasets)]
    return not all(map(_is_bundled, definitions))


def with_private_ports(catalog: Catalog, selection: Selection, plan: Plan) -> Plan:
    """A port has as constants the elements that its function reads from a global or a default."""
    files = {
        Path(adopted.plugin).name
        for name, adopted in selection.adopted.items()
        if adopted.plugin and _may_read_an_array(catalog.operation(name).reference)
    }

    def marked(record: ImplementationRecord) -> ImplementationRecord:
        sources = (replace(file, is_private=file.name in files) for file in record.sources)
        return replace(record, sources=tuple(sources))

    operations = (
        replace(operation, implementations=tuple(map(marked, operation.implementations)))
        for operation in plan.operations
    )
    return replace(plan, operations=tuple(operations))


def _is_bundled(definition: Definition) -> bool:
    code = getattr(function_of(definition), "__code__", None)
    folders = bundled_root() / "implementations", bundled_root() / "datasets"
    return code is not None and any(map(Path(code.co_filename).is_relative_to, folders))


class _ArrayFinder(Fingerprint):
    """Follows a function's values, and stops at an array as it does at an unreadable object."""

    def add(self, value: Any) -> None:
        if type(value) is np.ndarray or (type(value) is list and len(value) > MOST_NUMBERS_SHOWN):
            raise OpaqueError("it reads an array")
        super().add(value)


def _may_read_an_array(function: Callable[..., Any]) -> bool:
    try:
        _ArrayFinder().of(function)
    except OpaqueError:
        return True
    return False
