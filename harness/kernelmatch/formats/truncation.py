"""Finding that a raster's end is cut off, where GDAL would only log a warning and read on.

GDAL often writes the CRS, the nodata value and the mask last, so such a file opens without them.
Missing pixels need no check here, since reading them raises an error.
"""

import struct
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree

from kernelmatch.formats.source import damaged_file_error

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
TYPES_BY_BYTES = {1: (1, 2, 6, 7), 2: (3, 8), 4: (4, 9, 11, 13), 8: (5, 10, 12, 16, 17, 18)}
"""TIFF's field types. Readers skip a tag of any other type."""
TYPE_BYTES = {kind: nbytes for nbytes, kinds in TYPES_BY_BYTES.items() for kind in kinds}


def require_not_truncated(path: Path) -> None:
    """Check a raster's file, and the mask and metadata that GDAL reads beside it."""
    for file in (path, path.with_name(f"{path.name}.msk")):
        if file.is_file() and not holds_its_tags(file):
            raise damaged_file_error(file.name, "some of its tags lie past its end")
    if (metadata := path.with_name(f"{path.name}.aux.xml")).is_file():
        try:
            ElementTree.fromstring(metadata.read_text("utf-8-sig", "replace").strip())
        except ElementTree.ParseError as error:
            raise damaged_file_error(metadata.name, error) from None


def holds_its_tags(path: Path) -> bool:
    """False for a TIFF with a directory, or a value in one, that ends past the file's end."""
    with path.open("rb") as stream:
        return _directories_fit(stream, path.stat().st_size)


def _directories_fit(stream: BinaryIO, length: int) -> bool:
    signature = stream.read(4)
    if signature not in TIFF_SIGNATURES:
        return True
    order, is_big = "<" if signature.startswith(b"II") else ">", b"+" in signature
    pointer = struct.Struct(order + ("Q" if is_big else "I"))
    counter = struct.Struct(order + ("Q" if is_big else "H"))
    entry = struct.Struct(order + ("HHQQ" if is_big else "HHII"))
    seen = set()
    try:
        stream.seek(pointer.size)
        while (start := pointer.unpack(stream.read(pointer.size))[0]) and start not in seen:
            seen.add(start)
            stream.seek(min(start, length))
            table_bytes = entry.size * counter.unpack(stream.read(counter.size))[0]
            if stream.tell() + table_bytes > length:
                return False
            for _, kind, count, offset in entry.iter_unpack(stream.read(table_bytes)):
                nbytes = count * TYPE_BYTES.get(kind, 0)
                # A value that fits in the place of its offset is stored there.
                if nbytes > pointer.size and offset + nbytes > length:
                    return False
    except struct.error:
        return False
    return True
