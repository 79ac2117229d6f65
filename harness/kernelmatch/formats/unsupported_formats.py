"""Recognises formats that kernelmatch does not read, so that it can say how to convert them.

A camera's raw file must be caught here, because Pillow would silently read its thumbnail.
"""

import re
import struct
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelmatch.core.errors import KernelmatchError

_CAMERA_RAW, _THUMBNAIL_FIRST = "camera raw", "thumbnail first"
UNSUPPORTED_SIGNATURES = {
    _CAMERA_RAW: rb"II\*\x00.{4}CR\x02|IIR[OS]|MMOR|IIU\x00|FUJIFILMCCD-RAW|....ftypcrx |"
    rb"II.{4}HEAPCCDR|FOVb|\x00MRM",
    "SER": rb"LUCAM-RECORDER",
    "XISF": rb"XISF0100",
}
_EXPLANATIONS = {
    _CAMERA_RAW: "is a camera raw file, which kernelmatch does not decode; convert it to FITS with "
    "Siril, or to 16-bit TIFF with dcraw -4 -T",
    "SER": "is a SER video, which kernelmatch does not decode; export its frames as FITS with "
    "Siril or PIPP",
    "XISF": "is an XISF image, which kernelmatch does not decode; save it as FITS with PixInsight "
    "or Siril",
    _THUMBNAIL_FIRST: "starts with a thumbnail and keeps its image apart, as camera raw files do; "
    "convert it to FITS or to a plain 16-bit TIFF",
}
_RAW_SUFFIX = re.compile(
    r"(?i)\.(dng|cr2|nef|nrw|arw|sr[2fw]|pef|3fr|fff|iiq|erf|mef|mos|[dk]cr|kdc)"
)
# These are the numbers of TIFF tags.
_SUBFILE_TYPE, _BITS, _PHOTOMETRIC, _SUB_IMAGES, _DNG_VERSION = 254, 258, 262, 330, 50706
# These are the photometric interpretations of a colour filter array, and of linear raw.
_SENSOR_DATA = (32803, 34892)


def detect_unsupported_tiff(path: Path) -> str | None:
    """Return the unsupported format that a TIFF really is, if any. Most raw files are TIFFs."""
    tags = _first_page_tags(path)
    is_thumbnail = tags.get(_SUBFILE_TYPE) == 1
    has_raw_name = _RAW_SUFFIX.fullmatch(path.suffix)
    if tags.get(_PHOTOMETRIC) in _SENSOR_DATA or (is_thumbnail and _DNG_VERSION in tags):
        return _CAMERA_RAW
    # Makers' own tags are too many to know, but their files never start with a 16-bit image.
    if has_raw_name and (is_thumbnail or tags.get(_BITS) not in ((16,), (16, 16, 16))):
        return _CAMERA_RAW
    return _THUMBNAIL_FIRST if is_thumbnail and _SUB_IMAGES in tags else None


def _first_page_tags(path: Path) -> Mapping[int, Any]:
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
            wanted = (_SUBFILE_TYPE, _BITS, _PHOTOMETRIC, _SUB_IMAGES, _DNG_VERSION)
            return {tag: tags[tag] for tag in wanted if tag in tags}
        except (OSError, SyntaxError, ValueError, struct.error):
            return {}  # Its reader will name the damage.


def is_unsupported(kind: str) -> bool:
    return kind in _EXPLANATIONS


def unsupported_format_error(path: Path, kind: str) -> KernelmatchError:
    return KernelmatchError(f"{path} {_EXPLANATIONS[kind]}")
