"""Chooses a default name for a run file, even among runs that start in the same second."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError


@contextmanager
def reserve_run_path(folder: Path) -> Iterator[Path]:
    """Yield an unused path, and reserve it with a hidden file until the block ends.

    An empty run file cannot serve as the reservation, since it would break `report *.json`.
    """
    stem = f"run-{datetime.now():%Y%m%d-%H%M%S}"
    is_new_folder = not folder.exists()
    try:
        for number in itertools.count(1):
            path = folder / (f"{stem}-{number}.json" if number > 1 else f"{stem}.json")
            claim = path.with_name(f".{path.stem}.claim")
            if _create_exclusively(claim):
                try:
                    if not path.exists():
                        yield path
                        return
                finally:
                    claim.unlink(missing_ok=True)
    finally:
        if is_new_folder:
            with suppress(OSError):  # This succeeds only if the run wrote nothing.
                folder.rmdir()


def _create_exclusively(claim: Path) -> bool:
    try:
        claim.parent.mkdir(parents=True, exist_ok=True)
        # The folder is not found if a run that failed has just removed it.
        with suppress(FileExistsError, FileNotFoundError):
            claim.touch(exist_ok=False)
            return True
    except OSError as error:
        raise KernelmatchError(
            f"cannot write in {claim.parent}: {error.strerror}; choose another place with --out"
        ) from None
    return False
