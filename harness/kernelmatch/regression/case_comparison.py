"""One case's way through the gate: verified, timed by pair after pair, and judged."""

from __future__ import annotations

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from kernelmatch.core.failure import FAULT_STATUSES, Failure, WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.scopes import FIRST_CALL
from kernelmatch.measuring.timing_loop import TurnLimits
from kernelmatch.measuring.trial import Trial
from kernelmatch.regression.decision import PairResult, combine_pairs, decide, summarise_turns
from kernelmatch.regression.findings import (
    CaseStatus,
    ComparisonVerdict,
    Finding,
    verdict_for_automatic_case,
    verdict_without_times,
)
from kernelmatch.regression.turns import take_turn, take_turns
from kernelmatch.workloads.planner import PreparedWorkload

_SLICE_SECONDS = 0.012


class CaseComparison:
    def __init__(
        self,
        name: ImplementationId,
        workload: PreparedWorkload,
        thresholds: Mapping[str, float],
        has_old: bool,
        mismatch: str = "",
    ) -> None:
        """`thresholds` has the scopes to time. `mismatch` is that of the `OldWorkload`."""
        self._mismatch = mismatch
        self.name, self.workload, self.exists_in_base = name, workload, has_old
        self.device = ""
        self._open = dict(thresholds)
        self._readings: dict[str, list[PairResult]] = {scope: [] for scope in thresholds}
        self._thresholds, self._pairs = thresholds, 0
        self._findings: dict[str, Finding] = {}
        self._flags: dict[str, set[str]] = defaultdict(set)

    @property
    def is_undecided(self) -> bool:
        return bool(self._open)

    @property
    def findings(self) -> list[Finding]:
        return [self._findings[key] for key in ("", *self._thresholds) if key in self._findings]

    def measure_pair(self, old: Trial, new: Trial) -> None:
        """Add the evidence of one fresh pair."""
        # The new side first: if the two do not fit into memory, that must not count against it.
        for trial in (new, old) if self.exists_in_base else (new,):
            with suppress(WorkerError):  # The trial keeps its failure.
                trial.verify()
        self.device = new.client.record.label
        if self.exists_in_base and not (new.failure or old.failure):
            with suppress(WorkerError):
                return self._time(old, new)
        return self._close_without_times(old, new)

    def _time(self, old: Trial, new: Trial) -> None:
        # On a CPU one call is several scopes, so they share its samples.
        methods = {scope: old.measured_as(scope) and new.measured_as(scope) for scope in self._open}
        readings = {}
        for method in dict.fromkeys(filter(None, methods.values())):
            of_old, of_new = (partial(self._slice, trial, method) for trial in (old, new))
            if method == FIRST_CALL:
                turn = take_turn(of_old, of_new, new_first=bool(self._pairs % 2))
                readings[method] = summarise_turns([turn])
            else:
                strictest = min(self._open[s] for s in methods if methods[s] == method)
                readings[method] = take_turns(of_old, of_new, strictest)
        new.verify_after_timing()
        old.verify_after_timing()
        self._pairs += 1
        for scope, its_method in methods.items():
            if its_method is None:
                del self._open[scope]
            else:
                self._record(scope, readings[its_method], self._flags[its_method])
        if not readings:
            self._close("skipped", f"{self.name.backend} has no {' or '.join(methods)} scope")

    def _slice(self, trial: Trial, scope: str, core: int | None) -> tuple[float, ...]:
        stint = trial.sample(scope, TurnLimits(_SLICE_SECONDS, core=core))
        self._flags[scope].update(stint.flags)
        return stint.samples

    def _record(self, scope: str, reading: PairResult, flags: set[str]) -> None:
        readings = self._readings[scope]
        readings.append(reading)
        if verdict := decide(readings, self._open[scope]):
            change, old_s = combine_pairs(readings), statistics.median(r.old_s for r in readings)
            self._findings[scope] = dataclasses.replace(
                self._finding(verdict),
                scope=scope,
                change=change,
                threshold=self._open.pop(scope),
                old_s=old_s,
                new_s=old_s * change.ratio,
                pair_ratios=tuple(each.ratio for each in readings),
                flags=tuple(sorted(flags)),
            )

    def _close_without_times(self, old: Trial, new: Trial) -> None:
        before, after = _state(old.failure) if self.exists_in_base else None, _state(new.failure)
        was_timed = self._fails_only_here(old, new)
        if was_timed and new.failure is None:
            why = "the old code does not pass on today's inputs, parameters and reference"
            cause = self._mismatch or _state(old.failure).reason
            return self._close("skipped", f"{why}: {cause}", not_compared=True)
        if was_timed and (self._mismatch or _state(old.failure).status in FAULT_STATUSES):
            before = CaseStatus("ok")
        if new.failure and new.client.is_automatic(self.name, new.failure):
            return self._close(
                *verdict_for_automatic_case(before, after), not_compared=before == CaseStatus("ok")
            )
        verdict, reason = verdict_without_times(before, after)
        detail = new.failure.detail if new.failure and verdict == "broken" else ""
        return self._close(verdict, reason, detail)

    def _fails_only_here(self, old: Trial, new: Trial) -> bool:
        """Whether the old code may have failed only through today's workload, or its rival."""
        if old.failure is None:
            return False
        if new.client.record.device and not old.client.record.device:
            return True  # The library is there, but the device may admit only one process.
        is_out_of_room = old.failure.kind == "absent"
        if old.client.is_automatic(self.name, old.failure) and not (
            self._mismatch or is_out_of_room
        ):
            return False  # Its function passes on this workload, so the fault is the route's own.
        return self._pairs > 0 or not old.failed_on_probes

    def _close(
        self, verdict: ComparisonVerdict, reason: str, detail: str = "", not_compared: bool = False
    ) -> None:
        """Times that were taken before go too: a wrong result never gets one."""
        self._open.clear()
        finding = self._finding(verdict, reason, detail)
        self._findings = {"": dataclasses.replace(finding, not_compared=not_compared)}

    def _finding(self, verdict: ComparisonVerdict, reason: str = "", detail: str = "") -> Finding:
        record = self.workload.record
        return Finding(
            self.name,
            record.dataset,
            record.size,
            verdict,
            reason,
            detail,
            self.device,
            variant=record.variant,
        )


def _state(failure: Failure | None) -> CaseStatus:
    return CaseStatus(failure.status, failure.reason) if failure else CaseStatus("ok")
