"""Identifies this installation, which must match on all machines for their results to compare."""

import hashlib
import sys
from pathlib import Path

from kernelmatch.core import __version__
from kernelmatch.core.plugin_sources import KERNEL_SUFFIXES
from kernelmatch.plugins.loader import bundled_root


def _source_digest() -> str:
    """Hash the source, since many commits share a version. A wheel hashes as its checkout does."""
    package, bundled = Path(__file__).resolve().parents[1], bundled_root()
    digest = hashlib.sha256()
    for root in (package, bundled / "implementations", bundled / "datasets"):
        files = {path.relative_to(root).as_posix(): path for path in root.rglob("*")}
        for name, path in sorted(files.items()):
            is_source = path.suffix in (".py", *KERNEL_SUFFIXES) and path.is_file()
            if is_source and not name.startswith(("bundled/", ".")) and "/." not in name:
                digest.update(f"\0{name}\0".encode() + path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:10]


FULL_VERSION = (
    f"kernelmatch {__version__} (source {_source_digest()}) "
    f"on Python {sys.version_info.major}.{sys.version_info.minor}"
)
