"""Lists what one side of the gate defines. Loading runs the plug-ins, so a worker does it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path

from kernelmatch.core.definitions import Definition, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import ReportStep, Worker
from kernelmatch.plugins.base_imports import NO_REDIRECTION
from kernelmatch.plugins.catalog import (
    ENTRY_POINT_GROUP,
    entry_point_definitions,
    implementation_ids,
    load_catalog,
)
from kernelmatch.plugins.loader import load_path
from kernelmatch.regression.versions import CodeVersion


@dataclass(frozen=True)
class StageParameters:
    """The parameters of one stage of a chain, or of a function that stands alone."""

    chain_names: Mapping[str, str]
    """The whole operation's name for each parameter."""
    with_function_default: frozenset[str]
    """Those that a plain function has a default for. A plug-in's defaults are always the head's."""


@dataclass(frozen=True)
class Inventory:
    """The operations and implementations that one version of the code has."""

    operations: frozenset[str]
    implementations: frozenset[ImplementationId]
    installed: frozenset[ImplementationId]
    """The implementations that come with kernelmatch or another package, not with this version."""
    load_errors: Mapping[str, str]
    """Why each of the work tree's installed plug-ins that failed to load did so."""
    datasets: Mapping[str, frozenset[str]]
    """The names of each operation's datasets."""
    ranks: Mapping[str, int]
    """The number of lengths in each operation's size."""
    stage_parameters: Mapping[str, tuple[StageParameters, ...]]
    """It has an entry for each plain function, and each chain that holds one."""


def inventory_in_new_worker(workers: WorkerGroup, version: CodeVersion) -> Inventory:
    worker: Worker[object] = workers.spawn(version.environment)
    worker.timeout = max(version.selection.timeout, DEFAULT_TIMEOUT)
    try:
        worker.build(_empty_worker_state)
        inventory = worker.call(build_inventory, version.selection, version.entry_points)
    except WorkerError as error:
        raise KernelmatchError(
            f"nothing can be compared until {version.label} loads: {error}"
        ) from None
    worker.stop()
    return inventory


def build_inventory(
    worker_state: object, selection: Selection, entry_points: Collection[str]
) -> Inventory:
    """Load the selection's plug-ins. Any worker can be asked to, since its state is not used."""
    sources = selection.sources
    catalog = load_catalog(sources)
    is_base = sources.base_tree != NO_REDIRECTION
    definitions, load_errors = _load_entry_points(entry_points, is_base)
    for path in sources.paths:
        definitions += load_path(Path(path))
    implementations = set(catalog.implementations)
    versioned = set(implementations) if sources.builtin else implementation_ids(definitions)
    chains = {}
    for name in {*selection.operations, *catalog.user_operations} - catalog.operations.keys():
        with suppress(KernelmatchError):  # This version lacks a stage, or it is no chain.
            chains[name] = catalog.implementations_of(name)
    for chain in (chain for found in chains.values() for chain in found):
        implementations.add(chain.id)
        if any(part.id in versioned for part in chain.parts):
            versioned.add(chain.id)
    operations = {name: catalog.operation(name) for name in (*catalog.operations, *chains)}
    return Inventory(
        frozenset(operations),
        frozenset(implementations),
        frozenset(implementations - versioned),
        load_errors,
        {name: frozenset(catalog.generators_of(name)) for name in operations},
        {name: len(operation.reference_size) for name, operation in operations.items()},
        {name: stage_parameters(catalog.operation(name)) for name in selection.wrapped_functions},
    )


def stage_parameters(operation: Operation) -> tuple[StageParameters, ...]:
    def describe(stage: Operation, chain_names: Mapping[str, str]) -> StageParameters:
        defaults = stage.defaults.keys() - stage.size_arguments if stage.plain_function else ()
        return StageParameters(chain_names, frozenset(defaults))

    if operation.stages:
        return tuple(describe(stage.operation, stage.parameter_names) for stage in operation.stages)
    names = (*operation.defaults, *operation.size_arguments)
    return (describe(operation, {name: name for name in names}),)


def _load_entry_points(
    names: Collection[str], is_base: bool
) -> tuple[list[Definition], dict[str, str]]:
    definitions, errors = [], {}
    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            # The entry points are the head's, so one may name what the base does not have yet.
            if entry.name in names and (not is_base or _target_exists(entry)):
                definitions += entry_point_definitions(entry.load())
        except Exception as error:
            errors[entry.name] = describe_error(error)[0]
    return definitions, errors


def _target_exists(entry: metadata.EntryPoint) -> bool:
    try:
        module = import_module(entry.module)
    except ModuleNotFoundError as error:
        if f"{entry.module}.".startswith(f"{error.name}."):
            return False
        raise
    return not entry.attr or hasattr(module, entry.attr.partition(".")[0])


def _empty_worker_state(report_step: ReportStep) -> object:
    report_step("loading plug-ins")
    return object()
