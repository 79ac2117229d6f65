"""The OpenCV backend works on NumPy's arrays, as a CPU competitor to the GPU."""

import sys

from kernelmatch.backends.abilities.diagnosis import Diagnosis
from kernelmatch.backends.abilities.settings import GlobalSetting
from kernelmatch.backends.host import HostBackend
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import install_hint


class OpenCVBackend(HostBackend):
    """Runs OpenCV's functions on the CPU."""

    name = "opencv"
    modules = ("cv2",)
    thread_variables = ("OPENCV_FOR_THREADS_NUM", "OPENCV_FFMPEG_THREADS")
    runs_custom_kernels = False
    diagnosis = Diagnosis(name, "cv2", install_hint("video"))

    def open(self, device: str | None) -> None:
        import cv2

        self._cv2 = cv2
        self.open_cpu(max(1, cv2.getNumThreads()), {"opencv": cv2.__version__})

    def run_test_kernel(self, out: Array, x: Array) -> None:
        out[:] = self._cv2.add(x, x).ravel()

    @classmethod
    def default_rank(cls, nbytes: int, eight_bit: bool) -> int:
        return 1 if eight_bit else 4  # It is tuned for 8-bit images, and has nothing to compile.

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        cv2 = sys.modules.get("cv2")
        return {"cv2": GlobalSetting(cv2.getNumThreads, cv2.setNumThreads, -1)} if cv2 else {}
