"""Finds what keeps CUDA from working: the driver, the card's age, or too new a version."""

import struct
from collections.abc import Iterator, Mapping

from kernelmatch.backends.abilities.diagnosis import Diagnosis, Obstacle
from kernelmatch.backends.cuda import driver
from kernelmatch.core.errors import UnavailableError, install_hint

_UPDATE_DRIVER = "update the NVIDIA driver"
_TURING = (7, 5)
"""This is the oldest compute capability that CUDA 13 compiles for."""
_SYMPTOMS = {
    r"InsufficientDriver|INSUFFICIENT_DRIVER|UNSUPPORTED_PTX_VERSION|unsupported toolchain": (
        Obstacle("the NVIDIA driver is too old for this CUDA runtime", _UPDATE_DRIVER)
    ),
    r"invalid value for --gpu-architecture|Unsupported gpu architecture|NO_BINARY_FOR_GPU": (
        Obstacle(
            "this CUDA version does not support the card",
            "use CUDA 12 (the cuda12 extra) for a card older than Turing, or else a newer CUDA",
        )
    ),
}


class CudaDiagnosis(Diagnosis):
    """Checks the driver. Each CUDA library's subclass adds the checks of its own packages."""

    def __init__(self, backend_name: str, symptoms: Mapping[str, Obstacle] | None = None) -> None:
        super().__init__(backend_name, symptoms={**_SYMPTOMS, **(symptoms or {})})

    def obstacles(self) -> Iterator[Obstacle]:
        if struct.calcsize("P") == 4:
            yield Obstacle(
                "this Python is 32-bit, and CUDA is 64-bit only", "install a 64-bit Python"
            )
            return
        try:
            driver.device_names()
        except UnavailableError as error:
            yield Obstacle(error.cause, error.fix)


def suitable_cuda_version() -> int:
    """Return the newest major version that we have an extra for, and the driver and cards suit."""
    has_old_card = any(capability < _TURING for capability in _capabilities())
    has_old_driver = (_driver_cuda_version() or 13) < 13
    return 12 if has_old_card or has_old_driver else 13


def cuda_install_hint() -> str:
    return install_hint(f"cuda{suitable_cuda_version()}")


def version_obstacles(package: str, cuda_version: int, alternative: str) -> Iterator[Obstacle]:
    """Yield an obstacle if the package's CUDA is too new for the driver, or for every card.

    An old card is no obstacle beside a newer one. `alternative` says how to get an older CUDA.
    """
    newest_card = max(_capabilities(), default=_TURING)
    driver_version = _driver_cuda_version()
    driver_suits_an_extra = driver_version is None or driver_version >= 12
    if cuda_version >= 13 and newest_card < _TURING:
        yield Obstacle(
            f"{package} is for CUDA {cuda_version}, which cannot compile for a card older than "
            f"Turing (this one has compute capability {newest_card[0]}.{newest_card[1]})",
            alternative if driver_suits_an_extra else f"{_UPDATE_DRIVER}, then {alternative}",
        )
    elif driver_version is not None and driver_version < cuda_version:
        yield Obstacle(
            f"the NVIDIA driver is too old: it runs CUDA {driver_version}, and {package} is for "
            f"CUDA {cuda_version}",
            f"{_UPDATE_DRIVER}, or {alternative}" if driver_suits_an_extra else _UPDATE_DRIVER,
        )


def _capabilities() -> list[tuple[int, int]]:
    try:
        return driver.capabilities()
    except (UnavailableError, driver.CudaError):  # CudaDiagnosis reports these.
        return []


def _driver_cuda_version() -> int | None:
    try:
        return driver.supported_version()[0]
    except (UnavailableError, driver.CudaError):
        return None
