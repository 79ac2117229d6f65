"""Reading a repository without changing it."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError

# Git sets these for a hook, and they would override the folder in which we run it.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_SUBMODULE_MODE = "160000"


def root_of(folder: Path) -> Path | None:
    found = _git(folder, "rev-parse", "--show-toplevel")
    return Path(found).resolve() if found else None


def tracked(root: Path) -> tuple[frozenset[Path], frozenset[Path]]:
    """Today's files, and today's submodules."""
    lines = filter(None, (_git(root, "ls-files", "--stage", "-z") or "").split("\0"))
    entries = [(line.startswith(_SUBMODULE_MODE), root / line.partition("\t")[2]) for line in lines]
    return (
        frozenset(path for is_submodule, path in entries if not is_submodule),
        frozenset(path for is_submodule, path in entries if is_submodule),
    )


def submodule_is_as_at(root: Path, submodule: Path, commit: str) -> bool:
    name = f"{commit}:{submodule.relative_to(root).as_posix()}"
    then = _git(root, "rev-parse", "--verify", "--quiet", name)
    edits = _git(submodule, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return then is not None and then == _git(submodule, "rev-parse", "HEAD") and edits == ""


def copy_of(root: Path, commit: str, scratch: Path) -> Path:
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


def commit_of(root: Path, ref: str) -> str | None:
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
