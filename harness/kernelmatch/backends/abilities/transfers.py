"""Transfers through pinned staging buffers, on streams that overlap with the kernels' stream."""

from typing import Protocol

from kernelmatch.backends.abilities import DeviceArray
from kernelmatch.core.arrays import Array


class StagingBuffer(Protocol):
    """Pinned host memory that is copied to or from the device asynchronously."""

    memory: Array

    def start_upload(self, target: DeviceArray, offset: int, nbytes: int) -> None:
        """Start a copy from the start of `memory` to a byte offset in `target`."""

    def start_download(self, source: DeviceArray, offset: int, nbytes: int) -> None:
        """Start a copy from a byte offset in `source` to the start of `memory`."""

    def wait(self) -> None:
        """Wait until the buffer's last copy has finished."""


class CopyStreams(Protocol):
    """One stream for uploads and one for downloads, which staging buffers share."""

    def staging_buffer(self, memory: Array) -> StagingBuffer:
        """Return a staging buffer that uses this pinned memory."""

    def order_kernels_after_uploads(self) -> None:
        """Make the kernels from now on wait for the uploads that have been started."""

    def order_downloads_after_kernels(self) -> None:
        """Make the downloads from now on wait for the kernels that have been launched."""


class StagingSupport(Protocol):
    """What a backend offers if its transfers can be staged."""

    def copy_streams(self) -> CopyStreams: ...

    def widen(self, target: DeviceArray, source: DeviceArray) -> None:
        """Convert int16 or uint16 to float32 on the device, so that half the bytes cross over."""


class WidenOnHost(Protocol):
    """Converts int16 or uint16 to float32 on a library's own threads, which others would delay."""

    def __call__(self, target: DeviceArray, source: DeviceArray) -> None: ...
