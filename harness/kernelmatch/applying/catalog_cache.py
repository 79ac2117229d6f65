"""Give each call of `km.apply` a catalog whose definitions are reused until their code changes."""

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

_last_fingerprints: WeakKeyDictionary[Definition, str | None] = WeakKeyDictionary()
_fresh_copies: WeakKeyDictionary[Definition, Definition] = WeakKeyDictionary()


@contextmanager
def catalog_with(plugins: Sequence[Plugin], function_names: tuple[str, ...]) -> Iterator[Catalog]:
    """Yield a catalog with these plug-ins, which expects the named plain functions to be added."""
    paths = [Path(plugin).resolve() for plugin in plugins if not isinstance(plugin, Definition)]
    load = partial(load_catalog, PluginSources(tuple(map(str, paths))), function_names)
    with in_plugin_cwd():
        catalog = load_cached((*paths, function_names), paths, load)
    definitions = [plugin for plugin in dict.fromkeys(plugins) if isinstance(plugin, Definition)]
    if definitions:
        catalog = catalog.copy()
        for definition in definitions:
            if isinstance(definition, Implementation):
                # The caller's implementation replaces any other of the same name.
                catalog.user_implementations.add(definition.id)
                catalog.implementations.pop(definition.id, None)
        catalog.add([_copy_if_changed(definition) for definition in definitions])
    try:
        yield catalog
    finally:
        # This is taken after the call, since a kernel may keep a cache or a counter in a global.
        for definition in definitions:
            _last_fingerprints[definition] = _fingerprint(definition)


def _copy_if_changed(definition: Definition) -> Definition:
    """Return a new copy of the definition if its code or globals changed since the last call.

    Compiled kernels are cached by their definition's identity, so the copy is compiled again.
    """
    is_known = definition in _last_fingerprints
    if is_known and _last_fingerprints[definition] != _fingerprint(definition):
        _fresh_copies[definition] = replace(definition)
    return _fresh_copies.get(definition, definition)


def _fingerprint(definition: Definition) -> str | None:
    """Return its hash, or None if it holds something opaque, such as a compiled kernel."""
    with suppress(FingerprintError):
        return NumbaFingerprint(decorated_function(definition)).digest(definition)
    return None
