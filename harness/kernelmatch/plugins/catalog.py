"""Loads the built-in, installed and user's plug-ins into a `Catalog`."""

from __future__ import annotations

import copy
import importlib
import pickle
import pkgutil
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from kernelmatch.core.chain import split_stage_names
from kernelmatch.core.definitions import (
    Dataset,
    Definition,
    Implementation,
    InputGenerator,
    Operation,
    decorated_function,
)
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import STAGE_SEPARATOR, ImplementationId
from kernelmatch.core.libraries import BACKENDS, display_order
from kernelmatch.core.plugin_sources import PluginSources, TunedConfiguration
from kernelmatch.core.search_space import format_configuration, parse_configuration
from kernelmatch.core.text import require_among, suggest_names
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.plugins.chains.generators import chain_generator
from kernelmatch.plugins.chains.implementations import chain_implementations
from kernelmatch.plugins.chains.operation import compose_chain
from kernelmatch.plugins.loader import bundled_root, definitions_in, load_path

ENTRY_POINT_GROUP = "kernelmatch.plugins"
GENERATED_DATASET = "generated"
"""The name of the dataset that every operation has, which is its own `inputs` generator."""


@dataclass
class Catalog:
    """The operations, implementations and datasets that the loaded plug-ins define.

    Chains are not stored. They are composed when a name such as `hsv+histogram2d` is asked for.
    """

    operations: dict[str, Operation] = field(default_factory=dict)
    implementations: dict[ImplementationId, Implementation] = field(default_factory=dict)
    datasets: dict[tuple[str, str], Dataset] = field(default_factory=dict)
    """The key is the operation's name and the dataset's."""
    user_operations: list[str] = field(default_factory=list)
    """The operations that the user's own plug-ins define or add to."""
    notes: list[str] = field(default_factory=list)
    user_implementations: set[ImplementationId] = field(default_factory=set)
    pending_functions: frozenset[str] = frozenset()
    """Plain functions that are not operations yet, but that plug-ins may already implement."""

    def operation(self, name: str) -> Operation:
        """Return an operation or a chain. Raise KernelmatchError if there is none."""
        if name not in self.operations:
            if name.endswith(".py"):
                raise KernelmatchError(
                    f"there is no operation {name!r}; name a function in it, as {name}:NAME, find "
                    f"a script's slow functions with `kernelmatch profile {name}`, or load a "
                    f"plug-in with --plugin {name}"
                )
            if STAGE_SEPARATOR in name:
                stage_names = split_stage_names(name, self.operations.__contains__)
                return compose_chain(*map(self.stage_operation, stage_names))
            if name in BACKENDS:
                raise KernelmatchError(
                    f"{name!r} is a backend, not an operation; say --backend {name}"
                )
        require_among("operation", [name], self.operations)
        return self.operations[name]

    def stage_operation(self, name: str) -> Operation:
        """Like `operation`, for a name that was written as part of a chain."""
        if not name.strip():
            raise KernelmatchError(
                f"a chain has an empty stage; write it as hsv{STAGE_SEPARATOR}histogram2d"
            )
        return self.operation(name.strip())

    def implementation(self, name: ImplementationId) -> Implementation:
        """Raise KeyError if there is none, or if its search space lacks the configuration."""
        key = name.without_configuration
        if key in self.implementations:
            found = self.implementations[key]
        else:
            composed, _ = self._chain_implementations(name.operation)
            found = {implementation.id: implementation for implementation in composed}[key]
        return _with_configuration(found, name.configuration) if name.configuration else found

    def implementations_of(self, operation: str) -> list[Implementation]:
        """Return them in display order. For a chain, that includes the user's fused kernels."""
        found = [impl for impl in self.implementations.values() if impl.operation == operation]
        composed, _ = self._chain_implementations(operation)
        found += [impl for impl in composed if impl.id not in self.implementations]
        return sorted(found, key=lambda impl: display_order(impl.backend))

    def chain_notes(self, operation: str) -> list[str]:
        """Return the reasons why some libraries have no implementation of a chain."""
        return self._chain_implementations(operation)[1]

    def generators_of(self, operation: str) -> dict[str, InputGenerator]:
        """Return the generator of each of the operation's datasets, by the dataset's name."""
        definition = self.operation(operation)
        generators = {GENERATED_DATASET: definition.inputs}
        if stages := definition.stages:
            for name, generator in self.generators_of(stages[0].operation.name).items():
                if name != GENERATED_DATASET:
                    generators[name] = chain_generator(stages, generator)
        for (owner, name), dataset in self.datasets.items():
            if owner == operation:
                generators[name] = dataset.generate
        return generators

    def copy(self) -> Catalog:
        return Catalog(**{name: copy.copy(value) for name, value in vars(self).items()})

    def with_tuned(self, tuned: Iterable[TunedConfiguration]) -> Catalog:
        """Return a copy in which these configurations are the defaults."""
        implementations, notes = dict(self.implementations), list(self.notes)
        for name in (configuration.name for configuration in tuned):
            if name.without_configuration not in implementations:
                continue
            try:
                implementations[name.without_configuration] = self.implementation(name)
            except KeyError:
                notes.append(
                    f"{name} no longer offers {name.configuration}, so it keeps its default; "
                    "tune it again"
                )
        return replace(self, implementations=implementations, notes=notes)

    def with_function(self, definitions: Iterable[Definition]) -> Catalog:
        """Return a copy with the definitions that were made for a pending plain function.

        A kernel that the user wrote takes the place of a generated one with the same name.
        """
        added = [
            new
            for new in definitions
            if not (isinstance(new, Implementation) and new.id in self.user_implementations)
        ]
        catalog = self.copy()
        catalog.add(added)
        catalog.user_implementations |= implementation_ids(added)
        return catalog

    def add(self, definitions: list[Definition]) -> None:
        """Add one layer of plug-ins, whose operations replace those of earlier layers."""
        operations = [new for new in definitions if isinstance(new, Operation)]
        names = [operation.name for operation in operations]
        for operation in operations:
            if names.count(operation.name) > 1:
                raise KernelmatchError(f"operation {operation.name} is defined twice; rename one")
            # It replaces and does not clash, so that a new built-in cannot break a user's file.
            if self.operations.get(operation.name) is not operation:
                self.remove_operation(operation.name, operation.datasets)
            self.operations[operation.name] = operation
        for definition in definitions:
            if isinstance(definition, Implementation):
                self._add_implementation(definition)
            elif isinstance(definition, Dataset):
                for name in definition.operations:
                    self.datasets[name, definition.name] = definition

    def remove_operation(self, name: str, kept_datasets: Container[str] = ()) -> None:
        """Make way for the user's operation of this name, and add a note that says so."""
        if name not in self.operations:
            return
        self.notes.append(f"your {name} replaces the built-in one and its implementations")
        for implementation in self.implementations_of(name):
            del self.implementations[implementation.id]
        for operation, dataset in list(self.datasets):
            if operation == name and dataset not in kept_datasets:
                del self.datasets[operation, dataset]
        del self.operations[name]

    def _add_implementation(self, new: Implementation) -> None:
        is_known = new.operation in self.operations or new.operation in self.pending_functions
        if not is_known and STAGE_SEPARATOR not in new.operation:
            raise KernelmatchError(
                f"{new.id} names an operation that nothing defines; "
                f"{suggest_names(new.operation, self.operations)}"
            )
        if self.implementations.setdefault(new.id, new) is not new:
            raise KernelmatchError(f"{new.id} is defined twice; rename one of the functions")

    def _chain_implementations(self, name: str) -> tuple[list[Implementation], list[str]]:
        if name in self.operations or STAGE_SEPARATOR not in name:
            return [], []
        chain = self.operation(name)
        candidates = [self.implementations_of(stage.operation.name) for stage in chain.stages]
        return chain_implementations(chain, candidates, self.user_implementations)


def load_catalog(sources: PluginSources, pending_functions: Iterable[str] = ()) -> Catalog:
    """Load the built-in plug-ins, then the installed ones, then the user's."""
    if sources.base_tree:
        from kernelmatch.plugins.base_imports import redirect_imports

        redirect_imports(sources.base_tree)
    # The paths are resolved first, since a plug-in may change the working folder.
    paths = dict.fromkeys(Path(path).resolve() for path in sources.paths)
    catalog = Catalog(pending_functions=frozenset(pending_functions))
    built_in = Path(sources.builtin or bundled_root() / "implementations")
    catalog.add(load_path(built_in) + load_path(bundled_root() / "datasets"))
    catalog.add(_load_entry_points(catalog.notes))
    for name in sorted(catalog.pending_functions):
        catalog.remove_operation(name)
    user_definitions: list[Definition] = pickle.loads(sources.pickled) if sources.pickled else []
    for path in paths:
        if not (definitions := load_path(path)):
            raise KernelmatchError(
                f"plug-in {path.name} defines nothing; use @km.operation, @km.implementation "
                "or @km.dataset (`kernelmatch new NAME` writes an example)"
            )
        user_definitions += definitions
    # A file that is both loaded and imported by a neighbour makes its definitions twice.
    unique = {_origin(definition): definition for definition in user_definitions}
    catalog.add(list(unique.values()))
    catalog.user_implementations = implementation_ids(user_definitions)
    names = (name for definition in user_definitions for name in _operation_names(definition))
    catalog.user_operations = list(dict.fromkeys(names))
    return catalog.with_tuned(sources.tuned)


def implementation_ids(definitions: Iterable[Definition]) -> set[ImplementationId]:
    return {found.id for found in definitions if isinstance(found, Implementation)}


def entry_point_definitions(target: object) -> list[Definition]:
    """Return what a loaded entry point defines. A package's submodules are imported too."""
    if isinstance(target, Definition):
        return [target]
    if not isinstance(target, ModuleType):
        raise TypeError("an entry point must name a module, a package or one definition")
    submodules = pkgutil.walk_packages(getattr(target, "__path__", []), f"{target.__name__}.")
    names = [module.name for module in submodules if not module.name.endswith(".__main__")]
    modules = [target, *map(importlib.import_module, names)]
    return [definition for module in modules for definition in definitions_in(module)]


def _load_entry_points(notes: list[str]) -> list[Definition]:
    definitions: list[Definition] = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            definitions += entry_point_definitions(entry.load())
        except Exception as error:
            # Somebody else's broken package must not stop work that does not need it.
            notes.append(f"installed plug-in {entry.name} did not load: {describe_error(error)[0]}")
    return list(dict.fromkeys(definitions))


@lru_cache(maxsize=256)
def _with_configuration(implementation: Implementation, configuration: str) -> Implementation:
    """The same arguments give the same object, because compiled kernels are looked up by it."""
    defaults = implementation.configuration
    values = {**defaults, **parse_configuration(configuration, implementation.space)}
    if format_configuration(values) == format_configuration(defaults):
        return implementation
    return replace(implementation, configuration=values)


def _origin(definition: Definition) -> object:
    """Return a key that is equal for two definitions made by the same line of one file."""
    code = getattr(decorated_function(definition), "__code__", None)
    if code is None:
        return definition
    name = definition.id if isinstance(definition, Implementation) else definition.name
    return name, _operation_names(definition), code.co_filename, code.co_firstlineno


def _operation_names(definition: Definition) -> tuple[str, ...]:
    if isinstance(definition, Dataset):
        return definition.operations
    return (definition.name if isinstance(definition, Operation) else definition.operation,)
