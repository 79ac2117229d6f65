"""Writing a report's files without harming anything else in the folder."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path

from kernelmatch.core.atomic_write import atomic_path
from kernelmatch.core.errors import KernelmatchError

# Each of the report's own files has this near its start.
SIGNATURES = {
    "index.html": b'<meta name="generator" content="kernelmatch">',
    "summary.md": b"# kernelmatch report",
    "results.csv": b"device,operation,backend,implementation,",
}
LEDGER = "charts/.written"


def check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise KernelmatchError(f"{folder} is a file; name a folder for the report")
    for name, signature in SIGNATURES.items():
        path = folder / name
        if path.is_file() and signature not in _read(path)[:400]:
            raise KernelmatchError(
                f"{path} is not part of a kernelmatch report and would be overwritten; "
                "move it, or name another folder"
            )


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Also removes the charts of an earlier report that this one lacks, unless they were edited."""
    ledger = folder / LEDGER
    earlier = _read(ledger).splitlines() if ledger.is_file() else []
    charts = [_receipt(name, data) for name, data in files.items() if name.startswith("charts/")]
    for name, data in {**files, LEDGER: b"\n".join(charts)}.items():
        with atomic_path(folder / name) as partial:
            partial.write_bytes(data)
    for path in ledger.parent.iterdir():
        name = f"charts/{path.name}"
        is_stale = name not in files and any(e.endswith(_encoded(name)) for e in earlier)
        if is_stale and path.is_file() and _receipt(name, _read(path)) in earlier:
            path.unlink()


def _receipt(name: str, data: bytes) -> bytes:
    return _encoded(f"{hashlib.sha256(data).hexdigest()[:16]} {name}")


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KernelmatchError(
            f"cannot read {path}: {error.strerror}; name another folder"
        ) from None
