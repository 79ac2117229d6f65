"""Reads files as the inputs of a built-in operation, as `apply` and `run --input` do."""

from functools import cache

from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.workloads.user_inputs import read_inputs

_load_once = cache(load_catalog)


def read(*paths, op="log10", **settings):
    catalog = _load_once(PluginSources())
    return read_inputs(catalog, catalog.operation(op), [str(path) for path in paths], settings)
