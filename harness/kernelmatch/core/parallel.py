"""Helpers that spread work over threads. NumPy, file I/O and drivers release the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from kernelmatch.core.machine import core_count

_T = TypeVar("_T")
_MAX_THREADS = 16
_END: Any = object()
_this_thread = threading.local()


def _mark_pool_thread() -> None:
    _this_thread.is_in_pool = True


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked child needs its own, since it inherits no threads."""
    return ThreadPoolExecutor(min(core_count(), _MAX_THREADS), initializer=_mark_pool_thread)


def map_slices(function: Callable[[slice], _T], length: int, step: int) -> list[_T]:
    """Call the function in parallel on consecutive slices of `range(length)`, keeping the order."""
    slices = [slice(start, min(start + step, length)) for start in range(0, length, step)]
    # A nested call runs serially: pool threads that waited for the pool could deadlock it.
    if len(slices) <= 2 or hasattr(_this_thread, "is_in_pool"):
        return [function(piece) for piece in slices]
    return list(_pool(os.getpid()).map(function, slices))


def prefetch(items: Generator[_T, None, None], depth: int = 1) -> Generator[_T, None, None]:
    """Yield the same items and errors, while a thread produces up to `depth` of them ahead."""
    with ThreadPoolExecutor(1) as thread:
        pending = deque(thread.submit(next, items, _END) for _ in range(depth))
        try:
            while (item := pending.popleft().result()) is not _END:
                pending.append(thread.submit(next, items, _END))
                yield item
        finally:
            for future in pending:
                future.cancel()
            thread.submit(items.close)


def consume_in_thread(consume: Callable[[Iterator[_T]], object], items: Iterator[_T]) -> None:
    """Run `consume(items)` in another thread, while this one produces at most two items ahead.

    An error in producing an item is also raised inside the consumer, so that it can clean up.
    """
    produced: SimpleQueue[_T | BaseException] = SimpleQueue()
    free_slots = threading.Semaphore(2)

    def receive() -> Iterator[_T]:
        while (item := produced.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            yield item
            free_slots.release()

    with ThreadPoolExecutor(1) as thread:
        consumer = thread.submit(consume, receive())
        consumer.add_done_callback(lambda _: free_slots.release())
        try:
            for item in items:
                produced.put(item)
                free_slots.acquire()
                if consumer.done():
                    break
            produced.put(_END)
        except BaseException as error:
            produced.put(error)
            raise
        consumer.result()
