"""Where results may go, and writing them there in the format that the suffix names."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from kernelmatch.core.arrays import byte_view, to_native
from kernelmatch.core.atomic_write import atomic_path, explain_write_errors
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ArrayShapeRule
from kernelmatch.core.text import csv_cell
from kernelmatch.formats.locate import IMAGE_SUFFIX, SIDECAR_SUFFIXES
from kernelmatch.formats.source import Source
from kernelmatch.formats.writable_result import WritableResult

SUFFIXES = {
    "fits": (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz"),
    "tiff": (".tif", ".tiff"),
    "png": (".png",),
    "npy": (".npy",),
    "npz": (".npz",),
    "csv": (".csv",),
}


def output_format(path: Path, operation: Operation, output: ArrayShapeRule) -> str:
    """The format that the suffix names, if it can hold the operation's result."""
    name = path.name.lower()
    kind = next((kind for kind, endings in SUFFIXES.items() if name.endswith(endings)), None)
    if kind is None:
        raise KernelmatchError(
            f"cannot tell a format from the name {path.name}; end it in .fits, .tif, .png, .npy, "
            ".npz or .csv, or in / for a folder"
        )
    dimensions = len(output.axes)
    holds = {"csv": dimensions <= 2, "png": dimensions in (2, 3), "tiff": dimensions in (2, 3)}
    if not holds.get(kind, True) or (output.dtype.kind == "c" and kind not in ("npy", "npz")):
        raise KernelmatchError(
            f"{path.suffix} cannot hold the {dimensions}-dimensional {output.dtype} result of "
            f"{operation.name}; use {'.csv or .npy' if dimensions < 2 else '.npy'}"
        )
    return kind


def name_in_folder(source: Source, output: ArrayShapeRule, colour: bool, result: str = "") -> str:
    """The input's name, with the suffix of a format that keeps its header and its numbers."""
    if source.path is None:
        return f"{result}.npy"
    stem = re.sub(r"(?i)\.fits?$", "", IMAGE_SUFFIX.sub("", source.path.name))
    if source.is_raster and stem == source.path.name and source.path.suffix.lower() != ".txt":
        stem = source.path.stem
    if output.dtype.kind == "c" or (len(output.axes) > 3 and (result or source.georeference)):
        suffix = ".npy"
    elif len(output.axes) < 2:
        suffix = (
            ".npy" if result and not all(isinstance(each, int) for each in output.axes) else ".csv"
        )
    elif source.header is not None:
        own = source.path.name[len(stem) :].removesuffix(".gz")
        suffix = own if own.lower() in SUFFIXES["fits"] else ".fits"
    else:
        suffix = ".tif" if source.georeference else ".fits" if colour else ".npy"
    return "_".join([stem, *re.findall(r"\w+", source.selector), *filter(None, [result])]) + suffix


class OverwriteGuard:
    """Refuses to write over an input, over an earlier result of this command, or unasked."""

    def __init__(self, inputs: Iterable[Path], overwrite: bool) -> None:
        self._inputs = {_identity(path) for path in inputs}
        self._overwrite = overwrite
        self._claimed: set[str] = set()

    def check(self, path: Path) -> None:
        for each in [path, *_sidecars(path)]:
            self._check_one(each)

    def _check_one(self, path: Path) -> None:
        try:
            exists = path.exists()
        except OSError as error:
            raise KernelmatchError(
                f"cannot write {path}: {error.strerror}; choose another --out"
            ) from None
        if exists and _identity(path) in self._inputs:
            raise KernelmatchError(f"{path} is an input, and is never replaced; give another --out")
        if (exists or path.is_symlink()) and not self._overwrite:
            raise KernelmatchError(f"{path} exists; give another --out, or add --overwrite")

    def claim(self, path: Path) -> None:
        self.check(path)
        key = str(path).casefold()  # Some file systems do not tell case.
        if key in self._claimed:
            raise KernelmatchError(
                f"two inputs would both be written to {path}; rename one, or use two commands"
            )
        self._claimed.add(key)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        with atomic_path(path) as partial:
            yield partial
            self.check(path)  # Again, since the work may have taken hours.
            for stale in _sidecars(path):
                stale.unlink(missing_ok=True)


def _sidecars(path: Path) -> list[Path]:
    """Left in place, they would show the old raster's overviews and statistics as the new one's."""
    is_raster = path.name.lower().endswith(SUFFIXES["tiff"] + SUFFIXES["png"])
    return [path.with_name(path.name + suffix) for suffix in SIDECAR_SUFFIXES if is_raster]


def _identity(path: Path) -> object:
    """The same for every link to a file and every spelling of its name."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def write_result(result: WritableResult, kind: str, path: Path) -> None:
    if kind == "fits":
        from kernelmatch.formats.write_fits import write_fits

        write_fits(result, path)
    elif kind == "npy":
        with path.open("wb") as stream:
            _save_npy(result, stream)
    elif kind == "csv":
        with _csv(path) as table:
            if result.array.ndim < 2:
                table.writerow(_columns(result))
            table.writerows(map(_cells, np.atleast_2d(result.array)))
    else:
        from kernelmatch.formats.write_images import write_png, write_tiff

        (write_png if kind == "png" else write_tiff)(result, path)


def write_csv_rows(
    results: Iterable[tuple[int, WritableResult]], labels: Sequence[str], path: Path
) -> None:
    """A CSV row for each result, led by those of "file" and "frame" that are in `labels`."""
    with _csv(path) as table:
        for number, (frame, result) in enumerate(results):
            if number == 0:
                table.writerow([*labels, *_columns(result)])
            known = {"file": csv_cell(result.source.name), "frame": frame}
            table.writerow([*(known[label] for label in labels), *_cells(result.array.ravel())])


def write_npy_stacks(
    frames: Iterator[Sequence[WritableResult]], paths: Sequence[Path], names: Sequence[Path]
) -> list[WritableResult]:
    """Each result's frames along a new first axis of a .npy file, with one frame in memory.

    `names` are the files that the user asked for, which an error names in place of `paths`.
    """
    first = last = next(frames)
    files = list(zip(names, paths, strict=True))
    with ExitStack() as stack:
        streams = []
        for name, path in files:
            stack.enter_context(explain_write_errors(name, path))
            streams.append(stack.enter_context(path.open("wb")))

        def write_headers(count: int) -> None:
            for result, stream, file in zip(first, streams, files, strict=True):
                with explain_write_errors(*file):
                    stream.seek(0)
                    stream.write(_npy_header((count, *result.values.shape), result.values.dtype))

        write_headers(count := 0)
        for last in chain([first], frames):
            for result, like, stream, file in zip(last, first, streams, files, strict=True):
                if (result.values.shape, result.values.dtype) != (
                    like.values.shape,
                    like.values.dtype,
                ):
                    raise KernelmatchError(
                        f"the result for {result.source.name} differs in shape or dtype from those "
                        "before it; give a folder as --out"
                    )
                with explain_write_errors(*file):
                    _write_values(result, stream)
            count += 1
        write_headers(count)
    return [replace(r, values=np.load(p, mmap_mode="c")) for r, p in zip(last, paths, strict=True)]


def write_npz(results: Mapping[str, WritableResult], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, result in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _save_npy(result, cast(BinaryIO, member))


def _npy_header(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bytes:
    """NumPy pads it so that the first axis can grow without moving the data."""
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), fields)
    return buffer.getvalue()


def _save_npy(result: WritableResult, stream: BinaryIO) -> None:
    stream.write(_npy_header(result.values.shape, result.values.dtype))
    _write_values(result, stream)


def _write_values(result: WritableResult, stream: BinaryIO) -> None:
    for part in (planes for _, planes in result.bands()) if result.is_streamed else [result.array]:
        stream.write(byte_view(to_native(part)).data)


@contextmanager
def _csv(path: Path) -> Iterator[Any]:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        yield csv.writer(stream, lineterminator="\n")


def _columns(result: WritableResult) -> list[object]:
    names, count = result.operation.columns, result.array.size
    if len(names) != count:
        names = ("value",) if count == 1 else tuple(f"value_{n}" for n in range(count))
    return [csv_cell(name) for name in names]


def _cells(row: Any) -> list[str]:
    """NumPy prints the fewest digits that give each value back exactly."""
    return [str(value) for value in row]
