"""OpenCV."""

import sys

from kernelmatch.backends.base import GlobalSetting
from kernelmatch.backends.host_base import HostBackend
from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import install_hint


class OpenCVBackend(HostBackend):
    name, modules, install = "opencv", ("cv2",), install_hint("video")
    thread_variables = ("OPENCV_FOR_THREADS_NUM", "OPENCV_FFMPEG_THREADS")

    def __init__(self, device: str | None) -> None:
        import cv2

        self._cv2 = cv2
        self.describe(max(1, cv2.getNumThreads()), {"opencv": cv2.__version__})

    @classmethod
    def default_rank(cls, nbytes: int, eight_bit: bool) -> int:
        return 1 if eight_bit else 4  # Its home ground, with nothing to compile.

    @classmethod
    def global_settings(cls) -> dict[str, GlobalSetting]:
        cv2 = sys.modules.get("cv2")
        return {"cv2": GlobalSetting(cv2.getNumThreads, cv2.setNumThreads, -1)} if cv2 else {}

    def run_test_kernel(self, out: Array, x: Array) -> None:
        out[:] = self._cv2.add(x, x).ravel()
