"""Detects that a raster's end is cut off, where GDAL would only log a warning and read on.

GDAL often writes the CRS, the nodata value and the mask last, so such a file opens without them.
Missing pixels need no check here, since reading them raises an error.
"""

import struct
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree

from kernelmatch.formats.errors import damaged_file_error

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# These are TIFF's field types, by their size. Readers skip a tag of any other type.
_TYPES_BY_SIZE = {1: (1, 2, 6, 7), 2: (3, 8), 4: (4, 9, 11, 13), 8: (5, 10, 12, 16, 17, 18)}
_TYPE_SIZES = {kind: nbytes for nbytes, kinds in _TYPES_BY_SIZE.items() for kind in kinds}


def require_not_truncated(path: Path) -> None:
    """Check a raster's file, and the mask and metadata that GDAL reads beside it."""
    for file in (path, path.with_name(f"{path.name}.msk")):
        if file.is_file() and not has_complete_tags(file):
            raise damaged_file_error(file.name, "some of its tags lie past its end")
    if (metadata := path.with_name(f"{path.name}.aux.xml")).is_file():
        try:
            ElementTree.fromstring(metadata.read_text("utf-8-sig", "replace").strip())
        except ElementTree.ParseError as error:
            raise damaged_file_error(metadata.name, error) from None


def has_complete_tags(path: Path) -> bool:
    """Return False for a TIFF with a directory, or a value in one, that ends past the file."""
    with path.open("rb") as stream:
        return _directories_fit(stream, path.stat().st_size)


def _directories_fit(stream: BinaryIO, file_bytes: int) -> bool:
    signature = stream.read(4)
    if signature not in _TIFF_SIGNATURES:
        return True
    order = "<" if signature.startswith(b"II") else ">"
    is_bigtiff = b"+" in signature
    pointer = struct.Struct(order + ("Q" if is_bigtiff else "I"))
    entry_count = struct.Struct(order + ("Q" if is_bigtiff else "H"))
    entry = struct.Struct(order + ("HHQQ" if is_bigtiff else "HHII"))
    visited = set()
    try:
        stream.seek(pointer.size)
        while (start := pointer.unpack(stream.read(pointer.size))[0]) and start not in visited:
            visited.add(start)
            stream.seek(min(start, file_bytes))
            table_bytes = entry.size * entry_count.unpack(stream.read(entry_count.size))[0]
            if stream.tell() + table_bytes > file_bytes:
                return False
            for _, kind, count, offset in entry.iter_unpack(stream.read(table_bytes)):
                nbytes = count * _TYPE_SIZES.get(kind, 0)
                # A value that fits in the place of its offset is stored there.
                if nbytes > pointer.size and offset + nbytes > file_bytes:
                    return False
    except struct.error:
        return False
    return True
