"""Marks the records that may hold the user's data, so that a run file leaves that data out."""

from dataclasses import replace
from pathlib import Path

from kernelmatch.core.definitions import Definition, Operation, decorated_function
from kernelmatch.core.parameter_values import is_shown_in_full
from kernelmatch.core.selection import Selection
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.plugins.loader import bundled_root
from kernelmatch.plugins.source.literals import reads_only_literals
from kernelmatch.results.records import ImplementationRecord
from kernelmatch.workloads.plan import Plan, WorkloadPlan


def is_private(catalog: Catalog, selection: Selection, plan: WorkloadPlan) -> bool:
    """Return True unless the workload is all built in, since user code may read any data."""
    if selection.inputs or not all(map(is_shown_in_full, plan.settings.values())):
        return True
    stages = catalog.operation(plan.operation).stages
    names = [stage.operation.name for stage in stages] or [plan.operation]
    datasets = (catalog.datasets.get((name, plan.dataset)) for name in (plan.operation, *names))
    definitions: list[Definition] = [*map(catalog.operation, names), *filter(None, datasets)]
    return not all(map(_is_bundled, definitions))


def with_private_ports(catalog: Catalog, selection: Selection, plan: Plan) -> Plan:
    """Return the plan with the source of a port marked private if it may hold the user's data.

    A port has as constants whatever its function takes from a global, a default or a file.
    """
    private_files = {
        Path(function.plugin).name
        for name, function in selection.wrapped_functions.items()
        if function.plugin and _may_hold_data(catalog.operation(name))
    }

    def mark(record: ImplementationRecord) -> ImplementationRecord:
        sources = (replace(file, is_private=file.name in private_files) for file in record.sources)
        return replace(record, sources=tuple(sources))

    operations = (
        replace(operation, implementations=tuple(map(mark, operation.implementations)))
        for operation in plan.operations
    )
    return replace(plan, operations=tuple(operations))


def _is_bundled(definition: Definition) -> bool:
    code = getattr(decorated_function(definition), "__code__", None)
    folders = bundled_root() / "implementations", bundled_root() / "datasets"
    return code is not None and any(map(Path(code.co_filename).is_relative_to, folders))


def _may_hold_data(operation: Operation) -> bool:
    are_shown = all(map(is_shown_in_full, operation.defaults.values()))
    return not (are_shown and reads_only_literals(operation.reference))
