"""The figures that are derived from a run's samples. The CSV and every report read these."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from kernelmatch.core.ids import WorkloadId
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.scopes import KERNEL, sort_scopes
from kernelmatch.results.records import BackendRecord, Case, DeviceRecord, RunRecord, Workload
from kernelmatch.results.statistics import SampleSummary, summarise


class UnknownDevice(DeviceRecord):
    """Stands for whatever device a rival on NumPy's arrays opens by itself. It is never stored."""

    @property
    def kind(self) -> str:
        return "unknown"


@dataclass(frozen=True, eq=False)
class CaseMetrics:
    """The derived figures of one case. The three rates are for the `kernel` scope."""

    case: Case
    threads: int | None
    times: dict[str, SampleSummary]
    """The summary of each scope's samples."""
    speedups: dict[str, float]
    """The baseline's time divided by this case's, for each scope that both have."""
    gb_per_s: float | None
    ceiling_share: float | None
    """Its data rate as a share of a plain copy's on the same device."""
    gflop_per_s: float | None


def baseline_of(cases: Iterable[Case]) -> Case | None:
    """Return one workload's `numpy/plain`, or else its first NumPy case, provided it is `ok`."""
    on_numpy = [case for case in cases if case.backend == BASELINE_BACKEND and not case.passed_over]
    candidates = [case for case in on_numpy if case.implementation == "plain"] or on_numpy
    return candidates[0] if candidates and candidates[0].status == "ok" else None


def metrics_by_workload(
    run: RunRecord,
) -> Iterator[tuple[Workload, list[tuple[DeviceRecord | None, CaseMetrics]]]]:
    """Yield each workload with the device and the metrics of each of its cases."""
    backends = {backend.name: backend for backend in run.backends}
    workloads = {workload.id: workload for workload in run.workloads}
    gpu_libraries = {record.id: record.gpu_library for record in run.implementations}
    copy_seconds = {
        (ceiling.device, ceiling.nbytes): summarise(ceiling.timing.samples).median
        for ceiling in run.ceilings
    }
    cases_by_workload: dict[WorkloadId, list[Case]] = {}
    for case in run.cases:
        cases_by_workload.setdefault(case.workload_id, []).append(case)
    for workload_id, cases in cases_by_workload.items():
        workload, baseline = workloads[workload_id], baseline_of(cases)
        baseline_times = _summarise_scopes(baseline) if baseline else {}
        rows = []
        for case in cases:
            backend = backends[case.backend]
            if backend.device and (library := gpu_libraries.get(case.id)):
                device = UnknownDevice(f"The device that {library} chooses", is_gpu=False)
                backend = replace(backend, device=device, threads=None)
            ceiling_seconds = copy_seconds.get((backend.label, workload.bytes_moved))
            metrics = _case_metrics(case, workload, backend, baseline_times, ceiling_seconds)
            rows.append((backend.device, metrics))
        yield workload, rows


def _case_metrics(
    case: Case,
    workload: Workload,
    backend: BackendRecord,
    baseline_times: dict[str, SampleSummary],
    ceiling_seconds: float | None,
) -> CaseMetrics:
    times = _summarise_scopes(case)
    speedups = {
        scope: baseline_times[scope].median / times[scope].median
        for scope in times
        if scope in baseline_times
    }
    gb_per_s = ceiling_share = gflop_per_s = None
    if KERNEL in times and backend.device:
        seconds = times[KERNEL].median
        gb_per_s = workload.bytes_moved / seconds / 1e9
        if workload.flops:
            gflop_per_s = workload.flops / seconds / 1e9
        if ceiling_seconds:
            ceiling_share = ceiling_seconds / seconds
    threads = case.threads or backend.threads
    return CaseMetrics(case, threads, times, speedups, gb_per_s, ceiling_share, gflop_per_s)


def _summarise_scopes(case: Case) -> dict[str, SampleSummary]:
    return {scope: summarise(case.timings[scope].samples) for scope in sort_scopes(case.timings)}
