"""Writes a report's files without harming anything else in the folder."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path

from kernelmatch.core.atomic_write import atomic_path
from kernelmatch.core.errors import KernelmatchError

# A file that kernelmatch wrote has its signature near the start.
_SIGNATURES = {
    "index.html": b'<meta name="generator" content="kernelmatch">',
    "summary.md": b"# kernelmatch report",
    "results.csv": b"device,operation,backend,implementation,",
}
# This lists the hash and the name of each chart, so that the next report can tell which to remove.
_CHART_MANIFEST = "charts/.written"


def check_folder(folder: Path) -> None:
    """Raise KernelmatchError if a report in the folder would overwrite somebody else's file."""
    if folder.exists() and not folder.is_dir():
        raise KernelmatchError(f"{folder} is a file; name a folder for the report")
    for name, signature in _SIGNATURES.items():
        path = folder / name
        if path.is_file() and signature not in _read(path)[:400]:
            raise KernelmatchError(
                f"{path} is not part of a kernelmatch report and would be overwritten; "
                "move it, or name another folder"
            )


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write the files, and remove an earlier report's other charts unless they were edited."""
    manifest = folder / _CHART_MANIFEST
    old_lines = _read(manifest).splitlines() if manifest.is_file() else []
    lines = [
        _manifest_line(name, data) for name, data in files.items() if name.startswith("charts/")
    ]
    for name, data in {**files, _CHART_MANIFEST: b"\n".join(lines)}.items():
        with atomic_path(folder / name) as partial:
            partial.write_bytes(data)

    old_names = {line.partition(b" ")[2] for line in old_lines}
    for path in manifest.parent.iterdir():
        name = f"charts/{path.name}"
        is_obsolete = name not in files and _encode(name) in old_names
        if is_obsolete and path.is_file() and _manifest_line(name, _read(path)) in old_lines:
            path.unlink()


def _manifest_line(name: str, data: bytes) -> bytes:
    return _encode(f"{hashlib.sha256(data).hexdigest()[:16]} {name}")


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KernelmatchError(
            f"cannot read {path}: {error.strerror}; name another folder"
        ) from None
