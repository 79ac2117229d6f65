"""The figures that are derived from a run's samples. The CSV and the reports all read these."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kernelmatch.core.ids import WorkloadId
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.scopes import KERNEL, sort_scopes
from kernelmatch.results.records import Case, DeviceRecord, RunRecord, Workload
from kernelmatch.results.statistics import SampleSummary, summarise


@dataclass(frozen=True, eq=False)
class CaseMetrics:
    case: Case
    threads: int | None
    times: dict[str, SampleSummary]
    speedups: dict[str, float]
    """The baseline's time over this one, in the same scope."""
    gb_per_s: float | None
    ceiling_share: float | None
    gflop_per_s: float | None


def baseline_of(cases: Iterable[Case]) -> Case | None:
    """Among one workload's cases, NumPy's `plain`, or its first if none has that name."""
    numpy = [case for case in cases if case.backend == BASELINE_BACKEND and not case.passed_over]
    chosen = [case for case in numpy if case.implementation == "plain"] or numpy
    return chosen[0] if chosen and chosen[0].status == "ok" else None


def metrics_by_workload(
    run: RunRecord,
) -> Iterator[tuple[Workload, list[tuple[DeviceRecord | None, CaseMetrics]]]]:
    """For each case, its device and its figures."""
    backends = {each.name: each for each in run.backends}
    workloads = {each.id: each for each in run.workloads}
    ceilings = {(c.device, c.nbytes): summarise(c.timing.samples).median for c in run.ceilings}
    groups: dict[WorkloadId, list[Case]] = {}
    for case in run.cases:
        groups.setdefault(case.workload_id, []).append(case)
    for key, cases in groups.items():
        base, moved, found = _times(baseline_of(cases)), workloads[key].bytes_moved, []
        for case in cases:
            backend, times = backends[case.backend], _times(case)
            speedups = {s: base[s].median / times[s].median for s in times if s in base}
            rate = share = flop_rate = None
            if KERNEL in times and backend.device:
                rate = moved / times[KERNEL].median / 1e9
                if flops := workloads[key].flops:
                    flop_rate = flops / times[KERNEL].median / 1e9
                if ceiling := ceilings.get((backend.device.label, moved)):
                    share = ceiling / times[KERNEL].median
            figures = CaseMetrics(
                case, case.threads or backend.threads, times, speedups, rate, share, flop_rate
            )
            found.append((backend.device, figures))
        yield workloads[key], found


def _times(case: Case | None) -> dict[str, SampleSummary]:
    timings = case.timings if case else {}
    return {scope: summarise(timings[scope].samples) for scope in sort_scopes(timings)}
