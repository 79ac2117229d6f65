"""Each kind of device gets the whole selection, and workers of one kind share it out."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from kernelmatch.cluster.job_bundle import JobBundle
from kernelmatch.cluster.member import Member
from kernelmatch.cluster.remote import CONNECT_SECONDS, Remote, StoppedError, workers_of
from kernelmatch.cluster.result import ClusterResult
from kernelmatch.cluster.shares import Pile
from kernelmatch.cluster.visit import LOOK_SECONDS
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.machine import current_commit
from kernelmatch.core.progress import Progress
from kernelmatch.core.text import join_names, pluralise
from kernelmatch.core.tracebacks import without_paths
from kernelmatch.core.units import format_bytes
from kernelmatch.results.merge import merge_runs
from kernelmatch.results.runfile import require_writable


class Dispatch:
    def __init__(self, client: Any, folder: Path | None, progress: Progress) -> None:
        self._progress = progress
        self._stopping = threading.Event()
        self._lines: SimpleQueue[str] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._piles: dict[object, Pile] = {}
        self._members, commit = [], current_commit()
        for name, address in workers_of(client).items():
            if path := folder and folder / f"{name}.json":
                require_writable(path)
            remote = Remote(client, address, self._stopping)
            self._members.append(Member(name, remote, path, commit, self._lines.put))

    def carry_out(self, luggage: JobBundle) -> ClusterResult:
        try:
            files = (
                f", with {pluralise(len(luggage.files), 'file')} of {format_bytes(luggage.nbytes)},"
            )
            names = join_names([each.name for each in self._members])
            self._progress.start_phase(f"sending the work{files * bool(luggage.files)} to {names}")
            self._side_by_side(partial(each.arrive, luggage) for each in self._members)
            self._side_by_side(partial(m.work_through, pile) for m, pile in self._sorted().items())
        finally:
            self._wind_up()
        return self._concluded()

    def _sorted(self) -> dict[Member, Pile]:
        places = {}
        for each in self._members:
            if survey := each.survey:
                pile = Pile(survey.device, survey.shares)
                places[each] = self._piles.setdefault(survey.kind, pile)
                places[each].workers += 1
        for each in self._members if places else ():
            what = each.survey.device if each.survey else f"left out: {each.refusal}"
            self._progress.start_phase(f"{each.name}: {what}")
        return places

    def _side_by_side(self, tasks: Iterable[Callable[[], None]]) -> None:
        """On daemon threads, since one may be waiting for a machine that will never answer."""
        errors: list[BaseException] = []

        def guarded(task: Callable[[], None]) -> None:
            try:
                with suppress(StoppedError):
                    task()
            except BaseException as error:
                errors.append(error)

        self._threads = [threading.Thread(target=guarded, args=[t], daemon=True) for t in tasks]
        for thread in self._threads:
            thread.start()
        while not errors and (any(t.is_alive() for t in self._threads) or self._lines.qsize()):
            with suppress(Empty):
                self._show(self._lines.get(timeout=LOOK_SECONDS))
        if errors:
            raise errors[0]

    def _show(self, line: str) -> None:
        piles = self._piles.values()
        if total := sum(each.size for each in piles):
            self._progress.finish_case(sum(each.settled for each in piles), total, line)
        else:
            self._progress.start_phase(line)

    def _wind_up(self) -> None:
        """The members first save the last of their news."""
        self._stopping.set()
        _join(self._threads)
        endings = [threading.Thread(target=m.remote.end, daemon=True) for m in self._members]
        for thread in endings:
            thread.start()
        _join(endings)

    def _concluded(self) -> ClusterResult:
        runs = {each.name: each.run for each in self._members if each.run}
        refusals = _by_reason((each.name, each.refusal) for each in self._members if each.refusal)
        missing = [f"everything on {join_names(names)}: {why}" for why, names in refusals.items()]
        for pile in self._piles.values():
            for why, shares in _by_reason(pile.missing.items()).items():
                missing.append(f"{join_names(shares, len(shares))} on {pile.device}: {why}")
        if not runs:
            reasons = {*refusals, *(w for p in self._piles.values() for w in p.missing.values())}
            is_usage = len(reasons) == 1 and not any(each.loss for each in self._members)
            raise KernelmatchError(
                reasons.pop() if is_usage else "\n".join(["nothing could run", *missing])
            )
        for each in self._members:
            if each.run:
                each.run.notes += [f"this worker was {each.loss}"] * bool(each.loss)
                each.run.notes += [f"missing: {without_paths(line)}" for line in missing]
                each.save()
        idle = [each.name for each in self._members if each.survey and not each.run]
        by_kind = [
            (pile.device, reduce(merge_runs, own))
            for kind, pile in self._piles.items()
            if (
                own := [
                    m.run for m in self._members if m.run and m.survey and m.survey.kind == kind
                ]
            )
        ]
        return ClusterResult(runs, missing, idle, by_kind)


def _by_reason(pairs: Iterable[tuple[object, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for what, why in pairs:
        groups.setdefault(why, []).append(str(what))
    return groups


def _join(threads: list[threading.Thread]) -> None:
    deadline = time.monotonic() + CONNECT_SECONDS
    for thread in threads:
        if thread.is_alive():
            thread.join(max(0, deadline - time.monotonic()))
