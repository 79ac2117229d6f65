"""The few calls of the CUDA driver API that the harness makes itself.

They go through ctypes because no binding is common to all of the libraries, and because
telling "no driver" from "no package" has to work when none of them is installed.
"""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any

from kernelmatch.core.errors import UnavailableError

# These are values of CUdevice_attribute.
_MAX_THREADS_PER_BLOCK = 1
_MAX_SHARED_MEMORY = 8
_MULTIPROCESSORS = 16
_L2_CACHE_SIZE = 38
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_MAX_SHARED_MEMORY_OPT_IN = 97

_ERROR_NO_DEVICE = 100
_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


class CudaError(RuntimeError):
    """A driver call failed with this CUresult code."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        """Let it be unpickled. An error that cannot be hangs a `multiprocessing` pool for good."""
        return type(self), (*self.args, self.code)


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise UnavailableError(
            "no NVIDIA driver", "with an NVIDIA card, install its driver and check with nvidia-smi"
        ) from None


def call(function: str, *args: object) -> None:
    """Call the driver function of this name, and raise CudaError if it fails."""
    code = getattr(_library(), function)(*args)
    if code:
        name, text = c_char_p(), c_char_p()
        _library().cuGetErrorName(code, byref(name))
        _library().cuGetErrorString(code, byref(text))
        message = b": ".join(part.value or b"unknown" for part in (name, text)).decode()
        raise CudaError(f"{message} (in {function})", code)


def address_of(array: Any) -> int:
    return int(array.__cuda_array_interface__["data"][0])


def is_cuda_array(array: Any) -> bool:
    """Return whether it lies on one NVIDIA card, and its library lets others use that memory."""
    if getattr(array, "requires_grad", False):
        return False
    if not hasattr(array, "__dlpack_device__"):
        return hasattr(array, "__cuda_array_interface__")
    # DLPack decides, because ROCm's arrays offer the CUDA array interface too.
    try:
        return array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
    except (BufferError, ValueError):  # It is sharded, or on a device that DLPack cannot name.
        return False


def ordinal_of(array: Any) -> int:
    """Return the number of the card that holds the array."""
    if hasattr(array, "__dlpack_device__"):
        return int(array.__dlpack_device__()[1])
    call("cuInit", 0)
    address = c_uint64(address_of(array))
    return _read_int("cuPointerGetAttribute", _POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)


def load_kernels(ptx: Path, *names: str) -> list[c_void_p]:
    """Load a PTX file into the current context, and return the kernels with these names."""
    module, kernels = c_void_p(), [c_void_p() for _ in names]
    call("cuModuleLoadData", byref(module), ptx.read_bytes())
    for kernel, name in zip(kernels, names, strict=True):
        call("cuModuleGetFunction", byref(kernel), module, name.encode())
    return kernels


def launch(kernel: c_void_p, blocks: int, threads: int, *values: int) -> None:
    """Launch on the default stream. Each of the kernel's parameters must have 64 bits."""
    numbers = [c_uint64(value) for value in values]
    pointers = (c_void_p * len(numbers))(*map(ctypes.addressof, numbers))
    call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, None, pointers, None)


def _read_int(function: str, *args: object) -> int:
    value = c_int()
    call(function, byref(value), *args)
    return value.value


def _read_text(function: str, device: int) -> str:
    text = ctypes.create_string_buffer(256)
    call(function, text, len(text), device)
    return text.value.decode()


def supported_version() -> tuple[int, int]:
    """Return the newest version of CUDA that the driver runs."""
    version = _read_int("cuDriverGetVersion")
    return version // 1000, version % 1000 // 10


def device_names() -> list[str]:
    """Return each card's name, or raise UnavailableError if the driver does not start."""
    try:
        call("cuInit", 0)
    except CudaError as error:
        if error.code == _ERROR_NO_DEVICE:
            raise UnavailableError(
                "the NVIDIA driver sees no card", "check nvidia-smi and CUDA_VISIBLE_DEVICES"
            ) from None
        raise UnavailableError(
            f"the NVIDIA driver does not start: {error}",
            "check nvidia-smi, and reboot if the driver was updated",
        ) from None
    ordinals = range(_read_int("cuDeviceGetCount"))
    return [_read_text("cuDeviceGetName", _read_int("cuDeviceGet", i)) for i in ordinals]


def capabilities() -> list[tuple[int, int]]:
    """Return each card's compute capability."""
    call("cuInit", 0)
    handles = [_read_int("cuDeviceGet", i) for i in range(_read_int("cuDeviceGetCount"))]
    attribute = partial(_read_int, "cuDeviceGetAttribute")
    return [(attribute(_CAPABILITY_MAJOR, h), attribute(_CAPABILITY_MINOR, h)) for h in handles]


class Card:
    """One device and its primary context, which is the one that all of the libraries use."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        handle = _read_int("cuDeviceGet", ordinal)

        def attribute(number: int) -> int:
            return _read_int("cuDeviceGetAttribute", number, handle)

        self.name = _read_text("cuDeviceGetName", handle)
        self.pci_address = _read_text("cuDeviceGetPCIBusId", handle)
        self.multiprocessors = attribute(_MULTIPROCESSORS)
        self.max_threads_per_block = attribute(_MAX_THREADS_PER_BLOCK)
        self.cache_bytes = attribute(_L2_CACHE_SIZE)
        self.shared_memory = max(map(attribute, (_MAX_SHARED_MEMORY, _MAX_SHARED_MEMORY_OPT_IN)))
        self._context = c_void_p()
        call("cuDevicePrimaryCtxRetain", byref(self._context), handle)

    def make_current(self) -> None:
        call("cuCtxSetCurrent", self._context)

    def memory(self) -> tuple[int, int]:
        """Return the free and the total bytes."""
        free, total = c_size_t(), c_size_t()
        call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value, total.value
