"""Keeps the last lines that a worker printed, to show them if it fails."""

import os
import threading
from pathlib import Path
from typing import IO

from kernelmatch.core.tracebacks import without_paths

_MAX_KEPT_BYTES = 30_000
_MAX_SHOWN_CHARACTERS, _MAX_SHOWN_LINES = 3000, 30
_DRAIN_SECONDS = 1


class OutputTail:
    """Reads a stream in a thread and keeps only its end, since a kernel may print for ever."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._tail = b""
        self._bytes_read = self._bytes_read_at_clear = 0
        self._reader = threading.Thread(target=self._read, args=[stream], daemon=True)
        self._reader.start()

    def clear(self) -> None:
        self._bytes_read_at_clear = self._bytes_read

    def read_after_exit(self) -> str:
        """Return the last lines that were printed since `clear`. The worker must have ended."""
        # The wait is limited because a process that left the worker's group may hold the pipe.
        self._reader.join(_DRAIN_SECONDS)
        new_bytes = self._bytes_read - self._bytes_read_at_clear
        text = self._tail[max(0, len(self._tail) - new_bytes) :].decode(errors="replace")
        lines = [line for line in text.splitlines() if line.strip() and not _is_noise(line)]
        return without_paths("\n".join(lines[-_MAX_SHOWN_LINES:]))[-_MAX_SHOWN_CHARACTERS:]

    def _read(self, stream: IO[bytes]) -> None:
        with stream:
            while chunk := os.read(stream.fileno(), 1 << 16):
                self._tail = (self._tail + chunk)[-_MAX_KEPT_BYTES:]
                self._bytes_read += len(chunk)


def _is_noise(line: str) -> bool:
    """A crash dump lists the harness's frames and every extension. Only the user's lines help."""
    is_harness_frame = str(Path(__file__).parents[2]) in line and "bundled" not in line
    return is_harness_frame or line.startswith(("Extension modules:", '  File "<frozen'))
