"""Where plug-ins come from, as plain data that can be sent to a worker."""

import os
from dataclasses import dataclass

from kernelmatch.core.ids import ImplementationId


@dataclass(frozen=True)
class BaseTree:
    """An old copy of a work tree. Every path is absolute and free of links."""

    folders: tuple[tuple[str, str], ...]
    """Each of today's, with its old copy."""
    library_folders: tuple[str, ...]
    """Folders inside today's that have no old copy to look for, such as a virtual environment."""
    added_modules: frozenset[str]
    """Today's tracked modules that did not exist then."""
    ledger: str
    """A folder in which the old side's workers list the code that they use."""

    def to_base_path(self, path: str) -> str | None:
        """Where one of today's paths would be in the old copy."""
        today, old, is_old = self._nearest(path)
        return old + path[len(today) :] if old and not is_old else None

    def to_head_path(self, path: str) -> str | None:
        """Where an old path would be today."""
        today, old, is_old = self._nearest(path)
        return today + path[len(old) :] if is_old else None

    def _nearest(self, path: str) -> tuple[str, str, bool]:
        """The innermost folder decides, since an old copy may lie inside the work tree."""
        found = [("", "", "", False)]
        found += [(each, "", "", False) for each in self.library_folders]
        for today, old in self.folders:
            found += [(today, today, old, False), (old, today, old, True)]
        around = [e for e in found if not e[0] or f"{path}{os.sep}".startswith(e[0] + os.sep)]
        return max(around, key=lambda each: len(each[0]))[1:]


@dataclass(frozen=True)
class TunedConfiguration:
    """A configuration that a run found best."""

    name: ImplementationId
    device: str
    size: str
    hash: str = ""
    """Of its source then. Empty if the run has none, or knew it only as a stage of a chain."""


@dataclass(frozen=True)
class PluginSources:
    paths: tuple[str, ...] = ()
    """The user's plug-in files and folders."""
    pickled: bytes = b""
    """A list of definitions from a script or notebook, carried by cloudpickle."""
    builtin: str | None = None
    """A folder to load in place of the bundled implementations/, such as an older copy of it."""
    base_tree: BaseTree | None = None
    """Where to import the work tree's modules from instead."""
    tuned: tuple[TunedConfiguration, ...] = ()
    """These take the place of their implementations' defaults."""
