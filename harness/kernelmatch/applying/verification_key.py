"""Hash all that a passed verification depends on, so that the pass can be remembered on disk."""

from __future__ import annotations

import inspect
import linecache
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from kernelmatch.backends import library_variable_prefixes
from kernelmatch.backends.base import Backend
from kernelmatch.backends.numba_shared.fingerprint import NumbaFingerprint
from kernelmatch.core import __version__
from kernelmatch.core.definitions import Implementation, Operation
from kernelmatch.core.disk_cache import log
from kernelmatch.core.fingerprint import Fingerprint, FingerprintError, file_stamp
from kernelmatch.plugins.implementation_record import record_implementation

_CODE_SUFFIXES = (".py", ".cu", ".cuh", ".cl", ".h", ".hpp", ".c", ".cpp", ".ptx", ".so", ".pyd")
_VERIFYING_PACKAGES = ("backends", "core", "plugins", "verification")


def verification_key(
    operation: Operation, implementation: Implementation, backend: Backend
) -> str | None:
    """Return the key, or None if the kernel could change without the key changing."""
    try:
        record = record_implementation(implementation)
        if not (record.sources and _has_source(operation.reference)):
            raise FingerprintError("it has no source")
        fingerprint = NumbaFingerprint(implementation.build, operation.reference)
        definitions = fingerprint.digest(operation, implementation)
        folders = sorted({path.parent for path in map(Path, fingerprint.files) if path.is_file()})
        return Fingerprint().digest(
            definitions,
            [source.text for source in record.sources],
            [_code_file_stamps(folder) for folder in folders],
            list(_named_file_stamps(fingerprint.strings, folders)),
            _environment_variables(fingerprint.strings),
            replace(backend.record, notes=()),
            _harness_stamps(),
        )
    except Exception as error:  # A file may have been edited since it was loaded.
        log.debug("%s is verified every time: %s", implementation.full_name, error)
        return None


def _has_source(function: Callable[..., object]) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return bool(code and linecache.getlines(code.co_filename))


def _code_file_stamps(folder: Path) -> list[object]:
    """Stamp every code file in the folder, since a builder may import one or compute its name."""
    files = sorted(path for path in folder.iterdir() if path.suffix in _CODE_SUFFIXES)
    return [(path.name, file_stamp(path)) for path in files]


def _named_file_stamps(strings: Iterable[str], folders: list[Path]) -> Iterator[object]:
    """Stamp the files whose names appear as strings in the code."""
    for name in sorted(text for text in strings if "." in text[1:] and "\n" not in text):
        for folder in (*folders, Path()):
            if stamp := file_stamp(folder / name):
                yield name, stamp


def _environment_variables(strings: set[str]) -> list[tuple[str, str]]:
    """Return the variables that the code names, and those that configure a library."""
    prefixes = library_variable_prefixes()
    return sorted((k, v) for k, v in os.environ.items() if k in strings or k.startswith(prefixes))


@cache
def _harness_stamps() -> object:
    """Stamp the harness's own files, since in a checkout the verifier changes under one version."""
    root = Path(__file__).parents[1]
    inits = [path for name in _VERIFYING_PACKAGES for path in (root / name).rglob("__init__.py")]
    return __version__, [_code_file_stamps(folder) for folder in sorted(p.parent for p in inits)]
