"""The pipe on which a worker sends messages to its parent."""

import pickle
import time
from typing import BinaryIO

_HEARTBEAT_SECONDS = 0.1


class Channel:
    """Sends pickled (kind, value) pairs, which `Worker` reads at the other end."""

    current: "Channel"
    """This process's channel. Only a worker has one."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._last_step, self._last_step_time = "", 0.0

    def send(self, kind: str, value: object) -> None:
        self._stream.write(pickle.dumps((kind, value)))
        self._stream.flush()

    def report_step(self, text: str) -> None:
        """Say what the worker is doing. It restarts the time limit, and locates any crash."""
        is_heartbeat_due = time.monotonic() - self._last_step_time > _HEARTBEAT_SECONDS
        if text != self._last_step or is_heartbeat_due:
            self._last_step, self._last_step_time = text, time.monotonic()
            self.send("step", text)


def notify_parent(notification: object) -> None:
    """Pass a value to `Worker.on_notification` in the parent. Call it only during a request."""
    Channel.current.send("news", notification)
