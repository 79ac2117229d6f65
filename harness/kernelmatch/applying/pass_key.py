"""What a passed verification depends on."""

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

_SOURCES = (".py", ".cu", ".cuh", ".cl", ".h", ".hpp", ".c", ".cpp", ".ptx", ".so", ".pyd")


def pass_key(operation: Operation, implementation: Implementation, backend: Backend) -> str | None:
    """None if a change could go unseen, so that no pass may be remembered."""
    try:
        record = record_implementation(implementation)
        if not (record.sources and _has_source(operation.reference)):
            raise FingerprintError("it has no source")
        walk = NumbaFingerprint(implementation.build, operation.reference)
        definitions = walk.digest(operation, implementation)
        folders = sorted({each.parent for each in map(Path, walk.files) if each.is_file()})
        return Fingerprint().digest(
            definitions,
            [each.text for each in record.sources],
            [_sources_in(each) for each in folders],
            [*_named_files(walk.strings, folders)],
            _variables(walk.strings),
            replace(backend.record, notes=()),
            _harness(),
        )
    except Exception as error:  # The file may have been edited since it was loaded.
        log.debug("%s is verified every time: %s", implementation.full_name, error)
        return None


def _has_source(function: Callable[..., object]) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return bool(code and linecache.getlines(code.co_filename))


def _sources_in(folder: Path) -> list[object]:
    """A builder may import any of them, or put a kernel file's name together."""
    files = sorted(each for each in folder.iterdir() if each.suffix in _SOURCES)
    return [(each.name, file_stamp(each)) for each in files]


def _named_files(texts: Iterable[str], folders: list[Path]) -> Iterator[object]:
    for text in sorted(each for each in texts if "." in each[1:] and "\n" not in each):
        for folder in (*folders, Path()):
            if stamp := file_stamp(folder / text):
                yield text, stamp


def _variables(texts: set[str]) -> list[tuple[str, str]]:
    found = os.environ.items()
    return sorted(
        (k, v) for k, v in found if k in texts or k.startswith(library_variable_prefixes())
    )


@cache
def _harness() -> object:
    """The files as well as the version, since a checkout's verifier changes under one version."""
    root = Path(__file__).parents[1]
    parts = "backends", "core", "plugins", "verification"
    packages = sorted(path.parent for part in parts for path in (root / part).rglob("__init__.py"))
    return __version__, [_sources_in(package) for package in packages]
