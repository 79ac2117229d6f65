"""Locates the gate's two versions of the code. `--base` is a path, or a git ref to copy out."""

from __future__ import annotations

import ast
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.machinery import all_suffixes
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plain_functions import PlainFunction, Rival
from kernelmatch.core.plugin_sources import BaseTree, PluginSources
from kernelmatch.core.selection import Selection
from kernelmatch.plugins.base_imports import NO_REDIRECTION
from kernelmatch.plugins.source.syntax import bound_names
from kernelmatch.regression import git
from kernelmatch.regression.installed_code import HARNESS_FOLDER, InstalledCode
from kernelmatch.regression.shared_code import WorkTree

_BUILT_IN_FOLDER = "implementations"
_PROJECT_FILES = ("pyproject.toml", "setup.py")


@dataclass(frozen=True)
class CodeVersion:
    """One side of the gate, with what its workers need to load it."""

    label: str
    selection: Selection
    entry_points: tuple[str, ...]
    """The names of the installed plug-ins that come from the work tree."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Environment variables for its workers."""
    notes: tuple[str, ...] = ()
    work_tree: WorkTree | None = None
    """The work tree that the base is an old copy of. The head has None."""


def find_versions(
    selection: Selection, base: str, scratch: Path
) -> tuple[CodeVersion, CodeVersion]:
    """Return the base and the head. A git ref is copied into the folder `scratch`."""
    if not base or base.startswith("-"):
        raise KernelmatchError(
            f"--base {base!r} is not a git ref; give one, or a path such as ./{base or 'old.py'}"
        )
    folders = [_folder_of(path) for path in _selected_paths(selection)]
    root = next(filter(None, map(git.repository_root, folders or [Path()])), None)
    commit = git.resolve_commit(root, base) if root else None
    if os.path.exists(base):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        if commit:
            raise KernelmatchError(
                f"--base {base} is both a git ref and a path; write ./{base} for the path, "
                f"or {base}~0 for the ref"
            )
        return _versions_at_path(selection, base, list(dict.fromkeys(folders)), root, scratch)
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
    return _versions_at_commit(selection, f"{base} ({commit[:10]})", root, commit, scratch)


def _selected_paths(selection: Selection) -> list[Path]:
    """Return the plug-ins and the functions' files. Raise KernelmatchError if one is missing."""
    plugins = [Path(path).resolve() for path in selection.sources.paths]
    for plugin in plugins:
        if not plugin.exists():
            raise KernelmatchError(f"plug-in {plugin} does not exist; give a .py file or a folder")
    files = [function.path for function in selection.functions]
    others = [*filter(None, [selection.maker]), *(rival.function for rival in selection.rivals)]
    for file in (*files, *(function.path for function in others)):
        if not Path(file).is_file():
            raise KernelmatchError(f"{file} does not exist; give a function as FILE.py:NAME")
    return [*plugins, *(Path(file).resolve() for file in files)]


def _versions_at_path(
    selection: Selection,
    base: str,
    head_folders: list[Path],
    repository: Path | None,
    scratch: Path,
) -> tuple[CodeVersion, CodeVersion]:
    base_path = Path(base).resolve()
    root = repository or _project_root(head_folders[0] if head_folders else Path.cwd())
    copies = _match_folders(root, head_folders, _folder_of(base_path))
    # A folder that also holds the head, as with old.py beside new.py, is not all base code.
    base_only = [
        copy
        for copy in copies.values()
        if not any(head.is_relative_to(copy) for head in (root, *head_folders))
    ]
    work_tree = _describe_work_tree(root, copies, None, [base_path, *base_only], scratch)
    has_plugin = selection.sources.paths or not selection.functions
    sources = PluginSources((str(base_path),) if has_plugin else (), base_tree=work_tree.base)
    functions, names = [], list(selection.sources.paths)
    for function in selection.functions:
        file = base_path / Path(function.path).name if base_path.is_dir() else base_path
        functions.append(replace(function, path=str(file)))
        names.append(f"{function.path}:{function.name_in_file or function.name}")
    base_files = {
        Path(head.path).resolve(): Path(old.path)
        for head, old in zip(selection.functions, functions, strict=True)
    }

    def old_copy_of(file: Path) -> Path:
        return base_files.get(file) or work_tree.base_copy_of(file)

    maker, rivals = selection.maker, _base_rivals(selection.rivals, old_copy_of)
    if maker and maker.path:
        maker = _base_maker(maker, old_copy_of(Path(maker.path).resolve()))
    base_selection = replace(
        selection, sources=sources, functions=tuple(functions), maker=maker, rivals=rivals
    )
    entry_points, environment = work_tree.installed.plugin_names(), _base_environment(work_tree)
    return (
        CodeVersion(base, base_selection, entry_points, environment, work_tree=work_tree),
        _head_version(", ".join(names) or "the built-in implementations", selection, entry_points),
    )


def _match_folders(root: Path, head_folders: list[Path], base_folder: Path) -> dict[Path, Path]:
    """Return the old copy of each of the head's folders that has one."""
    copies = dict.fromkeys(head_folders, base_folder)
    # If the plug-in has the same place in another checkout, the whole project is there too.
    for folder in head_folders or [root / _BUILT_IN_FOLDER]:
        if root in folder.parents:
            place = folder.relative_to(root).parts
            if base_folder.parts[-len(place) :] == place:
                copies[root] = base_folder.parents[len(place) - 1]
    return {head: copy for head, copy in copies.items() if head != copy}


def _versions_at_commit(
    selection: Selection, label: str, root: Path, commit: str, scratch: Path
) -> tuple[CodeVersion, CodeVersion]:
    checkout = git.copy_commit(root, commit, scratch)
    work_tree = _describe_work_tree(root, {root: checkout}, commit, [checkout], scratch)
    entry_points = work_tree.installed.plugin_names()
    notes = []

    def base_path_of(path: str) -> str | None:
        head = Path(path).resolve()
        if not head.is_relative_to(root):
            notes.append(f"{head.name} is outside the repository, so both sides use today's")
            return str(head)
        if (copy := checkout / head.relative_to(root)).exists():
            return str(copy)
        notes.append(f"{head.relative_to(root)} does not exist at {label}")
        return None

    plugins = tuple(filter(None, map(base_path_of, selection.sources.paths)))
    sources = PluginSources(plugins, base_tree=work_tree.base)
    files = {function: base_path_of(function.path) for function in selection.functions}
    added_chains = {function.chain_name for function, file in files.items() if file is None}
    functions = tuple(
        replace(function, path=file)
        for function, file in files.items()
        if file and function.chain_name not in added_chains
    )
    if not (selection.sources.paths or selection.functions):
        if (root / _BUILT_IN_FOLDER).is_dir():
            if not (checkout / _BUILT_IN_FOLDER).exists():
                raise KernelmatchError(
                    f"{label} has no {_BUILT_IN_FOLDER} folder; choose a later --base"
                )
            sources = replace(sources, builtin=str(checkout / _BUILT_IN_FOLDER))
            head_sources = PluginSources(builtin=str(root / _BUILT_IN_FOLDER))
            selection = replace(selection, sources=head_sources)
        elif not entry_points:
            raise KernelmatchError(
                f"{root} has no {_BUILT_IN_FOLDER} folder and no installed plug-in, so nothing "
                "says what to compare; name your code with --plugin"
            )
    maker = selection.maker if functions else None
    if maker and maker.path:
        old_file = work_tree.base_copy_of(Path(maker.path).resolve())
        maker = _base_maker(maker, old_file)
        if maker.is_newer and old_file.is_relative_to(checkout):
            maker = _copied_beside(maker, old_file)
    rivals = _base_rivals(selection.rivals if functions else (), work_tree.base_copy_of)
    base_selection = replace(
        selection, sources=sources, functions=functions, maker=maker, rivals=rivals
    )
    environment = _base_environment(work_tree)
    return (
        CodeVersion(label, base_selection, entry_points, environment, tuple(notes), work_tree),
        _head_version("the work tree", selection, entry_points),
    )


def _base_maker(maker: PlainFunction, old_file: Path) -> PlainFunction:
    """Return the old maker if there is one, since the objects that it makes have the old methods.

    It serves only to trace and probe the old code. Both sides are timed on the head's examples.
    """
    return _old_version(maker, old_file) or replace(maker, is_newer=True)


def _base_rivals(rivals: Sequence[Rival], old_copy_of: Callable[[Path], Path]) -> tuple[Rival, ...]:
    """Return the old version of each rival that has one. The gate lists the others as new."""
    return tuple(
        Rival(old, rival.backend)
        for rival in rivals
        if (old := _old_version(rival.function, old_copy_of(Path(rival.function.path).resolve())))
    )


def _old_version(function: PlainFunction, old_file: Path) -> PlainFunction | None:
    with suppress(OSError, SyntaxError, ValueError):
        statements = ast.parse(old_file.read_bytes()).body
        if any(function.own_name.partition(".")[0] in bound_names(node) for node in statements):
            return replace(function, path=str(old_file))
    return None


def _copied_beside(maker: PlainFunction, old_file: Path) -> PlainFunction:
    """Put today's maker into the old checkout, where it imports the old modules."""
    copy = old_file.with_name(f"todays_{old_file.name}")
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(maker.path, copy)
    return replace(maker, path=str(copy))


def _head_version(label: str, selection: Selection, entry_points: tuple[str, ...]) -> CodeVersion:
    sources = replace(selection.sources, base_tree=NO_REDIRECTION)
    return CodeVersion(label, replace(selection, sources=sources), entry_points)


def _describe_work_tree(
    root: Path, copies: dict[Path, Path], commit: str | None, base_paths: list[Path], scratch: Path
) -> WorkTree:
    tracked, submodules = git.tracked_paths(root)
    installed = InstalledCode(root, tracked)
    added_modules = []
    if commit:
        modules = (file for file in tracked if file.name.endswith(tuple(all_suffixes())))
        added_modules = [
            file for file in modules if not (copies[root] / file.relative_to(root)).exists()
        ]
    log_folder = scratch.resolve() / "used"
    log_folder.mkdir()
    base_tree = BaseTree(
        tuple((str(head), str(copy)) for head, copy in copies.items()),
        tuple(map(str, installed.library_folders())),
        frozenset(map(str, added_modules)),
        str(log_folder),
    )
    return WorkTree(root, base_tree, installed, tracked, submodules, commit, tuple(base_paths))


def _base_environment(work_tree: WorkTree) -> dict[str, str]:
    """Put each folder's old copy ahead of it on the path, for modules that the head has deleted."""
    folders: list[str] = []
    for entry in sys.path:
        folder = Path(entry).resolve()
        copy = work_tree.base.to_base_path(str(folder))
        if copy and folder != HARNESS_FOLDER.parent and Path(copy).exists():
            folders.append(copy)
        folders.append(str(folder))
    return {"PYTHONPATH": os.pathsep.join(folders)}


def _project_root(folder: Path) -> Path:
    """Return the root of a project that is in no git repository."""
    for candidate in (folder, *folder.parents):
        if any((candidate / name).is_file() for name in _PROJECT_FILES):
            return candidate
    return folder


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent
