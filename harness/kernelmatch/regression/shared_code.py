"""Reports the work tree's code and data that the base side used in the head's version.

A slowdown in such a file would affect both sides alike, so the gate cannot pass unless the file is
known to be unchanged.
"""

from __future__ import annotations

import filecmp
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from kernelmatch.core.plugin_sources import BaseTree
from kernelmatch.core.text import join_names
from kernelmatch.plugins.loader import PACKAGE_PREFIX, bundled_root
from kernelmatch.plugins.used_files import read_used_files
from kernelmatch.regression import git
from kernelmatch.regression.findings import Comparison
from kernelmatch.regression.installed_code import HARNESS_FOLDER, InstalledCode


class _Cause(NamedTuple):
    """Why a file had no old copy, and what the user can do about it."""

    description: str
    remedy: str


_USE_COMPARE = "run each version in an environment of its own, and use `kernelmatch compare`"
_INSTALLED = _Cause("an installed copy of the work tree's code", "install it with `pip install -e`")
_COMPILED = _Cause("compiled, and git holds no old build", _USE_COMPARE)
_SUBMODULE = _Cause("in a submodule", _USE_COMPARE)
_UNTRACKED = _Cause("generated or untracked, so git holds no old copy", "commit it")
_BY_PATH = _Cause("loaded by its path, or as Python started", "import it by name in the plug-in")
_DATA = _Cause("a data file in git", "open it by a path made from `__file__`")
_OUTSIDE_BASE = _Cause("not part of --base", "give a git ref, or a copy of the whole project")


class _SharedFile(NamedTuple):
    """A module or data file that both sides used."""

    name: str
    cause: _Cause
    is_unchanged: bool = False


@dataclass(frozen=True)
class WorkTree:
    """The user's project as it is now, and where its old copy is."""

    root: Path
    base: BaseTree
    installed: InstalledCode
    tracked: frozenset[Path]
    submodules: frozenset[Path]
    commit: str | None
    """The base's commit, or None if the base is a path."""
    base_paths: tuple[Path, ...]
    """The files and folders that belong to the base alone."""

    def submodule_of(self, file: Path) -> Path | None:
        return next((folder for folder in self.submodules if folder in file.parents), None)

    def base_copy_of(self, path: Path) -> Path:
        """Return where the path's old copy would be, or the path itself if it can have none."""
        return Path(self.base.to_base_path(str(path)) or path)


def report_shared_code(tree: WorkTree, unchanged: Collection[str], result: Comparison) -> None:
    """Add a note on each shared file to the result, and an error if one may have changed.

    Call it after the base's workers have ended. `unchanged` holds the user's `--unchanged` names.
    """
    groups: dict[tuple[_Cause, bool], set[str]] = defaultdict(set)
    for file in _shared_files(tree):
        is_declared = any(f"{file.name}.".startswith(f"{name}.") for name in unchanged)
        groups[file.cause, file.is_unchanged or is_declared].add(file.name)
    maybe_changed: list[str] = []
    for (cause, is_unchanged), group in sorted(groups.items()):
        # A package stands for its submodules.
        prefixes = tuple(f"{name}." for name in group)
        names = sorted(name for name in group if not name.startswith(prefixes))
        if is_unchanged:
            note = f"both sides share {', '.join(names)} ({cause.description}; unchanged)"
        else:
            maybe_changed += names
            verb = "read" if cause is _DATA else "ran"
            note = (
                f"the old side {verb} today's {', '.join(names)} ({cause.description}); "
                f"to compare it, {cause.remedy}"
            )
        result.notes.append(note)
    if maybe_changed:
        result.caveat = f"the old side ran today's {join_names(maybe_changed)}"
        # With a path as the base, the user has chosen how much is old: often just one file.
        if tree.commit:
            result.error = result.error or (
                f"{result.caveat}, so a change there would go unseen; follow the note above, "
                f"or if it has not changed, add --unchanged {' --unchanged '.join(maybe_changed)}"
            )


def _shared_files(tree: WorkTree) -> Iterator[_SharedFile]:
    used = read_used_files(tree.base)
    built_in = [bundled_root() / "implementations", bundled_root() / "datasets"]
    exempt = [*tree.base_paths, HARNESS_FOLDER, *built_in]
    for file in used.data:
        if not _is_within(file, exempt) and _is_changed_data(tree, file):
            yield _SharedFile(file.relative_to(tree.root).as_posix(), _DATA)
    libraries = list(map(Path, tree.base.library_folders))
    installed_copies = tree.installed.copied_modules()
    tracked_by_name: dict[str, list[Path]] = defaultdict(list)
    for file in tree.tracked:
        tracked_by_name[file.name].append(file)
    for file, module in used.code.items():
        if _is_within(file, exempt):
            continue
        # The loader puts a package of its own in front of the name of a plug-in's neighbour.
        name = module.partition(".")[2] if module.startswith(PACKAGE_PREFIX) else module
        name = name or file.name
        if file.is_relative_to(tree.root) and not _is_within(file, libraries):
            if file.is_file():
                yield _classify_work_tree_code(tree, name, file)
        elif module:
            sources = _possible_sources(tree, module, file, tracked_by_name[file.name])
            if file in installed_copies or any(_is_copy(tree, file, source) for source in sources):
                unchanged = [_is_unchanged(tree, package) for package in sources.values()]
                yield _SharedFile(name, _INSTALLED, bool(unchanged) and all(unchanged))


def _is_changed_data(tree: WorkTree, file: Path) -> bool:
    """A file that git holds on neither side is an input, which both sides are meant to share."""
    if not file.is_relative_to(tree.root) or file.is_dir():
        return False
    if submodule := tree.submodule_of(file):
        return tree.commit is not None and not _is_submodule_unchanged(tree, submodule)
    base_file = tree.base_copy_of(file)
    is_versioned = base_file.is_file() or (tree.commit is not None and file in tree.tracked)
    return is_versioned and not _have_same_bytes(file, base_file)


def _classify_work_tree_code(tree: WorkTree, name: str, file: Path) -> _SharedFile:
    if tree.commit is None:
        return _SharedFile(name, _OUTSIDE_BASE, _is_unchanged(tree, file))
    if submodule := tree.submodule_of(file):
        is_unchanged = file.suffix == ".py" and _is_submodule_unchanged(tree, submodule)
        return _SharedFile(name, _SUBMODULE, is_unchanged)
    if file in tree.tracked:
        return _SharedFile(name, _BY_PATH, _is_unchanged(tree, file))
    return _SharedFile(name, _UNTRACKED if file.suffix == ".py" else _COMPILED)


def _possible_sources(
    tree: WorkTree, module: str, file: Path, same_named: list[Path]
) -> dict[Path, Path]:
    """Return the tracked files that would import as this module, each with its top package."""
    depth = len(module.split("."))
    if file.stem == "__init__":
        depth += 1
    sources = {}
    for source in same_named:
        if source.parts[-depth:] == file.parts[-depth:]:
            top_package = (source, *source.parents)[depth - 1]
            if top_package.with_name("__init__.py") not in tree.tracked:
                sources[source] = top_package
    return sources


def _is_copy(tree: WorkTree, file: Path, source: Path) -> bool:
    """Compare by content, to find a copy whose installer did not record where it came from."""
    versions = source, tree.base_copy_of(source)
    return any(_have_same_bytes(file, version) and version.stat().st_size for version in versions)


@lru_cache(maxsize=64)
def _is_submodule_unchanged(tree: WorkTree, submodule: Path) -> bool:
    return tree.commit is not None and git.is_submodule_unchanged(tree.root, submodule, tree.commit)


@lru_cache(maxsize=64)
def _is_unchanged(tree: WorkTree, path: Path) -> bool:
    """Return whether a file, or a package with its kernel and data files, equals its old copy."""
    copy = tree.base.to_base_path(str(path))
    if copy is None:
        return False
    files = [file for file in tree.tracked if path in file.parents] or [path]
    return all(_have_same_bytes(file, Path(copy, file.relative_to(path))) for file in files)


def _have_same_bytes(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _is_within(file: Path, folders: list[Path]) -> bool:
    return any(map(file.is_relative_to, folders))
