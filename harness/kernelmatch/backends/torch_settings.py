"""The PyTorch settings under which kernels run, and how to put the caller's back."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

_MOST_COMPILES = 4096
_NEVER_EAGER = {
    # The probes alone would pass the usual limit of 8 compiles.
    "recompile_limit": _MOST_COMPILES,
    "accumulated_recompile_limit": _MOST_COMPILES,
    "fail_on_recompile_limit_hit": True,
    "suppress_errors": False,
}


def change_settings(torch: Any, device_type: str, undo: ExitStack) -> None:
    """Turn off reduced precision and torch.compile's fallback, until `undo` is closed."""
    from torch._dynamo import config as dynamo

    def assign(owner: Any, name: str, value: object) -> None:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    for name, value in _NEVER_EAGER.items():
        assign(dynamo, name, value)
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    undo.callback(torch.set_autocast_enabled, device_type, torch.is_autocast_enabled(device_type))
    torch.set_autocast_enabled(device_type, False)

    # PyTorch keeps TF32 and bfloat16 in an older and a newer set of switches, and raises where
    # they disagree. Setting an older one overwrites the newer, so those are restored last.
    backends = torch.backends
    convolver = backends.cudnn if device_type == "cuda" else backends.mkldnn
    operators = backends.cuda.matmul, backends.mkldnn.matmul, convolver.conv, convolver.rnn
    for operator in operators:
        undo.callback(_restore_precision, operator, operator.fp32_precision)
    matmul = _older_switch(torch.get_float32_matmul_precision, "highest")
    undo.callback(torch.set_float32_matmul_precision, matmul)
    torch.set_float32_matmul_precision("highest")
    if device_type == "cuda":
        allowed = _older_switch(partial(getattr, convolver, "allow_tf32"), True)
        undo.callback(setattr, convolver, "allow_tf32", allowed)
        convolver.allow_tf32 = False
        assign(backends.cuda.matmul, "allow_fp16_reduced_precision_reduction", False)
        assign(backends.cuda.matmul, "allow_fp16_accumulation", False)
    for operator in operators:
        operator.fp32_precision = "ieee"


@contextmanager
def changed_settings(torch: Any, device_type: str) -> Iterator[None]:
    with ExitStack() as undo:
        change_settings(torch, device_type, undo)
        yield


def _older_switch(read: Callable[[], object], default: object) -> object:
    try:
        return read()
    except RuntimeError:  # The caller uses the newer switches instead.
        return default


def _restore_precision(operator: Any, precision: str) -> None:
    """A value that was inherited from a more general switch must go on following that switch."""
    operator.fp32_precision = "none"
    if operator.fp32_precision != precision:
        operator.fp32_precision = precision
