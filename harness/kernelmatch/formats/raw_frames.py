"""Frames that lie in a file as plain bytes, one after another."""

from __future__ import annotations

import bz2
import gzip
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.core.array_pool import pooled_empty
from kernelmatch.core.arrays import Array
from kernelmatch.formats.source import damaged_file_error, explain_decode_errors

GZIP, BZIP2 = b"\x1f\x8b", b"BZh"


def open_bytes(path: Path) -> io.BufferedIOBase:
    """The file's content, decompressed if it is gzip or bzip2."""
    with path.open("rb") as stream:
        start = stream.read(3)
    if start.startswith(GZIP):
        return gzip.GzipFile(path)
    return bz2.BZ2File(path) if start == BZIP2 else path.open("rb")


@dataclass(frozen=True)
class RawFrames:
    """Read, not mapped: mapped pages count as the process's memory until they are unmapped."""

    name: str
    path: Path
    offset: int
    count: int
    frame_shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def check_length(self) -> None:
        wanted = self.offset + self.count * math.prod(self.frame_shape) * self.dtype.itemsize
        if (length := self.path.stat().st_size) < wanted:
            raise damaged_file_error(
                self.name, f"it has {length:,} bytes and its header needs {wanted:,}"
            )

    def frames(self) -> Iterator[Array]:
        with explain_decode_errors(self.name), open_bytes(self.path) as stream:
            stream.seek(self.offset)
            for index in range(self.count):
                frame = self._read(stream, self.frame_shape[0])
                if index == self.count - 1 and not isinstance(stream, io.BufferedReader):
                    stream.seek(0, io.SEEK_END)  # The checksum is tested only at the end.
                yield frame

    def band(self, frame: int, rows: slice) -> Array:
        height, *rest = self.frame_shape
        start, stop, _ = rows.indices(height)
        row_bytes = math.prod(rest) * self.dtype.itemsize
        with explain_decode_errors(self.name), self.path.open("rb") as stream:
            stream.seek(self.offset + (frame * height + start) * row_bytes)
            return self._read(stream, stop - start)

    def _read(self, stream: io.BufferedIOBase, rows: int) -> Array:
        values = pooled_empty((rows, *self.frame_shape[1:]), self.dtype)
        if stream.readinto(values.reshape(-1).view(np.uint8).data) != values.nbytes:
            raise damaged_file_error(self.name, "the data end early")
        return values
