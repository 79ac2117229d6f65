"""Timing the trials of one workload together."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby

from kernelmatch.core.failure import WorkerError
from kernelmatch.core.host_lock import exclusive_host_lock
from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.machine import core_count
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.core.scopes import FIRST_CALL, JOB, KERNEL, RESIDENT, ROUNDTRIP, SCOPES, STAGED
from kernelmatch.measuring.clients import BackendClient
from kernelmatch.measuring.timing_loop import sample_in_rounds
from kernelmatch.measuring.trial import Trial
from kernelmatch.results.statistics import summarise


@exclusive_host_lock()
def time_interleaved(
    trials: Sequence[Trial], scopes: Sequence[str], budget: SamplingBudget
) -> bool:
    """Verify, sample in rounds, and verify again. Returns False if they could not take turns.

    A failure takes the worker's other rivals with it unchecked, so the rest start again.
    """
    while living := _verified(trials):
        with suppress(WorkerError):
            _sample(living, [each for each in scopes if each != JOB], budget)
            if JOB in scopes and living[0].workload.is_users_files:
                finalists = _finalists(living)
                finalists[0].client.workers.run_concurrently(map(_prepared, _by_station(finalists)))
                _sample(finalists, [JOB], budget)
            for trial in (
                each for each in living if STAGE_SEPARATOR in each.implementation.operation
            ):
                trial.time_stages(replace(budget, seconds=budget.seconds / 4, slow_limit_seconds=0))
            if _recheck(living):
                break
        if not any(each.failure for each in living):
            # Shared buffers were spoilt. Alone, the culprit shows.
            for trial in living:
                time_interleaved([trial], scopes, budget)
            if not any(each.failure for each in living):
                return False
    return True


def _verified(trials: Sequence[Trial]) -> list[Trial]:
    while waiting := [each for each in trials if not (each.failure or each.is_verified)]:
        with suppress(WorkerError):  # The trial keeps its failure.
            waiting[0].verify()
    return [each for each in trials if not each.failure]


def _recheck(trials: Sequence[Trial]) -> bool:
    """Whether all passed. Stations do it side by side."""

    def passes(station: BackendClient) -> bool:
        with suppress(WorkerError):
            for trial in (each for each in trials if each.client is station):
                trial.verify_after_timing()
            return True
        return False

    stations = dict.fromkeys(each.client for each in trials)
    tasks = [partial(passes, each) for each in stations]
    return all(trials[0].client.workers.run_concurrently(tasks, core_count()))


def _finalists(trials: Sequence[Trial]) -> list[Trial]:
    """A job takes long, so only NumPy's baseline and each library's best get one."""

    def time(trial: Trial) -> float:
        timings = trial.timings_in((STAGED, ROUNDTRIP, RESIDENT, KERNEL)).values()
        return next((summarise(each.samples).median for each in timings), 0.0)

    best = {own[0].client: min(map(time, own)) for own in _by_station(trials)}
    numpy = [each for each in trials if each.implementation.backend == BASELINE_BACKEND]
    baseline = min(numpy, key=lambda each: each.implementation.name != "plain", default=None)
    return [each for each in trials if each is baseline or time(each) == best[each.client]]


def _by_station(trials: Sequence[Trial]) -> list[list[Trial]]:
    return [[*own] for _, own in groupby(trials, lambda each: each.client)]


def _prepared(trials: Sequence[Trial]) -> Callable[[], None]:
    def prepare() -> None:
        with suppress(WorkerError):  # The trial keeps its failure, which its first turn raises.
            for trial in trials:
                trial.prepare_job()

    return prepare


def _sample(trials: Sequence[Trial], scopes: Iterable[str], budget: SamplingBudget) -> None:
    """A CPU's one call takes turns with the GPU's `resident`, which verdicts set against it."""
    wanted: dict[str, list[Trial]] = {}
    for trial in trials:
        for scope in dict.fromkeys(filter(None, map(trial.measured_as, scopes))):
            wanted.setdefault(scope, []).append(trial)
    wanted.pop(FIRST_CALL, None)
    for scope, rivals in wanted.items():
        # Copies do not depend on the implementation, so a station's trials share them.
        is_copy = SCOPES[scope].kind == "copy"
        sampled = {(each.client if is_copy else each): each for each in rivals}
        turns = [partial(each.sample, scope) for each in sampled.values()]
        timings = sample_in_rounds(turns, budget.for_scope(scope))
        found = dict(zip(sampled, timings, strict=True))
        for each in rivals:
            each.timings[scope] = found[each.client if is_copy else each]
