"""Taking turns with the other runs that a cluster has on this host.

They compile and verify side by side, and one that samples has the machine alone. The locks are
on files, so the system frees them however their holder ends.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError

LOCK_FOLDER_VARIABLE = "KERNELMATCH_LOCKS"
# Not the temporary folder, which batch systems give each job separately.
_USUAL_FOLDER = "/tmp"


class _Seat:
    def __init__(self, door: int, room: int) -> None:
        self._door, self._room = door, room
        self.is_alone = False

    def take(self, alone: bool) -> None:
        """Whoever waits for the room holds the door, so that newcomers cannot keep it busy."""
        import fcntl

        fcntl.flock(self._room, fcntl.LOCK_UN)
        fcntl.flock(self._door, fcntl.LOCK_EX)
        fcntl.flock(self._room, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(self._door, fcntl.LOCK_UN)
        self.is_alone = alone


_seats: list[_Seat] = []


@contextmanager
def shared_host_lock(gpus: Iterable[str] = ()) -> Iterator[None]:
    """Around all of this process's work. The cards are its own throughout."""
    import fcntl

    with ExitStack() as stack:
        for card in sorted(set(gpus)):
            name = f"card-{hashlib.sha256(card.encode()).hexdigest()[:12]}"
            fcntl.flock(stack.enter_context(_lock_file(name)), fcntl.LOCK_EX)
        seat = _Seat(*(stack.enter_context(_lock_file(name)) for name in ("door", "room")))
        seat.take(alone=False)
        _seats.append(seat)
        stack.callback(_seats.pop)
        yield


@contextmanager
def exclusive_host_lock(is_needed: bool = True) -> Iterator[None]:
    """Around whatever reads the host's clock. Outside `sharing_machine`, nobody is waited for."""
    if not (is_needed and _seats) or _seats[-1].is_alone:
        yield
        return
    _seats[-1].take(alone=True)
    try:
        yield
    finally:
        _seats[-1].take(alone=False)


@contextmanager
def _lock_file(name: str) -> Iterator[int]:
    path = Path(os.environ.get(LOCK_FOLDER_VARIABLE) or _USUAL_FOLDER, f"kernelmatch-{name}.lock")
    try:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
            os.fchmod(descriptor, 0o444)  # For other users' workers, whatever the umask.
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
