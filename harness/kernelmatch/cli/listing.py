"""`kernelmatch list`."""

from __future__ import annotations

from pathlib import Path

from kernelmatch.cli import options
from kernelmatch.core.plugin_sources import PluginSources


def list_operations(plugin: options.Plugins = None) -> None:
    """Show the operations, with their inputs, parameters, datasets and implementations."""
    from itertools import groupby

    from rich.table import Table

    from kernelmatch.cli.display import console
    from kernelmatch.core.plugin_cwd import in_plugin_cwd
    from kernelmatch.core.search_space import format_space
    from kernelmatch.plugins.catalog import load_catalog
    from kernelmatch.plugins.implementation_record import docstring_summary

    sources, output = (
        PluginSources(tuple(str(Path(each).resolve()) for each in plugin or ())),
        console(),
    )
    with in_plugin_cwd():
        catalog = load_catalog(sources)
    for name, operation in catalog.operations.items():
        table = Table.grid(padding=(0, 2))
        table.add_row("  inputs", ", ".join(operation.input_names))
        if operation.defaults:
            table.add_row(
                "  parameters", ", ".join(f"{k}={v}" for k, v in operation.defaults.items())
            )
        datasets = dict.fromkeys([*operation.datasets, *catalog.generators_of(name)])
        table.add_row("  datasets", ", ".join(datasets))
        for backend, group in groupby(catalog.implementations_of(name), lambda each: each.backend):
            table.add_row(f"  {backend}", ", ".join(each.name for each in group))
        for each in (each for each in catalog.implementations_of(name) if each.space):
            space = (f"{key}={','.join(values)}" for key, values in format_space(each.space))
            table.add_row(f"  tune {each.id.short_name}", " ".join(space))
        output.print(name, style="bold", end=": " if docstring_summary(operation.reference) else "")
        output.print(docstring_summary(operation.reference), soft_wrap=True)
        output.print(table, "")
    for note in catalog.notes:
        output.print(f"Note: {note}")
