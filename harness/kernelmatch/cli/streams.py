"""Standard output and error that cannot end a command half-way, and so lose its work."""

from __future__ import annotations

import errno
import io
import os
import sys
from typing import Any

from kernelmatch.core.errors import KernelmatchError

# Windows reports a pipe whose reader has gone as an invalid argument.
_READER_LEFT = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)


class _UnfailingFile(io.FileIO):
    """After a failure, it drops what it is given."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        if self.failure is None:
            try:
                return super().write(data)
            except OSError as error:
                self.failure = error
        return len(data)


def protect_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # The caller closed it.
            setattr(sys, name, io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8", "replace"))
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
            if stream is getattr(sys, f"__{name}__") and not stream.isatty():
                buffer = io.BufferedWriter(_UnfailingFile(stream.fileno(), "w", closefd=False))
                by_line = stream.line_buffering or stream.write_through
                wrapper = io.TextIOWrapper(buffer, stream.encoding, stream.errors, None, by_line)
                setattr(sys, name, wrapper)


def require_output_written() -> None:
    """A reader that leaves early, such as `head`, has all that it wanted."""
    sys.stdout.flush()
    outlet = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    if (
        isinstance(outlet, _UnfailingFile)
        and outlet.failure
        and outlet.failure.errno not in _READER_LEFT
    ):
        raise KernelmatchError(
            f"cannot write the output: {outlet.failure.strerror}; free space, or send it elsewhere"
        )
