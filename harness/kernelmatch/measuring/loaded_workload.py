"""A workload in a backend's memory, with what its worker must remember between turns."""

from functools import partial
from pathlib import Path

from kernelmatch.backends.base import Backend
from kernelmatch.core.failure import Failure, WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.scopes import FRESH, SCOPES, STAGED
from kernelmatch.measuring.clocks import Sampler
from kernelmatch.measuring.cpu_conditions import CpuConditions
from kernelmatch.measuring.gpu_conditions import sample_gpu_turn
from kernelmatch.measuring.samplers import SAMPLERS
from kernelmatch.measuring.thread_usage import run_queue_seconds
from kernelmatch.measuring.timing_loop import TurnLimits, TurnResult, sample_turn
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.diagnosis import require_no_stray_writes, wrong_results_as_failures
from kernelmatch.verification.guarded_buffers import GuardedBuffers, require_device_memory
from kernelmatch.verification.transfers.pipeline import TransferPipeline
from kernelmatch.verification.verifier import WrongResultError
from kernelmatch.workloads.problem_store import load_problem

_SCOPES_WITH_OWN_BUFFERS = (FRESH, STAGED)


class LoadedWorkload:
    """One workload's guarded buffers, which all of a backend's implementations share."""

    def __init__(self, backend: Backend, catalog: Catalog, folder: Path) -> None:
        stored = load_problem(folder)
        require_device_memory(backend, stored.problem.signature)
        self.folder, self._backend = folder, backend
        self.pipeline = TransferPipeline(backend, catalog.operation(stored.operation))
        self.buffers = GuardedBuffers(backend, stored.problem, self.pipeline)
        self.cpu_conditions = CpuConditions()
        self.last_writer: ImplementationId | None = None
        """The implementation whose result is in the output buffers, if any."""
        self.checked_every_turn: set[ImplementationId] = set()
        """The implementations that are so slow that each turn's result is checked instead."""
        self._run_since_check: set[ImplementationId] = set()
        """The implementations that have run since the inputs and guard bands were checked."""
        self._samplers: dict[tuple[ImplementationId, str], Sampler] = {}
        self._last_scope = ""

    def mark_verified(self, implementation: ImplementationId) -> None:
        """Note that the verifier has just run it, and has found the buffers intact."""
        self.last_writer = implementation
        self._run_since_check.clear()

    def sample(
        self,
        implementation: ImplementationId,
        kernel: CompiledKernel,
        scope: str,
        limits: TurnLimits,
    ) -> TurnResult:
        """Take one turn's samples of a kernel."""
        backend = self._backend
        self._run_since_check.add(implementation)
        if self._last_scope != scope and self._last_scope in _SCOPES_WITH_OWN_BUFFERS:
            # Freeing these between the turns of one scope would time an empty memory pool.
            self.pipeline.reset()
            backend.memory.release_unused()
        self._last_scope = scope
        sampler = self._sampler(implementation, kernel, scope)
        read_run_queue = run_queue_seconds if backend.device_timer() is None else None
        turn = partial(sample_turn, sampler, read_run_queue=read_run_queue)
        calls_kernel = SCOPES[scope].kind != "copy"
        if backend.device.is_gpu:
            result = sample_gpu_turn(scope, turn, limits)
        elif calls_kernel:
            follows_another = self.last_writer != implementation
            result = self.cpu_conditions.sample_turn(implementation, turn, limits, follows_another)
        else:
            result = turn(limits)
        wrote_outputs = calls_kernel and scope not in _SCOPES_WITH_OWN_BUFFERS
        self.last_writer = implementation if wrote_outputs else None
        return result

    def check_shared_buffers(self) -> None:
        """Raise an `unattributed` failure if any of several kernels may have damaged the buffers.

        Without this, the verifier would blame whichever kernel it checked next.
        """
        if len(self._run_since_check) > 1:
            try:
                require_no_stray_writes(self.buffers)
            except WrongResultError as error:
                raise WorkerError(Failure("unattributed", str(error))) from None
        self._run_since_check.clear()

    def drop_samplers(self, implementation: ImplementationId) -> None:
        for scope in SAMPLERS:
            self._samplers.pop((implementation, scope), None)

    def _sampler(
        self, implementation: ImplementationId, kernel: CompiledKernel, scope: str
    ) -> Sampler:
        if (implementation, scope) not in self._samplers:
            with wrong_results_as_failures():
                call = self.buffers.bind_problem(kernel)
                self._samplers[implementation, scope] = SAMPLERS[scope](self.buffers, call)
        return self._samplers[implementation, scope]
