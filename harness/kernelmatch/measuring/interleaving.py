"""Times the trials of one workload together, so that they take turns in each scope."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.host_lock import exclusive_host_lock
from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.core.scopes import FIRST_CALL, JOB, KERNEL, RESIDENT, ROUNDTRIP, SCOPES, STAGED
from kernelmatch.measuring.timing_loop import sample_in_rounds
from kernelmatch.measuring.trial import Trial, by_backend, group_by_client, release_workloads
from kernelmatch.results.statistics import summarise


@exclusive_host_lock()
def time_interleaved(
    trials: Sequence[Trial], scopes: Sequence[str], budget: SamplingBudget
) -> bool:
    """Verify, sample in rounds, and verify again. Return False if they had to be timed singly.

    A failure ends a worker before its other trials are verified again, so all the rest start over.
    """
    while passing := _verify_all(trials):
        with suppress(WorkerError):
            if _time_and_verify(passing, scopes, budget):
                break
        if not any(trial.failure for trial in passing):
            # One of them has damaged the shared buffers. Timing each alone shows which.
            for trial in passing:
                time_interleaved([trial], scopes, budget)
            if not any(trial.failure for trial in passing):
                return False
    return True


def _verify_all(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that have passed in their present workers. A failure can undo a pass."""
    while waiting := [trial for trial in trials if not (trial.failure or trial.is_verified)]:
        with suppress(WorkerError):  # The trial keeps its failure.
            waiting[0].verify()
    return [trial for trial in trials if not trial.failure]


def _time_and_verify(
    trials: Sequence[Trial], scopes: Sequence[str], budget: SamplingBudget
) -> bool:
    """Return whether all pass after their timing. A backend that is done frees its memory."""
    if any(trial.client.is_gpu for trial in trials):
        trials[0].client.workers.find_gpu_holders()
    has_job = JOB in scopes and trials[0].workload.is_users_files
    waiting = _trials_by_scope(trials, [scope for scope in scopes if scope != JOB])
    while waiting:
        scope = next(iter(waiting))
        _sample_scope(waiting.pop(scope), scope, budget)
        busy = {trial.client for competitors in waiting.values() for trial in competitors}
        if waiting and not has_job and (done := [t for t in trials if t.client not in busy]):
            if not _finish(done, budget):
                return False
            release_workloads(done)
            trials = [trial for trial in trials if trial.client in busy]
    if has_job:
        job_trials = _worth_a_job(trials)
        trials[0].client.workers.run_concurrently(
            partial(_prepare_jobs, group) for group in group_by_client(job_trials).values()
        )
        _sample_scope(job_trials, JOB, budget)
    return _finish(trials, budget)


def _trials_by_scope(trials: Sequence[Trial], scopes: Sequence[str]) -> dict[str, list[Trial]]:
    # A CPU's call is sampled as `resident`, so it takes turns with the GPU time that it is
    # compared with in a verdict.
    trials_by_scope: dict[str, list[Trial]] = {}
    for trial in trials:
        for scope in dict.fromkeys(filter(None, map(trial.sampled_scope, scopes))):
            trials_by_scope.setdefault(scope, []).append(trial)
    trials_by_scope.pop(FIRST_CALL, None)
    return trials_by_scope


def _sample_scope(competitors: Sequence[Trial], scope: str, budget: SamplingBudget) -> None:
    if scope == STAGED:
        for failure in filter(None, by_backend(competitors, _prepare_transfers)):
            raise WorkerError(failure)
    if SCOPES[scope].kind == "copy":
        # A copy does not depend on the implementation, so a backend's trials share its samples.
        groups = list(group_by_client(competitors).values())
    else:
        groups = [[trial] for trial in competitors]
    turns = [partial(group[-1].sample, scope) for group in groups]
    timings = sample_in_rounds(turns, budget.for_scope(scope))
    for group, timing in zip(groups, timings, strict=True):
        for trial in group:
            trial.timings[scope] = timing


def _prepare_transfers(trials: Sequence[Trial]) -> Failure | None:
    with suppress(WorkerError):  # It is raised once the other backends are done too.
        trials[0].prepare_transfers()
    return trials[0].failure


def _finish(trials: Sequence[Trial], budget: SamplingBudget) -> bool:
    """Time the parts of each call, and return whether all then pass."""
    for trial in trials:
        if trial.result.host_steps:
            trial.time_host_steps()
        if STAGE_SEPARATOR in trial.implementation.operation:
            trial.time_stages(replace(budget, seconds=budget.seconds / 4, slow_limit_seconds=0))
    return all(by_backend(trials, _pass_after_timing))


def _pass_after_timing(trials: Sequence[Trial]) -> bool:
    try:
        for trial in trials:
            trial.verify_after_timing()
    except WorkerError:
        return False
    return True


def _worth_a_job(trials: Sequence[Trial]) -> list[Trial]:
    """Return the baseline and each backend's quickest trial, since a job takes long to time."""

    def seconds(trial: Trial) -> float:
        timings = trial.timings_for((STAGED, ROUNDTRIP, RESIDENT, KERNEL)).values()
        return next((summarise(timing.samples).median for timing in timings), 0.0)

    best = {client: min(map(seconds, group)) for client, group in group_by_client(trials).items()}
    on_numpy = [trial for trial in trials if trial.implementation.backend == BASELINE_BACKEND]
    plain = [trial for trial in on_numpy if trial.implementation.name == "plain"]
    baseline = next(iter(plain or on_numpy), None)
    return [trial for trial in trials if trial is baseline or seconds(trial) == best[trial.client]]


def _prepare_jobs(trials: Sequence[Trial]) -> None:
    with suppress(WorkerError):  # The trial keeps its failure, which its first turn raises.
        for trial in trials:
            trial.prepare_job()
