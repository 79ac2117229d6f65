"""Two fresh workers, one with the old code and one with the new, that take turns."""

from __future__ import annotations

import itertools
import os
import random
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from kernelmatch.bench.bench import Bench
from kernelmatch.bench.clocks import Now
from kernelmatch.lifecycle.stations import Station
from kernelmatch.model.failure import Failure, WorkerError
from kernelmatch.regression.rule import Reading, Turn, reading_of
from kernelmatch.regression.versions import Version
from kernelmatch.runs.records import BackendRecord
from kernelmatch.workers.crew import Crew

_R = TypeVar("_R")
_P = ParamSpec("_P")

Slice = Callable[[int | None], list[float]]
"""Takes one side's samples, starting on a given core."""

_SLICE_SECONDS = 0.012
_LEAST_TURNS, _USUAL_TURNS = 4, 18
_PATIENCE_SECONDS = 0.8
_ERRORS_PER_THRESHOLD = 10


class SideError(Exception):
    def __init__(self, side: Side, failure: Failure) -> None:
        super().__init__(failure)
        self.side, self.failure = side, failure


class Side:
    """One version's worker for one backend."""

    def __init__(self, crew: Crew, version: Version, backend: str, is_gpu: bool = False) -> None:
        self._crew, self._version, self._is_gpu = crew, version, is_gpu
        self._station = Station(crew, version.selection, backend, version.environment)
        self.record: BackendRecord | None = None
        self.failures: dict[str, Failure] = {}
        """By implementation, from `start`."""

    def start(self, names: Iterable[str], settings: Mapping[str, Any], thorough: bool) -> None:
        """Compile. `thorough` also proves the backend and runs every probe."""
        if thorough:
            self.record = record = self._station.open()
            if record.device is None:
                absent = Failure("unavailable", record.reason, fix=record.fix)
                self.failures = dict.fromkeys(names, absent)
                return
            self._is_gpu = record.device.is_gpu
        for name in names:
            try:
                self.call(Bench.screen if thorough else Bench.warm, name, settings)
            except SideError as error:
                self.failures[name] = error.failure

    def call(
        self, method: Callable[Concatenate[Bench, _P], _R], *args: _P.args, **named: _P.kwargs
    ) -> _R:
        try:
            result = self._station.call(method, *args, **named)
        except WorkerError as error:
            raise SideError(self, error.failure) from None
        if not self._is_gpu:
            # OpenMP's and TBB's threads spin after a call, on cores that the other side needs.
            self._station.pause()
        return result

    def verify(self, name: str, folder: Path) -> Failure | None:
        if name in self.failures:
            return self.failures[name]
        try:
            self.call(Bench.check, name, folder)
        except SideError as error:
            return error.failure
        return None

    def samples(self, name: str, folder: Path, scope: str, core: int | None) -> list[float]:
        if scope != "first_call":
            return self.call(_sample_on, None if self._is_gpu else core, name, folder, scope)
        environment = {**self._version.environment, **self._crew.cold_caches()}
        cold = Station(self._crew, self._version.selection, self._station.backend, environment)
        try:
            return [cold.call(Bench.first_call, name, folder)]
        except WorkerError as error:
            raise SideError(self, error.failure) from None
        finally:
            cold.stop()

    def release(self) -> None:
        if self._station.is_running:
            with suppress(SideError):  # The worker is then gone, and its memory with it.
                self.call(Bench.release)

    def stop(self) -> None:
        self._station.stop()


def _sample_on(bench: Bench, core: int | None, name: str, folder: Path, scope: str) -> list[float]:
    """Runs in the worker. It is moved, not pinned, so a parallel kernel keeps every core."""
    if core is not None and hasattr(os, "sched_setaffinity"):
        allowed = os.sched_getaffinity(0)
        if core in allowed:
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)
    return bench.sample(name, folder, scope, _SLICE_SECONDS)


def _two_cores() -> Sequence[int | None]:
    if not hasattr(os, "sched_getaffinity"):
        return [None]
    allowed = sorted(os.sched_getaffinity(0))
    return random.sample(allowed, min(2, len(allowed)))


def take_turns(old: Slice, new: Slice, threshold: float, now: Now = time.perf_counter) -> Reading:
    """Until the ratio is known well enough for a threshold in percent, or the time is up.

    Neighbouring slices meet the same machine, and swapping the order cancels a trend. They also
    start on the same core: left alone, each side keeps to its own, and on a shared host one core
    can run at half the speed of the next for seconds.
    """
    cores = itertools.cycle(_two_cores())
    take_turn(old, new, True, next(cores))  # It sets up the samplers and warms both sides.
    turns: list[Turn] = []
    deadline = now() + _PATIENCE_SECONDS
    while True:
        core = next(cores)
        turns += [take_turn(old, new, new_first, core) for new_first in (False, True)]
        reading = reading_of(turns)
        is_tight = reading.error <= threshold / 100 / _ERRORS_PER_THRESHOLD
        if len(turns) >= _USUAL_TURNS and is_tight:
            return reading
        if len(turns) >= _LEAST_TURNS and now() > deadline:
            return reading


def take_turn(old: Slice, new: Slice, new_first: bool, core: int | None = None) -> Turn:
    if new_first:
        samples = new(core)
        return old(core), samples
    return old(core), new(core)
