"""Compares two stored runs, with an allowance for the drift between processes and days."""

from __future__ import annotations

import dataclasses
import math

from kernelmatch.core.scopes import FIRST_CALL, KERNEL, sort_scopes
from kernelmatch.regression.findings import (
    CaseStatus,
    Comparison,
    ComparisonVerdict,
    Finding,
    TimeRatio,
    verdict_for_automatic_case,
    verdict_without_times,
)
from kernelmatch.regression.thresholds import Thresholds
from kernelmatch.results.records import BackendRecord, Case, RunRecord, Timing, Workload
from kernelmatch.results.statistics import summarise

# The same code's median moves by these factors between processes, which one run cannot show.
_DEVICE_CLOCK_DRIFT = 1.01
_HOST_CLOCK_DRIFT = 1.15
_FIRST_CALL_DRIFT = 1.5
_FLAGS_OF_HOST_NOISE = {"includes_host_time", "throttled", "shared_gpu"}

_WEAKER_EVIDENCE_NOTE = (
    "stored runs are the weaker evidence, because times drift between processes and days; "
    "`kernelmatch gate` runs both versions side by side"
)


def compare_runs(
    old: RunRecord,
    new: RunRecord,
    labels: tuple[str, str],
    thresholds: Thresholds,
    force: bool = False,
) -> Comparison:
    """Compare the runs case by case. With `force`, even cases from other machines are judged."""
    result = Comparison("compare", *labels, notes=[_WEAKER_EVIDENCE_NOTE])
    for run, label in zip((old, new), labels, strict=True):
        if not run.complete:
            result.notes.append(f"{label} was interrupted, so it may lack cases")
            result.error = (
                f"{label} was interrupted, so the cases that it lacks were not compared; "
                "repeat that run"
            )
    unmatched = {(case.id, case.workload_id): case for case in old.chosen_cases}
    for case in new.chosen_cases:
        old_case = unmatched.pop((case.id, case.workload_id), None)
        result.findings += _compare_case(old, old_case, new, case, thresholds, force, result.notes)
    remaining = {case.id for case in new.cases}
    for case in unmatched.values():
        is_lost = bool(case.timings) and case.id in remaining
        reason = "the new run has the implementation, but not on this workload" if is_lost else ""
        result.findings.append(_finding(old, case, "removed", reason, is_lost))
    result.notes = list(dict.fromkeys(result.notes))
    return result


def _compare_case(
    old: RunRecord,
    old_case: Case | None,
    new: RunRecord,
    case: Case,
    thresholds: Thresholds,
    force: bool,
    notes: list[str],
) -> list[Finding]:
    differences = _incomparable_facts(old, new, case) if old_case else []
    was_timed = old_case is not None and bool(old_case.timings)
    both_ran = old_case is not None and old_case.status == case.status == "ok"
    # Another machine may simply lack the library, but a wrong result is wrong anywhere.
    is_absent = old_case is not None and old_case.status == "ok" and case.status == "unavailable"
    if differences and (both_ran or is_absent):
        if not force:
            reason = f"{'; '.join(differences)}; give --force to judge all the same"
            return [_finding(new, case, "skipped", reason, was_timed)]
        notes += [f"judged although {difference}" for difference in differences]
    if old_case is None or not both_ran:
        old_status = CaseStatus(old_case.status, old_case.reason) if old_case else None
        judge = verdict_for_automatic_case if case.automatic else verdict_without_times
        verdict, reason = judge(old_status, CaseStatus(case.status, case.reason))
        return [_finding(new, case, verdict, reason, was_timed and case.automatic)]
    notes += _changed_software(_backend(old, case), _backend(new, case))
    findings = []
    for scope in sort_scopes(scope for scope in case.timings if scope in old_case.timings):
        timings = old_case.timings[scope], case.timings[scope]
        change = _time_ratio(*timings, _drift_allowance(old, new, case, scope, timings))
        threshold = thresholds.percent_for(case.operation, scope)
        findings.append(
            dataclasses.replace(
                _finding(new, case, _verdict(change, 1 + threshold / 100)),
                scope=scope,
                change=change,
                threshold=threshold,
                old_s=summarise(timings[0].samples).median,
                new_s=summarise(timings[1].samples).median,
            )
        )
    if lost := sort_scopes(scope for scope in old_case.timings if scope not in case.timings):
        reason = f"the new run has no {' or '.join(lost)} time"
        findings.append(_finding(new, case, "skipped", reason, not_compared=True))
    return findings or [_finding(new, case, "skipped", "no scope was timed in both runs")]


def _verdict(change: TimeRatio, limit: float) -> ComparisonVerdict:
    if change.low > limit:
        return "slower"
    if change.high < 1 / limit:
        return "faster"
    return "same" if 1 / limit <= change.ratio <= limit else "inconclusive"


def _time_ratio(before: Timing, after: Timing, drift: float) -> TimeRatio:
    old, new = summarise(before.samples), summarise(after.samples)
    sampling_errors = (math.log(summary.high / summary.low) / 2 for summary in (old, new))
    margin = math.exp(math.hypot(*sampling_errors, math.log(drift)))
    ratio = new.median / old.median
    return TimeRatio(ratio, ratio / margin, ratio * margin)


def _drift_allowance(
    old: RunRecord, new: RunRecord, case: Case, scope: str, timings: tuple[Timing, Timing]
) -> float:
    device = _backend(new, case).device
    assert device is not None
    flags = {flag for timing in timings for flag in timing.flags}
    drift = _FIRST_CALL_DRIFT if scope == FIRST_CALL else _HOST_CLOCK_DRIFT
    if scope == KERNEL and device.is_gpu and not flags & _FLAGS_OF_HOST_NOISE:
        drift = _DEVICE_CLOCK_DRIFT
    # Both runs timed the same plain copy. If that moved further, so may everything else.
    key = device.label, _workload(new, case).bytes_moved
    copies = [
        summarise(ceiling.timing.samples).median
        for run in (old, new)
        for ceiling in run.ceilings
        if (ceiling.device, ceiling.nbytes) == key
    ]
    return max(drift, max(copies) / min(copies)) if copies else drift


def _incomparable_facts(old: RunRecord, new: RunRecord, case: Case) -> list[str]:
    """Describe each difference in machine or workload that makes the two times incomparable."""
    backends = _backend(old, case), _backend(new, case)
    old_workload, new_workload = _workload(old, case), _workload(new, case)
    facts = {
        "processor": [run.environment.cpu for run in (old, new)],
        "--threads limit": [str(run.environment.thread_limit or "none") for run in (old, new)],
    }
    if all(backend.device for backend in backends):
        facts["device"] = [backend.device.label for backend in backends if backend.device]
        facts["number of threads"] = [str(backend.threads) for backend in backends]
    differences = [
        f"the {fact} differs ({before}, then {after})"
        for fact, (before, after) in facts.items()
        if before != after
    ]
    if _array_identities(old_workload) != _array_identities(new_workload):
        differences.append(f"the inputs of {case.operation} differ")
    if old_workload.parameters != new_workload.parameters:
        differences.append(f"the parameters of {case.operation} differ")
    return differences


def _array_identities(workload: Workload) -> list[object]:
    arrays = (*workload.inputs, *workload.results)
    return [(array.shape, array.dtype, array.hash) for array in arrays]


def _changed_software(old: BackendRecord, new: BackendRecord) -> list[str]:
    before, after = (
        {**backend.versions, "the driver": backend.device and backend.device.driver}
        for backend in (old, new)
    )
    return [
        f"{name} changed from {before[name]} to {version}"
        for name, version in after.items()
        if version and before.get(name) and before[name] != version
    ]


def _finding(
    run: RunRecord,
    case: Case,
    verdict: ComparisonVerdict,
    reason: str = "",
    not_compared: bool = False,
) -> Finding:
    detail = case.detail if verdict == "broken" else ""
    label = _backend(run, case).label
    return Finding(
        case.id,
        case.dataset,
        case.size,
        verdict,
        reason,
        detail,
        label,
        variant=case.variant,
        not_compared=not_compared,
    )


def _backend(run: RunRecord, case: Case) -> BackendRecord:
    return next(backend for backend in run.backends if backend.name == case.backend)


def _workload(run: RunRecord, case: Case) -> Workload:
    return next(workload for workload in run.workloads if workload.id == case.workload_id)
