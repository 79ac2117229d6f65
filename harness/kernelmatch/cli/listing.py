"""`kernelmatch list` shows the operations and their implementations."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from kernelmatch.cli import options
from kernelmatch.core.plugin_sources import PluginSources

if TYPE_CHECKING:
    from kernelmatch.plugins.catalog import Catalog


def list_operations(plugin: options.Plugins = None) -> None:
    """Show the operations, with their inputs, parameters, datasets and implementations."""
    from rich.table import Table

    from kernelmatch.cli.display import console
    from kernelmatch.core.plugin_cwd import in_plugin_cwd
    from kernelmatch.plugins.catalog import load_catalog
    from kernelmatch.plugins.implementation_record import docstring_summary

    sources = PluginSources(tuple(str(Path(path).resolve()) for path in plugin or ()))
    output = console()
    with in_plugin_cwd():
        catalog = load_catalog(sources)
    for name, operation in catalog.operations.items():
        table = Table.grid(padding=(0, 2))
        for label, text in _describe_operation(catalog, name):
            table.add_row(f"  {label}", text)
        summary = docstring_summary(operation.reference)
        output.print(name, style="bold", end=": " if summary else "")
        output.print(summary, soft_wrap=True)
        output.print(table, "")
    for note in catalog.notes:
        output.print(f"Note: {note}")


def _describe_operation(catalog: Catalog, name: str) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each row under the operation's name."""
    from kernelmatch.core.search_space import format_space

    operation, implementations = catalog.operations[name], catalog.implementations_of(name)
    yield "inputs", ", ".join(operation.input_names)
    if operation.defaults:
        yield "parameters", ", ".join(f"{key}={value}" for key, value in operation.defaults.items())
    yield "datasets", ", ".join(dict.fromkeys([*operation.datasets, *catalog.generators_of(name)]))
    for backend, group in groupby(implementations, lambda implementation: implementation.backend):
        yield backend, ", ".join(implementation.name for implementation in group)
    for implementation in implementations:
        if implementation.space:
            space = format_space(implementation.space)
            choices = " ".join(f"{setting}={','.join(values)}" for setting, values in space)
            yield f"tune {implementation.id.short_name}", choices
