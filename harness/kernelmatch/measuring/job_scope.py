"""The `job` scope: `apply` from files to files, in a bench's worker, without its start-up."""

from collections import deque
from dataclasses import replace

from kernelmatch.applying.batch import Request, list_files, write_results
from kernelmatch.applying.choice import choice_for
from kernelmatch.applying.engine import Engine
from kernelmatch.applying.reading import Reader
from kernelmatch.applying.stream import Stream
from kernelmatch.applying.target import Target
from kernelmatch.core.identity import ImplementationId, WorkloadId
from kernelmatch.core.machine import available_memory
from kernelmatch.core.presets import Budget
from kernelmatch.core.progress import Progress
from kernelmatch.measuring.backend_worker import Bench
from kernelmatch.measuring.clocks import HostSampler
from kernelmatch.measuring.timing_loop import Allowance, Stint, measure, take_stint
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.results.records import JobRecord
from kernelmatch.workloads.inputs import own_settings
from kernelmatch.workloads.jobs import Worklist

MOST_CALLS, MOST_BYTES = 100, 1 << 30
"""Of a long job. Its first frames or files stand for the rest."""


def prepare_job(bench: Bench, name: ImplementationId, request: Request) -> None:
    """Compile and verify as `apply` does, which a first sample would otherwise include."""
    catalog = bench.catalog_for(name, "preparing the job")
    plan = _listed(catalog, request).first(1)
    deque(Engine(plan, choice_for(catalog, plan, request.wish)).work(), 0)


def sample_job(bench: Bench, name: ImplementationId, request: Request, turn: Allowance) -> Stint:
    def job() -> None:
        catalog = bench.catalog_for(name, "timing the job")
        plan = _shortened(_listed(catalog, request))
        target = Target(plan, request.out, request.overwrite, ())
        choice = choice_for(catalog, plan, request.wish)
        write_results(Engine(plan, choice), Stream(plan, Progress()), target)

    return take_stint(HostSampler(job, tuple), turn)


def time_reading(bench: Bench, workload: WorkloadId, request: Request, budget: Budget) -> JobRecord:
    def read() -> None:
        plan = _shortened(_listed(bench.catalog_for(None, "reading the files"), request))
        deque(Reader(plan, available_memory(), True, None, Progress()).portions(), 0)

    plan = _listed(bench.catalog_for(None, "listing the files"), request)
    timing = measure(HostSampler(read, tuple), budget)
    return JobRecord(workload, _shortened(plan).calls, plan.calls, timing)


def _listed(catalog: Catalog, request: Request) -> Worklist:
    """A run's settings may be for its other operations too."""
    operation = catalog.operation(request.operation)
    settings = own_settings(catalog, operation, request.settings)
    return list_files(catalog, replace(request, settings=settings), [])


def _shortened(plan: Worklist) -> Worklist:
    return plan.first(min(MOST_CALLS, max(1, MOST_BYTES * plan.calls // plan.nbytes)))
