"""What must be the same on every machine for their results to be compared."""

import hashlib
import sys
from pathlib import Path

from kernelmatch.cluster.code_files import KERNEL_SUFFIXES
from kernelmatch.core import __version__
from kernelmatch.plugins.loader import bundled_root


def _source_digest() -> str:
    """A version stays the same over many commits. A wheel and its checkout get one digest."""
    package, bundled = Path(__file__).resolve().parents[1], bundled_root()
    digest = hashlib.sha256()
    for root in (package, bundled / "implementations", bundled / "datasets"):
        files = {each.relative_to(root).as_posix(): each for each in root.rglob("*")}
        for name, path in sorted(files.items()):
            is_source = path.suffix in (".py", *KERNEL_SUFFIXES) and path.is_file()
            if is_source and not name.startswith(("bundled/", ".")) and "/." not in name:
                digest.update(f"\0{name}\0".encode() + path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:10]


BUILD = "kernelmatch {} (source {}) on Python {}.{}".format(
    __version__, _source_digest(), *sys.version_info
)
