"""Descriptions of where plug-ins come from, as plain data that can be sent to a worker."""

import os
from dataclasses import dataclass

from kernelmatch.core.ids import ImplementationId

KERNEL_SUFFIXES = (".cu", ".cuh", ".cl", ".h", ".hpp", ".c", ".ptx")


@dataclass(frozen=True)
class BaseTree:
    """The gate's copy of the work tree at the base commit. Every path is absolute and resolved."""

    folders: tuple[tuple[str, str], ...]
    """Pairs of a folder in the head (the work tree) and its copy in the base."""
    library_folders: tuple[str, ...]
    """Folders inside the head that have no copy, such as a virtual environment."""
    added_modules: frozenset[str]
    """The head's tracked modules that the base does not have."""
    used_files_folder: str
    """A folder in which the base's workers list the code that they use."""

    def to_base_path(self, path: str) -> str | None:
        """Return where a path in the head would be in the base, or None if it is not the head's."""
        return self._translate(path, dict(self.folders))

    def to_head_path(self, path: str) -> str | None:
        """Return where a path in the base would be in the head, or None if it is not the base's."""
        return self._translate(path, {base: head for head, base in self.folders})

    def _translate(self, path: str, targets: dict[str, str]) -> str | None:
        known = [*self.library_folders, *(folder for pair in self.folders for folder in pair)]
        enclosing = [folder for folder in known if (path + os.sep).startswith(folder + os.sep)]
        # The innermost folder decides, since the base's copy may lie inside the work tree.
        innermost = max(enclosing, key=len, default=None)
        if innermost not in targets or innermost in self.library_folders:
            return None
        return targets[innermost] + path[len(innermost) :]


@dataclass(frozen=True)
class TunedConfiguration:
    """The configuration that an earlier run found best for one implementation."""

    name: ImplementationId
    device: str
    size: str
    hash: str = ""
    """The hash of its source in that run. It is empty if the run has none, as for a stage."""


@dataclass(frozen=True)
class PluginSources:
    """Everything that a process needs in order to load the same catalog as the command."""

    paths: tuple[str, ...] = ()
    """The user's plug-in files and folders."""
    pickled: bytes = b""
    """A list of definitions from a script or a notebook, serialised by cloudpickle."""
    builtin: str | None = None
    """A folder to load in place of the bundled implementations/, such as an older copy of it."""
    base_tree: BaseTree | None = None
    """If set, the work tree's modules are imported from this copy instead."""
    tuned: tuple[TunedConfiguration, ...] = ()
    """Configurations that replace their implementations' defaults."""
