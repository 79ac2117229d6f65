"""Reads video through OpenCV."""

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
from kernelmatch.formats.errors import import_extra, require_length, require_utf8_name
from kernelmatch.formats.source import Source
from kernelmatch.formats.video_containers import read_container

_FRAMES_AHEAD = 4
_GREY_16_TAG = b"Y1\x00\x10"  # Of the formats with over 8 bits, OpenCV keeps only this one whole.


class VideoSource(Source):
    """A video file, whose frames are RGB or else 16-bit grey."""

    is_video = True

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path)
        self._path = path
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        self._cv2 = cv2 = import_extra("cv2", "video", f"{name} is a video, which")
        require_utf8_name(path)
        container = read_container(path)
        # A decoder would take the end of a truncated file for the end of the video.
        require_length(name, path, container.declared_bytes)
        with self._open() as capture:
            height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
            self.set_size(height, int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)))
            self.frame_count = max(1, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
            frame_rate = capture.get(cv2.CAP_PROP_FPS)
            format_code = int(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) & 0xFFFFFFFF
        if container.edited_seconds and frame_rate > 0:
            shown_frames = round(container.edited_seconds * frame_rate)
            self.frame_count = max(1, min(self.frame_count, shown_frames))
        # The count can come from the duration, and the sound often outlasts the last frame.
        self._max_missing_frames = max(2, frame_rate / 2)
        format_tag = format_code.to_bytes(4, "little")
        self.bit_depth = _bit_depth(format_tag)
        self.is_colour = format_tag != _GREY_16_TAG
        self.is_reduced_to_8_bits = self.is_colour and self.bit_depth > 8
        if container.hdr_transfer:
            self.add_note(
                f"{container.hdr_transfer} (HDR) video converted to 8-bit RGB, so hue and "
                "saturation are not those of the HDR picture"
            )
        elif self.is_reduced_to_8_bits:
            self.add_note(f"{self.bit_depth}-bit video converted to 8-bit RGB")

    def frames(self) -> Iterator[Array]:
        decoded_count = 0
        # Decoding has a thread to itself, since it sets the pace of most jobs.
        with closing(prefetch(self._decode(), _FRAMES_AHEAD)) as decoded_frames:
            for frame in decoded_frames:
                decoded_count += 1
                if self.is_colour:
                    yield self._bgr_to_rgb(frame)
                elif frame.dtype == "uint16":
                    yield frame
                else:
                    raise KernelmatchError(
                        f"{self.name} is 16-bit, which this OpenCV cuts to 8 bits; upgrade it, or "
                        "export the frames as 16-bit PNG"
                    )
        if decoded_count == 0:
            raise self._no_frames_error()
        if decoded_count < self.frame_count - self._max_missing_frames:
            self.add_note(
                f"{decoded_count} frames decoded where its header suggests {self.frame_count}; "
                "it is damaged, or its frame rate varies"
            )

    def _bgr_to_rgb(self, bgr: Array) -> Array:
        rgb = pooled_empty(bgr.shape, bgr.dtype)
        # OpenCV converts a single row on one thread, which leaves the cores to the decoder.
        self._cv2.cvtColor(bgr.reshape(1, -1, 3), self._cv2.COLOR_BGR2RGB, rgb.reshape(1, -1, 3))
        return rgb

    def _decode(self) -> Generator[Array, None, None]:
        with self._open() as capture:
            if not self.is_colour:
                capture.set(self._cv2.CAP_PROP_CONVERT_RGB, 0)
            has_frame, frame = capture.read()
            while has_frame:
                yield frame
                has_frame, frame = capture.read(pooled_empty(frame.shape, frame.dtype))

    @contextmanager
    def _open(self) -> Iterator[Any]:
        # The path must be absolute, because FFmpeg takes a relative one with a colon for a URL.
        capture = self._cv2.VideoCapture(str(self._path.absolute()), self._cv2.CAP_FFMPEG)
        try:
            if not capture.isOpened():
                raise self._no_frames_error()
            capture.set(self._cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            yield capture
        finally:
            capture.release()

    def _no_frames_error(self) -> KernelmatchError:
        return KernelmatchError(
            f"OpenCV finds no frames in {self.name}: it is damaged, has only sound, or uses a "
            "codec that OpenCV lacks; convert it to H.264 or VP9"
        )


def _bit_depth(format_tag: bytes) -> int:
    """Return the bits in a sample, from FFmpeg's four-byte tag. Big-endian formats reverse it."""
    for tag in (format_tag, format_tag[::-1]):
        if re.fullmatch(rb"(?s)[YG][1-4].[\x09-\x20]", tag):
            return tag[3]
        if re.fullmatch(rb"(RGB|BGR)0|(RBA|BRA)@|\xba(RG|GR|BG|GB)\x10", tag):
            return 16
        if tag in (b"P010", b"v210"):
            return 10
    return 8
