"""The parent's handle on one worker process."""

import dataclasses
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import cloudpickle
import psutil

from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.workers.output_tail import OutputTail
from kernelmatch.core.workers.time_limit import Countdown, TimeLimit
from kernelmatch.core.workers.watchdog import kill_process_group

_T = TypeVar("_T")
_R = TypeVar("_R")
_P = ParamSpec("_P")

ReportStep = Callable[[str], None]
"""Code in a worker calls this to say what it is doing, which also restarts the time limit."""

_EXIT_SECONDS = 5
_MAX_UNREAD_MESSAGES = 256
_SIGNAL_MEANINGS = {
    "SIGSEGV": "segmentation fault",
    "SIGBUS": "bus error",
    "SIGABRT": "aborted",
    "SIGFPE": "arithmetic fault",
    "SIGILL": "illegal instruction",
    "SIGKILL": "killed, most likely for running out of memory",
}


class Worker(Generic[_T]):
    """A process that holds one object of type `_T`, whose methods the parent calls.

    A request that fails, crashes or times out raises WorkerError, and normally ends the process.
    """

    def __init__(
        self,
        environment: Mapping[str, str],
        on_exit: Callable[[int], None],
        shares_stderr: bool,
        imports: Sequence[str],
    ) -> None:
        self.timeout = float("inf")
        """The seconds that one step may take."""
        self.time_limit: TimeLimit | None = None
        """If set, a request that takes longer in all is cut short."""
        self.alive = True
        self.holds_gpu = False
        self.on_notification: Callable[[Any], None] = lambda notification: None
        """It receives what the worker passes to `notify_parent`."""
        self.health_check: Callable[[_T], None] | None = None
        """If set, it runs in the worker after an exception. The worker lives on if it passes."""
        self._interpreter: psutil.Process | None = None
        self._is_paused = False
        self._on_exit = on_exit
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "kernelmatch.core.workers.worker_main", *imports],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if shares_stderr else subprocess.PIPE,
            env=environment,
            start_new_session=True,  # Ctrl-C goes to the parent alone, which then stops workers.
        )
        self.pid = self._process.pid
        self.interpreter_pid = self.pid
        """It differs from `pid` if `sys.executable` is a launcher. The first request sets it."""
        self._output = OutputTail(self._process.stderr) if self._process.stderr else None
        self._messages: queue.Queue[tuple[Any, Any]] = queue.Queue(_MAX_UNREAD_MESSAGES)
        threading.Thread(target=self._read_messages, daemon=True).start()

    def build(
        self,
        factory: Callable[Concatenate[ReportStep, _P], _T],
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> None:
        """Create the worker's object. This must be the first request."""
        self._request(factory, args, kwargs)

    def call(
        self, method: Callable[Concatenate[_T, _P], _R], *args: _P.args, **kwargs: _P.kwargs
    ) -> _R:
        """Call a method on the worker's object, and return its result."""
        result: _R = self._request(method, args, kwargs)
        return result

    def pause(self) -> None:
        """Freeze the process until its next request, so that its idle threads cannot spin."""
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
        """Close its input, on which it exits, and do not wait for that."""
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
        """End it at once, along with any process that it started."""
        if self.alive:
            kill_process_group(self.pid)
            self._process.wait()
            self.alive = False
            self.ask_to_stop()
            self._on_exit(self.pid)

    def _read_messages(self) -> None:
        assert self._process.stdout is not None
        # A dying process can leave half a pickle, and reading that may raise any type of error.
        with self._process.stdout as stream, suppress(Exception):
            while True:
                self._messages.put(pickle.load(stream))
        self._messages.put(("crash", None))

    def _request(self, function: Any, args: Any, kwargs: Any) -> Any:
        countdown = None
        if self.time_limit and self._interpreter:
            countdown = Countdown(self.time_limit, self._interpreter)
        self._send(function, args, kwargs)
        step = "starting"
        while True:
            kind, value = self._next_message(countdown)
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
            elif kind == "failure":
                raise self._fail(value)
            elif kind == "limit":
                raise self._fail(value.failure(step))
            elif kind == "timeout":
                raise self._fail(Failure("timeout", self._describe_timeout(step)))
            else:
                raise self._fail(Failure("crash", self._describe_crash(step)))

    def _send(self, function: Any, args: Any, kwargs: Any) -> None:
        assert self._process.stdin is not None
        self._resume()
        if self._output:
            self._output.clear()
        request = cloudpickle.dumps((function, args, kwargs))
        with suppress(OSError, ValueError):  # If it has died, the next message will say so.
            self._process.stdin.write(request)
            self._process.stdin.flush()

    def _next_message(self, countdown: Countdown | None) -> tuple[Any, Any]:
        deadline = time.monotonic() + self.timeout
        while True:
            seconds = deadline - time.monotonic()
            if countdown:
                if countdown.has_run_out():
                    return "limit", countdown.limit
                seconds = min(seconds, countdown.seconds_to_next_check())
            with suppress(queue.Empty):
                wait = max(0.0, seconds) if seconds < threading.TIMEOUT_MAX else None
                return self._messages.get(timeout=wait)
            if time.monotonic() >= deadline:
                return "timeout", None

    def _fail(self, failure: Failure) -> WorkerError:
        """Kill the worker unless it is still healthy, and return the error to raise."""
        if self._is_healthy_after(failure):
            return WorkerError(failure)
        self.kill()
        if self._output and (printed := self._output.read_after_exit()):
            failure = dataclasses.replace(failure, detail=f"{failure.detail}\n{printed}".strip())
        return WorkerError(failure)

    def _is_healthy_after(self, failure: Failure) -> bool:
        # The check is unset while it runs, so that its own failure is not checked again.
        health_check, self.health_check = self.health_check, None
        if health_check is None or failure.kind not in ("unsupported", "error"):
            return False
        try:
            self._request(health_check, (), {})
        except WorkerError:
            return False
        self.health_check = health_check
        return True

    def _describe_timeout(self, step: str) -> str:
        return (
            f"timed out after {self.timeout:g} s while {step}; "
            "look for an endless loop, or raise --timeout"
        )

    def _describe_crash(self, step: str) -> str:
        try:
            status = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return f"the process stopped answering while {step}"
        if status >= 0:
            return f"the process exited with status {status} while {step}"
        try:
            name = signal.Signals(-status).name
        except ValueError:
            name = f"signal {-status}"
        return f"{_SIGNAL_MEANINGS.get(name, 'crashed')} ({name}) while {step}"
