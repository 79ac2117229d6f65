"""The `job` scope, which times `apply` from files to files, without the command's start-up.

These functions run in a backend's worker, and take its `BackendWorker` as their first argument.
"""

from collections import deque

from kernelmatch.applying.apply_files import ApplyRequest, write_results
from kernelmatch.applying.chunk_reader import ChunkReader
from kernelmatch.applying.dispatcher import Dispatcher
from kernelmatch.applying.engine import ApplyEngine
from kernelmatch.applying.output_writer import OutputWriter
from kernelmatch.applying.result_frames import ResultFrames
from kernelmatch.core.ids import ImplementationId, WorkloadId
from kernelmatch.core.machine import available_memory
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.core.progress import Progress
from kernelmatch.measuring.backend_worker import BackendWorker
from kernelmatch.measuring.clocks import HostSampler
from kernelmatch.measuring.timing_loop import TurnLimits, TurnResult, sample_alone, sample_turn
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.results.records import JobRecord
from kernelmatch.workloads.jobs import JobList, plan_jobs
from kernelmatch.workloads.user_inputs import settings_for_operation

# A job that is longer than this is timed on its first frames or files, which stand for the rest.
MAX_JOB_CALLS = 100
MAX_JOB_BYTES = 1 << 30


def prepare_job(
    worker: BackendWorker, implementation: ImplementationId, request: ApplyRequest
) -> None:
    """Compile and verify as `apply` does, which a first sample would otherwise include."""
    catalog = worker.begin_step(implementation, "preparing the job")
    plan = _plan(catalog, request).truncated(1)
    engine = ApplyEngine(plan, Dispatcher(catalog, plan, request.preference))
    deque(engine.result_chunks(), maxlen=0)


def sample_job(
    worker: BackendWorker,
    implementation: ImplementationId,
    request: ApplyRequest,
    limits: TurnLimits,
) -> TurnResult:
    """Take one turn of listing, reading, computing and writing."""

    def job() -> None:
        catalog = worker.begin_step(implementation, "timing the job")
        plan = _truncate(_plan(catalog, request))
        writer = OutputWriter(plan, request.out, request.overwrite, ())
        dispatcher = Dispatcher(catalog, plan, request.preference)
        write_results(ApplyEngine(plan, dispatcher), ResultFrames(plan, Progress()), writer)

    return sample_turn(HostSampler(job, wait=lambda: None), limits)


def time_reading(
    worker: BackendWorker, workload: WorkloadId, request: ApplyRequest, budget: SamplingBudget
) -> JobRecord:
    """Time the reading alone, which no implementation's job can beat."""

    def read() -> None:
        plan = _truncate(_plan(worker.begin_step(None, "reading the files"), request))
        deque(ChunkReader(plan, available_memory(), True, None, Progress()).chunks(), maxlen=0)

    plan = _plan(worker.begin_step(None, "listing the files"), request)
    timing = sample_alone(HostSampler(read, wait=lambda: None), budget)
    return JobRecord(workload, _truncate(plan).call_count, plan.call_count, timing)


def _plan(catalog: Catalog, request: ApplyRequest) -> JobList:
    # Some of a run's settings may be meant for its other operations.
    operation = catalog.operation(request.operation)
    settings = settings_for_operation(catalog, operation, request.settings)
    return plan_jobs(catalog, operation, request.inputs, settings, [], request.nodata)


def _truncate(plan: JobList) -> JobList:
    calls_that_fit = MAX_JOB_BYTES * plan.call_count // plan.nbytes
    return plan.truncated(min(MAX_JOB_CALLS, max(1, calls_that_fit)))
