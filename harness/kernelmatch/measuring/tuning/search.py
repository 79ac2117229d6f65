"""Searches for one implementation's quickest configuration on one workload."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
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
from kernelmatch.measuring.tuning.resuming import restore
from kernelmatch.measuring.tuning.search_order import SearchOrder
from kernelmatch.results.records import Case, ImplementationRecord
from kernelmatch.workloads.planner import PreparedWorkload

_BATCH_BUDGET = SamplingBudget(0.004, rounds=2, slow_limit_seconds=0.3)
_SHORTLIST_BUDGET = SamplingBudget(0.05)
_BATCH_COMPILE_SECONDS = 2.0
"""A batch is kept this short because an interruption loses the one in progress."""
_MAX_SHORTLIST = 8


class Search:
    """Times batches of configurations briefly, and then times a shortlist of them properly.

    All `clients` take part in the batches, and the first one times the shortlist. `record` is
    given the trials whenever they change.
    """

    def __init__(
        self,
        implementation: ImplementationRecord,
        workload: PreparedWorkload,
        clients: Sequence[BackendClient],
        record: Callable[[Sequence[Trial]], None],
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._implementation, self._workload = implementation, workload
        self._clients, self._main_client = clients, clients[0]
        self._record, self._now = record, now
        self._order = SearchOrder(implementation.space, implementation.configuration)
        self._trials: dict[str, Trial] = {}
        """The latest trial of each configuration."""

    def resume(self, cases: Sequence[Case]) -> None:
        """Count these configurations of an interrupted search as tried."""
        trials = [self._brief_trial(self._main_client, case.configuration) for case in cases]
        for trial, case in zip(trials, cases, strict=True):
            restore(trial, case)
            self._order.skip(case.configuration)
        self._update(trials)

    def explore(self, deadline: float) -> None:
        """Try batches until the deadline. The default is tried however little time there is."""
        default = self._implementation.configuration
        while not self._order.is_exhausted and (
            default not in self._trials or self._now() < deadline
        ):
            if shortlist := self._shortlist():
                self._order.best = shortlist[0].implementation.configuration
            batch_end = self._now() + min(_BATCH_COMPILE_SECONDS, (deadline - self._now()) / 2)
            groups = self._main_client.workers.run_concurrently(
                partial(self._compile_until, client, batch_end) for client in self._clients
            )
            batch = [trial for group in groups for trial in group]
            time_interleaved(batch, [KERNEL], _BATCH_BUDGET)
            self._update(batch)
            self._free_kernels(batch)

    def choose_winner(self) -> Trial:
        """Return the quickest trial that passes the whole verifier, or else one that failed."""
        default = self._implementation.configuration
        while shortlist := [trial.implementation.configuration for trial in self._shortlist()]:
            trials = [
                self._brief_trial(self._main_client, configuration)
                for configuration in dict.fromkeys([*shortlist, default])
                if self._is_passing(configuration)
            ]
            time_interleaved(trials, [KERNEL], _SHORTLIST_BUDGET)
            self._update(trials)
            for brief in _rank(trials):
                if not any(map(self._is_passing, shortlist)):
                    break  # The default was only there for comparison, and others may beat it.
                full = Trial(brief.client, brief.implementation, self._workload)
                with suppress(WorkerError):
                    full.verify()
                    full.timings = dict(brief.timings)
                    return full
                self._update([full])
        for trial in (self._trials[default], *self._trials.values()):
            if trial.failure and trial.failure.status in FAULT_STATUSES:
                return trial
        return self._trials[default]

    def _compile_until(self, client: BackendClient, batch_end: float) -> list[Trial]:
        """Compile and verify the next configurations in one worker, at least one if any is left."""
        is_first_batch = not self._trials
        has_time = batch_end - self._now() > _BATCH_COMPILE_SECONDS / 2
        if client is self._main_client and len(self._clients) > 1 and is_first_batch and has_time:
            # The winner's round trip will need this. Doing it now keeps no other worker waiting.
            with suppress(WorkerError):  # That round trip would fail in the same way, and say so.
                client.call(BackendWorker.prepare_transfers, self._workload.record.nbytes)
        trials: list[Trial] = []
        while (not trials or self._now() < batch_end) and (configuration := self._order.take()):
            trials.append(self._brief_trial(client, configuration))
            with suppress(WorkerError):  # The trial keeps its failure.
                trials[-1].verify()
        return trials

    def _brief_trial(self, client: BackendClient, configuration: str) -> Trial:
        implementation = self._implementation.id._replace(configuration=configuration)
        return Trial(client, implementation, self._workload, is_brief=True)

    def _is_passing(self, configuration: str) -> bool:
        return self._trials[configuration].failure is None

    def _update(self, trials: Sequence[Trial]) -> None:
        self._trials |= {trial.implementation.configuration: trial for trial in trials}
        self._record(trials)

    def _shortlist(self) -> list[Trial]:
        """Return the quickest few trials, in order, without any that is clearly slower."""
        best = _rank(self._trials.values())[:_MAX_SHORTLIST]
        return [t for t in best if _median(t) <= CLEARLY_SLOWER_RATIO * _median(best[0])]

    def _free_kernels(self, trials: Sequence[Trial]) -> None:
        """Free those that will not be timed again. Each may hold arrays of the workload's size."""
        needed = [trial for trial in self._shortlist() if trial.client is self._main_client]
        unneeded = {trial.implementation for trial in trials if trial not in needed}
        for client in self._clients:
            if client.worker_pid:
                with suppress(WorkerError):  # The worker is then gone, and its memory with it.
                    client.call(BackendWorker.free_kernels, unneeded)


def _rank(trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials that have not failed, quickest first."""
    return sorted((trial for trial in trials if not trial.failure), key=_median)


def _median(trial: Trial) -> float:
    return statistics.median(trial.timings_for([KERNEL])[KERNEL].samples)
