"""Drops what the user's function prints in the many calls that only check it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _SilencedStream:
    """A stream that drops one thread's text, and passes on that of the others."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.silenced_thread: int | None = threading.get_ident()

    def write(self, text: str) -> Any:
        is_dropped = threading.get_ident() == self.silenced_thread
        return len(text) if is_dropped else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def _silenced(name: str) -> Iterator[None]:
    if (stream := getattr(sys, name)) is None:
        yield
        return
    setattr(sys, name, silenced := _SilencedStream(stream))
    try:
        yield
    finally:
        # A log handler may have kept it, and other threads may leave their blocks in any order.
        silenced.silenced_thread = None
        stream = getattr(sys, name)
        while isinstance(stream, _SilencedStream) and stream.silenced_thread is None:
            stream = stream.stream
        setattr(sys, name, stream)


@contextmanager
def silenced_output() -> Iterator[None]:
    """Drop what this thread writes to `sys.stdout` and `sys.stderr`."""
    with _silenced("stdout"), _silenced("stderr"):
        yield
