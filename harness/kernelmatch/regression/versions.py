"""Where the old and the new code are: `--base` as a path, or as a git ref copied to a folder."""

from __future__ import annotations

import dataclasses
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelmatch.base.errors import KernelmatchError
from kernelmatch.model.selection import Selection
from kernelmatch.model.sources import Sources

_BUILT_IN = "implementations"
# Git sets these for a hook, and they would override the folder in which we run it.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


@dataclass(frozen=True)
class Version:
    label: str
    selection: Selection
    environment: Mapping[str, str] = field(default_factory=dict)
    """For its workers."""
    notes: tuple[str, ...] = ()


def find_versions(selection: Selection, base: str, scratch: Path) -> tuple[Version, Version]:
    """The old and the new."""
    if not base or base.startswith("-"):
        raise KernelmatchError(
            f"--base {base!r} is not a git ref; give one, or a path such as ./{base or 'old.py'}"
        )
    plugins = [Path(each).resolve() for each in selection.sources.paths]
    for plugin in plugins:
        if not plugin.exists():
            raise KernelmatchError(f"plug-in {plugin} does not exist; give a .py file or a folder")
    roots = (_git(_folder_of(each), "rev-parse", "--show-toplevel") for each in plugins or [Path()])
    root = next((Path(each).resolve() for each in roots if each), None)
    commit = _commit(root, base) if root else None
    if os.path.exists(base):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        if commit:
            raise KernelmatchError(
                f"--base {base} is both a git ref and a path; write ./{base} for the path, "
                f"or {base}~0 for the ref"
            )
        return _at_path(selection, plugins, base)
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


def _at_path(selection: Selection, plugins: list[Path], base: str) -> tuple[Version, Version]:
    path, homes = Path(base).resolve(), {_folder_of(each) for each in plugins}
    old = dataclasses.replace(selection, sources=Sources((str(path),)))
    imports = _imports(lambda entry: _folder_of(path) if entry in homes else None)
    label = ", ".join(selection.sources.paths) or "the built-in implementations"
    return Version(base, old, imports), Version(label, selection)


def _at_commit(
    selection: Selection, plugins: list[Path], label: str, root: Path, commit: str, scratch: Path
) -> tuple[Version, Version]:
    if not plugins and not (root / _BUILT_IN).is_dir():
        raise KernelmatchError(
            f"{root} has no {_BUILT_IN} folder, so nothing says what to compare; "
            "name your code with --plugin"
        )
    tree = _copy_of(root, commit, scratch)

    def then(path: Path) -> Path | None:
        if not path.is_relative_to(root):
            return None
        return older if (older := tree / path.relative_to(root)).exists() else None

    paths, notes = [], []
    for plugin in plugins:
        if not plugin.is_relative_to(root):
            paths.append(str(plugin))
            notes.append(f"{plugin.name} is outside the repository, so both sides use today's")
        elif older := then(plugin):
            paths.append(str(older))
        else:
            notes.append(f"{plugin.relative_to(root)} does not exist at {label}")
    sources = Sources(tuple(paths))
    if not plugins:
        if not then(root / _BUILT_IN):
            raise KernelmatchError(f"{label} has no {_BUILT_IN} folder; choose a later --base")
        sources = Sources(builtin=str(tree / _BUILT_IN))
        selection = dataclasses.replace(selection, sources=Sources(builtin=str(root / _BUILT_IN)))
    old = dataclasses.replace(selection, sources=sources)
    return Version(label, old, _imports(then), tuple(notes)), Version("the work tree", selection)


def _imports(older: Callable[[Path], Path | None]) -> dict[str, str]:
    """Put each folder's old copy ahead of it, or the old plug-in would import today's helpers."""
    ours = Path(__file__).resolve().parents[2]
    folders: list[Path | None] = []
    for entry in (Path(each).resolve() for each in sys.path):
        folders += [None if entry == ours else older(entry), entry]
    return {"PYTHONPATH": os.pathsep.join(str(each) for each in folders if each)}


def _copy_of(root: Path, commit: str, scratch: Path) -> Path:
    """The whole tree, since a plug-in may read any file in it.

    An index of our own leaves the repository as it is. `git archive` would drop the files that
    are marked export-ignore.
    """
    tree, index = scratch.resolve() / "tree", str(scratch.resolve() / "index")
    tree.mkdir()
    plain = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
    for step in (("read-tree", commit), ("checkout-index", "-a", f"--prefix={tree.as_posix()}/")):
        done = _run_git(root, *plain, *step, GIT_INDEX_FILE=index)
        if done.returncode:
            raise KernelmatchError(
                f"git could not copy {commit[:10]} ({os.fsdecode(done.stderr).strip()}); "
                "check it out elsewhere and give that path as --base"
            )
    return tree


def _commit(root: Path, ref: str) -> str | None:
    # In two steps, because a ref such as ":/message" would swallow the suffix.
    found = _git(root, "rev-parse", "--verify", "--quiet", ref)
    if not found or found.startswith("^"):
        return None
    return _git(root, "rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")


def _git(folder: Path, *arguments: str) -> str | None:
    """Its answer, or None if it has none."""
    if not shutil.which("git"):
        return None
    done = _run_git(folder, *arguments)
    if b"safe.directory" in done.stderr:
        raise KernelmatchError(f"git refuses this repository: {os.fsdecode(done.stderr).strip()}")
    return None if done.returncode else os.fsdecode(done.stdout).rstrip("\r\n")


def _run_git(folder: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[bytes]:
    inherited = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    return subprocess.run(
        ["git", *arguments],
        cwd=folder,
        env=inherited | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent
