"""Writes a file so that readers see the old one or the whole new one, never a part."""

import errno
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kernelmatch.core.errors import KernelmatchError

_FIXES_BY_ERRNO = {
    errno.ENOSPC: "free some space, or choose another disk",
    errno.EDQUOT: "free some space, or choose another disk",
    errno.EFBIG: "raise the limit on a file's size (ulimit -f), or choose another disk",
    errno.EACCES: "choose a folder that you may write to",
    errno.EROFS: "choose a folder that you may write to",
}


def partial_files_pattern(pid: int) -> str:
    """Return a glob for the partial files and scratch folders that a killed process leaves."""
    return f".*.{pid}.partial*"


def scratch_prefix() -> str:
    """Return the prefix for a temporary folder that `partial_files_pattern` will match."""
    return f".kernelmatch.{os.getpid()}.partial-"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a neighbouring path to write; it replaces `path` if the block ends without error."""
    # The name holds a digest, because the real name may already be as long as a name can be.
    digest = zlib.crc32(os.fsencode(path.name))
    partial = path.parent / f".{digest:08x}.{os.getpid()}.partial{path.suffix}"
    try:
        with explain_write_errors(path, partial):
            if path.exists() and not path.is_file():
                raise KernelmatchError(
                    f"cannot write {path}: it is a folder or a device; name a file"
                )
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            partial.replace(path)
    finally:
        with suppress(OSError):  # It has been renamed, or could never be created.
            partial.unlink()


@contextmanager
def create_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that must not exist yet, and delete it if the block fails."""
    try:
        with path.open("xb") as stream, ExitStack() as undo:
            undo.callback(path.unlink)
            undo.callback(stream.close)
            yield stream
            stream.flush()
            undo.pop_all()
    except OSError as error:
        raise KernelmatchError(
            f"cannot create {path}: {error.strerror}; choose another name"
        ) from None


@contextmanager
def explain_write_errors(path: Path, partial: Path) -> Iterator[None]:
    """Report an OSError as a failure to write `path`, whose content goes to `partial`."""
    try:
        yield
    except OSError as error:
        cause = error if error.errno else _probe_write_error(partial) or error
        fix = _FIXES_BY_ERRNO.get(cause.errno or 0, "choose another name or place")
        raise KernelmatchError(f"cannot write {path}: {cause.strerror or cause}; {fix}") from None


def _probe_write_error(partial: Path) -> OSError | None:
    """Return the error from appending to the file, if any.

    NumPy, astropy and GDAL drop the system's reason for a short write, so it is provoked again.
    """
    try:
        with partial.open("ab") as stream:
            stream.write(bytes(1 << 20))
    except OSError as error:
        return error
    return None
