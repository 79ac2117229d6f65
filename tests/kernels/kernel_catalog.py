"""Loads every kernel that ships: the built-in ones, and those that `kernelmatch new` writes."""

import contextlib
import io
import os
import tempfile
from dataclasses import replace
from functools import cache

import pytest

from kernelmatch.cli.new import new
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.plugins.catalog import load_catalog

# The folder is kept until exit, because Numba reads a kernel's source file.
_FOLDER = tempfile.TemporaryDirectory()


@cache
def shipped_catalog():
    with contextlib.chdir(_FOLDER.name), contextlib.redirect_stdout(io.StringIO()):
        new("template")
    return load_catalog(PluginSources(paths=(_FOLDER.name,)))


def last_configuration(implementation):
    """Return it with the last value of each setting, which exposes a hard-coded default."""
    last = {name: values[-1] for name, values in implementation.space.items()}
    return replace(implementation, configuration=last)


def skip_unless(present, reason):
    """Skip without a tool, except in CI, where a skip would let a broken kernel through."""
    if not present:
        if os.environ.get("CI"):
            pytest.fail(f"{reason}, and CI must not skip this", pytrace=False)
        pytest.skip(reason, allow_module_level=True)
