"""Spreading work over threads. NumPy, files and drivers release the interpreter lock."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

from kernelmatch.core.machine import core_count

_T = TypeVar("_T")
_MOST_THREADS = 16
_END: Any = object()
_this_thread = threading.local()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child does not inherit the threads."""
    mark = partial(setattr, _this_thread, "is_pooled", True)
    return ThreadPoolExecutor(min(core_count(), _MOST_THREADS), initializer=mark)


def map_slices(function: Callable[[slice], _T], length: int, step: int) -> list[_T]:
    """The function's result for each consecutive slice of `range(length)`, in order."""
    slices = [slice(start, min(start + step, length)) for start in range(0, length, step)]
    # Threads of the pool that waited for the pool could leave none to do the work.
    if len(slices) <= 2 or hasattr(_this_thread, "is_pooled"):
        return [function(each) for each in slices]
    return list(_pool(os.getpid()).map(function, slices))


def prefetch(items: Generator[_T, None, None], depth: int = 1) -> Generator[_T, None, None]:
    """The same items and errors, made by a thread of their own up to `depth` early."""
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, items, _END) for _ in range(depth))
        try:
            while (item := coming.popleft().result()) is not _END:
                coming.append(thread.submit(next, items, _END))
                yield item
        finally:
            for each in coming:
                each.cancel()
            thread.submit(items.close)


def consume_in_thread(consume: Callable[[Iterator[_T]], object], items: Iterator[_T]) -> None:
    """`consume(items)` in a thread of its own, while this one makes the items, two early at most.

    An error in making one reaches the consumer in that item's place, so that it can clean up.
    """
    made: SimpleQueue[_T | BaseException] = SimpleQueue()
    room = threading.Semaphore(2)

    def taken() -> Iterator[_T]:
        while (item := made.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            yield item
            room.release()

    with ThreadPoolExecutor(1) as thread:
        consuming = thread.submit(consume, taken())
        consuming.add_done_callback(lambda _: room.release())
        try:
            for item in items:
                made.put(item)
                room.acquire()
                if consuming.done():
                    break
            made.put(_END)
        except BaseException as error:
            made.put(error)
            raise
        consuming.result()
