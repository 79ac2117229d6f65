"""The worker of `kernelmatch apply`, which loads NumPy while the command loads its parser."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import Worker

_NEEDED = ("kernelmatch.cli.apply_worker", "kernelmatch.applying.apply_files")
_started: list[tuple[WorkerGroup, Worker[Any]]] = []


@contextmanager
def open_apply_worker() -> Iterator[tuple[WorkerGroup, Worker[Any]]]:
    """The one that has a head start, or else a new one."""
    if _started:
        crew, worker = _started.pop()
        with crew:
            yield crew, worker
        return
    with WorkerGroup() as crew:
        yield crew, crew.spawn(shares_stderr=True, imports=_NEEDED)


@contextmanager
def prestart_worker() -> Iterator[None]:
    with open_apply_worker() as started:
        _started.append(started)
        try:
            yield
        finally:
            _started.clear()
