"""The worker of `kernelmatch apply`, which loads NumPy while the command loads its parser."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kernelmatch.core.workers.group import Crew
from kernelmatch.core.workers.worker import Worker

_NEEDED = ("kernelmatch.cli.applying", "kernelmatch.applying.batch")
_started: list[tuple[Crew, Worker[Any]]] = []


@contextmanager
def applying_worker() -> Iterator[tuple[Crew, Worker[Any]]]:
    """The one that has a head start, or else a new one."""
    if _started:
        crew, worker = _started.pop()
        with crew:
            yield crew, worker
        return
    with Crew() as crew:
        yield crew, crew.spawn(shares_stderr=True, imports=_NEEDED)


@contextmanager
def head_start() -> Iterator[None]:
    with applying_worker() as started:
        _started.append(started)
        try:
            yield
        finally:
            _started.clear()
