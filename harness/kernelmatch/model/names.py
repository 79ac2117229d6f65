"""The fixed vocabulary: backends, scopes and presets."""

from collections.abc import Iterable
from difflib import get_close_matches

BACKENDS = ("numpy", "numba-cpu", "opencv", "pycuda", "pyopencl", "cupy", "numba-cuda")
HOST_BACKENDS = ("numpy", "numba-cpu", "opencv")
CUDA_BACKENDS = ("pycuda", "cupy", "numba-cuda")
SCOPES = (
    "kernel",
    "resident",
    "upload",
    "download",
    "roundtrip",
    "roundtrip_pinned",
    "roundtrip_fresh",
    "first_call",
)
PRESETS = ("quick", "reference", "sweep")


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The second half of a message about an unknown name."""
    names = list(dict.fromkeys(known))
    choices = f"choose from {', '.join(names)}" if names else "there are none to choose from"
    close = get_close_matches(wrong, names, n=1)
    return f"did you mean {close[0]}? ({choices})" if close else choices
