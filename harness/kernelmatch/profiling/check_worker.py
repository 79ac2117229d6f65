"""The worker that looks at a kept call before it is repeated, and times a library's start."""

import sys
import time

from kernelmatch.backends import open_backend
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.plugins.library_search import library_modules_used
from kernelmatch.profiling.replay import load_call

_AUDITED_LIBRARIES = {
    *("numpy", "scipy", "numba", "astropy", "skimage", "sklearn", "pandas"),
    *("matplotlib", "mpl_toolkits", "tqdm", "numexpr", "bottleneck", "attr", "attrs"),
}
"""These leave files and the network to Python, whose audit events show each use."""
_UNAUDITED_STANDARD_MODULES = {
    *("posix", "ctypes", "_ctypes", "mmap", "fcntl", "dbm", "shelve", "multiprocessing"),
    *("tkinter", "turtle", "curses", "syslog"),
}


class CheckWorker:
    """Holds nothing. It needs a process because it loads the user's objects and libraries."""

    def __init__(self, report_step: ReportStep) -> None:
        self._report_step = report_step

    def require_no_hidden_effects(self, file: str, user_files: frozenset[str]) -> None:
        """Raise if the call reaches a library whose compiled code could write a file unseen."""
        self._report_step("loading the copy of its arguments")
        modules = library_modules_used(*load_call(file, user_files))
        known = _AUDITED_LIBRARIES | (sys.stdlib_module_names - _UNAUDITED_STANDARD_MODULES)
        if unknown := {name.partition(".")[0] for name in modules} - known:
            name = min(unknown).replace("posix", "os") or "a relative import"
            raise KernelmatchError(
                f"it uses {name}, whose side effects cannot be seen; if it has none, compare it "
                "with km.run"
            )

    def time_start(self, backend: str, device: str | None) -> float:
        """Return the seconds that a script would need to import the library and open its device."""
        self._report_step(f"starting {backend}")
        start = time.perf_counter()
        open_backend(backend, device)
        return time.perf_counter() - start
