"""The PyTorch backend, which also serves Triton kernels."""

import os
import sys
import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from importlib.util import find_spec
from shutil import which
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.diagnosis import Diagnosis, Obstacle
from kernelmatch.backends.abilities.memory import DeviceMemory
from kernelmatch.backends.abilities.settings import GlobalSetting
from kernelmatch.backends.abilities.timer import DeviceTimer
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.backends.cuda.kernels import CudaKernels
from kernelmatch.backends.cuda.timer import CudaTimer, checked_timer
from kernelmatch.backends.cuda.with_cpu_fallback import CudaOrCpuBackend
from kernelmatch.backends.torch_backend.arrays import (
    TorchArrays,
    TorchInterop,
    TorchViews,
    as_bytes,
    torch_dtype,
)
from kernelmatch.backends.torch_backend.compiler import TorchCompiler
from kernelmatch.backends.torch_backend.devices import cuda_obstacle, other_vendors_gpu
from kernelmatch.backends.torch_backend.settings import (
    TorchSettings,
    is_supported_version,
    torch_global_settings,
)
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import UnavailableError, install_hint
from kernelmatch.core.machine import installed_versions

_SYMPTOMS = {
    r"no kernel image is available": Obstacle(
        "this build of PyTorch does not support the card",
        "install one for a CUDA version that does, or use --device cpu",
    ),
}


class TorchBackend(CudaOrCpuBackend):
    """Runs PyTorch's operators and `torch.compile`, on an NVIDIA card or on the CPU."""

    name = "torch"
    modules = ("torch", "triton")
    cold_cache_variables: ClassVar = {
        "CUDA_CACHE_PATH": None,
        "PYTORCH_KERNEL_CACHE_PATH": None,
        "TORCH_EXTENSIONS_DIR": None,
        "TORCHINDUCTOR_CACHE_DIR": None,
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",  # Their folder cannot be moved.
        "TRITON_CACHE_DIR": None,
    }
    usual_rank = 30
    as_is_name = "compiled"
    compile_seconds_per_step = 0.1
    diagnosis = Diagnosis(name, "torch", install_hint("torch"), _SYMPTOMS)
    interop_class = TorchInterop

    def open(self, device: str | None) -> None:
        import torch

        if not is_supported_version(torch):
            cause = f"PyTorch {torch.__version__} is older than 2.9"
            raise UnavailableError(cause, install_hint("torch"))
        self._torch = torch
        versions = {"torch": str(torch.__version__), **installed_versions("triton")}
        self.open_device(device, torch.get_num_threads(), versions)
        self._device = torch.device("cuda", self.card.ordinal) if self.card else torch.device("cpu")
        self.flushes_subnormals = self.card is not None  # Triton's mathematical functions do.
        self.arrays = TorchArrays(self, self._device)
        self.views = TorchViews(self)
        self.settings = TorchSettings(torch, self._device.type)
        self.numpy_compiler = TorchCompiler(self, self._device)
        if self.card:
            self.memory = _TorchCudaMemory(self)
        self._note_missing_compiler()
        # A memory-mapped input is read-only, which does no harm as it is only read.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        self.activate()
        if self.card:
            # Only a launch shows that the build has no code for the card's architecture.
            torch.ones(1, device=self._device).cpu()

    def _card_obstacle(self, ordinal: int) -> Obstacle | None:
        return cuda_obstacle(self._torch)

    def _other_vendors_gpu(self) -> str | None:
        return other_vendors_gpu(self._torch)

    def _note_missing_compiler(self) -> None:
        if self.card and not find_spec("triton"):
            self.add_note("torch.compile needs Triton on a card; pip install triton")
        elif not self.card and sys.platform == "linux" and not which(os.environ.get("CXX", "g++")):
            self.add_note("torch.compile needs a C++ compiler on the CPU; apt install g++")

    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        self._torch.add(x, x, out=out)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        with self._outside_inference_mode():
            return self._torch.empty(shape, dtype=torch_dtype(dtype), device=self._device)

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        pin = self.card is not None
        tensor = self._torch.empty(shape, dtype=torch_dtype(dtype), device="cpu", pin_memory=pin)
        return np.asarray(tensor)

    def upload(self, target: DeviceArray, source: Array) -> None:
        target.copy_(self._host_tensor(source).reshape(target.shape), non_blocking=True)

    def download(self, target: Array, source: DeviceArray) -> None:
        self._torch.from_numpy(target).copy_(source.detach())

    def to_device(self, source: Array) -> DeviceArray:
        with self._outside_inference_mode():
            return self._host_tensor(source).to(self._device, copy=True)

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.numpy(force=True))

    def fill(self, target: DeviceArray, byte: int) -> None:
        as_bytes(target).fill_(byte)

    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None:
        as_bytes(target).copy_(as_bytes(source)[offset : offset + target.nbytes])

    def activate(self) -> None:
        if self.card:
            self._torch.cuda.init()
            self._torch.cuda.set_device(self._device)
        super().activate()

    def device_timer(self) -> DeviceTimer | None:
        return self._timer

    @cached_property
    def _timer(self) -> DeviceTimer | None:
        return checked_timer(self, CudaTimer(self.card)) if self.card else None

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        torch = sys.modules.get("torch")
        return torch_global_settings(torch) if torch and is_supported_version(torch) else {}

    def _outside_inference_mode(self) -> AbstractContextManager[None]:
        """Buffers outlive a call, and one made in inference mode cannot be written outside it."""
        is_inferring = self._torch.is_inference_mode_enabled()
        return self._torch.inference_mode(False) if is_inferring else nullcontext()

    def _host_tensor(self, source: Array) -> DeviceArray:
        # NumPy calls an array contiguous whatever stride an axis of length 1 has. PyTorch refuses
        # a negative one.
        return self._torch.from_numpy(source.ravel().reshape(source.shape))


class _TorchCudaMemory(DeviceMemory):
    """A card's memory under PyTorch's caching allocator."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._kernels = CudaKernels()

    def release_unused(self) -> None:
        import torch

        torch.cuda.empty_cache()

    def copy_at_peak_bandwidth(self, target: DeviceArray, source: DeviceArray) -> None:
        self._kernels.copy(target.data_ptr(), source.data_ptr(), target.nbytes)
