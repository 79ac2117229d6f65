"""What a video's container says that OpenCV does not pass on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

MATROSKA = b"\x1a\x45\xdf\xa3"
MATROSKA_CLUSTER = b"\x1f\x43\xb6\x75"
MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
MOST_HEADER_BYTES = 16 << 20
HDR_TRANSFERS = {b"\x10": "PQ", b"\x12": "HLG"}
"""By their numbers in ITU-T H.273."""


@dataclass(frozen=True)
class Container:
    length: int = 0
    """The bytes that it says it has; 0 where it does not say."""
    hdr: str = ""
    seconds: float | None = None
    """How long it plays, where an edit list may hide some of the frames that it holds."""


def read_container(path: Path) -> Container:
    with path.open("rb") as stream:
        start = stream.read(12)
        if start.startswith(b"RIFF"):
            size = int.from_bytes(start[4:8], "little")
            return Container(0 if size == 0xFFFFFFFF else size + 8)
        if start.startswith(MATROSKA):
            return _matroska(stream)
        return _mp4(stream, path.stat().st_size) if start[4:8] in MP4_BOXES else Container()


def _matroska(stream: BinaryIO) -> Container:
    stream.seek(len(MATROSKA))
    stream.seek(_ebml_size(stream) + 4, os.SEEK_CUR)
    segment = _ebml_size(stream)
    length = segment and stream.tell() + segment
    tracks = stream.read(1 << 16).partition(MATROSKA_CLUSTER)[0]
    return Container(length, _hdr(rb"\x55\xba\x81(.)", tracks))


def _ebml_size(stream: BinaryIO) -> int:
    """A variable-length integer; 0 for "unknown", which live recordings write."""
    first = stream.read(1)
    width = 9 - int.from_bytes(first).bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(first + stream.read(width - 1)) & unknown
    return 0 if size == unknown else size


def _mp4(stream: BinaryIO, length: int) -> Container:
    movie, end = b"", 0
    for kind, start, size in _boxes(stream, length):
        end = start + size
        if kind == b"moov":
            stream.seek(start)
            movie = stream.read(min(size, MOST_HEADER_BYTES))
    seconds = None
    if b"elst" in movie and (header := re.search(rb"(?s)mvhd(.{32})", movie)):
        fields = header[1]
        scale, ticks = (fields[20:24], fields[24:]) if fields[0] else (fields[12:16], fields[16:20])
        seconds = int.from_bytes(ticks) / (int.from_bytes(scale) or 1) or None
    return Container(end, _hdr(rb"colrncl[xc]...(.)", movie), seconds)


def _boxes(stream: BinaryIO, length: int) -> Iterator[tuple[bytes, int, int]]:
    position = 0
    while position + 8 <= length:
        stream.seek(position)
        box = stream.read(16)
        size = int.from_bytes(box[:4])
        size = int.from_bytes(box[8:]) if size == 1 else size
        # Phones append data of their own after the last box.
        if size < 8 or (position + size > length and box[4:8] not in (*MP4_BOXES, b"moof")):
            return
        yield box[4:8], position, size
        position += size


def _hdr(pattern: bytes, header: bytes) -> str:
    found = re.search(pattern, header, re.DOTALL)
    return HDR_TRANSFERS.get(found[1], "") if found else ""
