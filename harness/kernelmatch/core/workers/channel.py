"""A worker's way back to its parent."""

import pickle
import time
from typing import BinaryIO

_HEARTBEAT_SECONDS = 0.1


class Channel:
    current: "Channel"
    """Set in a worker only."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._step, self._sent = "", 0.0

    def send(self, kind: str, value: object) -> None:
        self._stream.write(pickle.dumps((kind, value)))
        self._stream.flush()

    def step(self, text: str) -> None:
        """Say what is being done, which restarts the time limit and names the place of a crash."""
        if text != self._step or time.monotonic() - self._sent > _HEARTBEAT_SECONDS:
            self._step, self._sent = text, time.monotonic()
            self.send("step", text)


def notify_parent(news: object) -> None:
    """Pass something to the `on_news` of this process's `Worker`, during a request."""
    Channel.current.send("news", news)
