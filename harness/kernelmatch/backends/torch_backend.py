"""PyTorch, and Triton kernels with it."""

import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from importlib.util import find_spec
from operator import methodcaller
from shutil import which
from typing import Any, ClassVar

import numpy as np

from kernelmatch.backends.abilities.transfers import DeviceArray, DeviceTimer
from kernelmatch.backends.base import ArrayLayout, GlobalSetting, Obstacle
from kernelmatch.backends.cuda.base import proved_timeline
from kernelmatch.backends.cuda.timer import CudaTimer
from kernelmatch.backends.cuda_or_cpu_base import CudaOrCpuBackend
from kernelmatch.backends.numpy_adapter import (
    Dtypes,
    RefusedError,
    finished_number,
    finishing,
    with_parameters_by_name,
)
from kernelmatch.backends.torch_compiling import CompiledFunction
from kernelmatch.backends.torch_devices import cuda_obstacle, other_gpu
from kernelmatch.backends.torch_settings import change_settings, changed_settings
from kernelmatch.core.arrays import Array, has_overlapping_elements
from kernelmatch.core.definitions import Kernel
from kernelmatch.core.errors import UnavailableError, Unsupported, install_hint
from kernelmatch.core.machine import core_count, installed_versions


def _is_recent(torch: Any) -> bool:
    """From 2.9 on, when the precision of float32 products got its present settings."""
    return hasattr(torch.backends, "fp32_precision")


def _matmul_precision(backends: Any) -> str:
    """PyTorch's own getter raises once a kernel has used the newer settings."""
    if backends.mkldnn.matmul.fp32_precision == "bf16":
        return "medium"
    return "high" if backends.cuda.matmul.fp32_precision == "tf32" else "highest"


class TorchBackend(CudaOrCpuBackend):
    name, modules, install = "torch", ("torch", "triton"), install_hint("torch")
    usual_rank, as_is_name = 30, "compiled"
    cold_cache_variables: ClassVar = {
        "CUDA_CACHE_PATH": None,
        "PYTORCH_KERNEL_CACHE_PATH": None,
        "TORCH_EXTENSIONS_DIR": None,
        "TORCHINDUCTOR_CACHE_DIR": None,
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",  # Their folder cannot be moved.
        "TRITON_CACHE_DIR": None,
    }
    symptoms: ClassVar = {
        r"no kernel image is available": Obstacle(
            "this build of PyTorch does not support the card",
            "install one for a CUDA version that does, or use --device cpu",
        ),
    }

    def __init__(self, device: str | None) -> None:
        import torch

        if not _is_recent(torch):
            raise UnavailableError(f"PyTorch {torch.__version__} is older than 2.9", self.install)
        self._torch, self._is_probing = torch, False
        versions = {"torch": str(torch.__version__), **installed_versions("triton")}
        self.open_device(
            device,
            torch.get_num_threads(),
            versions,
            lambda ordinal: cuda_obstacle(torch),
            partial(other_gpu, torch),
        )
        self._place = torch.device("cuda", self.card.ordinal) if self.card else torch.device("cpu")
        self.flushes_subnormals = self.card is not None  # Triton's mathematical functions do.
        if self.card and not find_spec("triton"):
            self.add_note("torch.compile needs Triton on a card; pip install triton")
        elif not self.card and sys.platform == "linux" and not which(os.environ.get("CXX", "g++")):
            self.add_note("torch.compile needs a C++ compiler on the CPU; apt install g++")
        # A mapped input is read-only, and is only read.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        self.activate()
        if self.card:
            # Only a launch shows that the build has no code for the card's architecture.
            torch.ones(1, device=self._place).cpu()

    def start_measuring(self) -> None:
        super().start_measuring()
        change_settings(self._torch, self._place.type, undo=ExitStack())

    def own_settings(self) -> AbstractContextManager[None]:
        if self.is_measuring:
            return nullcontext()
        return changed_settings(self._torch, self._place.type)

    def bind_arguments(
        self, kernel: Kernel, arguments: Sequence[Any], parameters: Mapping[str, Any]
    ) -> Callable[[], object]:
        return self.in_own_settings(super().bind_arguments(kernel, arguments, parameters))

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        if not (torch := sys.modules.get("torch")) or not _is_recent(torch):
            return {}
        cuda, cudnn = torch.cuda, torch.backends.cudnn
        precision = partial(_matmul_precision, torch.backends)
        knobs = {
            "torch threads": GlobalSetting(
                torch.get_num_threads, torch.set_num_threads, core_count()
            ),
            "torch dtype": GlobalSetting(
                torch.get_default_dtype, torch.set_default_dtype, torch.float32
            ),
            "torch gradients": GlobalSetting(torch.is_grad_enabled, torch.set_grad_enabled, True),
            "torch matmul": GlobalSetting(precision, torch.set_float32_matmul_precision, "highest"),
            "torch cudnn": GlobalSetting(
                lambda: cudnn.conv.fp32_precision == "tf32",
                partial(setattr, cudnn, "allow_tf32"),
                True,
            ),
        }
        for kind in ("cpu", "cuda"):
            knobs[f"torch autocast on {kind}"] = GlobalSetting(
                partial(torch.is_autocast_enabled, kind),
                partial(torch.set_autocast_enabled, kind),
                False,
            )
        if cuda.is_initialized():
            default = cuda.default_stream()
            knobs["torch stream"] = GlobalSetting(cuda.current_stream, cuda.set_stream, default)
        return knobs

    def activate(self) -> None:
        if self.card:
            self._torch.cuda.init()
            self._torch.cuda.set_device(self._place)
        super().activate()

    def run_test_kernel(self, out: DeviceArray, x: DeviceArray) -> None:
        self._torch.add(x, x, out=out)

    def self_test(self) -> None:
        super().self_test()
        self.device_timer()

    def take(self, function: Callable[..., Any], dtypes: Dtypes) -> Kernel:
        compiled = CompiledFunction(function, self._place, lambda: self._is_probing)
        return finishing(
            with_parameters_by_name(function, compiled), dtypes, self._finished, self._is_same
        )

    @contextmanager
    def probing(self) -> Iterator[None]:
        self._is_probing = True
        try:
            yield
        finally:
            self._is_probing = False

    def _is_same(self, item: Any, array: DeviceArray) -> bool:
        facts = map(methodcaller, ("data_ptr", "size", "stride"))
        return self.is_array(item) and all(fact(item) == fact(array) for fact in facts)

    def _finished(self, item: Any, dtype: np.dtype[Any], inputs: Any) -> Any:
        torch = self._torch
        if isinstance(item, list):
            item = torch.stack([torch.as_tensor(each, device=self._place) for each in item])
        if not isinstance(item, torch.Tensor):
            return finished_number(item, dtype)
        if item.device != self._place:
            raise RefusedError("its result is not on the card, so it was computed on the host")
        wanted = self._torch_dtype(dtype)
        is_borrowed = any(self.starts_in(item, each) for each in inputs)
        is_lazy = not item.is_contiguous() and has_overlapping_elements(self.layout_of(item))
        if item.dtype != wanted or is_borrowed or is_lazy or item.is_conj() or item.is_neg():
            return self.empty(item.shape, dtype).copy_(item)
        return item

    @cached_property
    def _torch_dtypes(self) -> dict[np.dtype[Any], Any]:
        kinds = [np.dtype(code) for code in "?bBhHiIqQefdFD"]
        return {each: getattr(self._torch, each.name) for each in kinds}

    def _torch_dtype(self, dtype: np.dtype[Any]) -> Any:
        if (found := self._torch_dtypes.get(dtype)) is None:
            raise Unsupported(f"PyTorch has no {dtype}")
        return found

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        with self._writable():
            return self._torch.empty(shape, dtype=self._torch_dtype(dtype), device=self._place)

    def _writable(self) -> Any:
        """Buffers outlive a call, and one made in inference mode cannot be written outside it."""
        is_inferring = self._torch.is_inference_mode_enabled()
        return self._torch.inference_mode(False) if is_inferring else nullcontext()

    def view(
        self, block: DeviceArray, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> DeviceArray:
        inside = self._bytes(block)[offset : offset + math.prod(shape) * dtype.itemsize]
        # Through DLPack it gets a storage of its own. torch.compile treats a view differently.
        dlpack = self._torch.utils.dlpack
        return dlpack.from_dlpack(
            dlpack.to_dlpack(inside.view(self._torch_dtype(dtype)).view(shape))
        )

    def _bytes(self, array: DeviceArray) -> DeviceArray:
        return array.detach().as_strided((array.numel(),), (1,)).view(self._torch.uint8)

    def alias(self, array: DeviceArray) -> DeviceArray:
        return array.detach()

    def is_array(self, value: Any) -> bool:
        is_tensor = type(value) is self._torch.Tensor
        return is_tensor and value.device == self._place and value.layout == self._torch.strided

    def layout_of(self, array: DeviceArray) -> ArrayLayout:
        size = array.element_size()
        known = (own for own, each in self._torch_dtypes.items() if each == array.dtype)
        strides = tuple(size * each for each in array.stride())
        return ArrayLayout(tuple(array.shape), strides, next(known, np.dtype((np.void, size))))

    def starts_in(self, array: DeviceArray, other: DeviceArray) -> bool:
        return bool(0 <= array.data_ptr() - other.data_ptr() < other.nbytes)

    def as_contiguous(self, array: DeviceArray) -> DeviceArray | None:
        # These two bits put off the work until somebody reads the values.
        return None if array.is_conj() or array.is_neg() else array.contiguous()

    def upload(self, target: DeviceArray, source: Array) -> None:
        target.copy_(self._tensor(source).reshape(target.shape), non_blocking=True)

    def download(self, target: Array, source: DeviceArray) -> None:
        self._torch.from_numpy(target).copy_(source.detach())

    def to_device(self, source: Array) -> DeviceArray:
        with self._writable():
            return self._tensor(source).to(self._place, copy=True)

    def _tensor(self, source: Array) -> DeviceArray:
        # NumPy calls an array contiguous whatever stride an axis of length 1 has. PyTorch refuses
        # a negative one.
        return self._torch.from_numpy(source.ravel().reshape(source.shape))

    def to_host(self, source: DeviceArray) -> Array:
        return np.asarray(source.numpy(force=True))

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        own, is_locked = self._torch_dtype(dtype), self.card is not None
        return np.asarray(self._torch.empty(shape, dtype=own, device="cpu", pin_memory=is_locked))

    def borrow(self, foreign: Any) -> DeviceArray | None:
        tensor = foreign.detach()
        # With either bit set, the memory does not hold the tensor's values.
        is_lazy = tensor.is_conj() or tensor.is_neg()
        return tensor if self.is_array(tensor) and not is_lazy else None

    def fill(self, target: DeviceArray, byte: int) -> None:
        self._bytes(target).fill_(byte)

    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None:
        self._bytes(target).copy_(self._bytes(source)[offset : offset + target.nbytes])

    def copy_at_peak_bandwidth(self, target: DeviceArray, source: DeviceArray) -> None:
        if self.card:
            self._timeline.stream(target.data_ptr(), source.data_ptr(), target.nbytes)
        else:
            self.copy(target, source)

    def device_timer(self) -> DeviceTimer | None:
        return self._proved_timeline if self.card else None

    @cached_property
    def _proved_timeline(self) -> DeviceTimer:
        return proved_timeline(self, self._timeline)

    @cached_property
    def _timeline(self) -> CudaTimer:
        assert self.card is not None
        return CudaTimer(self.card)

    def release_unused(self) -> None:
        if self.card:
            self._torch.cuda.empty_cache()
