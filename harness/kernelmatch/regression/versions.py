"""Where the old and the new code are: `--base` as a path, or as a git ref copied to a folder."""

from __future__ import annotations

import dataclasses
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.machinery import all_suffixes
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plugin_sources import BaseTree, PluginSources
from kernelmatch.core.selection import Selection
from kernelmatch.plugins.base_imports import NO_REDIRECTION
from kernelmatch.regression import git
from kernelmatch.regression.installed_code import HARNESS_FOLDER, InstalledCode
from kernelmatch.regression.shared_code import WorkTree

_BUILT_IN = "implementations"
_PROJECT_FILES = ("pyproject.toml", "setup.py")


@dataclass(frozen=True)
class CodeVersion:
    label: str
    selection: Selection
    entry_points: tuple[str, ...]
    """The names of the installed plug-ins that come from the work tree."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """For its workers."""
    notes: tuple[str, ...] = ()
    work_tree: WorkTree | None = None
    """What the old version stands in for."""


def find_versions(
    selection: Selection, base: str, scratch: Path
) -> tuple[CodeVersion, CodeVersion]:
    """The old and the new."""
    if not base or base.startswith("-"):
        raise KernelmatchError(
            f"--base {base!r} is not a git ref; give one, or a path such as ./{base or 'old.py'}"
        )
    plugins = [Path(each).resolve() for each in selection.sources.paths]
    for plugin in plugins:
        if not plugin.exists():
            raise KernelmatchError(f"plug-in {plugin} does not exist; give a .py file or a folder")
    for each in selection.functions:
        if not Path(each.path).is_file():
            raise KernelmatchError(f"{each.path} does not exist; give a function as FILE.py:NAME")
    files = [*plugins, *(Path(each.path).resolve() for each in selection.functions)]
    root = next(filter(None, (git.root_of(_folder_of(each)) for each in files or [Path()])), None)
    commit = git.commit_of(root, base) if root else None
    if os.path.exists(base):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        if commit:
            raise KernelmatchError(
                f"--base {base} is both a git ref and a path; write ./{base} for the path, "
                f"or {base}~0 for the ref"
            )
        return _at_path(selection, files, base, root, scratch)
    if root is None:
        why = "the code is in no git repository" if shutil.which("git") else "git is not installed"
        raise KernelmatchError(
            f"--base {base} is no file or folder, and {why}; give the path of the old plug-in"
        )
    if commit is None:
        raise KernelmatchError(
            f"--base {base} is no file or folder, and no commit in {root}; check the name, "
            "or fetch it (a CI checkout is often shallow)"
        )
    return _at_commit(selection, plugins, f"{base} ({commit[:10]})", root, commit, scratch)


def _at_path(
    selection: Selection, plugins: list[Path], base: str, repository: Path | None, scratch: Path
) -> tuple[CodeVersion, CodeVersion]:
    path, homes = Path(base).resolve(), list(dict.fromkeys(map(_folder_of, plugins)))
    root = repository or _project_of(homes[0] if homes else Path.cwd())
    there = _folder_of(path)
    folders = dict.fromkeys(homes, there)
    # In another checkout the plug-in has the same place, and the rest of the project is there too.
    for home in (each for each in homes or [root / _BUILT_IN] if root in each.parents):
        inner = home.relative_to(root).parts
        if there.parts[-len(inner) :] == inner:
            folders[root] = there.parents[len(inner) - 1]
    folders = {today: old for today, old in folders.items() if today != old}
    old_code = [path, *(old for old in folders.values() if not _holds_any(old, [root, *homes]))]
    work_tree = _work_tree(root, folders, None, old_code, scratch)
    entry_points = work_tree.installed.plugins()
    paths = (str(path),) if selection.sources.paths or not selection.functions else ()
    functions = tuple(
        dataclasses.replace(f, path=str(path / Path(f.path).name if path.is_dir() else path))
        for f in selection.functions
    )
    sources = PluginSources(paths, base_tree=work_tree.past)
    old = dataclasses.replace(selection, sources=sources, functions=functions)
    named = [
        *selection.sources.paths,
        *(f"{f.path}:{f.name_in_file or f.name}" for f in selection.functions),
    ]
    label = ", ".join(named) or "the built-in implementations"
    return (
        CodeVersion(base, old, entry_points, _imports(work_tree.past), work_tree=work_tree),
        _new_version(label, selection, entry_points),
    )


def _at_commit(
    selection: Selection, plugins: list[Path], label: str, root: Path, commit: str, scratch: Path
) -> tuple[CodeVersion, CodeVersion]:
    tree = git.copy_of(root, commit, scratch)
    work_tree = _work_tree(root, {root: tree}, commit, [tree], scratch)
    entry_points = work_tree.installed.plugins()
    notes = []

    def older(today: Path) -> str | None:
        if not today.is_relative_to(root):
            notes.append(f"{today.name} is outside the repository, so both sides use today's")
            return str(today)
        if (then := tree / today.relative_to(root)).exists():
            return str(then)
        notes.append(f"{today.relative_to(root)} does not exist at {label}")
        return None

    sources = PluginSources(tuple(filter(None, map(older, plugins))), base_tree=work_tree.past)
    paths = {each: older(Path(each.path).resolve()) for each in selection.functions}
    added = {each.chain_name for each, path in paths.items() if path is None}
    functions = tuple(
        dataclasses.replace(each, path=path)
        for each, path in paths.items()
        if path and each.chain_name not in added
    )
    is_named = bool(plugins or selection.functions)
    if not is_named and (root / _BUILT_IN).is_dir():
        if not (tree / _BUILT_IN).exists():
            raise KernelmatchError(f"{label} has no {_BUILT_IN} folder; choose a later --base")
        sources = PluginSources(builtin=str(tree / _BUILT_IN), base_tree=work_tree.past)
        selection = dataclasses.replace(
            selection, sources=PluginSources(builtin=str(root / _BUILT_IN))
        )
    elif not is_named and not entry_points:
        raise KernelmatchError(
            f"{root} has no {_BUILT_IN} folder and no installed plug-in, so nothing says what to "
            "compare; name your code with --plugin"
        )
    old = dataclasses.replace(selection, sources=sources, functions=functions)
    return (
        CodeVersion(label, old, entry_points, _imports(work_tree.past), tuple(notes), work_tree),
        _new_version("the work tree", selection, entry_points),
    )


def _new_version(label: str, selection: Selection, entry_points: tuple[str, ...]) -> CodeVersion:
    sources = dataclasses.replace(selection.sources, base_tree=NO_REDIRECTION)
    return CodeVersion(label, dataclasses.replace(selection, sources=sources), entry_points)


def _work_tree(
    root: Path, folders: dict[Path, Path], commit: str | None, old_code: list[Path], scratch: Path
) -> WorkTree:
    tracked, submodules = git.tracked(root)
    installed = InstalledCode(root, tracked)
    modules = [each for each in tracked if commit and each.name.endswith(tuple(all_suffixes()))]
    added = (each for each in modules if not (folders[root] / each.relative_to(root)).exists())
    (ledger := scratch.resolve() / "used").mkdir()
    past = BaseTree(
        tuple((str(today), str(old)) for today, old in folders.items()),
        tuple(map(str, installed.libraries())),
        frozenset(map(str, added)),
        str(ledger),
    )
    return WorkTree(root, past, installed, tracked, submodules, commit, tuple(old_code))


def _imports(past: BaseTree) -> dict[str, str]:
    """Each folder's old copy goes ahead of it, for modules that have since been deleted."""
    folders: list[str] = []
    for entry in (Path(each).resolve() for each in sys.path):
        older = None if entry == HARNESS_FOLDER.parent else past.to_base_path(str(entry))
        folders += [older, str(entry)] if older and Path(older).exists() else [str(entry)]
    return {"PYTHONPATH": os.pathsep.join(folders)}


def _project_of(folder: Path) -> Path:
    """Outside a repository."""
    for place in (folder, *folder.parents):
        if any((place / name).is_file() for name in _PROJECT_FILES):
            return place
    return folder


def _holds_any(folder: Path, paths: list[Path]) -> bool:
    return any(each.is_relative_to(folder) for each in paths)


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent
