"""Protects existing files from the results that `apply` writes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelmatch.core.atomic_write import atomic_path
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.locate import SIDECAR_SUFFIXES
from kernelmatch.formats.outputs import SUFFIXES_BY_FORMAT


class OverwriteGuard:
    """Refuses to replace an input or another result, or any file unless `overwrite` is set."""

    def __init__(self, inputs: Iterable[Path], overwrite: bool) -> None:
        self._inputs = {_file_identity(path) for path in inputs}
        self._overwrite = overwrite
        self._claimed: set[str] = set()

    def check(self, path: Path) -> None:
        """Raise if writing there would replace a protected file, or remove one as a sidecar."""
        for file in [path, *_sidecars(path)]:
            self._check_file(file)

    def claim(self, path: Path) -> None:
        """Check the path, and reserve it so that no other result of this command can take it."""
        self.check(path)
        key = str(path).casefold()  # Some file systems ignore case.
        if key in self._claimed:
            raise KernelmatchError(
                f"two inputs would both be written to {path}; rename one, or use two commands"
            )
        self._claimed.add(key)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path to write, which replaces `path` if the block succeeds."""
        with atomic_path(path) as partial:
            yield partial
            self.check(path)  # A file may have appeared, since the work can take hours.
            # These would show the old raster's overviews and statistics as the new one's.
            for stale_sidecar in _sidecars(path):
                stale_sidecar.unlink(missing_ok=True)

    def _check_file(self, path: Path) -> None:
        try:
            exists = path.exists()
        except OSError as error:
            raise KernelmatchError(
                f"cannot write {path}: {error.strerror}; choose another --out"
            ) from None
        if exists and _file_identity(path) in self._inputs:
            raise KernelmatchError(f"{path} is an input, and is never replaced; give another --out")
        if (exists or path.is_symlink()) and not self._overwrite:
            raise KernelmatchError(f"{path} exists; give another --out, or add --overwrite")


def _sidecars(path: Path) -> list[Path]:
    if not path.name.lower().endswith(SUFFIXES_BY_FORMAT["tiff"] + SUFFIXES_BY_FORMAT["png"]):
        return []
    return [path.with_name(path.name + suffix) for suffix in SIDECAR_SUFFIXES]


def _file_identity(path: Path) -> object:
    """Return a key that is the same for every link to a file and every spelling of its name."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
