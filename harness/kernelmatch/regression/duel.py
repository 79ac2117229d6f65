"""One case's way through the gate: verified, timed by pair after pair, and judged."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Mapping
from functools import partial

from kernelmatch.bench.bench import Bench
from kernelmatch.model.failure import Failure
from kernelmatch.regression.findings import FAULTS, Finding, State, Verdict, verdict_without_times
from kernelmatch.regression.pairs import Side, SideError, take_turn, take_turns
from kernelmatch.regression.rule import Reading, change_of, decide, reading_of
from kernelmatch.workloads.planner import Prepared


class Contest:
    def __init__(
        self, name: str, workload: Prepared, thresholds: Mapping[str, float], has_old: bool
    ) -> None:
        """`thresholds` has the scopes to time."""
        self.name, self.workload, self.has_old = name, workload, has_old
        self.backend = name.split("/")[1]
        self.device = ""
        self._open = dict(thresholds)
        self._readings: dict[str, list[Reading]] = {scope: [] for scope in thresholds}
        self._thresholds, self._pairs = thresholds, 0
        self._findings: dict[str, Finding] = {}

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    @property
    def findings(self) -> list[Finding]:
        return [self._findings[key] for key in ("", *self._thresholds) if key in self._findings]

    def advance(self, old: Side, new: Side) -> None:
        """Add the evidence of one fresh pair."""
        name, folder = self.name, self.workload.folder
        # The new side first: if the two do not fit into memory, that must not count against it.
        new_failure = new.verify(name, folder)
        old_failure = old.verify(name, folder) if self.has_old else None
        if self.has_old and not (new_failure or old_failure):
            try:
                return self._time(old, new)
            except SideError as error:
                new_failure = error.failure if error.side is new else None
                old_failure = error.failure if error.side is old else None
        return self._close_without_times(old_failure, new_failure, name in old.failures)

    def _time(self, old: Side, new: Side) -> None:
        name, folder = self.name, self.workload.folder
        # On a CPU one call is several scopes, so they share its samples.
        methods = {
            scope: scope if scope == "first_call" else new.call(Bench.measured_as, scope)
            for scope in self._open
        }
        readings = {}
        for method in dict.fromkeys(filter(None, methods.values())):
            of_old, of_new = (partial(side.samples, name, folder, method) for side in (old, new))
            if method == "first_call":
                turn = take_turn(of_old, of_new, new_first=bool(self._pairs % 2))
                readings[method] = reading_of([turn])
            else:
                strictest = min(self._open[s] for s in methods if methods[s] == method)
                readings[method] = take_turns(of_old, of_new, strictest)
        new.call(Bench.recheck, name, folder)
        old.call(Bench.recheck, name, folder)
        self._pairs += 1
        for scope, its_method in methods.items():
            if its_method is None:
                del self._open[scope]
            else:
                self._record(scope, readings[its_method])
        if not readings:
            self._close("skipped", f"{self.backend} has no {' or '.join(methods)} scope")

    def _record(self, scope: str, reading: Reading) -> None:
        readings = self._readings[scope]
        readings.append(reading)
        if verdict := decide(readings, self._open[scope]):
            change, old_s = change_of(readings), statistics.median(r.old_s for r in readings)
            self._findings[scope] = dataclasses.replace(
                self._finding(verdict),
                scope=scope,
                change=change,
                threshold=self._open.pop(scope),
                old_s=old_s,
                new_s=old_s * change.ratio,
                pair_ratios=tuple(each.ratio for each in readings),
            )

    def _close_without_times(
        self, old: Failure | None, new: Failure | None, old_failed_its_own_probes: bool
    ) -> None:
        old_state = _state(old) if self.has_old else None
        if old and old.status in FAULTS and not old_failed_its_own_probes:
            # The old code is held to today's reference and parameters, which may be what changed.
            if new is None:
                why = "the old code does not pass on today's inputs, parameters and reference"
                return self._close("skipped", f"{why}: {old.reason}")
            old_state = State("ok")
        verdict, reason = verdict_without_times(old_state, _state(new))
        return self._close(verdict, reason, new.detail if new and verdict == "broken" else "")

    def _close(self, verdict: Verdict, reason: str, detail: str = "") -> None:
        """Times that were taken before go too: a wrong result never gets one."""
        self._open.clear()
        self._findings = {"": self._finding(verdict, reason, detail)}

    def _finding(self, verdict: Verdict, reason: str = "", detail: str = "") -> Finding:
        record = self.workload.record
        return Finding(self.name, record.dataset, record.size, verdict, reason, detail, self.device)


def _state(failure: Failure | None) -> State:
    if failure is None:
        return State("ok")
    return State(failure.status, "; ".join(filter(None, [failure.reason, failure.fix])))
