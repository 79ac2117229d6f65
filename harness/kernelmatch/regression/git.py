"""Reads a git repository without changing it."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError

# Git sets these for a hook, and they would override the folder in which we run it.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_SUBMODULE_MODE = "160000"


def repository_root(folder: Path) -> Path | None:
    found = _git_output(folder, "rev-parse", "--show-toplevel")
    return Path(found).resolve() if found else None


def tracked_paths(root: Path) -> tuple[frozenset[Path], frozenset[Path]]:
    """Return the work tree's tracked files, and its submodules."""
    lines = filter(None, (_git_output(root, "ls-files", "--stage", "-z") or "").split("\0"))
    entries = [(line.startswith(_SUBMODULE_MODE), root / line.partition("\t")[2]) for line in lines]
    return (
        frozenset(path for is_submodule, path in entries if not is_submodule),
        frozenset(path for is_submodule, path in entries if is_submodule),
    )


def is_submodule_unchanged(root: Path, submodule: Path, commit: str) -> bool:
    """Return whether the submodule has no edits and is where `commit` had it."""
    name = f"{commit}:{submodule.relative_to(root).as_posix()}"
    pinned = _git_output(root, "rev-parse", "--verify", "--quiet", name)
    edits = _git_output(
        submodule, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no"
    )
    return (
        pinned is not None and pinned == _git_output(submodule, "rev-parse", "HEAD") and edits == ""
    )


def copy_commit(root: Path, commit: str, scratch: Path) -> Path:
    """Copy out the whole commit, since a plug-in may read any file in it, and return its folder.

    An index of our own leaves the repository as it is. `git archive` would drop the files that
    are marked export-ignore.
    """
    tree, index = scratch.resolve() / "tree", str(scratch.resolve() / "index")
    tree.mkdir()
    config = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
    for step in (("read-tree", commit), ("checkout-index", "-a", f"--prefix={tree.as_posix()}/")):
        done = _run_git(root, *config, *step, GIT_INDEX_FILE=index)
        if done.returncode:
            raise KernelmatchError(
                f"git could not copy {commit[:10]} ({os.fsdecode(done.stderr).strip()}); "
                "check it out elsewhere and give that path as --base"
            )
    return tree


def resolve_commit(root: Path, ref: str) -> str | None:
    """Return the hash of the commit that a ref names, or None if it names none."""
    # It takes two steps, because a ref such as ":/message" would swallow the suffix.
    found = _git_output(root, "rev-parse", "--verify", "--quiet", ref)
    if not found or found.startswith("^"):
        return None
    return _git_output(root, "rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")


def _git_output(folder: Path, *args: str) -> str | None:
    """Return what git prints, or None if it fails or is not installed."""
    if not shutil.which("git"):
        return None
    done = _run_git(folder, *args)
    if b"safe.directory" in done.stderr:
        raise KernelmatchError(f"git refuses this repository: {os.fsdecode(done.stderr).strip()}")
    return None if done.returncode else os.fsdecode(done.stdout).rstrip("\r\n")


def _run_git(folder: Path, *args: str, **variables: str) -> subprocess.CompletedProcess[bytes]:
    inherited = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    return subprocess.run(
        ["git", *args],
        cwd=folder,
        env=inherited | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
