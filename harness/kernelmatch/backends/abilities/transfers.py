"""What a backend offers beside its arrays: a clock, lanes for copies, and a cache of code."""

from collections.abc import Callable
from typing import Any, Protocol

from kernelmatch.core.arrays import Array

DeviceArray = Any
"""The library's own array type."""


class DeviceTimer(Protocol):
    """A device's queue of work. Only `elapsed` waits."""

    def block_stream(self, seconds: float) -> None:
        """Keep the queue busy for at least this long."""

    def flush_l2(self) -> None:
        """Evict the cache by reading. Writing would leave dirty lines for the kernel to flush."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def elapsed(self) -> float:
        """Device seconds from `start` to `stop`."""


class CodeCache:
    """Keeps one implementation's compiled code on disk. Most libraries see to that themselves."""

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The builder or the kernel, with whatever it compiles kept."""
        return function

    def forget(self) -> None:
        """Delete what has been kept for it."""


class StagingBuffer(Protocol):
    """Pinned memory with a way to the device beside the kernels'."""

    memory: Array

    def start_upload(self, target: DeviceArray, offset: int, nbytes: int) -> None:
        """Start a copy from the start of `memory` to a byte offset."""

    def start_download(self, source: DeviceArray, offset: int, nbytes: int) -> None:
        """Start a copy the other way."""

    def wait(self) -> None:
        """Until its last copy has finished."""


class CopyStreams(Protocol):
    """What a backend's lanes share."""

    def staging_buffer(self, memory: Array) -> StagingBuffer: ...

    def order_kernels_after_uploads(self) -> None:
        """Kernels from now on come after what has been sent."""

    def order_downloads_after_kernels(self) -> None:
        """What is fetched from now on comes after the kernels so far."""
