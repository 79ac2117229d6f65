"""The PyTorch settings under which kernels run, and how the caller's are put back."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from kernelmatch.backends.abilities.settings import GlobalSetting, KernelSettings
from kernelmatch.core.definitions import Kernel
from kernelmatch.core.machine import core_count

_MAX_COMPILES = 4096
_NO_EAGER_FALLBACK = {
    # The probes alone would pass the usual limit of 8 compiles.
    "recompile_limit": _MAX_COMPILES,
    "accumulated_recompile_limit": _MAX_COMPILES,
    "fail_on_recompile_limit_hit": True,
    "suppress_errors": False,
}


class TorchSettings(KernelSettings):
    """Turns off reduced precision, and torch.compile's silent fallback to eager mode."""

    def __init__(self, torch: Any, device_type: str) -> None:
        super().__init__()
        self._torch, self._device_type = torch, device_type

    def start_measuring(self) -> None:
        super().start_measuring()
        self._change(undo=ExitStack())  # Nothing closes this stack, so the change is for good.

    def specialised_to_each_size(self, kernel: Kernel) -> Kernel:
        """Left alone, torch.compile turns to a slower kernel for any shape once it has seen two.

        So each shape gets its own here. The probes' would never be timed, so those run eagerly.
        """
        from torch._dynamo import config as compiler_config

        last_arguments: object = None

        def call(*arrays: Any, **parameters: Any) -> Any:
            nonlocal last_arguments
            if self.is_probing:
                with self._torch.compiler.set_stance("force_eager"):
                    return kernel(*arrays, **parameters)
            arguments = [array.shape for array in arrays], parameters
            if arguments == last_arguments:
                return kernel(*arrays, **parameters)
            last_arguments = arguments
            with compiler_config.patch(automatic_dynamic_shapes=False):
                return kernel(*arrays, **parameters)

        return call

    @contextmanager
    def _override(self) -> Iterator[None]:
        with ExitStack() as undo:
            self._change(undo)
            yield

    def _change(self, undo: ExitStack) -> None:
        # PyTorch's manual names this module for these settings. torch.compiler.config has no
        # `suppress_errors`, and older releases have none of the four there.
        from torch._dynamo import config as compiler_config

        torch, device_type = self._torch, self._device_type
        for name, value in _NO_EAGER_FALLBACK.items():
            _assign(compiler_config, name, value, undo)
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        autocast = torch.is_autocast_enabled(device_type)
        undo.callback(torch.set_autocast_enabled, device_type, autocast)
        torch.set_autocast_enabled(device_type, False)
        self._use_full_precision(undo)

    def _use_full_precision(self, undo: ExitStack) -> None:
        """Turn TF32 and bfloat16 off in both of PyTorch's sets of switches.

        PyTorch raises if the older and the newer set disagree. Setting an older switch overwrites
        the newer ones, so those are restored last.
        """
        torch, backends = self._torch, self._torch.backends
        is_cuda = self._device_type == "cuda"
        dnn = backends.cudnn if is_cuda else backends.mkldnn
        operators = backends.cuda.matmul, backends.mkldnn.matmul, dnn.conv, dnn.rnn
        for operator in operators:
            undo.callback(_restore_precision, operator, operator.fp32_precision)
        matmul_precision = _read_older_switch(torch.get_float32_matmul_precision, "highest")
        undo.callback(torch.set_float32_matmul_precision, matmul_precision)
        torch.set_float32_matmul_precision("highest")
        if is_cuda:
            allows_tf32 = _read_older_switch(partial(getattr, dnn, "allow_tf32"), True)
            undo.callback(setattr, dnn, "allow_tf32", allows_tf32)
            dnn.allow_tf32 = False
            _assign(backends.cuda.matmul, "allow_fp16_reduced_precision_reduction", False, undo)
            _assign(backends.cuda.matmul, "allow_fp16_accumulation", False, undo)
        for operator in operators:
            operator.fp32_precision = "ieee"


def is_supported_version(torch: Any) -> bool:
    """Return whether this is 2.9 or later, where float32 precision has its present settings."""
    return hasattr(torch.backends, "fp32_precision")


def torch_global_settings(torch: Any) -> dict[str, GlobalSetting]:
    """Return the settings with which one kernel could change the speed or results of another."""
    cuda, cudnn = torch.cuda, torch.backends.cudnn
    read_precision = partial(_matmul_precision, torch.backends)
    settings = {
        "torch threads": GlobalSetting(torch.get_num_threads, torch.set_num_threads, core_count()),
        "torch dtype": GlobalSetting(
            torch.get_default_dtype, torch.set_default_dtype, torch.float32
        ),
        "torch gradients": GlobalSetting(torch.is_grad_enabled, torch.set_grad_enabled, True),
        "torch matmul": GlobalSetting(
            read_precision, torch.set_float32_matmul_precision, "highest"
        ),
        "torch cudnn": GlobalSetting(
            lambda: cudnn.conv.fp32_precision == "tf32", partial(setattr, cudnn, "allow_tf32"), True
        ),
    }
    for device_type in ("cpu", "cuda"):
        settings[f"torch autocast on {device_type}"] = GlobalSetting(
            partial(torch.is_autocast_enabled, device_type),
            partial(torch.set_autocast_enabled, device_type),
            False,
        )
    if cuda.is_initialized():
        default = cuda.default_stream()
        settings["torch stream"] = GlobalSetting(cuda.current_stream, cuda.set_stream, default)
    return settings


def _matmul_precision(backends: Any) -> str:
    """PyTorch's own getter raises once a kernel has used the newer switches."""
    if backends.mkldnn.matmul.fp32_precision == "bf16":
        return "medium"
    return "high" if backends.cuda.matmul.fp32_precision == "tf32" else "highest"


def _assign(owner: Any, name: str, value: object, undo: ExitStack) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _read_older_switch(read: Callable[[], object], default: object) -> object:
    try:
        return read()
    except RuntimeError:  # The caller uses the newer switches instead.
        return default


def _restore_precision(operator: Any, precision: str) -> None:
    """A value that was inherited from a more general switch must go on following that switch."""
    operator.fp32_precision = "none"
    if operator.fp32_precision != precision:
        operator.fp32_precision = precision
