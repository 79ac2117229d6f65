"""A readers-writer lock between the runs that a cluster has on one host.

Runs compile and verify side by side under the shared lock, and take the exclusive lock to measure.
The locks are on files, so the system releases them however their holder ends. `fcntl` is imported
inside functions to keep the package importable where there is none.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError

LOCK_FOLDER_VARIABLE = "KERNELMATCH_LOCKS"
# This is not `tempfile.gettempdir()`, because batch systems give each job a separate one.
_DEFAULT_LOCK_FOLDER = "/tmp"


class _HostLock:
    """The host's lock, which this process holds in either shared or exclusive mode."""

    def __init__(self, turnstile_fd: int, lock_fd: int) -> None:
        self._turnstile_fd, self._lock_fd = turnstile_fd, lock_fd
        self.is_exclusive = False

    def acquire(self, exclusive: bool) -> None:
        import fcntl

        fcntl.flock(self._lock_fd, fcntl.LOCK_UN)
        # A waiter holds the turnstile, so that a stream of new shared holders cannot starve it.
        fcntl.flock(self._turnstile_fd, fcntl.LOCK_EX)
        fcntl.flock(self._lock_fd, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        fcntl.flock(self._turnstile_fd, fcntl.LOCK_UN)
        self.is_exclusive = exclusive


_held_locks: list[_HostLock] = []


@contextmanager
def shared_host_lock(gpus: Iterable[str] = ()) -> Iterator[None]:
    """Share the host for all of this process's work, and reserve these GPUs throughout."""
    import fcntl

    with ExitStack() as stack:
        for gpu in sorted(set(gpus)):
            name = f"card-{hashlib.sha256(gpu.encode()).hexdigest()[:12]}"
            fcntl.flock(stack.enter_context(_open_lock_file(name)), fcntl.LOCK_EX)
        # The files' names must not change, since other releases may be running on this host.
        lock = _HostLock(
            turnstile_fd=stack.enter_context(_open_lock_file("door")),
            lock_fd=stack.enter_context(_open_lock_file("room")),
        )
        lock.acquire(exclusive=False)
        _held_locks.append(lock)
        stack.callback(_held_locks.pop)
        yield


@contextmanager
def exclusive_host_lock() -> Iterator[None]:
    """Have the host alone while timing on its clock. It does nothing outside `shared_host_lock`."""
    if not _held_locks or _held_locks[-1].is_exclusive:
        yield
        return
    _held_locks[-1].acquire(exclusive=True)
    try:
        yield
    finally:
        _held_locks[-1].acquire(exclusive=False)


@contextmanager
def _open_lock_file(name: str) -> Iterator[int]:
    folder = os.environ.get(LOCK_FOLDER_VARIABLE) or _DEFAULT_LOCK_FOLDER
    path = Path(folder, f"kernelmatch-{name}.lock")
    try:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
            os.fchmod(descriptor, 0o444)  # Other users' workers must open it, whatever the umask.
        except FileExistsError:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise KernelmatchError(
            f"cannot open {path}: {error.strerror}; start this host's workers with "
            f"{LOCK_FOLDER_VARIABLE} naming one folder that they can all write in"
        ) from None
    try:
        yield descriptor
    finally:
        os.close(descriptor)
