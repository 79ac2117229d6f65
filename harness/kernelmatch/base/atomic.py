"""Writing a file so that readers see the old one or the whole new one, never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelmatch.base.errors import KernelmatchError


def unfinished_pattern(pid: int) -> str:
    """Matches the partial files and scratch folders of a process, for when it has been killed."""
    return f".*.{pid}.partial*"


def scratch_prefix() -> str:
    """For a temporary folder beside a result."""
    return f".kernelmatch.{os.getpid()}.partial-"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a neighbouring path to write; it replaces `path` if the block ends without error."""
    if path.exists() and not path.is_file():
        raise KernelmatchError(f"cannot write {path}: it is a folder or a device; name a file")
    partial = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise KernelmatchError(
            f"cannot write {path}: {error.strerror or error}; choose another place or free space"
        ) from None
