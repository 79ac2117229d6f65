"""Exports a run as pytest-benchmark's JSON. The pytest plug-in uses the same names and keys."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.scopes import sort_scopes
from kernelmatch.results.records import BackendRecord, RunRecord, Timing

MACHINE_KEY = "kernelmatch"
"""The key in `machine_info` under which the devices are listed."""
_FORMAT_VERSION = "5.0.0"


@dataclass(frozen=True)
class BenchmarkId:
    """Identifies one case in one scope. Stored histories match on `name`, so it must not change."""

    operation: str
    backend: str
    implementation: str
    dataset: str
    size: str
    scope: str
    variant: str = ""

    @property
    def id(self) -> ImplementationId:
        return ImplementationId(self.operation, self.backend, self.implementation)

    @property
    def name(self) -> str:
        parts = str(self.id), self.dataset, self.variant, self.size, self.scope
        return "-".join(part for part in parts if part)

    @property
    def group(self) -> str:
        return f"{self.operation} {self.size} {self.dataset} {self.variant}".rstrip()

    @property
    def params(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}


def describe_devices(backends: Iterable[BackendRecord]) -> dict[str, dict[str, Any]]:
    return {
        backend.name: {
            "device": backend.label,
            "is_gpu": backend.device.is_gpu,
            "driver": backend.device.driver,
            "threads": backend.threads,
            "versions": backend.versions,
        }
        for backend in backends
        if backend.device
    }


def extra_info(backend: BackendRecord, timing: Timing, thread_limit: int | None) -> dict[str, Any]:
    limit = {"thread_limit": int(thread_limit)} if thread_limit else {}
    return {"device": backend.label, "flags": list(timing.flags), **limit}


def to_pytest_benchmark(run: RunRecord) -> dict[str, Any]:
    backends = {backend.name: backend for backend in run.backends}
    environment = run.environment
    benchmarks = []
    for case in run.chosen_cases:
        for scope in sort_scopes(case.timings):
            benchmark = BenchmarkId(*case.id[:3], case.dataset, case.size, scope, case.variant)
            timing = case.timings[scope]
            info = extra_info(backends[case.backend], timing, environment.thread_limit)
            benchmarks.append(
                {
                    "group": benchmark.group,
                    "name": benchmark.name,
                    "fullname": benchmark.name,
                    "params": benchmark.params,
                    "param": benchmark.name,
                    "extra_info": info,
                    "options": {"timer": "kernelmatch"},
                    "stats": _stats(timing.samples),
                }
            )
    if not benchmarks:
        raise KernelmatchError(
            "this run has no times; export one that `kernelmatch run` wrote, or use --format csv"
        )
    system, _, machine = environment.system.partition(" ")
    return {
        "machine_info": {
            "system": system,
            "machine": machine,
            "python_version": environment.python,
            "cpu": {"brand_raw": environment.cpu, "count": environment.cores},
            MACHINE_KEY: describe_devices(run.backends),
        },
        "commit_info": {
            "id": environment.commit.removesuffix("-dirty") or "unversioned",
            "dirty": environment.commit.endswith("-dirty"),
        },
        "benchmarks": benchmarks,
        "datetime": run.created,
        "version": _FORMAT_VERSION,
    }


def _stats(samples: Sequence[float]) -> dict[str, Any]:
    """Compute pytest-benchmark's statistics without importing it, since it is an optional extra."""
    count, mean = len(samples), statistics.mean(samples)
    stddev = statistics.stdev(samples) if count > 1 else 0.0
    q1, q3 = np.quantile(samples, [0.25, 0.75], method="hazen").tolist()
    iqr = q3 - q1
    inliers = [sample for sample in samples if q1 - 1.5 * iqr <= sample <= q3 + 1.5 * iqr]
    iqr_outliers = count - len(inliers)
    stddev_outliers = sum(not mean - stddev <= sample <= mean + stddev for sample in samples)
    return {
        "min": min(samples),
        "max": max(samples),
        "mean": mean,
        "stddev": stddev,
        "rounds": count,
        "median": statistics.median(samples),
        "iqr": iqr,
        "q1": q1,
        "q3": q3,
        "iqr_outliers": iqr_outliers,
        "stddev_outliers": stddev_outliers,
        "outliers": f"{stddev_outliers};{iqr_outliers}",
        "ld15iqr": min(inliers),
        "hd15iqr": max(inliers),
        "ops": 1 / mean,
        "total": sum(samples),
        "data": list(samples),
        "iterations": 1,
    }
