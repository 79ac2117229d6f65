"""Writes results as .npy and .npz, without needing a whole result in memory."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from kernelmatch.core.arrays import byte_view, to_native
from kernelmatch.core.atomic_write import explain_write_errors
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.writable_result import WritableResult


def write_npy(result: WritableResult, path: Path) -> None:
    with path.open("wb") as stream:
        _write_array(result, stream)


def write_npz(results: Mapping[str, WritableResult], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, result in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(result, member)


def write_npy_stacks(
    frames: Iterator[Sequence[WritableResult]], paths: Sequence[Path], shown_paths: Sequence[Path]
) -> list[WritableResult]:
    """Stack each result's frames along a new first axis of its own .npy file, one at a time.

    Return the stacks, mapped from those files. Errors name `shown_paths`, which the user asked for.
    """
    first = latest = next(frames)
    with ExitStack() as open_files:
        stacks = []
        for result, path, shown_path in zip(first, paths, shown_paths, strict=True):
            open_files.enter_context(explain_write_errors(shown_path, path))
            stream = open_files.enter_context(path.open("wb"))
            stacks.append(_NpyStack(stream, result, path, shown_path))
        for latest in chain([first], frames):
            for stack, result in zip(stacks, latest, strict=True):
                stack.append(result)
        for stack in stacks:
            stack.write_header()
    return [
        replace(result, values=np.load(path, mmap_mode="c"))
        for result, path in zip(latest, paths, strict=True)
    ]


class _NpyStack:
    """An open .npy file that grows by one frame at a time."""

    def __init__(
        self, stream: IO[bytes], first: WritableResult, path: Path, shown_path: Path
    ) -> None:
        self._stream, self._path, self._shown_path = stream, path, shown_path
        self._frame_shape, self._dtype = first.values.shape, first.values.dtype
        self._frame_count = 0
        self.write_header()

    def write_header(self) -> None:
        """Write or rewrite it. NumPy pads a header so that the first axis can grow in place."""
        with explain_write_errors(self._shown_path, self._path):
            self._stream.seek(0)
            self._stream.write(_header((self._frame_count, *self._frame_shape), self._dtype))

    def append(self, result: WritableResult) -> None:
        if result.values.shape != self._frame_shape or result.values.dtype != self._dtype:
            raise KernelmatchError(
                f"the result for {result.source.name} differs in shape or dtype from those "
                "before it; give a folder as --out"
            )
        with explain_write_errors(self._shown_path, self._path):
            _write_values(result, self._stream)
        self._frame_count += 1


def _header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue()


def _write_array(result: WritableResult, stream: IO[bytes]) -> None:
    stream.write(_header(result.values.shape, result.values.dtype))
    _write_values(result, stream)


def _write_values(result: WritableResult, stream: IO[bytes]) -> None:
    parts = (planes for _, planes in result.bands()) if result.is_streamed else [result.array]
    for part in parts:
        stream.write(byte_view(to_native(part)).data)
