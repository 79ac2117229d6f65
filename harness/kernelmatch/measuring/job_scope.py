"""The `job` scope: `apply` from files to files, in a bench's worker, without its start-up."""

from collections import deque
from dataclasses import replace

from kernelmatch.applying.apply_files import ApplyRequest, plan_request, write_results
from kernelmatch.applying.chunk_reader import ChunkReader
from kernelmatch.applying.engine import ApplyEngine
from kernelmatch.applying.implementation_choice import choose_for_plan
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
from kernelmatch.workloads.jobs import JobList
from kernelmatch.workloads.user_inputs import settings_for_operation

MAX_JOB_CALLS, MAX_JOB_BYTES = 100, 1 << 30
"""Of a long job. Its first frames or files stand for the rest."""


def prepare_job(bench: BackendWorker, name: ImplementationId, request: ApplyRequest) -> None:
    """Compile and verify as `apply` does, which a first sample would otherwise include."""
    catalog = bench.begin_step(name, "preparing the job")
    plan = _listed(catalog, request).truncated(1)
    deque(ApplyEngine(plan, choose_for_plan(catalog, plan, request.preference)).result_chunks(), 0)


def sample_job(
    bench: BackendWorker, name: ImplementationId, request: ApplyRequest, turn: TurnLimits
) -> TurnResult:
    def job() -> None:
        catalog = bench.begin_step(name, "timing the job")
        plan = _shortened(_listed(catalog, request))
        target = OutputWriter(plan, request.out, request.overwrite, ())
        choice = choose_for_plan(catalog, plan, request.preference)
        write_results(ApplyEngine(plan, choice), ResultFrames(plan, Progress()), target)

    return sample_turn(HostSampler(job, tuple), turn)


def time_reading(
    bench: BackendWorker, workload: WorkloadId, request: ApplyRequest, budget: SamplingBudget
) -> JobRecord:
    def read() -> None:
        plan = _shortened(_listed(bench.begin_step(None, "reading the files"), request))
        deque(ChunkReader(plan, available_memory(), True, None, Progress()).chunks(), 0)

    plan = _listed(bench.begin_step(None, "listing the files"), request)
    timing = sample_alone(HostSampler(read, tuple), budget)
    return JobRecord(workload, _shortened(plan).call_count, plan.call_count, timing)


def _listed(catalog: Catalog, request: ApplyRequest) -> JobList:
    """A run's settings may be for its other operations too."""
    operation = catalog.operation(request.operation)
    settings = settings_for_operation(catalog, operation, request.settings)
    return plan_request(catalog, replace(request, settings=settings), [])


def _shortened(plan: JobList) -> JobList:
    return plan.truncated(
        min(MAX_JOB_CALLS, max(1, MAX_JOB_BYTES * plan.call_count // plan.nbytes))
    )
