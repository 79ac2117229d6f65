"""Checks, made before the work starts, that an output file can be written and spoils nothing."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from kernelmatch.core.errors import KernelmatchError


class JsonFileKind(NamedTuple):
    """A kind of JSON file that kernelmatch writes, such as a run file."""

    format: str
    """The value of its "format" key."""
    noun: str
    """What messages call it."""


def require_replaceable(path: Path, flag: str, kind: JsonFileKind) -> None:
    """Raise unless the path is free, an empty file, or an earlier file of the same kind."""
    _require_writable(path, flag, in_place=False)
    if _has_content(path) and (_read_json_object(path, flag) or {}).get("format") != kind.format:
        raise KernelmatchError(
            f"{flag} would replace {path}, which is not a {kind.noun}; "
            "choose another name, or delete that file first"
        )


def require_appendable(path: Path, flag: str) -> None:
    """Raise if text cannot be appended to the path, or if it is a JSON file."""
    _require_writable(path, flag, in_place=True)
    if _has_content(path) and _read_json_object(path, flag) is not None:
        raise KernelmatchError(f"{flag} would spoil {path}, which is JSON; choose another name")


def _require_writable(path: Path, flag: str, in_place: bool) -> None:
    try:
        exists = path.exists()
        if path.is_dir() or (exists and not in_place and not path.is_file()):
            raise KernelmatchError(f"{flag} {path} is a folder or a device; name a file")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
    except OSError as error:
        raise KernelmatchError(
            f"cannot write {flag} {path}: {error.strerror}; choose another name"
        ) from None
    if not folder.is_dir() or not os.access(path if exists and in_place else folder, os.W_OK):
        raise KernelmatchError(f"cannot write {flag} {path}; name a file in a writable folder")


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _read_json_object(path: Path, flag: str) -> dict[str, Any] | None:
    try:
        with path.open("rb") as stream:
            # Look before reading it all, since a mistyped name may be a huge data file's.
            may_be_json = b"{" in stream.read(4096)
        document = json.loads(path.read_bytes()) if may_be_json else None
    except OSError as error:
        raise KernelmatchError(
            f"cannot read {flag} {path}, which exists: {error.strerror}; choose another name"
        ) from None
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None
