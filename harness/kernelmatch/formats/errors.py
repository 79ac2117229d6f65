"""The errors that several readers and writers share."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kernelmatch.core.errors import KernelmatchError, install_hint
from kernelmatch.core.text import printable


def damaged_file_error(name: str, cause: object) -> KernelmatchError:
    return KernelmatchError(f"{name} is truncated or damaged ({cause}); copy or export it again")


def no_such_part_error(path: Path, selector: str) -> KernelmatchError:
    return KernelmatchError(f"{path.name} is not FITS and has no such part; drop [{selector}]")


def unequal_pages_error(name: str) -> KernelmatchError:
    return KernelmatchError(
        f"the pages of {name} differ in size or kind; save the one you want alone"
    )


def require_length(name: str, path: Path, min_bytes: int) -> None:
    """Raise if the file is shorter than its header says."""
    nbytes = path.stat().st_size
    if nbytes < min_bytes:
        cause = f"it has {nbytes:,} bytes and its header needs {min_bytes:,}"
        raise damaged_file_error(name, cause)


def require_utf8_name(path: Path) -> None:
    """Raise unless the path is UTF-8. rasterio cannot pass on any other, and OpenCV crashes."""
    try:
        str(path.absolute()).encode()
    except UnicodeEncodeError:
        raise KernelmatchError(
            f"the name of {printable(str(path.absolute()))} is not UTF-8, which rasters and video "
            "need; rename the file or its folder"
        ) from None


@contextmanager
def explain_decode_errors(name: str) -> Iterator[None]:
    """Report any error as damage to the file, since decoders raise nearly any type on a bad one."""
    try:
        yield
    except (KernelmatchError, MemoryError):
        raise
    except Exception as error:
        cause = error.__cause__ or error
        raise damaged_file_error(name, str(cause).strip() or type(cause).__name__) from None


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional library, or raise an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise KernelmatchError(
            f"{purpose} needs the {extra} extra ({error}); {install_hint(extra)}"
        ) from None
