"""The routines of a port for the CPU, which are NumPy's and SciPy's own."""

from typing import Any

from kernelmatch.backends.routines.base import RoutineArray, Routines
from kernelmatch.backends.routines.in_numpy import IN_NUMPY
from kernelmatch.core.arrays import Array


class CpuRoutines(Routines):
    """Calls NumPy on the port's own memory. The host is the device, so that is no host step."""

    def lacking_library(self, routine: str) -> str:
        return ""

    def _run(self, routine: str, out: RoutineArray, *arrays: RoutineArray, **options: Any) -> str:
        operands = [*map(self._download, arrays)]
        if routine == "matmul":
            options["out"] = self._download(out)
        answer = IN_NUMPY[routine](*operands, **options)
        if "out" not in options:
            self._upload(out, answer)
        return "SciPy" if options.get("function", "").startswith("scipy") else "NumPy"

    def _wait(self) -> None:
        pass

    def _download(self, source: RoutineArray) -> Array:
        view: Array = source.buffer.reshape(-1)[: source.size].reshape(source.shape)
        return view

    def _upload(self, target: RoutineArray, source: Array) -> None:
        self._download(target)[...] = source
