"""One implementation's search on one workload: heats of a few samples, then finals."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from kernelmatch.core.failure import FAULT_STATUSES, WorkerError
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.core.scopes import KERNEL
from kernelmatch.core.search_space import CLEARLY_SLOWER_RATIO
from kernelmatch.measuring.backend_worker import BackendWorker
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.measuring.interleaving import time_interleaved
from kernelmatch.measuring.trial import Trial
from kernelmatch.measuring.tuning.search_order import SearchOrder
from kernelmatch.results.records import ImplementationRecord
from kernelmatch.workloads.planner import PreparedWorkload

_HEAT = SamplingBudget(0.004, rounds=2, slow_limit_seconds=0.3)
_FINALS = SamplingBudget(0.05)
_HEAT_SECONDS = 2.0
"""Of compiling. An interruption loses no more than one heat."""
_MOST_FINALISTS = 8


class Search:
    def __init__(
        self,
        implementation: ImplementationRecord,
        workload: PreparedWorkload,
        stations: Sequence[BackendClient],
        record: Callable[[Sequence[Trial]], None],
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        """The finals are at the first station. `record` gets each trial whenever it changes."""
        self._implementation, self._workload, self._stations = implementation, workload, stations
        self._record, self._now = record, now
        self._course = SearchOrder(implementation.space, implementation.configuration)
        self.trials: dict[str, Trial] = {}
        """The latest of each configuration."""

    def explore(self, deadline: float) -> None:
        """The default is tried however little time there is."""
        while not self._course.is_over and (not self.trials or self._now() < deadline):
            ends = self._now() + min(_HEAT_SECONDS, (deadline - self._now()) / 2)
            tasks = (partial(self._enter, each, ends) for each in self._stations)
            entered = [t for own in self._stations[0].workers.run_concurrently(tasks) for t in own]
            time_interleaved(entered, [KERNEL], _HEAT)
            self._keep(entered)
            if ranked := self._ranked():
                self._course.best = ranked[0].implementation.configuration
            self._free(entered)

    def conclude(self) -> Trial:
        """The quickest that passes the whole verifier; or if none does, one that failed."""
        default = self._implementation.configuration
        while contenders := [each.implementation.configuration for each in self._contenders()]:
            entrants = (e for e in dict.fromkeys([*contenders, default]) if self._is_in(e))
            finalists = [self._trial(self._stations[0], each) for each in entrants]
            time_interleaved(finalists, [KERNEL], _FINALS)
            self._keep(finalists)
            for each in sorted((each for each in finalists if not each.failure), key=_median):
                if not any(map(self._is_in, contenders)):
                    break  # The default came only to be measured against. Others may beat it.
                whole = Trial(each.client, each.implementation, self._workload)
                with suppress(WorkerError):
                    whole.verify()
                    whole.timings = dict(each.timings)
                    return whole
                self._keep([whole])
        failed = [self.trials[default], *self.trials.values()]
        return next(
            (t for t in failed if t.failure and t.failure.status in FAULT_STATUSES), failed[0]
        )

    def _is_in(self, configuration: str) -> bool:
        return self.trials[configuration].failure is None

    def _trial(self, station: BackendClient, configuration: str) -> Trial:
        name = self._implementation.id._replace(configuration=configuration)
        return Trial(station, name, self._workload, is_brief=True)

    def _enter(self, station: BackendClient, ends: float) -> list[Trial]:
        entered: list[Trial] = []
        is_spare = station is self._stations[0] and len(self._stations) > 1
        if is_spare and not self.trials and ends - self._now() > _HEAT_SECONDS / 2:
            # The winner's round trip will need it. Done now, it keeps no other station waiting.
            with suppress(WorkerError):  # That round trip would fail in the same way, and say so.
                station.call(BackendWorker.prepare_transfers, self._workload.record.nbytes)
        while (not entered or self._now() < ends) and (configuration := self._course.take()):
            entered.append(self._trial(station, configuration))
            with suppress(WorkerError):  # The trial keeps its failure.
                entered[-1].verify()
        return entered

    def _keep(self, trials: Sequence[Trial]) -> None:
        self.trials |= {each.implementation.configuration: each for each in trials}
        self._record(trials)

    def _ranked(self) -> list[Trial]:
        return sorted((each for each in self.trials.values() if not each.failure), key=_median)

    def _contenders(self) -> list[Trial]:
        best = self._ranked()[:_MOST_FINALISTS]
        return [each for each in best if _median(each) <= CLEARLY_SLOWER_RATIO * _median(best[0])]

    def _free(self, trials: Sequence[Trial]) -> None:
        """Each kernel may hold scratch arrays of the workload's size."""
        kept = [each for each in self._contenders() if each.client is self._stations[0]]
        names = {each.implementation for each in trials if each not in kept}
        for station in (each for each in self._stations if each.worker_pid):
            with suppress(WorkerError):  # The worker is then gone, and its memory with it.
                station.call(BackendWorker.free_kernels, names)


def _median(trial: Trial) -> float:
    return statistics.median(trial.timings_in([KERNEL])[KERNEL].samples)
