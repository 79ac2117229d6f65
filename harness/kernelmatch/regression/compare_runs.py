"""Comparing two stored runs. Each was one process at another time, so drift is allowed for."""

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

# How far the same code's median moves between processes, which no run's own samples can show.
_DEVICE_CLOCK_DRIFT = 1.01
_HOST_CLOCK_DRIFT = 1.15
_FIRST_CALL_DRIFT = 1.5
_NOT_THE_DEVICE_ALONE = {"includes_host_time", "throttled", "shared_gpu"}

_WEAKER = (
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
    result = Comparison("compare", *labels, notes=[_WEAKER])
    for run, label in zip((old, new), labels, strict=True):
        if not run.complete:
            result.notes.append(f"{label} was interrupted, so it may lack cases")
            result.error = (
                f"{label} was interrupted, so the cases that it lacks were not compared; "
                "repeat that run"
            )
    earlier = {(each.id, each.workload_id): each for each in old.chosen_cases}
    for case in new.chosen_cases:
        before = earlier.pop((case.id, case.workload_id), None)
        result.findings += _judge(old, before, new, case, thresholds, force, result.notes)
    remaining = {case.id for case in new.cases}
    for case in earlier.values():
        is_lost = bool(case.timings) and case.id in remaining
        reason = "the new run has the implementation, but not on this workload" if is_lost else ""
        result.findings.append(_finding(old, case, "removed", reason, is_lost))
    result.notes = list(dict.fromkeys(result.notes))
    return result


def _judge(
    old: RunRecord,
    before: Case | None,
    new: RunRecord,
    case: Case,
    thresholds: Thresholds,
    force: bool,
    notes: list[str],
) -> list[Finding]:
    differences = _differences(old, new, case) if before else []
    was_timed = before is not None and bool(before.timings)
    both_ran = before is not None and before.status == case.status == "ok"
    # Another machine may simply lack the library, but a wrong result is wrong anywhere.
    is_absent = before is not None and before.status == "ok" and case.status == "unavailable"
    if differences and (both_ran or is_absent):
        if not force:
            reason = f"{'; '.join(differences)}; give --force to judge all the same"
            return [_finding(new, case, "skipped", reason, was_timed)]
        notes += [f"judged although {each}" for each in differences]
    if before is None or not both_ran:
        state = CaseStatus(before.status, before.reason) if before else None
        judge = verdict_for_automatic_case if case.automatic else verdict_without_times
        verdict, reason = judge(state, CaseStatus(case.status, case.reason))
        return [_finding(new, case, verdict, reason, was_timed and case.automatic)]
    notes += _changed_software(_backend(old, case), _backend(new, case))
    findings = []
    for scope in sort_scopes(each for each in case.timings if each in before.timings):
        timings = before.timings[scope], case.timings[scope]
        change = _change(*timings, _drift(old, new, case, scope, timings))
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
    if lost := sort_scopes(scope for scope in before.timings if scope not in case.timings):
        reason = f"the new run has no {' or '.join(lost)} time"
        findings.append(_finding(new, case, "skipped", reason, not_compared=True))
    return findings or [_finding(new, case, "skipped", "no scope was timed in both runs")]


def _verdict(change: TimeRatio, limit: float) -> ComparisonVerdict:
    if change.low > limit:
        return "slower"
    if change.high < 1 / limit:
        return "faster"
    return "same" if 1 / limit <= change.ratio <= limit else "inconclusive"


def _change(before: Timing, after: Timing, drift: float) -> TimeRatio:
    old, new = summarise(before.samples), summarise(after.samples)
    sampling = (math.log(each.high / each.low) / 2 for each in (old, new))
    margin, ratio = math.exp(math.hypot(*sampling, math.log(drift))), new.median / old.median
    return TimeRatio(ratio, ratio / margin, ratio * margin)


def _drift(
    old: RunRecord, new: RunRecord, case: Case, scope: str, timings: tuple[Timing, Timing]
) -> float:
    device = _backend(new, case).device
    assert device is not None
    flags = {flag for each in timings for flag in each.flags}
    drift = _FIRST_CALL_DRIFT if scope == FIRST_CALL else _HOST_CLOCK_DRIFT
    if scope == KERNEL and device.is_gpu and not flags & _NOT_THE_DEVICE_ALONE:
        drift = _DEVICE_CLOCK_DRIFT
    # Both runs timed the same plain copy. If that moved further, so may everything else.
    key = device.label, _workload(new, case).bytes_moved
    copies = [
        summarise(each.timing.samples).median
        for run in (old, new)
        for each in run.ceilings
        if (each.device, each.nbytes) == key
    ]
    return max(drift, max(copies) / min(copies)) if copies else drift


def _differences(old: RunRecord, new: RunRecord, case: Case) -> list[str]:
    """What makes the two times answers to different questions."""
    backends = _backend(old, case), _backend(new, case)
    workloads = _workload(old, case), _workload(new, case)
    facts = {
        "processor": [run.environment.cpu for run in (old, new)],
        "--threads limit": [str(run.environment.thread_limit or "none") for run in (old, new)],
    }
    if all(each.device for each in backends):
        facts["device"] = [each.device.label for each in backends if each.device]
        facts["number of threads"] = [str(each.threads) for each in backends]
    found = [f"the {what} differs ({a}, then {b})" for what, (a, b) in facts.items() if a != b]
    arrays = [[(a.shape, a.dtype, a.hash) for a in (*w.inputs, *w.results)] for w in workloads]
    if arrays[0] != arrays[1]:
        found.append(f"the inputs of {case.operation} differ")
    if workloads[0].parameters != workloads[1].parameters:
        found.append(f"the parameters of {case.operation} differ")
    return found


def _changed_software(old: BackendRecord, new: BackendRecord) -> list[str]:
    before, after = ({**b.versions, "the driver": b.device and b.device.driver} for b in (old, new))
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
    return next(each for each in run.backends if each.name == case.backend)


def _workload(run: RunRecord, case: Case) -> Workload:
    return next(each for each in run.workloads if each.id == case.workload_id)
