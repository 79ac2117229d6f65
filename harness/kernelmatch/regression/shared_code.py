"""The code and data of the work tree that the old side used as they are today."""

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
from kernelmatch.plugins.base_imports import DATA, files_used
from kernelmatch.plugins.loader import PACKAGE_PREFIX, bundled_root
from kernelmatch.regression import git
from kernelmatch.regression.findings import Comparison
from kernelmatch.regression.installed_code import HARNESS_FOLDER, InstalledCode


class _Cause(NamedTuple):
    what: str
    fix: str


_BY_HAND = "run each version in an environment of its own, and use `kernelmatch compare`"
_COPY = _Cause("an installed copy of the work tree's code", "install it with `pip install -e`")
_COMPILED = _Cause("compiled, and git holds no old build", _BY_HAND)
_SUBMODULE = _Cause("in a submodule", _BY_HAND)
_UNTRACKED = _Cause("generated or untracked, so git holds no old copy", "commit it")
_BY_PATH = _Cause("loaded by its path, or as Python started", "import it by name in the plug-in")
_DATA = _Cause("a data file in git", "open it by a path made from `__file__`")
_BEYOND_BASE = _Cause("not part of --base", "give a git ref, or a copy of the whole project")


class _Module(NamedTuple):
    name: str
    cause: _Cause
    is_known_same: bool = False


@dataclass(frozen=True)
class WorkTree:
    root: Path
    past: BaseTree
    installed: InstalledCode
    tracked: frozenset[Path]
    submodules: frozenset[Path]
    commit: str | None
    """None if the base is a path."""
    old_code: tuple[Path, ...]
    """The files and folders that are the old side's own."""


def report_shared_code(tree: WorkTree, unchanged: Collection[str], result: Comparison) -> None:
    """Once the old side's workers have ended. `unchanged` are modules that the user vouches for."""
    groups: dict[tuple[_Cause, bool], set[str]] = defaultdict(set)
    for each in _modules(tree):
        is_vouched = any(f"{each.name}.".startswith(f"{name}.") for name in unchanged)
        groups[each.cause, each.is_known_same or is_vouched].add(each.name)
    doubtful: list[str] = []
    for (cause, is_same), found in sorted(groups.items()):
        names = sorted(n for n in found if not any(n.startswith(f"{other}.") for other in found))
        if is_same:
            result.notes.append(f"both sides share {', '.join(names)} ({cause.what}; unchanged)")
        else:
            doubtful += names
            verb = "read" if cause is _DATA else "ran"
            result.notes.append(
                f"the old side {verb} today's {', '.join(names)} ({cause.what}); "
                f"to compare it, {cause.fix}"
            )
    if doubtful:
        result.caveat = f"the old side ran today's {join_names(doubtful)}"
        # Whoever gives a path has chosen how much is old, often one file among shared helpers.
        if tree.commit:
            result.error = result.error or (
                f"{result.caveat}, so a change there would go unseen; follow the note above, "
                f"or if it has not changed, add --unchanged {' --unchanged '.join(doubtful)}"
            )


def _modules(tree: WorkTree) -> Iterator[_Module]:
    copies, libraries = tree.installed.copies(), [Path(each) for each in tree.past.library_folders]
    exempt = [
        *tree.old_code,
        HARNESS_FOLDER,
        *(bundled_root() / n for n in ("implementations", "datasets")),
    ]
    namesakes: dict[str, list[Path]] = defaultdict(list)
    for file in tree.tracked:
        namesakes[file.name].append(file)
    for file, module in files_used(tree.past).items():
        if _is_within(file, exempt):
            continue
        if module == DATA:
            if _is_changed_data(tree, file):
                yield _Module(file.relative_to(tree.root).as_posix(), _DATA)
            continue
        # A plug-in's neighbour has a package of our making in front of its name.
        name = module.partition(".")[2] if module.startswith(PACKAGE_PREFIX) else module
        name = name or file.name
        if file.is_relative_to(tree.root) and not _is_within(file, libraries):
            if file.is_file():
                yield _in_work_tree(tree, name, file)
        elif module:
            packages = _source_packages(tree, module, file, namesakes[file.name])
            if file in copies or any(_is_copy(tree, file, source) for source in packages):
                is_same = bool(packages) and all(_is_as_it_was(tree, p) for p in packages.values())
                yield _Module(name, _COPY, is_same)


def _is_changed_data(tree: WorkTree, file: Path) -> bool:
    """A file that git holds on neither side is an input, which both sides are meant to share."""
    if not file.is_relative_to(tree.root) or file.is_dir():
        return False
    if submodule := next((path for path in tree.submodules if path in file.parents), None):
        return tree.commit is not None and not _submodule_is_as_it_was(tree, submodule)
    old = Path(tree.past.to_base_path(str(file)) or file)
    is_versioned = old.is_file() or (tree.commit is not None and file in tree.tracked)
    return is_versioned and not _have_same_bytes(file, old)


def _in_work_tree(tree: WorkTree, name: str, file: Path) -> _Module:
    if tree.commit is None:
        return _Module(name, _BEYOND_BASE, _is_as_it_was(tree, file))
    if submodule := next((each for each in tree.submodules if each in file.parents), None):
        is_same = file.suffix == ".py" and _submodule_is_as_it_was(tree, submodule)
        return _Module(name, _SUBMODULE, is_same)
    if file in tree.tracked:
        return _Module(name, _BY_PATH, _is_as_it_was(tree, file))
    return _Module(name, _UNTRACKED if file.suffix == ".py" else _COMPILED)


def _source_packages(
    tree: WorkTree, module: str, file: Path, namesakes: list[Path]
) -> dict[Path, Path]:
    """Tracked files that would have this module's name, each with its top package."""
    depth = module.count(".") + 1 + (file.stem == "__init__")
    tops = {
        each: Path(*each.parts[: len(each.parts) - depth + 1])
        for each in namesakes
        if each.parts[-depth:] == file.parts[-depth:]
    }
    return {
        each: top for each, top in tops.items() if top.with_name("__init__.py") not in tree.tracked
    }


def _is_copy(tree: WorkTree, file: Path, source: Path) -> bool:
    """By content, for a copy whose installer did not say where it came from."""
    versions = source, Path(tree.past.to_base_path(str(source)) or source)
    return any(_have_same_bytes(file, each) and each.stat().st_size for each in versions)


@lru_cache(maxsize=64)
def _submodule_is_as_it_was(tree: WorkTree, submodule: Path) -> bool:
    return tree.commit is not None and git.submodule_is_as_at(tree.root, submodule, tree.commit)


@lru_cache(maxsize=64)
def _is_as_it_was(tree: WorkTree, path: Path) -> bool:
    """Of a file, or of a package with its kernel and data files."""
    old = tree.past.to_base_path(str(path))
    if old is None:
        return False
    files = [each for each in tree.tracked if path in each.parents] or [path]
    return all(_have_same_bytes(each, Path(old, each.relative_to(path))) for each in files)


def _have_same_bytes(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _is_within(file: Path, places: list[Path]) -> bool:
    return any(file.is_relative_to(each) for each in places)
