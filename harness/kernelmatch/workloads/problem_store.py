"""Handing problems from one process to others, with the large arrays in mapped files."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import cloudpickle
import numpy as np

from kernelmatch.core.atomic_write import explain_write_errors
from kernelmatch.verification.problem import Problem

_MAPPED_FROM = 1 << 16
_INDEX = "problems.pickle"


@dataclass(frozen=True)
class StoredProblem:
    problem: Problem
    refill: Problem | None
    """Other values for the same buffers."""
    has_pictures: bool
    operation: str


class _Writer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: BinaryIO, folder: Path) -> None:
        super().__init__(stream)
        self._folder, self._count = folder, 0

    def persistent_id(self, value: Any) -> str | None:
        if type(value) is not np.ndarray or value.nbytes < _MAPPED_FROM or value.dtype.hasobject:
            return None
        self._count += 1
        path = self._folder / f"{self._count}.npy"
        with explain_write_errors(path, path):
            np.save(path, value)
        return path.name


class _Reader(pickle.Unpickler):
    def __init__(self, stream: BinaryIO, folder: Path) -> None:
        super().__init__(stream)
        self._folder = folder

    def persistent_load(self, name: str) -> Any:
        return np.asarray(np.load(self._folder / name, mmap_mode="r"))


def save_mapped(stored: object, folder: Path) -> None:
    with explain_write_errors(path := folder / _INDEX, path), path.open("wb") as stream:
        _Writer(stream, folder).dump(stored)


def load_problem(folder: Path) -> StoredProblem:
    stored: StoredProblem = load_mapped(folder)
    return stored


def load_mapped(folder: Path) -> Any:
    with (folder / _INDEX).open("rb") as stream:
        return _Reader(stream, folder).load()
