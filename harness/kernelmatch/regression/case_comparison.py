"""Takes one case through the gate, where pairs of workers verify and time it until it is judged."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from kernelmatch.core.failure import FAULT_STATUSES, Failure, WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.scopes import FIRST_CALL
from kernelmatch.measuring.timing_loop import TurnLimits
from kernelmatch.measuring.trial import Trial
from kernelmatch.regression.base_workloads import BaseWorkload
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
    """The evidence about one case so far, and the findings that it has led to."""

    def __init__(
        self,
        name: ImplementationId,
        base: BaseWorkload,
        head: PreparedWorkload,
        thresholds: Mapping[str, float],
        exists_in_base: bool,
    ) -> None:
        """`thresholds` gives the scopes to time, each with its threshold in percent."""
        self.name, self.base, self.head, self.exists_in_base = name, base, head, exists_in_base
        self._thresholds = thresholds
        self._undecided_scopes = list(thresholds)
        self._device = ""
        self._pair_count = 0
        self._pair_results: dict[str, list[PairResult]] = defaultdict(list)
        self._flags: dict[str, set[str]] = defaultdict(set)
        self._timed_findings: dict[str, Finding] = {}
        self._untimed_finding: Finding | None = None

    @property
    def is_undecided(self) -> bool:
        return bool(self._undecided_scopes)

    @property
    def findings(self) -> list[Finding]:
        # An untimed finding withdraws any earlier times, since a wrong result never gets one.
        if self._untimed_finding:
            return [self._untimed_finding]
        return list(filter(None, map(self._timed_findings.get, self._thresholds)))

    def measure_pair(self, base: Trial, head: Trial) -> None:
        """Add the evidence of one fresh pair of workers."""
        # The head goes first. If the two do not fit into memory, that must not count against it.
        for trial in (head, base) if self.exists_in_base else (head,):
            with suppress(WorkerError):  # The trial keeps its failure.
                trial.verify()
        self._device = head.client.record.label
        if self.exists_in_base and not (head.failure or base.failure):
            with suppress(WorkerError):
                self._time_pair(base, head)
                return
        self._decide_without_times(base, head)

    def _time_pair(self, base: Trial, head: Trial) -> None:
        # On a CPU several scopes are the same call, so they share the samples of one of them.
        measured_as = {
            scope: base.sampled_scope(scope) and head.sampled_scope(scope)
            for scope in self._undecided_scopes
        }
        results = {}
        for measured in dict.fromkeys(filter(None, measured_as.values())):
            sharing = [scope for scope in measured_as if measured_as[scope] == measured]
            strictest = min(self._thresholds[scope] for scope in sharing)
            results[measured] = self._time_scope(base, head, measured, strictest)
        head.verify_after_timing()
        base.verify_after_timing()
        self._pair_count += 1
        for scope, source in measured_as.items():
            if source is None:
                self._undecided_scopes.remove(scope)
            else:
                self._add_pair_result(scope, results[source], self._flags[source])
        if not results:
            scopes = " or ".join(measured_as)
            self._finish_untimed("skipped", f"{self.name.backend} has no {scopes} scope")

    def _time_scope(self, base: Trial, head: Trial, scope: str, threshold: float) -> PairResult:
        def sample(trial: Trial, core: int | None) -> tuple[float, ...]:
            timing = trial.sample(scope, TurnLimits(_SLICE_SECONDS, core=core))
            self._flags[scope].update(timing.flags)
            return timing.samples

        sample_base, sample_head = partial(sample, base), partial(sample, head)
        if scope == FIRST_CALL:
            head_first = self._pair_count % 2 == 1
            return summarise_turns([take_turn(sample_base, sample_head, head_first)])
        return take_turns(sample_base, sample_head, threshold)

    def _add_pair_result(self, scope: str, result: PairResult, flags: set[str]) -> None:
        results = self._pair_results[scope]
        results.append(result)
        if verdict := decide(results, self._thresholds[scope]):
            self._undecided_scopes.remove(scope)
            change = combine_pairs(results)
            base_seconds = statistics.median(pair.base_seconds for pair in results)
            self._timed_findings[scope] = replace(
                self._finding(verdict),
                scope=scope,
                change=change,
                threshold=self._thresholds[scope],
                old_s=base_seconds,
                new_s=base_seconds * change.ratio,
                pair_ratios=tuple(pair.ratio for pair in results),
                flags=tuple(sorted(flags)),
            )

    def _decide_without_times(self, base: Trial, head: Trial) -> None:
        base_status = _status_of(base.failure) if self.exists_in_base else None
        head_status = _status_of(head.failure)
        if base.failure and self._is_caused_by_the_gate(base.failure, base, head):
            if head.failure is None:
                why = "the old code does not pass on today's inputs, parameters and reference"
                cause = self.base.mismatch or base.failure.reason
                self._finish_untimed("skipped", f"{why}: {cause}", not_compared=True)
                return
            if self.base.mismatch or base.failure.status in FAULT_STATUSES:
                base_status = CaseStatus("ok")
        if head.failure and head.client.is_automatic(self.name, head.failure):
            verdict, reason = verdict_for_automatic_case(base_status, head_status)
            self._finish_untimed(verdict, reason, not_compared=base_status == CaseStatus("ok"))
        else:
            verdict, reason = verdict_without_times(base_status, head_status)
            detail = head.failure.detail if head.failure and verdict == "broken" else ""
            self._finish_untimed(verdict, reason, detail)

    def _is_caused_by_the_gate(self, base_failure: Failure, base: Trial, head: Trial) -> bool:
        """Return whether the base may have failed only because it ran on the head's workload, or
        beside the head's worker."""
        if head.client.record.device and not base.client.record.device:
            return True  # The library is there, but the device may admit only one process.
        is_out_of_memory = base_failure.kind == "absent"
        is_automatic = base.client.is_automatic(self.name, base_failure)
        if is_automatic and not (self.base.mismatch or is_out_of_memory):
            return False  # Its function passes on this workload, so the fault is the route's own.
        return self._pair_count > 0 or not base.failed_on_probes

    def _finish_untimed(
        self, verdict: ComparisonVerdict, reason: str, detail: str = "", not_compared: bool = False
    ) -> None:
        self._undecided_scopes.clear()
        self._untimed_finding = replace(
            self._finding(verdict), reason=reason, detail=detail, not_compared=not_compared
        )

    def _finding(self, verdict: ComparisonVerdict) -> Finding:
        workload = self.head.record
        return Finding(
            self.name,
            workload.dataset,
            workload.size,
            verdict,
            device=self._device,
            variant=workload.variant,
        )


def _status_of(failure: Failure | None) -> CaseStatus:
    return CaseStatus(failure.status, failure.reason) if failure else CaseStatus("ok")
