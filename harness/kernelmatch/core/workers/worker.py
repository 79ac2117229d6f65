"""The parent's end of a worker process."""

import dataclasses
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import cloudpickle
import psutil

from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.interruptible_wait import slices
from kernelmatch.core.workers.output_tail import OutputTail
from kernelmatch.core.workers.watchdog import kill_tree

_T = TypeVar("_T")
_R = TypeVar("_R")
_P = ParamSpec("_P")

ReportStep = Callable[[str], None]

_EXIT_SECONDS = 5
_MOST_UNREAD = 256
_CRASHES = {
    "SIGSEGV": "segmentation fault",
    "SIGBUS": "bus error",
    "SIGABRT": "aborted",
    "SIGFPE": "arithmetic fault",
    "SIGILL": "illegal instruction",
    "SIGKILL": "killed, most likely for running out of memory",
}
_WINDOWS_ACCESS_VIOLATION = 0xC0000005


def detached() -> dict[str, Any]:
    """Popen options that keep Ctrl-C for the parent, which then winds things up in order."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


class Worker(Generic[_T]):
    """A process that holds one `_T`. A failure raises WorkerError and ends the process."""

    def __init__(
        self,
        environment: Mapping[str, str],
        on_end: Callable[[int], None],
        shares_stderr: bool,
        imports: Sequence[str],
    ) -> None:
        self.timeout = float("inf")
        """Seconds that one step may take."""
        self.alive = True
        self.holds_gpu = False
        self.on_notification: Callable[[Any], None] = lambda news: None
        """Gets what the worker passes to `tell_parent`."""
        self.health_check: Callable[[_T], None] | None = None
        """If given, it outlives a refusal or an exception after which this returns."""
        self._interpreter: psutil.Process | None = None
        self._is_paused = False
        self._on_end = on_end
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "kernelmatch.core.workers.worker_main", *imports],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if shares_stderr else subprocess.PIPE,
            env=environment,
            **detached(),
        )
        self.pid = self._process.pid
        self.interpreter_pid = self.pid
        """Known after the first request. In a venv on Windows, `pid` is only a launcher's."""
        self._printed = OutputTail(self._process.stderr) if self._process.stderr else None
        self._replies: queue.Queue[tuple[Any, Any]] = queue.Queue(_MOST_UNREAD)
        threading.Thread(target=self._listen, daemon=True).start()

    def build(
        self,
        factory: Callable[Concatenate[ReportStep, _P], _T],
        *arguments: _P.args,
        **named: _P.kwargs,
    ) -> None:
        self._request(factory, arguments, named)

    def call(
        self, method: Callable[Concatenate[_T, _P], _R], *arguments: _P.args, **named: _P.kwargs
    ) -> _R:
        result: _R = self._request(method, arguments, named)
        return result

    def pause(self) -> None:
        """Freeze it until its next request, so that its idle threads cannot spin."""
        if self.alive and self._interpreter and not self._is_paused:
            self._is_paused = True
            with suppress(psutil.NoSuchProcess):  # The next request will say how it died.
                self._interpreter.suspend()

    def _resume(self) -> None:
        if self._interpreter and self._is_paused:
            self._is_paused = False
            with suppress(psutil.NoSuchProcess):
                self._interpreter.resume()

    def ask_to_stop(self) -> None:
        assert self._process.stdin is not None
        self._resume()
        with suppress(OSError):
            self._process.stdin.close()

    def stop(self) -> None:
        """Let it exit by itself, so that sanitizers and profilers can write their reports."""
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self.kill()

    def kill(self) -> None:
        if self.alive:
            kill_tree(self.pid)
            self._process.wait()
            self.alive = False
            self.ask_to_stop()
            self._on_end(self.pid)

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as stream, suppress(Exception):  # However it ends, it has ended.
            while True:
                self._replies.put(pickle.load(stream))
        self._replies.put(("crash", None))

    def _request(self, function: Any, arguments: Any, named: Any) -> Any:
        assert self._process.stdin is not None
        self._resume()
        if self._printed:
            self._printed.clear()
        step, message = "starting", cloudpickle.dumps((function, arguments, named))
        with suppress(OSError, ValueError):  # If it has died, the listener will say so.
            self._process.stdin.write(message)
            self._process.stdin.flush()
        while True:
            kind, value = self._next_reply()
            if kind == "result":
                return value
            if kind == "step":
                step = value
            elif kind == "news":
                self.on_notification(value)
            elif kind == "pid":
                self.interpreter_pid = value
                with suppress(psutil.NoSuchProcess):
                    self._interpreter = psutil.Process(value)
            else:
                break
        failure = value if kind == "failure" else Failure(kind, self._cause(kind, step))
        if self._recovers_from(failure):
            raise WorkerError(failure)
        self.kill()
        if self._printed and (printed := self._printed.read_after_exit()):
            failure = dataclasses.replace(failure, detail=f"{failure.detail}\n{printed}".strip())
        raise WorkerError(failure)

    def _recovers_from(self, failure: Failure) -> bool:
        recovery, self.health_check = self.health_check, None
        if recovery and failure.kind in ("unsupported", "error"):
            with suppress(WorkerError):
                self._request(recovery, (), {})
                self.health_check = recovery
        return self.health_check is not None

    def _next_reply(self) -> tuple[Any, Any]:
        for seconds in slices(self.timeout):
            with suppress(queue.Empty):
                return self._replies.get(timeout=seconds)
        return "timeout", None

    def _cause(self, kind: str, step: str) -> str:
        if kind == "timeout":
            return (
                f"timed out after {self.timeout:g} s while {step}; "
                "look for an endless loop, or raise --timeout"
            )
        try:
            code = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return f"the process stopped answering while {step}"
        if code == _WINDOWS_ACCESS_VIOLATION:
            return f"crashed (access violation) while {step}"
        if code >= 0:
            return f"the process exited with status {code} while {step}"
        name = {each.value: each.name for each in signal.Signals}.get(-code, f"signal {-code}")
        return f"{_CRASHES.get(name, 'crashed')} ({name}) while {step}"
