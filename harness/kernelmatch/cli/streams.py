"""Keeps a closed pipe or a full disk from ending a command before its work is saved."""

from __future__ import annotations

import errno
import io
import os
import sys
from typing import Any

from kernelmatch.core.errors import KernelmatchError


class _UnfailingFile(io.FileIO):
    """This file remembers its first write error in place of raising it, and then drops all data."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        return len(data)


def protect_streams() -> None:
    """Make sure that writing to standard output or standard error cannot raise."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # The parent process closed it.
            setattr(sys, name, io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8", "replace"))
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
            is_original = stream is getattr(sys, f"__{name}__")
            if is_original and not stream.isatty():
                setattr(sys, name, _unfailing_copy(stream))


def require_output_written() -> None:
    """Raise KernelmatchError if any standard output was lost.

    A broken pipe does not count, since a reader that leaves early, such as `head`, wants no more.
    """
    sys.stdout.flush()
    file = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    if isinstance(file, _UnfailingFile) and file.error and file.error.errno != errno.EPIPE:
        raise KernelmatchError(
            f"cannot write the output: {file.error.strerror}; free space, or send it elsewhere"
        )


def _unfailing_copy(stream: io.TextIOWrapper) -> io.TextIOWrapper:
    return io.TextIOWrapper(
        io.BufferedWriter(_UnfailingFile(stream.fileno(), "w", closefd=False)),
        stream.encoding,
        stream.errors,
        line_buffering=stream.line_buffering or stream.write_through,
    )
