"""Video, through OpenCV."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from kernelmatch.base.arrays import Array
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.formats.source import Source, damaged, needed

MATROSKA = b"\x1a\x45\xdf\xa3"
MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")


class VideoSource(Source):
    colour = True
    is_video = True

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path)
        self._path = path
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        self._cv2 = cv2 = needed("cv2", "video", f"{name} is a video, which")
        # A decoder takes the end of a cut file for the end of the film.
        length = path.stat().st_size
        with path.open("rb") as stream:
            if (declared := _declared_length(stream, length)) > length:
                raise damaged(name, f"it has {length:,} bytes and its header needs {declared:,}")
        with self._opened() as capture:
            height, width = cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH
            self.set_size(int(capture.get(height)), int(capture.get(width)))
            self.count = max(1, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
            # The count can come from the duration, and the sound often outlasts the last frame.
            self._slack = max(2, capture.get(cv2.CAP_PROP_FPS) / 2)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        # Absolute, because FFmpeg takes a relative name with a colon for a protocol.
        capture = self._cv2.VideoCapture(str(self._path.absolute()), self._cv2.CAP_FFMPEG)
        try:
            if not capture.isOpened():
                raise self._undecodable()
            capture.set(self._cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            yield capture
        finally:
            capture.release()

    def _undecodable(self) -> KernelmatchError:
        return KernelmatchError(
            f"OpenCV finds no frames in {self.name}: it is damaged, has only sound, or uses a "
            "codec that OpenCV lacks; convert it to H.264 or VP9"
        )

    def frames(self) -> Iterator[Array]:
        bgr = rgb = None
        decoded = 0
        with self._opened() as capture:
            while True:
                found, bgr = capture.read(bgr)
                if not found:
                    break
                decoded += 1
                rgb = self._cv2.cvtColor(bgr, self._cv2.COLOR_BGR2RGB, dst=rgb)
                yield rgb
        if not decoded:
            raise self._undecodable()
        if decoded < self.count - self._slack:
            self.notes.append(
                f"{self.name}: {decoded} frames decoded where its header suggests {self.count}; "
                "it is damaged, or its frame rate varies"
            )


def _declared_length(stream: BinaryIO, length: int) -> int:
    """The bytes that the container says it has; 0 where it does not say."""
    start = stream.read(12)
    if start.startswith(b"RIFF"):
        size = int.from_bytes(start[4:8], "little")
        return 0 if size == 0xFFFFFFFF else size + 8
    if start.startswith(MATROSKA):
        stream.seek(len(MATROSKA))
        stream.seek(_ebml_size(stream) + 4, os.SEEK_CUR)
        segment = _ebml_size(stream)
        return segment and stream.tell() + segment
    position = 0
    while start[4:8] in MP4_BOXES and position + 8 <= length:
        stream.seek(position)
        box = stream.read(16)
        size = int.from_bytes(box[:4])
        size = int.from_bytes(box[8:]) if size == 1 else size
        # Phones append data of their own after the last box.
        if size < 8 or (position + size > length and box[4:8] not in (*MP4_BOXES, b"moof")):
            return 0
        position += size
    return position


def _ebml_size(stream: BinaryIO) -> int:
    """A variable-length integer; 0 for "unknown", which live recordings write."""
    first = stream.read(1)
    width = 9 - int.from_bytes(first).bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(first + stream.read(width - 1)) & unknown
    return 0 if size == unknown else size
