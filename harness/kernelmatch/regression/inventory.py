"""Which implementations a version of the code has, found out in a worker."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path

from kernelmatch.core.definitions import Definition, Implementation, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import ReportStep, Worker
from kernelmatch.plugins.base_imports import NO_REDIRECTION
from kernelmatch.plugins.catalog import ENTRY_POINT_GROUP, entry_point_definitions, load_catalog
from kernelmatch.plugins.loader import load_path
from kernelmatch.regression.versions import CodeVersion


@dataclass(frozen=True)
class StageParameters:
    """The parameters of one stage of a chain, or of a function that stands alone."""

    names: Mapping[str, str]
    """The whole operation's name for each of them."""
    own_defaults: frozenset[str]
    """Those that a plain function has a default for. A plug-in's defaults are always today's."""


@dataclass(frozen=True)
class Inventory:
    operations: frozenset[str]
    names: frozenset[ImplementationId]
    own: frozenset[ImplementationId]
    """Those that belong to this version. The rest are the installed ones."""
    broken: Mapping[str, str]
    """The work tree's installed plug-ins that do not load, with the reasons."""
    datasets: Mapping[str, frozenset[str]]
    """Each operation's."""
    ranks: Mapping[str, int]
    """The number of lengths in each operation's size."""
    stages: Mapping[str, tuple[StageParameters, ...]]
    """Of each plain function, and each chain that holds one."""


def build_inventory(_: object, selection: Selection, entry_points: Collection[str]) -> Inventory:
    """It runs plug-ins' code, so it is a request for a worker, whatever that worker holds."""
    sources = selection.sources
    catalog = load_catalog(sources)
    found, broken = _installed(entry_points, is_old=sources.base_tree != NO_REDIRECTION)
    found += [each for path in sources.paths for each in load_path(Path(path))]
    names = own = frozenset(catalog.implementations)
    if not sources.builtin:
        own = frozenset(each.id for each in found if isinstance(each, Implementation))
    chains = {}
    for name in {*selection.operations, *catalog.user_operations} - catalog.operations.keys():
        with suppress(KernelmatchError):  # This version lacks a stage, or it is no chain.
            chains[name] = catalog.implementations_of(name)
    every = [each for implementations in chains.values() for each in implementations]
    own |= {each.id for each in every if any(part.id in own for part in each.parts)}
    names |= {each.id for each in every}
    operations = {name: catalog.operation(name) for name in (*catalog.operations, *chains)}
    return Inventory(
        frozenset(operations),
        names,
        own,
        broken,
        {name: frozenset(catalog.generators_of(name)) for name in operations},
        {name: len(operation.reference_size) for name, operation in operations.items()},
        {name: stages_of(catalog.operation(name)) for name in selection.wrapped_functions},
    )


def stages_of(operation: Operation) -> tuple[StageParameters, ...]:
    def described(stage: Operation, names: Mapping[str, str]) -> StageParameters:
        return StageParameters(names, frozenset(stage.defaults if stage.plain_function else ()))

    if operation.stages:
        return tuple(described(link.operation, link.parameter_names) for link in operation.stages)
    names = (*operation.defaults, *operation.size_arguments)
    return (described(operation, {name: name for name in names}),)


def _installed(names: Collection[str], is_old: bool) -> tuple[list[Definition], dict[str, str]]:
    found, broken = [], {}
    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            if entry.name in names and (not is_old or _exists(entry)):
                found += entry_point_definitions(entry.load())
        except Exception as error:
            broken[entry.name] = describe_error(error)[0]
    return found, broken


def _exists(entry: metadata.EntryPoint) -> bool:
    """The entry points are today's, so one may name what had not been written yet."""
    try:
        module = import_module(entry.module)
    except ModuleNotFoundError as error:
        if f"{entry.module}.".startswith(f"{error.name}."):
            return False
        raise
    return not entry.attr or hasattr(module, entry.attr.partition(".")[0])


def take_inventory(crew: WorkerGroup, version: CodeVersion) -> Inventory:
    worker: Worker[object] = crew.spawn(version.environment)
    worker.timeout = max(version.selection.timeout, DEFAULT_TIMEOUT)
    try:
        worker.build(_idle)
        inventory = worker.call(build_inventory, version.selection, version.entry_points)
    except WorkerError as error:
        raise KernelmatchError(
            f"nothing can be compared until {version.label} loads: {error}"
        ) from None
    worker.stop()
    return inventory


def _idle(step: ReportStep) -> object:
    step("loading plug-ins")
    return object()
