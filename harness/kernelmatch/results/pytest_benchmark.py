"""A run in pytest-benchmark's JSON format, and the names that the pytest plug-in shares with it."""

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
"""Our part of machine_info."""
_FORMAT_VERSION = "5.0.0"


@dataclass(frozen=True)
class BenchmarkId:
    """Histories are matched by `name`, so it must stay as it is."""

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
        return "-".join(
            filter(None, [str(self.id), self.dataset, self.variant, self.size, self.scope])
        )

    @property
    def group(self) -> str:
        return f"{self.operation} {self.size} {self.dataset} {self.variant}".rstrip()

    @property
    def params(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}


def describe_devices(backends: Iterable[BackendRecord]) -> dict[str, dict[str, Any]]:
    return {
        each.name: {
            "device": each.label,
            "is_gpu": each.device.is_gpu,
            "driver": each.device.driver,
            "threads": each.threads,
            "versions": each.versions,
        }
        for each in backends
        if each.device
    }


def extra_info(backend: BackendRecord, timing: Timing, thread_limit: int | None) -> dict[str, Any]:
    limit = {"thread_limit": int(thread_limit)} if thread_limit else {}
    return {"device": backend.label, "flags": list(timing.flags), **limit}


def to_pytest_benchmark(run: RunRecord) -> dict[str, Any]:
    backends = {each.name: each for each in run.backends}
    benchmarks, limit = [], run.environment.thread_limit
    for case in run.chosen_cases:
        for scope in sort_scopes(case.timings):
            identity = BenchmarkId(*case.id[:3], case.dataset, case.size, scope, case.variant)
            timing = case.timings[scope]
            benchmarks.append(
                {
                    "group": identity.group,
                    "name": identity.name,
                    "fullname": identity.name,
                    "params": identity.params,
                    "param": identity.name,
                    "extra_info": extra_info(backends[case.backend], timing, limit),
                    "options": {"timer": "kernelmatch"},
                    "stats": _stats(timing.samples),
                }
            )
    if not benchmarks:
        raise KernelmatchError(
            "this run has no times; export one that `kernelmatch run` wrote, or use --format csv"
        )
    environment = run.environment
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
    """As pytest-benchmark defines them. It is an optional extra, so its own code may be absent."""
    count, mean = len(samples), statistics.mean(samples)
    deviation = statistics.stdev(samples) if count > 1 else 0.0
    q1, q3 = np.quantile(samples, [0.25, 0.75], method="hazen").tolist()
    inside = [each for each in samples if q1 - 1.5 * (q3 - q1) <= each <= q3 + 1.5 * (q3 - q1)]
    far = sum(not mean - deviation <= each <= mean + deviation for each in samples)
    return {
        "min": min(samples),
        "max": max(samples),
        "mean": mean,
        "stddev": deviation,
        "rounds": count,
        "median": statistics.median(samples),
        "iqr": q3 - q1,
        "q1": q1,
        "q3": q3,
        "iqr_outliers": count - len(inside),
        "stddev_outliers": far,
        "outliers": f"{far};{count - len(inside)}",
        "ld15iqr": min(inside),
        "hd15iqr": max(inside),
        "ops": 1 / mean,
        "total": sum(samples),
        "data": list(samples),
        "iterations": 1,
    }
