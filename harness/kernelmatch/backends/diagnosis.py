"""Why a backend does not work, and the command that mends it."""

from __future__ import annotations

import os
import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from importlib.util import find_spec

import numpy as np

from kernelmatch.backends import cuda_driver
from kernelmatch.base.errors import UnavailableError, install_hint
from kernelmatch.base.tracebacks import without_paths
from kernelmatch.model.names import CUDA_BACKENDS

Problem = tuple[str, str]
"""A cause and its fix."""

NO_OPENCL = (
    "no OpenCL platform",
    f"install your GPU's OpenCL driver, or for the CPU, {install_hint('pocl')}",
)
_SYSTEM_POCL = (
    "pip uninstall pocl-binary-distribution, then apt install pocl-opencl-icd "
    "(or conda install -c conda-forge pocl)"
)
_CUPY_WHEELS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
_UPDATE_DRIVER = "update the NVIDIA driver"
_HOST_COMPILER = {
    "win32": (
        "no host compiler: nvcc needs cl.exe",
        "install the Visual Studio C++ Build Tools, and run from their x64 Native Tools prompt",
    ),
    "posix": ("no host compiler: nvcc needs g++", "apt install g++"),
}
_SYMPTOMS: list[tuple[str, Problem]] = [
    (
        r"unknown target CPU|not a recognized processor",
        ("PoCL does not know this CPU", _SYSTEM_POCL),
    ),
    (r"Final linking of kernel", ("PoCL cannot link kernels", "apt install binutils libc6-dev")),
    (r"PLATFORM_NOT_FOUND", NO_OPENCL),
    (
        r"InsufficientDriver|INSUFFICIENT_DRIVER|UNSUPPORTED_PTX_VERSION|unsupported toolchain",
        ("the NVIDIA driver is too old for this CUDA runtime", _UPDATE_DRIVER),
    ),
    (
        r"invalid value for --gpu-architecture|Unsupported gpu architecture|NO_BINARY_FOR_GPU",
        (
            "this CUDA version does not support the card",
            "use CUDA 12 (the cuda12 extra) for a card older than Turing, or else a newer CUDA",
        ),
    ),
    (r"Cannot find compiler 'cl.exe'", _HOST_COMPILER["win32"]),
    (
        r"unsupported (GNU|Microsoft Visual Studio) version",
        ("nvcc does not support this host compiler", "point NVCC_CCBIN at an older compiler"),
    ),
]


def require_prerequisites(backend: str) -> None:
    """Raise with every cause that shows without importing the library."""
    problems = list(_CHECKS.get(backend, tuple)())
    if backend in CUDA_BACKENDS:
        problems = [*_cuda_problems(), *problems]
    if problems:
        causes, fixes = zip(*problems, strict=True)
        raise UnavailableError(", and ".join(causes), "; then ".join(dict.fromkeys(fixes)))


def explain_failure(backend: str, message: str) -> UnavailableError:
    """For an import, a compile or a launch that went wrong although the prerequisites hold."""
    for pattern, problem in _SYMPTOMS:
        if re.search(pattern, message):
            return UnavailableError(*problem)
    missing = re.search(r"\b((?:lib)?(?:nvrtc|cudart|nvvm)[\w.*-]*)", message)
    if (
        backend == "cupy"
        and missing
        and re.search(r"No such file|not found|Failure finding", message)
    ):
        return UnavailableError(
            f"the CuPy wheel is for a CUDA Toolkit that is not here ({missing[1]} is missing)",
            f"pip uninstall {' '.join(_installed(*_CUPY_WHEELS))}; then {_cuda_hint()}",
        )
    words = " ".join(without_paths(message).split())[:300]
    return UnavailableError(
        f"{backend} does not work: {words}", "reinstall it in a new environment"
    )


def require_linker(platform_version: str) -> None:
    """PoCL's wheel runs `ld` for each kernel, and aborts the process if there is none."""
    is_wheel = _installed("pocl-binary-distribution") and "RELOC" in platform_version
    if is_wheel and not shutil.which("ld"):
        raise UnavailableError("PoCL has no linker (ld)", "apt install binutils")


def nvcc_version() -> tuple[int, int]:
    text = subprocess.run(["nvcc", "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release (\d+)\.(\d+)", text)
    if not release:
        raise UnavailableError("nvcc does not run", "reinstall the CUDA Toolkit")
    return int(release[1]), int(release[2])


def _installed(*distributions: str) -> dict[str, str]:
    """The versions of those that are installed."""
    found = {}
    for name in distributions:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found


def _driver_major() -> int | None:
    try:
        return cuda_driver.supported_version()[0]
    except (UnavailableError, cuda_driver.CudaError):
        return None


def _cuda_hint() -> str:
    return install_hint("cuda12" if (_driver_major() or 13) < 13 else "cuda13")


def _too_new(what: str, major: int, alternative: str) -> Iterator[Problem]:
    driver = _driver_major()
    if driver is not None and driver < major:
        yield (
            f"the NVIDIA driver is too old: it runs CUDA {driver}, and {what} is for CUDA {major}",
            # No extra is for a CUDA before 12.
            f"{_UPDATE_DRIVER}, or {alternative}" if driver >= 12 else _UPDATE_DRIVER,
        )


def _cuda_problems() -> Iterator[Problem]:
    if struct.calcsize("P") == 4:
        yield "this Python is 32-bit, and CUDA is 64-bit only", "install a 64-bit Python"
        return
    try:
        cuda_driver.device_names()
    except UnavailableError as error:
        yield error.cause, error.fix


def _cupy_problems() -> Iterator[Problem]:
    wheels = _installed(*_CUPY_WHEELS)
    reinstall = f"pip uninstall {' '.join(wheels)}; then {_cuda_hint()}"
    if len(wheels) > 1:
        yield f"two CuPy packages overwrite each other ({', '.join(wheels)})", reinstall
    elif not wheels and not find_spec("cupy"):
        yield "CuPy is not installed", _cuda_hint()
    elif wheel := re.fullmatch(r"cupy-cuda(\d+)x", "".join(wheels)):
        yield from _too_new(f"the CuPy wheel {wheel[0]}", int(wheel[1]), reinstall)


def _numba_cuda_problems() -> Iterator[Problem]:
    if os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0"):
        yield "Numba's simulator is on, and it is no GPU", "unset NUMBA_ENABLE_CUDASIM"
    versions = _installed("numba-cuda", "cuda-bindings")
    if "numba-cuda" not in versions:
        yield "numba-cuda is not installed", _cuda_hint()
        return
    if _release(np.__version__) >= (2, 5, 0) and _release(versions["numba-cuda"]) <= (0, 30, 4):
        yield (
            f"numba-cuda {versions['numba-cuda']} compiles nothing under NumPy {np.__version__}",
            'pip install "numpy<2.5"',
        )
    if "cuda-bindings" in versions:
        yield from _too_new("cuda-bindings", _release(versions["cuda-bindings"])[0], _cuda_hint())


def _pycuda_problems() -> Iterator[Problem]:
    if not find_spec("pycuda"):
        yield "PyCUDA is not installed", install_hint("pycuda")
        return
    if not shutil.which("nvcc"):
        yield "nvcc is not on PATH", "install the CUDA Toolkit, and add its bin folder to PATH"
    else:
        yield from _too_new("nvcc", nvcc_version()[0], "install the CUDA Toolkit that matches it")
    windows = sys.platform == "win32"
    if not shutil.which(os.environ.get("NVCC_CCBIN") or ("cl.exe" if windows else "g++")):
        yield _HOST_COMPILER["win32" if windows else "posix"]


def _absent(module: str, fix: str) -> Callable[[], Iterator[Problem]]:
    def check() -> Iterator[Problem]:
        if not find_spec(module):
            yield f"{module} is not installed", fix

    return check


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


_CHECKS: dict[str, Callable[[], Iterator[Problem]]] = {
    "numba-cpu": _absent("numba", "pip install numba"),
    "opencv": _absent("cv2", install_hint("video")),
    "pyopencl": _absent("pyopencl", "pip install pyopencl"),
    "pycuda": _pycuda_problems,
    "cupy": _cupy_problems,
    "numba-cuda": _numba_cuda_problems,
}
