"""Video, through OpenCV."""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from kernelmatch.core.array_pool import pooled_empty
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parallel import prefetch
from kernelmatch.formats.source import Source, damaged_file_error, import_extra, require_utf8_name
from kernelmatch.formats.video_containers import read_container

_FRAMES_AHEAD = 4
GREY_16 = b"Y1\x00\x10"


def _depth_of(pixel_format: bytes) -> int:
    """From FFmpeg's four-byte tag, which is reversed for a big-endian format."""
    for tag in (pixel_format, pixel_format[::-1]):
        if re.fullmatch(rb"(?s)[YG][1-4].[\x09-\x20]", tag):
            return tag[3]
        if re.fullmatch(rb"(RGB|BGR)0|(RBA|BRA)@|\xba(RG|GR|BG|GB)\x10", tag):
            return 16
        if tag in (b"P010", b"v210"):
            return 10
    return 8


class VideoSource(Source):
    is_video = True

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path)
        self._path = path
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        self._cv2 = cv2 = import_extra("cv2", "video", f"{name} is a video, which")
        require_utf8_name(path)
        # A decoder takes the end of a cut file for the end of the film.
        container, length = read_container(path), path.stat().st_size
        if container.length > length:
            raise damaged_file_error(
                name, f"it has {length:,} bytes and its header needs {container.length:,}"
            )
        with self._opened() as capture:
            height, width = cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH
            self.set_size(int(capture.get(height)), int(capture.get(width)))
            self.frame_count = max(1, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
            rate = capture.get(cv2.CAP_PROP_FPS)
            tag = int(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) & 0xFFFFFFFF
        if container.seconds and rate > 0:
            self.frame_count = max(1, min(self.frame_count, round(container.seconds * rate)))
        # The count can come from the duration, and the sound often outlasts the last frame.
        self._slack = max(2, rate / 2)
        pixel_format = tag.to_bytes(4, "little")
        self.bit_depth = _depth_of(pixel_format)
        self.is_colour = (
            pixel_format != GREY_16
        )  # The one deep format that OpenCV hands over whole.
        self.is_reduced_to_8_bits = self.is_colour and self.bit_depth > 8
        if container.hdr:
            self.notes.append(
                f"{name}: {container.hdr} (HDR) video converted to 8-bit RGB, so hue and "
                "saturation are not those of the HDR picture"
            )
        elif self.is_reduced_to_8_bits:
            self.notes.append(f"{name}: {self.bit_depth}-bit video converted to 8-bit RGB")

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
        """Decoding has a thread to itself, since it sets the pace of most jobs."""
        decoded, cv2 = 0, self._cv2
        with closing(prefetch(self._decoded(), _FRAMES_AHEAD)) as coming:
            for frame in coming:
                decoded += 1
                if self.is_colour:
                    # As one row, so that OpenCV's threads leave the cores to the decoder's.
                    rgb = pooled_empty(frame.shape, frame.dtype)
                    cv2.cvtColor(frame.reshape(1, -1, 3), cv2.COLOR_BGR2RGB, rgb.reshape(1, -1, 3))
                    yield rgb
                elif frame.dtype == "uint16":
                    yield frame
                else:
                    raise KernelmatchError(
                        f"{self.name} is 16-bit, which this OpenCV cuts to 8 bits; upgrade it, or "
                        "export the frames as 16-bit PNG"
                    )
        if not decoded:
            raise self._undecodable()
        if decoded < self.frame_count - self._slack:
            self.notes.append(
                f"{self.name}: {decoded} frames decoded where its header suggests "
                f"{self.frame_count}; "
                "it is damaged, or its frame rate varies"
            )

    def _decoded(self) -> Generator[Array, None, None]:
        with self._opened() as capture:
            if not self.is_colour:
                capture.set(self._cv2.CAP_PROP_CONVERT_RGB, 0)
            is_found, frame = capture.read()
            while is_found:
                yield frame
                is_found, frame = capture.read(pooled_empty(frame.shape, frame.dtype))
