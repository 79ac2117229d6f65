"""Formats that are known and not read. A raw file's first picture is often only a thumbnail."""

from __future__ import annotations

import re
import struct
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelmatch.core.errors import KernelmatchError

CAMERA_RAW, THUMBNAIL_FIRST = "camera raw", "thumbnail first"
SIGNATURES = {
    CAMERA_RAW: rb"II\*\x00.{4}CR\x02|IIR[OS]|MMOR|IIU\x00|FUJIFILMCCD-RAW|....ftypcrx |"
    rb"II.{4}HEAPCCDR|FOVb|\x00MRM",
    "SER": rb"LUCAM-RECORDER",
    "XISF": rb"XISF0100",
}
REFUSALS = {
    CAMERA_RAW: "is a camera raw file, which kernelmatch does not decode; convert it to FITS with "
    "Siril, or to 16-bit TIFF with dcraw -4 -T",
    "SER": "is a SER video, which kernelmatch does not decode; export its frames as FITS with "
    "Siril or PIPP",
    "XISF": "is an XISF image, which kernelmatch does not decode; save it as FITS with PixInsight "
    "or Siril",
    THUMBNAIL_FIRST: "starts with a thumbnail and keeps its image apart, as camera raw files do; "
    "convert it to FITS or to a plain 16-bit TIFF",
}
RAW_SUFFIX = re.compile(
    r"(?i)\.(dng|cr2|nef|nrw|arw|sr[2fw]|pef|3fr|fff|iiq|erf|mef|mos|[dk]cr|kdc)"
)
SUBFILE_TYPE, BITS, PHOTOMETRIC, SUB_IMAGES, DNG_VERSION = 254, 258, 262, 330, 50706
SENSOR_DATA = (32803, 34892)
"""The photometric interpretations of a colour filter array, and of linear raw."""


def unreadable_tiff(path: Path) -> str | None:
    """Most cameras' raw files are TIFFs."""
    tags = _first_tags(path)
    is_thumbnail, has_raw_name = tags.get(SUBFILE_TYPE) == 1, RAW_SUFFIX.fullmatch(path.suffix)
    if tags.get(PHOTOMETRIC) in SENSOR_DATA or (is_thumbnail and DNG_VERSION in tags):
        return CAMERA_RAW
    # Makers' own tags are too many to know, but their files never start with a 16-bit image.
    if has_raw_name and (is_thumbnail or tags.get(BITS) not in ((16,), (16, 16, 16))):
        return CAMERA_RAW
    return THUMBNAIL_FIRST if is_thumbnail and SUB_IMAGES in tags else None


def _first_tags(path: Path) -> Mapping[int, Any]:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        start = stream.read(16)
        if start.startswith(b"MM\x00+"):  # Pillow misreads a big-endian BigTIFF.
            return {}
        try:
            tags = ImageFileDirectory_v2(start if start[2:3] == b"+" else start[:8])
            stream.seek(tags.next)
            tags.load(stream)
            wanted = (SUBFILE_TYPE, BITS, PHOTOMETRIC, SUB_IMAGES, DNG_VERSION)
            return {tag: tags[tag] for tag in wanted if tag in tags}
        except (OSError, SyntaxError, ValueError, struct.error):
            return {}  # Its reader will name the damage.


def refusal(path: Path, kind: str) -> KernelmatchError:
    return KernelmatchError(f"{path} {REFUSALS[kind]}")
