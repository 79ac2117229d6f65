"""What `apply` keeps on disk between commands. Trouble with it costs time, and is no error."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from kernelmatch.core.atomic_write import atomic_path
from kernelmatch.core.errors import KernelmatchError

MAX_BYTES = 256 << 20
_SUFFIX = ".kept"
_DIGEST_BYTES, _BLOCK_BYTES = 32, 4096

log = logging.getLogger("kernelmatch.cache")


def cache_folder() -> Path:
    chosen = os.environ.get("KERNELMATCH_CACHE_DIR")
    return Path(os.path.expanduser(chosen or platformdirs.user_cache_dir("kernelmatch", False)))  # noqa: PTH111


def read_entry(key: str) -> bytes | None:
    """None if it is absent or damaged."""
    path = _path(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    if stored[:_DIGEST_BYTES] != _digest(key, content):
        log.debug("%s is damaged", path)
        return None
    with suppress(OSError):
        os.utime(path)  # The longest unused go first.
    return content


def write_entry(key: str, content: bytes) -> None:
    try:
        # Private, since whoever can write here can have machine code run.
        cache_folder().mkdir(0o700, parents=True, exist_ok=True)
        with atomic_path(_path(key)) as partial:
            partial.write_bytes(_digest(key, content) + content)
        _trim()
    except (OSError, KernelmatchError) as error:
        log.debug("nothing is kept: %s", error)


def delete_entry(key: str) -> None:
    with suppress(OSError):
        _path(key).unlink()


def _path(key: str) -> Path:
    return cache_folder() / f"{key}{_SUFFIX}"


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _trim() -> None:
    entries = []
    for path in cache_folder().glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # Another process is trimming too.
            status = path.stat()
            entries.append((status.st_mtime, max(status.st_size, _BLOCK_BYTES), path))
    total = 0
    for _, nbytes, path in sorted(entries, reverse=True):
        if (total := total + nbytes) > MAX_BYTES:
            path.unlink(missing_ok=True)
