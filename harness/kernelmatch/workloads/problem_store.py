"""Passes problems between processes through a folder, with large arrays in memory-mapped files."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import cloudpickle
import numpy as np

from kernelmatch.core.atomic_write import explain_write_errors
from kernelmatch.core.definitions import Operation
from kernelmatch.verification.probes import Probes
from kernelmatch.verification.problem import Problem

_MIN_MAPPED_BYTES = 1 << 16
_PICKLE_NAME = "problems.pickle"


@dataclass(frozen=True)
class StoredProblem:
    """What a backend's worker needs in order to verify and time kernels on one workload."""

    problem: Problem
    refill: Problem | None
    """New values for the same buffers, which expose a cached result."""
    has_pictures: bool
    operation: str
    related: tuple[Problem, ...] = ()
    """Shorter and smaller problems, whose tolerances are tighter than a long or slow one's."""


def save_mapped(value: object, folder: Path) -> None:
    """Pickle a value into the folder, with each large array in a file of its own."""
    path = folder / _PICKLE_NAME
    with explain_write_errors(path, path), path.open("wb") as file:
        _ArraySavingPickler(file, folder).dump(value)


def load_mapped(folder: Path) -> Any:
    """Return what `save_mapped` saved. Its large arrays are read-only, and shared by processes."""
    with (folder / _PICKLE_NAME).open("rb") as file:
        return _ArrayMappingUnpickler(file, folder).load()


def load_problem(folder: Path) -> StoredProblem:
    stored: StoredProblem = load_mapped(folder)
    return stored


def save_probes(probes: Probes, folder: Path) -> None:
    """Save the probes for all of a run's workers, since each costs many calls of the reference."""
    probes.make_all()
    save_mapped(probes.without_definitions(), folder)


def load_probes(folder: Path, operation: Operation, settings: Mapping[str, Any]) -> Probes:
    return Probes.restore(load_mapped(folder), operation, settings)


class _ArraySavingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Saves each large array as a .npy file, and pickles only that file's name."""

    def __init__(self, file: BinaryIO, folder: Path) -> None:
        super().__init__(file)
        self._folder = folder
        self._saved: dict[int, tuple[str, Any]] = {}
        """Each array's file, by its id. The array is kept, so that no other can take that id."""

    def persistent_id(self, value: Any) -> str | None:
        is_mappable = type(value) is np.ndarray and not value.dtype.hasobject
        if not is_mappable or value.nbytes < _MIN_MAPPED_BYTES:
            return None
        if id(value) not in self._saved:
            path = self._folder / f"{len(self._saved) + 1}.npy"
            with explain_write_errors(path, path):
                np.save(path, value)
            self._saved[id(value)] = path.name, value
        return self._saved[id(value)][0]


class _ArrayMappingUnpickler(pickle.Unpickler):
    """Maps the .npy files that a pickle names into memory."""

    def __init__(self, file: BinaryIO, folder: Path) -> None:
        super().__init__(file)
        self._folder = folder

    def persistent_load(self, name: str) -> Any:
        return np.asarray(np.load(self._folder / name, mmap_mode="r"))
