"""Reads frames that lie in a file as plain bytes, one after another, as in FITS and .npy."""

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
from kernelmatch.core.arrays import Array, byte_view
from kernelmatch.formats.errors import damaged_file_error, explain_decode_errors, require_length

GZIP_MAGIC, BZIP2_MAGIC = b"\x1f\x8b", b"BZh"


def open_decompressed(path: Path) -> io.BufferedIOBase:
    """Open a file for reading, and decompress it if its content is gzip or bzip2."""
    with path.open("rb") as stream:
        start = stream.read(3)
    if start.startswith(GZIP_MAGIC):
        return gzip.GzipFile(path)
    return bz2.BZ2File(path) if start == BZIP2_MAGIC else path.open("rb")


@dataclass(frozen=True)
class RawFrames:
    """`count` frames that start at byte `offset` of a file.

    They are read and not mapped, because mapped pages count as the process's memory until they
    are unmapped.
    """

    name: str
    path: Path
    offset: int
    frame_count: int
    frame_shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def check_length(self) -> None:
        data_bytes = self.frame_count * math.prod(self.frame_shape) * self.dtype.itemsize
        require_length(self.name, self.path, self.offset + data_bytes)

    def frames(self) -> Iterator[Array]:
        with explain_decode_errors(self.name), open_decompressed(self.path) as stream:
            stream.seek(self.offset)
            for index in range(self.frame_count):
                frame = self._read_rows(stream, self.frame_shape[0])
                if index == self.frame_count - 1 and not isinstance(stream, io.BufferedReader):
                    stream.seek(0, io.SEEK_END)  # A decompressor tests its checksum at the end.
                yield frame

    def read_band(self, frame: int, rows: slice) -> Array:
        """Return some rows of a frame. The file must not be compressed."""
        height, *row_shape = self.frame_shape
        start, stop, _ = rows.indices(height)
        row_bytes = math.prod(row_shape) * self.dtype.itemsize
        with explain_decode_errors(self.name), self.path.open("rb") as stream:
            stream.seek(self.offset + (frame * height + start) * row_bytes)
            return self._read_rows(stream, stop - start)

    def _read_rows(self, stream: io.BufferedIOBase, row_count: int) -> Array:
        values = pooled_empty((row_count, *self.frame_shape[1:]), self.dtype)
        if stream.readinto(byte_view(values).data) != values.nbytes:
            raise damaged_file_error(self.name, "the data end early")
        return values
