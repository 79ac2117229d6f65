"""A size-limited cache of bytes on disk, which `apply` keeps between commands.

Each entry is a file that starts with a checksum. A damaged or read-only cache only costs time.
"""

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
_CHECKSUM_BYTES = 32
_DISK_BLOCK_BYTES = 4096

log = logging.getLogger("kernelmatch.cache")


def cache_folder() -> Path:
    folder = os.environ.get("KERNELMATCH_CACHE_DIR")
    folder = folder or platformdirs.user_cache_dir("kernelmatch", appauthor=False)
    return Path(os.path.expanduser(folder))  # noqa: PTH111 (Path raises for an unknown user)


def read_entry(key: str) -> bytes | None:
    """Return the entry's content, or None if it is absent or damaged."""
    path = _entry_path(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_CHECKSUM_BYTES:]
    if stored[:_CHECKSUM_BYTES] != _checksum(key, content):
        log.debug("%s is damaged", path)
        return None
    with suppress(OSError):
        os.utime(path)  # Eviction goes by this time.
    return content


def write_entry(key: str, content: bytes) -> None:
    try:
        # The folder is private, since whoever can write in it can have machine code run.
        cache_folder().mkdir(0o700, parents=True, exist_ok=True)
        with atomic_path(_entry_path(key)) as partial:
            partial.write_bytes(_checksum(key, content) + content)
        _evict_least_recently_used()
    except (OSError, KernelmatchError) as error:
        log.debug("cannot write to the cache: %s", error)


def delete_entry(key: str) -> None:
    with suppress(OSError):
        _entry_path(key).unlink()


def _entry_path(key: str) -> Path:
    return cache_folder() / f"{key}{_SUFFIX}"


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _evict_least_recently_used() -> None:
    entries = []
    for path in cache_folder().glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # Another process is evicting too.
            status = path.stat()
            entries.append((status.st_mtime, max(status.st_size, _DISK_BLOCK_BYTES), path))
    total_bytes = 0
    for _, nbytes, path in sorted(entries, reverse=True):
        total_bytes += nbytes
        if total_bytes > MAX_BYTES:
            path.unlink(missing_ok=True)
