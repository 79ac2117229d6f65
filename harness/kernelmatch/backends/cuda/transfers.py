"""Staged transfers for the CUDA libraries, on streams beside the default one."""

from ctypes import byref, c_size_t, c_uint64, c_void_p

from kernelmatch.backends.abilities import DeviceArray
from kernelmatch.backends.cuda.driver import address_of, call
from kernelmatch.backends.cuda.kernels import CudaKernels
from kernelmatch.core.arrays import Array

_STREAM_NON_BLOCKING = 1
"""Such a stream does not wait for the default stream, where the kernels are."""
_EVENT_DISABLE_TIMING = 2
_DEFAULT_STREAM = None


class CudaStagingSupport:
    """The StagingSupport of a CUDA backend."""

    def __init__(self, kernels: CudaKernels) -> None:
        self._kernels = kernels

    def copy_streams(self) -> "CudaCopyStreams":
        return CudaCopyStreams()

    def widen(self, target: DeviceArray, source: DeviceArray) -> None:
        self._kernels.widen(target, source)


class CudaCopyStreams:
    """A CUDA stream for each direction, ordered with the default stream by an event."""

    def __init__(self) -> None:
        self.upload_stream, self.download_stream = _new_stream(), _new_stream()
        self._event = _new_event()

    def staging_buffer(self, memory: Array) -> "CudaStagingBuffer":
        return CudaStagingBuffer(self, memory)

    def order_kernels_after_uploads(self) -> None:
        call("cuEventRecord", self._event, self.upload_stream)
        call("cuStreamWaitEvent", _DEFAULT_STREAM, self._event, 0)

    def order_downloads_after_kernels(self) -> None:
        call("cuEventRecord", self._event, _DEFAULT_STREAM)
        call("cuStreamWaitEvent", self.download_stream, self._event, 0)


class CudaStagingBuffer:
    """Pinned memory, with an event that marks the end of its last copy."""

    def __init__(self, streams: CudaCopyStreams, memory: Array) -> None:
        self.memory, self._streams = memory, streams
        self._host_address = c_void_p(memory.ctypes.data)
        self._copied = _new_event()

    def start_upload(self, target: DeviceArray, offset: int, nbytes: int) -> None:
        address, stream = c_uint64(address_of(target) + offset), self._streams.upload_stream
        call("cuMemcpyHtoDAsync_v2", address, self._host_address, c_size_t(nbytes), stream)
        call("cuEventRecord", self._copied, stream)

    def start_download(self, source: DeviceArray, offset: int, nbytes: int) -> None:
        address, stream = c_uint64(address_of(source) + offset), self._streams.download_stream
        call("cuMemcpyDtoHAsync_v2", self._host_address, address, c_size_t(nbytes), stream)
        call("cuEventRecord", self._copied, stream)

    def wait(self) -> None:
        call("cuEventSynchronize", self._copied)


def _new_stream() -> c_void_p:
    stream = c_void_p()
    call("cuStreamCreate", byref(stream), _STREAM_NON_BLOCKING)
    return stream


def _new_event() -> c_void_p:
    event = c_void_p()
    call("cuEventCreate", byref(event), _EVENT_DISABLE_TIMING)
    return event
