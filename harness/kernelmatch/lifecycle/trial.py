"""One case, from its backend's opening to its last check."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kernelmatch.bench.bench import Bench, Checked
from kernelmatch.lifecycle.stations import Station
from kernelmatch.model.failure import Failure, WorkerError
from kernelmatch.model.identity import ImplementationId
from kernelmatch.model.libraries import BACKENDS
from kernelmatch.model.presets import Budget
from kernelmatch.model.scopes import FIRST_CALL, measured_as
from kernelmatch.runs.records import Timing
from kernelmatch.workloads.planner import Prepared

_SLOW_CALL_SECONDS = 0.5


class Trial:
    """Each step raises WorkerError if it or an earlier one failed. A failure wipes the times."""

    def __init__(self, station: Station, name: ImplementationId, workload: Prepared) -> None:
        self.station, self.name, self.workload = station, name, workload
        self.failure: Failure | None = None
        self.failed_screening = False
        self.checked = Checked()
        self.timings: dict[str, Timing] = {}
        """By the scope that was measured, which on a CPU serves for several."""

    def measured_as(self, scope: str) -> str | None:
        is_host = BACKENDS[self.name.backend].is_host
        return measured_as(scope, is_host=is_host, is_gpu=self.station.is_gpu)

    def timings_in(self, scopes: Iterable[str]) -> dict[str, Timing]:
        known = self.timings
        found = {
            scope: known.get(scope) or known.get(self.measured_as(scope) or "") for scope in scopes
        }
        return {scope: timing for scope, timing in found.items() if timing}

    def verify(self) -> None:
        """Open the backend, screen the implementation, and check it on the workload."""
        with self._step():
            if screened := self.station.screen(self.name, self.workload.settings):
                self.failed_screening = True
                raise WorkerError(self._on_real_data(screened))
            self.checked = self.station.call(Bench.check, self.name, self.workload.folder)

    def measure(self, scopes: Iterable[str], budget: Budget) -> None:
        """Verify, time those of the scopes that have no time yet, and verify again."""
        methods = dict.fromkeys(filter(None, map(self.measured_as, scopes)))
        self.verify()
        if wanted := [each for each in methods if each not in (*self.timings, FIRST_CALL)]:
            with self._step():
                for scope in wanted:
                    where = self.name, self.workload.folder, scope
                    own = self.station.crew.on_gpu
                    self.timings[scope] = self.station.call(Bench.measure, *where, budget, own)
            self.recheck()

    def sample(self, scope: str, seconds: float, core: int | None = None) -> Timing:
        """One slice of samples, once it is verified."""
        if scope == FIRST_CALL:
            return self.first_call()
        with self._step():
            where, own = (self.name, self.workload.folder, scope), self.station.crew.on_gpu
            core = None if self.station.is_gpu else core
            return self.station.call(Bench.sample, *where, seconds, core, own)

    def recheck(self) -> None:
        """After timing, and before another implementation runs on its station."""
        slow = any(min(each.samples) > _SLOW_CALL_SECONDS for each in self.timings.values())
        with self._step():
            self.station.call(Bench.recheck, self.name, self.workload.folder, not slow)

    def first_call(self) -> Timing:
        with self._step():
            cold = self.station.cold()
            try:
                seconds = cold.call(Bench.first_call, self.name, self.workload.folder)
            finally:
                cold.stop()
        self.timings[FIRST_CALL] = Timing((float(f"{seconds:.5g}"),))
        return self.timings[FIRST_CALL]

    @contextmanager
    def _step(self) -> Iterator[None]:
        if self.failure:
            raise WorkerError(self.failure)
        try:
            yield
        except WorkerError as error:
            self.failure, self.timings = error.failure, {}
            raise

    def _on_real_data(self, screened: Failure) -> Failure:
        """A fault that a probe found says more if it also shows on the data that was asked for."""
        if screened.kind == "wrong":
            try:
                self.station.call(Bench.check, self.name, self.workload.folder)
            except WorkerError as error:
                if error.failure.fault == screened.fault:
                    return error.failure
            self.station.stop()
        return screened
