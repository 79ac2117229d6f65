"""Replays the launches that a port's loops repeat as CUDA graphs, which cost one call each.

The port's host code runs in full in every call, and queues its launches. A graph is only replayed
for the very same kernels, grids, addresses and numbers, so it does what those launches would do.
"""

import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from ctypes import byref, c_ulonglong, c_void_p
from typing import Any

import numpy as np

from kernelmatch.backends.abilities import DeviceArray
from kernelmatch.backends.cuda import driver

BATCH = 24
"""So many launches make up for the cost of replaying a graph, and are queued in about 60 µs."""
_MAX_GRAPHS, _MAX_REMEMBERED_LAUNCHES = 256, 2**14
_CAPTURE_MODE_RELAXED = 2
"""In the other modes, an allocation or a release by the garbage collector would end a capture."""

Launch = tuple[Any, int, tuple[DeviceArray, ...], tuple[np.generic, ...]]
"""This has a kernel, the number of its blocks, and its arguments."""


class _Graph:
    """What has been captured from a stream, ready to be launched on another."""

    def __init__(self, stream: int, work: Callable[[], None]) -> None:
        captured, self._handle = c_void_p(), c_void_p()
        driver.call("cuStreamBeginCapture_v2", c_void_p(stream), _CAPTURE_MODE_RELAXED)
        try:
            work()
        finally:
            driver.call("cuStreamEndCapture", c_void_p(stream), byref(captured))
        try:
            driver.call("cuGraphInstantiateWithFlags", byref(self._handle), captured, c_ulonglong())
        finally:
            driver.call("cuGraphDestroy", captured)
        weakref.finalize(self, _destroy, self._handle).atexit = False

    def launch(self, stream: int) -> None:
        driver.call("cuGraphLaunch", self._handle, c_void_p(stream))


def _destroy(graph: c_void_p) -> None:
    with suppress(driver.CudaError):  # A broken or closed context has freed it already.
        driver.call("cuGraphExecDestroy", graph)


class CudaGraphs:
    """The graphs of one port, which last from call to call."""

    def __init__(
        self,
        launch: Callable[..., None],
        address_of: Callable[[DeviceArray], int],
        stream: Any,
        stream_handle: int,
        target_handle: int = 0,
    ) -> None:
        """`launch` takes the items of a Launch, and then `stream` unless it is to use the target.

        The target is the stream that all work runs on. The other one is only captured from.
        """
        self._target_handle = target_handle
        self.address_of, self._launch = address_of, launch
        self._stream, self._stream_handle = stream, stream_handle
        self._graphs: dict[Hashable, _Graph] = {}

    def queue(self) -> "LaunchQueue":
        """Return an empty queue, for one call of the port."""
        return LaunchQueue(self)

    def run(self, launches: list[Launch], key: Hashable, are_repeated: bool) -> None:
        graph = self._graphs.pop(key, None)
        if not (graph or are_repeated):
            for launch in launches:
                self._launch(*launch)
            return

        def capture() -> None:
            for launch in launches:
                self._launch(*launch, self._stream)

        self._graphs[key] = graph = graph or _Graph(self._stream_handle, capture)
        graph.launch(self._target_handle)
        if len(self._graphs) > _MAX_GRAPHS:
            del self._graphs[next(iter(self._graphs))]


class LaunchQueue:
    """The launches that one call has yet to make.

    Only what repeats within a call becomes a graph. Otherwise a port would be timed at a speed
    that takes a second call with the same arguments.
    """

    def __init__(self, graphs: CudaGraphs) -> None:
        self._graphs, self._address_of = graphs, graphs.address_of
        self._launches: list[Launch] = []
        self._keys: list[Hashable] = []
        self._seen: set[Hashable] = set()

    def launch(
        self,
        kernel: Any,
        blocks: int,
        arrays: tuple[DeviceArray, ...],
        numbers: tuple[Any, ...],
    ) -> None:
        """Queue a launch. The numbers are NumPy's scalars."""
        self._launches.append((kernel, blocks, arrays, numbers))
        # Numbers are compared by their bytes, since 0.0 equals -0.0 and NaN equals nothing.
        self._keys.append((id(kernel), blocks, b"".join(numbers), *map(self._address_of, arrays)))

    def end_iteration(self) -> None:
        """Flush if a batch is full. Batches of whole iterations are the most likely to repeat."""
        if len(self._launches) >= BATCH:
            self.flush()

    def flush(self) -> None:
        """Start all the queued work, in order, on the target stream."""
        if not self._launches:
            return
        if len(self._seen) > _MAX_REMEMBERED_LAUNCHES:
            self._seen.clear()
        known = len(self._seen)
        self._seen.update(self._keys)
        are_repeated = 2 * (len(self._seen) - known) <= len(self._keys)
        self._graphs.run(self._launches, tuple(self._keys), are_repeated)
        self._launches, self._keys = [], []
