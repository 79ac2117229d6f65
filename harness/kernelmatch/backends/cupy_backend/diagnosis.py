"""Finds what is wrong with an installation of CuPy, which has a wheel for each CUDA version."""

import re
from collections.abc import Iterator
from importlib.util import find_spec

from kernelmatch.backends.abilities.diagnosis import Obstacle
from kernelmatch.backends.cuda.diagnosis import CudaDiagnosis, cuda_install_hint, version_obstacles
from kernelmatch.core.errors import UnavailableError
from kernelmatch.core.machine import installed_versions

_WHEELS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")


class CuPyDiagnosis(CudaDiagnosis):
    """Checks that exactly one CuPy wheel is installed, and that it suits the machine."""

    def obstacles(self) -> Iterator[Obstacle]:
        yield from super().obstacles()
        wheels = installed_versions(*_WHEELS)
        if len(wheels) > 1:
            cause = f"two CuPy packages overwrite each other ({', '.join(wheels)})"
            yield Obstacle(cause, _reinstall_hint())
        elif not wheels and not find_spec("cupy"):
            yield Obstacle("CuPy is not installed", cuda_install_hint())
        elif match := re.fullmatch(r"cupy-cuda(\d+)x", "".join(wheels)):
            wheel, cuda_version = match[0], int(match[1])
            yield from version_obstacles(f"the CuPy wheel {wheel}", cuda_version, _reinstall_hint())

    def explain_error(self, message: str) -> UnavailableError:
        library = re.search(r"\b((?:lib)?(?:nvrtc|cudart|nvvm)[\w.*-]*)", message)
        if library and re.search(r"No such file|not found|Failure finding", message):
            return UnavailableError(
                f"the CuPy wheel is for a CUDA Toolkit that is not here ({library[1]} is missing)",
                _reinstall_hint(),
            )
        return super().explain_error(message)


def _reinstall_hint() -> str:
    return f"pip uninstall {' '.join(installed_versions(*_WHEELS))}; then {cuda_install_hint()}"
