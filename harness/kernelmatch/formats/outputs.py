"""Chooses a result's format and file name, and passes the result to that format's writer."""

import re
from pathlib import Path

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ArrayShapeRule
from kernelmatch.formats.locate import IMAGE_SUFFIX
from kernelmatch.formats.source import Source
from kernelmatch.formats.writable_result import WritableResult
from kernelmatch.formats.write_csv import write_csv_table
from kernelmatch.formats.write_npy import write_npy

SUFFIXES_BY_FORMAT = {
    "fits": (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz"),
    "tiff": (".tif", ".tiff"),
    "png": (".png",),
    "npy": (".npy",),
    "npz": (".npz",),
    "csv": (".csv",),
}


def output_format(path: Path, operation: Operation, output: ArrayShapeRule) -> str:
    """Return the format that the suffix names, or raise if it cannot hold the result."""
    name = path.name.lower()
    kind = next((kind for kind, ends in SUFFIXES_BY_FORMAT.items() if name.endswith(ends)), None)
    if kind is None:
        raise KernelmatchError(
            f"cannot tell a format from the name {path.name}; end it in .fits, .tif, .png, .npy, "
            ".npz or .csv, or in / for a folder"
        )
    if not _can_hold(kind, output):
        ndim = len(output.axes)
        raise KernelmatchError(
            f"{path.suffix} cannot hold the {ndim}-dimensional {output.dtype} result of "
            f"{operation.name}; use {'.csv or .npy' if ndim < 2 else '.npy'}"
        )
    return kind


def _can_hold(kind: str, output: ArrayShapeRule) -> bool:
    if output.dtype.kind == "c":
        return kind in ("npy", "npz")
    if kind == "csv":
        return len(output.axes) <= 2
    if kind in ("png", "tiff"):
        return len(output.axes) in (2, 3)
    return True


def name_in_folder(
    source: Source, output: ArrayShapeRule, is_colour: bool, result_name: str = ""
) -> str:
    """Name a result after its input, with the suffix of a format that keeps header and values.

    `result_name` tells apart the results of an operation that has several.
    """
    if source.path is None:
        return f"{result_name}.npy"
    stem = re.sub(r"(?i)\.fits?$", "", IMAGE_SUFFIX.sub("", source.path.name))
    if source.is_raster and stem == source.path.name and source.path.suffix.lower() != ".txt":
        stem = source.path.stem
    words = [stem, *re.findall(r"\w+", source.selector)]
    if result_name:
        words.append(result_name)
    input_suffix = source.path.name[len(stem) :].removesuffix(".gz")
    suffix = _default_suffix(source, input_suffix, output, is_colour, bool(result_name))
    return "_".join(words) + suffix


def _default_suffix(
    source: Source, input_suffix: str, output: ArrayShapeRule, is_colour: bool, is_named: bool
) -> str:
    ndim = len(output.axes)
    if output.dtype.kind == "c" or (ndim > 3 and (is_named or source.georeference)):
        return ".npy"
    if ndim < 2:
        has_fixed_length = all(isinstance(axis, int) for axis in output.axes)
        return ".npy" if is_named and not has_fixed_length else ".csv"
    if source.header is not None:
        return input_suffix if input_suffix.lower() in SUFFIXES_BY_FORMAT["fits"] else ".fits"
    if source.georeference:
        return ".tif"
    return ".fits" if is_colour else ".npy"


def write_result(result: WritableResult, kind: str, path: Path) -> None:
    """Write one result in the format `kind`. astropy and Pillow are loaded only if needed."""
    if kind == "npy":
        write_npy(result, path)
    elif kind == "csv":
        write_csv_table(result, path)
    elif kind == "fits":
        from kernelmatch.formats.write_fits import write_fits

        write_fits(result, path)
    elif kind == "png":
        from kernelmatch.formats.write_images import write_png

        write_png(result, path)
    else:
        from kernelmatch.formats.write_images import write_tiff

        write_tiff(result, path)
