"""The owner of a run's worker processes and temporary files."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from kernelmatch.core.interruptible_wait import slices
from kernelmatch.core.workers import watchdog as janitor
from kernelmatch.core.workers.worker import Worker, detached

_R = TypeVar("_R")


class WorkerGroup:
    """A context manager that leaves no process and no file, even if this process is killed."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="kernelmatch-"))
        self._workers: dict[int, Worker[Any]] = {}
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self.closed = False
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", janitor.__file__, str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            **detached(),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._lock:
            self.closed = True
            workers = list(self._workers.values())
        try:
            if error is None:
                for worker in workers:
                    worker.ask_to_stop()
            for worker in workers:
                worker.stop() if error is None else worker.kill()
        finally:
            assert self._janitor.stdin is not None
            self._janitor.stdin.close()
            self._janitor.wait()

    @property
    def gpu_worker_count(self) -> int:
        """How many workers hold a GPU. Any more processes on a card are somebody else's."""
        with self._lock:
            return sum(each.holds_gpu for each in self._workers.values())

    def new_folder(self) -> Path:
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    def delete_at_end(self, folder: Path, pattern: str) -> None:
        """Whatever matches there once the workers have gone. The folder must be absolute."""
        with self._lock:
            self._tell_janitor(f"*{json.dumps([str(folder), pattern])}")

    def spawn(
        self,
        environment: Mapping[str, str] | None = None,
        shares_stderr: bool = False,
        imports: Sequence[str] = (),
    ) -> Worker[Any]:
        """It loads the modules in `imports` while it waits for its first request."""
        # The worker must find what this process finds, whether or not it is installed.
        path = os.pathsep.join(str(Path(each).resolve()) for each in sys.path)
        variables = {**os.environ, "PYTHONPATH": path, **(environment or {})}
        with self._lock:
            if self.closed:
                raise KeyboardInterrupt
            worker: Worker[Any] = Worker(variables, self._forget, shares_stderr, imports)
            self._workers[worker.pid] = worker
            self._tell_janitor(f"+{worker.pid}")
        return worker

    def run_concurrently(
        self, tasks: Iterable[Callable[[], _R]], max_threads: int = 16
    ) -> list[_R]:
        """Run tasks that wait on workers. An error leaves at once; closing ends the others."""
        pool = ThreadPoolExecutor(max_threads)
        try:
            return [_result_of(future) for future in [pool.submit(task) for task in tasks]]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _forget(self, pid: int) -> None:
        with self._lock:
            self._workers.pop(pid, None)
            self._tell_janitor(f"-{pid}")

    def _tell_janitor(self, line: str) -> None:
        assert self._janitor.stdin is not None
        with suppress(OSError, ValueError):
            self._janitor.stdin.write(f"{line}\n".encode())


def _result_of(future: Future[_R]) -> _R:
    for seconds in slices():
        if wait([future], seconds).done:
            break
    return future.result()
