"""Keeps plug-ins' folders on `sys.path` in the right order, here and in worker processes."""

import os
import sys
from pathlib import Path

_INHERITED_FOLDERS = "KERNELMATCH_PLUGIN_FOLDERS"
_added: set[str] = set()


def _plugin_folders() -> set[str]:
    return _added.union(filter(None, os.environ.get(_INHERITED_FOLDERS, "").split(os.pathsep)))


def add_plugin_folder(folder: str) -> None:
    """Put a plug-in's folder on `sys.path`, so that `import helpers` finds a neighbour.

    It goes after the libraries, so that no neighbour hides one, but ahead of earlier plug-ins'
    folders, whose neighbours may have the same names. It stays, for imports inside a kernel.
    """
    earlier = _plugin_folders()
    if folder in sys.path and folder not in earlier:
        return
    _added.add(folder)
    others = [entry for entry in sys.path if entry != folder]
    plugin_indices = (index for index, entry in enumerate(others) if entry in earlier)
    others.insert(next(plugin_indices, len(others)), folder)
    sys.path[:] = others


def import_variables() -> dict[str, str]:
    """Return the variables with which a worker finds every module that this process finds."""
    return {
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
        _INHERITED_FOLDERS: os.pathsep.join(sorted(_plugin_folders())),
    }
