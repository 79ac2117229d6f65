"""The end of what a worker prints. The rest is dropped, since a kernel may print for ever."""

import os
import threading
from pathlib import Path
from typing import IO

from kernelmatch.core.tracebacks import without_paths

_KEPT_BYTES = 30_000
_SHOWN_CHARACTERS, _SHOWN_LINES = 3000, 30
_CLOSING_SECONDS = 1


class OutputTail:
    def __init__(self, stream: IO[bytes]) -> None:
        self._tail = b""
        self._total = self._start = 0
        self._reader = threading.Thread(target=self._read, args=[stream], daemon=True)
        self._reader.start()

    def clear(self) -> None:
        self._start = self._total

    def read_after_exit(self) -> str:
        """Since `forget`, once the worker has ended."""
        self._reader.join(_CLOSING_SECONDS)  # A process that left its group may hold the pipe.
        recent = self._tail[max(0, len(self._tail) - (self._total - self._start)) :]
        # A crash dump lists our own frames and every loaded extension; the user's lines matter.
        ours = str(Path(__file__).parents[2])
        kept = [
            line
            for line in recent.decode(errors="replace").splitlines()
            if line.strip()
            and (ours not in line or "bundled" in line)
            and not line.startswith(("Extension modules:", '  File "<frozen'))
        ]
        return without_paths("\n".join(kept[-_SHOWN_LINES:]))[-_SHOWN_CHARACTERS:]

    def _read(self, stream: IO[bytes]) -> None:
        with stream:
            while piece := os.read(stream.fileno(), 1 << 16):
                self._tail = (self._tail + piece)[-_KEPT_BYTES:]
                self._total += len(piece)
