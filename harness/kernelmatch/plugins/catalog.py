"""Every operation, implementation and dataset that a set of plug-ins gives."""

from __future__ import annotations

import copy
import importlib
import pickle
import pkgutil
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, fields, replace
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
"""The dataset that every operation has: its own `inputs` generator."""


@dataclass
class Catalog:
    operations: dict[str, Operation] = field(default_factory=dict)
    implementations: dict[ImplementationId, Implementation] = field(default_factory=dict)
    datasets: dict[tuple[str, str], Dataset] = field(default_factory=dict)
    """By (operation, dataset name)."""
    user_operations: list[str] = field(default_factory=list)
    """The operations that the user's own plug-ins define or add to."""
    notes: list[str] = field(default_factory=list)
    user_implementations: set[ImplementationId] = field(default_factory=set)
    """The implementations from those plug-ins."""
    pending_functions: frozenset[str] = frozenset()
    """The functions that are being adopted, which those plug-ins may add to already."""

    def operation(self, name: str) -> Operation:
        if name.endswith(".py") and name not in self.operations:
            raise KernelmatchError(
                f"there is no operation {name!r}; name a function in it, as {name}:NAME, or load "
                f"it with --plugin {name}"
            )
        if name not in self.operations and STAGE_SEPARATOR in name:
            return compose_chain(
                *map(self.stage_operation, split_stage_names(name, self.operations.__contains__))
            )
        if name in BACKENDS and name not in self.operations:
            raise KernelmatchError(f"{name!r} is a backend, not an operation; say --backend {name}")
        require_among("operation", [name], self.operations)
        return self.operations[name]

    def implementation(self, name: ImplementationId) -> Implementation:
        """Raises KeyError if there is none, or if its space lacks the configuration."""
        composed = (
            ()
            if name.without_configuration in self.implementations
            else self._of_chain(name.operation)[0]
        )
        found = ({each.id: each for each in composed} or self.implementations)[
            name.without_configuration
        ]
        return _configured(found, name.configuration) if name.configuration else found

    def with_tuned(self, tuned: Iterable[TunedConfiguration]) -> Catalog:
        """A copy in which these configurations are the defaults."""
        implementations, notes = dict(self.implementations), list(self.notes)
        for name in (
            each.name for each in tuned if each.name.without_configuration in implementations
        ):
            try:
                implementations[name.without_configuration] = self.implementation(name)
            except KeyError:
                notes.append(
                    f"{name} no longer offers {name.configuration}, so it keeps its default; "
                    "tune it again"
                )
        return replace(self, implementations=implementations, notes=notes)

    def copy(self) -> Catalog:
        return Catalog(*(copy.copy(getattr(self, each.name)) for each in fields(self)))

    def with_function(self, definitions: Iterable[Definition]) -> Catalog:
        """A copy with one that it awaited. The user's kernels take the place of their namesakes."""
        catalog = self.copy()
        new = [
            e
            for e in definitions
            if not isinstance(e, Implementation) or e.id not in self.user_implementations
        ]
        catalog.add(new)
        catalog.user_implementations |= {
            each.id for each in new if isinstance(each, Implementation)
        }
        return catalog

    def stage_operation(self, name: str) -> Operation:
        if not (name := name.strip()):
            raise KernelmatchError(
                f"a chain has an empty stage; write it as hsv{STAGE_SEPARATOR}histogram2d"
            )
        return self.operation(name)

    def chain_notes(self, operation: str) -> list[str]:
        """Why a library has no implementation of a chain."""
        return self._of_chain(operation)[1]

    def _of_chain(self, name: str) -> tuple[list[Implementation], list[str]]:
        if name in self.operations or STAGE_SEPARATOR not in name:
            return [], []
        chain = self.operation(name)
        offered = [self.implementations_of(link.operation.name) for link in chain.stages]
        return chain_implementations(chain, offered, self.user_implementations)

    def implementations_of(self, operation: str) -> list[Implementation]:
        """A chain may have some of the user's too, such as a fused kernel."""
        found = [each for each in self.implementations.values() if each.operation == operation]
        found += [e for e in self._of_chain(operation)[0] if e.id not in self.implementations]
        return sorted(found, key=lambda each: display_order(each.backend))

    def generators_of(self, operation: str) -> dict[str, InputGenerator]:
        """The operation's datasets, by name."""
        named = {n: each.generate for (op, n), each in self.datasets.items() if op == operation}
        if links := (own := self.operation(operation)).stages:
            first = self.generators_of(links[0].operation.name)
            del first[GENERATED_DATASET]
            named = {n: chain_generator(links, each) for n, each in first.items()} | named
        return {GENERATED_DATASET: own.inputs, **named}

    def add(self, definitions: list[Definition]) -> None:
        """Add one layer of plug-ins, whose operations replace those of earlier layers."""
        operations = [each for each in definitions if isinstance(each, Operation)]
        for operation in operations:
            if sum(each.name == operation.name for each in operations) > 1:
                raise KernelmatchError(f"operation {operation.name} is defined twice; rename one")
            self._replace(operation)
        for each in definitions:
            if isinstance(each, Implementation):
                self._add_implementation(each)
            elif isinstance(each, Dataset):
                self.datasets.update({(name, each.name): each for name in each.operations})

    def _add_implementation(self, new: Implementation) -> None:
        if (
            new.operation not in {*self.operations, *self.pending_functions}
            and STAGE_SEPARATOR not in new.operation
        ):
            raise KernelmatchError(
                f"{new.id} names an operation that nothing defines; "
                f"{suggest_names(new.operation, self.operations)}"
            )
        if self.implementations.setdefault(new.id, new) is not new:
            raise KernelmatchError(f"{new.id} is defined twice; rename one of the functions")

    def _replace(self, new: Operation) -> None:
        if self.operations.get(new.name) is not new:
            self.remove_operation(new.name, new.datasets)
        self.operations[new.name] = new

    def remove_operation(self, name: str, kept_datasets: Container[str] = ()) -> None:
        # Replacing, not refusing: a built-in added later must not break a file that has its name.
        if name in self.operations:
            self.notes.append(f"your {name} replaces the built-in one and its implementations")
            for each in self.implementations_of(name):
                del self.implementations[each.id]
            for key in [k for k in self.datasets if k[0] == name and k[1] not in kept_datasets]:
                del self.datasets[key]
            del self.operations[name]


@lru_cache(maxsize=256)
def _configured(implementation: Implementation, configuration: str) -> Implementation:
    """The same object each time, since compiled kernels are found by it."""
    values = {
        **implementation.configuration,
        **parse_configuration(configuration, implementation.space),
    }
    is_same = format_configuration(values) == format_configuration(implementation.configuration)
    return implementation if is_same else replace(implementation, configuration=values)


def load_catalog(sources: PluginSources, pending_functions: Iterable[str] = ()) -> Catalog:
    """Built-in plug-ins, then installed ones, then the user's."""
    if sources.base_tree:
        from kernelmatch.plugins.base_imports import redirect_imports

        redirect_imports(sources.base_tree)
    # Now, since a plug-in may change the working folder.
    paths = dict.fromkeys(Path(each).resolve() for each in sources.paths)
    catalog = Catalog(pending_functions=frozenset(pending_functions))
    implementations = Path(sources.builtin or bundled_root() / "implementations")
    catalog.add(load_path(implementations) + load_path(bundled_root() / "datasets"))
    catalog.add(_installed(catalog.notes))
    for name in sorted(catalog.pending_functions):
        catalog.remove_operation(name)
    own: list[Definition] = pickle.loads(sources.pickled) if sources.pickled else []
    for path in paths:
        found = load_path(path)
        if not found:
            raise KernelmatchError(
                f"plug-in {path.name} defines nothing; use @km.operation, @km.implementation "
                "or @km.dataset (`kernelmatch new NAME` writes an example)"
            )
        own += found
    catalog.add(list({_origin(each): each for each in own}.values()))
    catalog.user_implementations = {each.id for each in own if isinstance(each, Implementation)}
    catalog.user_operations = list(
        dict.fromkeys(name for each in own for name in _operations_of(each))
    )
    return catalog.with_tuned(sources.tuned)


def _origin(definition: Definition) -> object:
    """A file that is both loaded and imported by a neighbour makes its definitions twice."""
    code = getattr(decorated_function(definition), "__code__", None)
    if code is None:
        return definition
    name = definition.id if isinstance(definition, Implementation) else definition.name
    return name, _operations_of(definition), code.co_filename, code.co_firstlineno


def _operations_of(definition: Definition) -> tuple[str, ...]:
    if isinstance(definition, Dataset):
        return definition.operations
    return (definition.name if isinstance(definition, Operation) else definition.operation,)


def _installed(notes: list[str]) -> list[Definition]:
    found: list[Definition] = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            found += entry_point_definitions(entry.load())
        except Exception as error:
            # Somebody else's broken package must not stop work that does not need it.
            notes.append(f"installed plug-in {entry.name} did not load: {describe_error(error)[0]}")
    return list(dict.fromkeys(found))


def entry_point_definitions(target: object) -> list[Definition]:
    if isinstance(target, Definition):
        return [target]
    if not isinstance(target, ModuleType):
        raise TypeError("an entry point must name a module, a package or one definition")
    inner = pkgutil.walk_packages(getattr(target, "__path__", []), f"{target.__name__}.")
    names = [each.name for each in inner if not each.name.endswith(".__main__")]
    modules = [target, *map(importlib.import_module, names)]
    return [each for module in modules for each in definitions_in(module)]
