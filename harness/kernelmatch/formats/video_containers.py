"""Reads the facts in a video's container (AVI, Matroska or MP4) that OpenCV does not pass on."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

_MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"
_MATROSKA_CLUSTER = b"\x1f\x43\xb6\x75"
_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_MAX_HEADER_BYTES = 16 << 20
# Each pattern captures the transfer function's number, as ITU-T H.273 defines it.
_MATROSKA_TRANSFER, _MP4_TRANSFER = rb"\x55\xba\x81(.)", rb"colrncl[xc]...(.)"
_HDR_TRANSFERS = {b"\x10": "PQ", b"\x12": "HLG"}


@dataclass(frozen=True)
class ContainerInfo:
    """What a container says about its video."""

    declared_bytes: int = 0
    """The length that the file should have, or 0 if it does not say."""
    hdr_transfer: str = ""
    """PQ or HLG, for HDR video."""
    edited_seconds: float | None = None
    """How long it plays, if it has an edit list. Such a list may hide some of the frames."""


def read_container(path: Path) -> ContainerInfo:
    with path.open("rb") as stream:
        start = stream.read(12)
        if start.startswith(b"RIFF"):
            size = int.from_bytes(start[4:8], "little")
            return ContainerInfo(0 if size == 0xFFFFFFFF else size + 8)
        if start.startswith(_MATROSKA_MAGIC):
            return _read_matroska(stream)
        if start[4:8] in _MP4_BOXES:
            return _read_mp4(stream, path.stat().st_size)
    return ContainerInfo()


def _read_matroska(stream: BinaryIO) -> ContainerInfo:
    stream.seek(len(_MATROSKA_MAGIC))
    stream.seek(_read_ebml_size(stream) + 4, os.SEEK_CUR)  # Skip the header and the segment's ID.
    segment_bytes = _read_ebml_size(stream)
    declared_bytes = stream.tell() + segment_bytes if segment_bytes else 0
    tracks = stream.read(1 << 16).partition(_MATROSKA_CLUSTER)[0]
    return ContainerInfo(declared_bytes, _hdr_transfer(_MATROSKA_TRANSFER, tracks))


def _read_ebml_size(stream: BinaryIO) -> int:
    """Read a variable-length integer. Return 0 for "unknown", which live recordings write."""
    first_byte = stream.read(1)
    width = 9 - int.from_bytes(first_byte).bit_length()
    all_ones = (1 << 7 * width) - 1
    size = int.from_bytes(first_byte + stream.read(width - 1)) & all_ones
    return 0 if size == all_ones else size


def _read_mp4(stream: BinaryIO, file_bytes: int) -> ContainerInfo:
    movie_box, end = b"", 0
    for box_type, start, size in _mp4_boxes(stream, file_bytes):
        end = start + size
        if box_type == b"moov":
            stream.seek(start)
            movie_box = stream.read(min(size, _MAX_HEADER_BYTES))
    seconds = _mp4_duration(movie_box) if b"elst" in movie_box else None
    return ContainerInfo(end, _hdr_transfer(_MP4_TRANSFER, movie_box), seconds)


def _mp4_boxes(stream: BinaryIO, file_bytes: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, position and size of each top-level box."""
    position = 0
    while position + 8 <= file_bytes:
        stream.seek(position)
        header = stream.read(16)
        size, box_type = int.from_bytes(header[:4]), header[4:8]
        if size == 1:  # A 64-bit size follows the type.
            size = int.from_bytes(header[8:])
        # Phones append data of their own after the last box, which must not count as a cut box.
        if size < 8 or (position + size > file_bytes and box_type not in (*_MP4_BOXES, b"moof")):
            return
        yield box_type, position, size
        position += size


def _mp4_duration(movie_box: bytes) -> float | None:
    match = re.search(rb"(?s)mvhd(.{32})", movie_box)
    if not match:
        return None
    header = match[1]
    if header[0] == 0:  # Version 0 has 32-bit times, and version 1 has 64-bit ones.
        timescale, ticks = header[12:16], header[16:20]
    else:
        timescale, ticks = header[20:24], header[24:]
    seconds = int.from_bytes(ticks) / max(int.from_bytes(timescale), 1)
    return seconds or None


def _hdr_transfer(pattern: bytes, header: bytes) -> str:
    match = re.search(pattern, header, re.DOTALL)
    return _HDR_TRANSFERS.get(match[1], "") if match else ""
