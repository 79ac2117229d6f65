"""Starts the worker for `kernelmatch apply` before the arguments are parsed.

The worker then imports NumPy while the command imports its parser, which shortens start-up.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import Worker

_MODULES_TO_PRELOAD = ("kernelmatch.cli.apply_worker", "kernelmatch.applying.apply_files")
_prestarted: list[tuple[WorkerGroup, Worker[Any]]] = []


@contextmanager
def prestart_worker() -> Iterator[None]:
    """Start a worker for `open_apply_worker` to take. It is stopped at the end, taken or not."""
    with open_apply_worker() as group_and_worker:
        _prestarted.append(group_and_worker)
        try:
            yield
        finally:
            _prestarted.clear()


@contextmanager
def open_apply_worker() -> Iterator[tuple[WorkerGroup, Worker[Any]]]:
    """Yield the prestarted worker and its group, or else start a worker now."""
    if _prestarted:
        workers, worker = _prestarted.pop()
        with workers:
            yield workers, worker
    else:
        with WorkerGroup() as workers:
            yield workers, workers.spawn(shares_stderr=True, imports=_MODULES_TO_PRELOAD)
