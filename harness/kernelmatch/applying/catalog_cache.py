"""The catalog for a call of `km.apply`, whose definitions last for as long as their code does."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from kernelmatch.backends.numba_shared.fingerprint import NumbaFingerprint
from kernelmatch.core.definitions import Definition, Implementation, decorated_function
from kernelmatch.core.fingerprint import FingerprintError
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.plugins.catalog import Catalog, load_catalog
from kernelmatch.plugins.load_cache import load_cached

Plugin = str | os.PathLike[str] | Definition

_fingerprints: WeakKeyDictionary[Definition, str | None] = WeakKeyDictionary()
_copies: WeakKeyDictionary[Definition, Definition] = WeakKeyDictionary()
"""Compiled kernels are found by a definition's identity, so a copy gets new ones."""


@contextmanager
def catalog_with(plugins: Sequence[Plugin], awaited: tuple[str, ...]) -> Iterator[Catalog]:
    """`awaited` are the names of the plain functions that will be added to it."""
    paths = [Path(path).resolve() for path in plugins if not isinstance(path, Definition)]
    load = partial(load_catalog, PluginSources(tuple(map(str, paths))), awaited)
    with in_plugin_cwd():
        catalog = load_cached((*paths, awaited), paths, load)
    own = [plugin for plugin in dict.fromkeys(plugins) if isinstance(plugin, Definition)]
    if own:
        catalog = catalog.copy()
        for implementation in (x for x in own if isinstance(x, Implementation)):
            catalog.user_implementations.add(implementation.id)
            catalog.implementations.pop(implementation.id, None)  # The caller's takes its place.
        catalog.add([*map(_current, own)])
    try:
        yield catalog
    finally:  # Afterwards, since a kernel may keep a cache or a counter in a global.
        _fingerprints.update({definition: _fingerprint(definition) for definition in own})


def _current(definition: Definition) -> Definition:
    if definition in _fingerprints and _fingerprints[definition] != _fingerprint(definition):
        _copies[definition] = replace(definition)
    return _copies.get(definition, definition)


def _fingerprint(definition: Definition) -> str | None:
    """None if it holds an object whose state cannot be read, such as a compiled kernel."""
    with suppress(FingerprintError):
        return NumbaFingerprint(decorated_function(definition)).digest(definition)
    return None
