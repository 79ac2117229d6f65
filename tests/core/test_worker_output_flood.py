"""A worker that prints without end cannot exhaust the machine."""

import os
import tracemalloc

import pytest

from kernelmatch.core.failure import WorkerError
from kernelmatch.core.workers.group import WorkerGroup

pytestmark = pytest.mark.slow


def test_a_flood_of_printing_fills_neither_disk_nor_memory():
    def flood(_):
        for _ in range(500):
            os.write(1, b"x" * 99_999 + b"\n")
        print("last words", flush=True)
        raise ValueError

    with WorkerGroup() as workers:
        worker = workers.spawn()
        worker.build(lambda step: object())
        tracemalloc.start()
        try:
            with pytest.raises(WorkerError, match="last words"):
                worker.call(flood)
            in_memory = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert in_memory + sum(path.stat().st_size for path in workers.folder.iterdir()) < 1 << 20
