"""Finds out why PyTorch does not use a GPU that the machine has."""

from typing import Any

from kernelmatch.backends.abilities.diagnosis import Obstacle
from kernelmatch.backends.cuda import driver


def cuda_obstacle(torch: Any) -> Obstacle | None:
    """Return what keeps this build off the machine's NVIDIA cards, if anything does."""
    # A ROCm build answers to torch.cuda too, but has no torch.version.cuda.
    if not (cuda := torch.version.cuda):
        return Obstacle("this PyTorch is built without CUDA", "install a CUDA build")
    if torch.cuda.is_available():
        return None
    major, minor = driver.supported_version()
    if major < int(cuda.partition(".")[0]):
        return Obstacle(
            f"the NVIDIA driver is too old: it runs CUDA {major}.{minor}, and this PyTorch is for "
            f"CUDA {cuda}",
            f"update the driver, or install a PyTorch for CUDA {major}",
        )
    return Obstacle(
        f"this PyTorch is for CUDA {cuda}, which does not start",
        'python -c "import torch; torch.cuda.init()" shows why',
    )


def other_vendors_gpu(torch: Any) -> str | None:
    """Return the name of an AMD, Intel or Apple GPU that this build could use."""
    if torch.version.hip and torch.cuda.is_available():
        return f"{torch.cuda.get_device_name(0)} (ROCm)"
    if torch.xpu.is_available():
        return f"{torch.xpu.get_device_name(0)} (XPU)"
    return "the Apple GPU (MPS)" if torch.backends.mps.is_available() else None
