"""Compares a script's costliest functions, outermost first, each in an ordinary run."""

import os
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.plain_functions import PlainFunction, claim_name
from kernelmatch.core.progress import Progress
from kernelmatch.core.scopes import ROUNDTRIP
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection, select_implementations
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import Worker
from kernelmatch.functions.definitions import generated_ids
from kernelmatch.functions.ports import PORTED
from kernelmatch.measuring.runner import execute_run
from kernelmatch.profiling.check_worker import CheckWorker
from kernelmatch.profiling.hot_lines import activity_at
from kernelmatch.profiling.records import MIN_SHARE, ProfiledFunction, ScriptProfile
from kernelmatch.profiling.replay import load_kept_function, load_kept_maker
from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.ranking import rank
from kernelmatch.reports.summaries import CaseSummary
from kernelmatch.reports.verdict.decision import decide
from kernelmatch.reports.verdict.tie_break import recommend
from kernelmatch.results.records import RunRecord

MAX_COMPARED = 3
_MAKER_NAME = "arguments"
_MAX_HOST_SHARE = 0.2
"""A port that spends more of its time in host steps leaves room for the functions inside it."""
_CALLS_IN_TIMEOUT = 5


@dataclass(frozen=True)
class FunctionOutcome:
    """What became of a costly function. It has a run, an obstacle, or a function around it."""

    function: ProfiledFunction
    run: RunRecord | None = None
    obstacle: str = ""
    inside: ProfiledFunction | None = None
    """The function around it that ports well, so that it needed no comparison of its own."""
    winner: CaseSummary | None = None
    """It is None if nothing beats the function as it is."""
    saved_seconds: float = 0.0
    """What the winner would save the script, with its transfers."""
    start_seconds: float = 0.0
    """What loading the winner's library would cost it."""

    @property
    def has_other_times(self) -> bool:
        return self.run is not None and sum(bool(case.timings) for case in self.run.cases) > 1

    @property
    def ports_well(self) -> bool:
        cases = self.run.cases if self.run else ()
        return any(
            sum(step.share or 0.0 for step in case.host_steps) <= _MAX_HOST_SHARE
            for case in cases
            if case.implementation == PORTED and case.timings
        )


def require_known_names(selection: Selection) -> None:
    """Raise if an implementation is named that no function has, before the script is run."""
    offered = generated_ids("a function")
    select_implementations(offered, "a function", selection.backends, selection.implementations)


def compare_functions(
    profile: ScriptProfile, selection: Selection, workers: WorkerGroup, progress: Progress
) -> Iterator[FunctionOutcome]:
    """Yield an outcome for each costly function. `selection` has the user's options."""
    # No branch that the checks take may open a window.
    os.environ["MPLBACKEND"] = "agg"
    min_seconds, outcomes = MIN_SHARE * profile.seconds, list[FunctionOutcome]()
    comparer = _Comparer(frozenset(profile.user_files), selection, workers, progress)
    costly = [f for f in profile.functions if _computing_seconds(profile, f) >= min_seconds]
    for function in _outermost_first(costly):
        ported = [outcome.function for outcome in outcomes if outcome.ports_well]
        covered = {outer: function.seconds_within.get(outer.index, 0.0) for outer in ported}
        if function.seconds - sum(covered.values()) < min_seconds:
            outcome = FunctionOutcome(function, inside=max(covered, key=lambda f: covered[f]))
        elif function.side_effect:
            outcome = FunctionOutcome(function, obstacle=f"it {function.side_effect}")
        elif function.obstacle:
            outcome = FunctionOutcome(function, obstacle=function.obstacle)
        elif sum(outcome.run is not None for outcome in outcomes) == MAX_COMPARED:
            outcome = FunctionOutcome(function, obstacle=f"{MAX_COMPARED} others came first")
        else:
            outcome = comparer.compare(function, _computing_seconds(profile, function))
        outcomes.append(outcome)
        yield outcome


def _computing_seconds(profile: ScriptProfile, function: ProfiledFunction) -> float:
    """Leave out its reading, plotting, compiling and waiting, which no port would shorten."""
    places = (place for place in profile.samples if function.index in place.active)
    other = sum(profile.samples[place] for place in places if activity_at(place) != "computing")
    return function.seconds - other / 1e6


def _outermost_first(functions: list[ProfiledFunction]) -> Iterator[ProfiledFunction]:
    pending = sorted(functions, key=lambda function: function.seconds, reverse=True)
    while pending:
        indices = {function.index for function in pending}
        outermost = (own for own in pending if indices.isdisjoint(own.seconds_within))
        function = next(outermost, pending[0])  # Two functions may call each other.
        pending.remove(function)
        yield function


class _LoadedLater:
    """Its pickle turns into what `load` returns."""

    def __init__(self, load: Callable[..., Any], *args: Any) -> None:
        self._load, self._args = load, args

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return self._load, self._args


class _Comparer:
    """Runs the comparisons of one script."""

    def __init__(
        self,
        user_files: frozenset[str],
        selection: Selection,
        workers: WorkerGroup,
        progress: Progress,
    ) -> None:
        self._user_files, self._workers, self._progress = user_files, workers, progress
        self._taken_names: set[str] = set()
        # A gain can be told only from the function's own time.
        backends, names = selection.backends, selection.implementations
        self._selection = replace(
            selection,
            backends=backends and (BASELINE_BACKEND, *backends),
            implementations=names and (f"{BASELINE_BACKEND}/plain", *names),
        )

    def compare(self, function: ProfiledFunction, computing_seconds: float) -> FunctionOutcome:
        call = function.kept_call, self._user_files
        try:
            self._in_worker(CheckWorker.require_no_hidden_effects, *call)
            run = execute_run(self._selection_for(function), "run", progress=self._progress)
        except KernelmatchError as error:
            return FunctionOutcome(function, obstacle=str(error).splitlines()[0])
        (operation,) = group_by_machine([run])[0].operations
        decision = decide(operation.primary, operation.compile_seconds)
        if decision is None or decision.ranking.numpy is None:
            reasons = (case.reason for case in run.cases if case.backend == BASELINE_BACKEND)
            return FunctionOutcome(function, run, next(reasons, "") or "it got no time")
        # A module from `port` makes plain copies, so staged ones would promise too much.
        ranking = rank(operation.primary, ROUNDTRIP) or decision.ranking
        winner = recommend(ranking, ranking.gpu_wins, operation.compile_seconds).entry
        if winner is ranking.numpy:
            return FunctionOutcome(function, run)
        share_replaced = function.similar_seconds / function.seconds
        saved = computing_seconds * share_replaced * (1 - 1 / winner.speedups[ranking.scope])
        start = self._in_worker(CheckWorker.time_start, winner.backend, self._selection.device)
        return FunctionOutcome(function, run, "", None, winner, saved, start)

    def _selection_for(self, function: ProfiledFunction) -> Selection:
        def load_later(name: str, load: Callable[..., Any]) -> PlainFunction:
            pickled = pickle.dumps(_LoadedLater(load, function.kept_call, self._user_files))
            return PlainFunction(name, pickled=pickled)

        name = claim_name(function.name.rpartition(".")[2], self._taken_names)
        timeout = self._selection.timeout
        if timeout == DEFAULT_TIMEOUT:
            timeout = max(timeout, _CALLS_IN_TIMEOUT * function.kept_call_seconds)
        return replace(
            self._selection,
            functions=(load_later(name, load_kept_function),),
            maker=load_later(_MAKER_NAME, load_kept_maker),
            timeout=timeout,
        )

    def _in_worker(self, method: Callable[..., Any], *args: Any) -> Any:
        worker: Worker[CheckWorker] = self._workers.spawn()
        worker.timeout = DEFAULT_TIMEOUT
        try:
            worker.build(CheckWorker)
            result = worker.call(method, *args)
        except WorkerError as error:
            raise KernelmatchError(str(error)) from None
        worker.stop()
        return result
