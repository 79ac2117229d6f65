"""The process in which a Dask worker runs a command, as the user's shell would run it locally.

A process of its own can have its own working folder, and can be killed in the middle of a kernel.
"""

import os
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelmatch.cluster.job_bundle import MANIFEST_FILE, BundleManifest
from kernelmatch.core.host_lock import shared_host_lock
from kernelmatch.core.ids import PlanShare
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.progress import Progress
from kernelmatch.core.workers.channel import notify_parent
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.measuring.backend_worker import BackendWorker
from kernelmatch.measuring.clients import BackendClient, PlannerClient, require_device
from kernelmatch.measuring.function_plugins import wrap_functions
from kernelmatch.measuring.runner import execute_run
from kernelmatch.measuring.tuning.tuner import tunable_part, tune
from kernelmatch.results.environment import describe_environment
from kernelmatch.results.records import BackendRecord, Environment

RUN_FILE = "run.json"


@dataclass(frozen=True)
class Survey:
    """A Dask worker's hardware and libraries, and the shares that the selection has there."""

    environment: Environment
    backends: tuple[BackendRecord, ...]
    gpu_ids: tuple[str, ...]
    shares: tuple[PlanShare, ...]
    notes: tuple[str, ...]

    @property
    def kind(self) -> object:
        """A key that is equal for interchangeable workers. It has the CPU, which is timed too."""
        devices = tuple((backend.name, backend.label) for backend in self.backends)
        return self.environment.cpu, self.environment.cores, devices, self.shares

    @property
    def device(self) -> str:
        """The names of the GPUs, or of the CPU if there is no GPU."""
        gpus = dict.fromkeys(
            backend.label for backend in self.backends if backend.device and backend.device.is_gpu
        )
        return " + ".join(gpus) or f"{self.environment.cpu} (CPU)"


class _ForwardedProgress(Progress):
    """Sends each progress line to the Dask worker, which passes it on to the client."""

    def start_phase(self, phase: str) -> None:
        notify_parent(phase)

    def count_items(self, done: int, total: int, what: str) -> None:
        notify_parent(f"{done} of {total} {what}")

    def finish_case(self, done: int, total: int, outcome: str) -> None:
        notify_parent(outcome)


class RemoteRunner:
    """Runs the command of a `JobBundle` whose files have been written to `folder`."""

    def __init__(self, step: ReportStep, folder: Path, variables_to_unset: Sequence[str]) -> None:
        step("unpacking")
        for name in variables_to_unset:
            os.environ.pop(name, None)
        # An old copy of a user's module in the Dask worker's folder must not hide the one we sent.
        # That folder stays on the path only if kernelmatch itself is imported from it.
        if (start_folder := Path.cwd()) != Path(__file__).resolve().parents[2]:
            sys.path[:] = [entry for entry in sys.path if Path(entry) != start_folder]
        self._folder = folder
        self._manifest: BundleManifest = pickle.loads((folder / MANIFEST_FILE).read_bytes())
        sys.path += [str(folder / root) for root in self._manifest.import_roots]
        working_folder = folder / self._manifest.working_folder
        working_folder.mkdir(parents=True, exist_ok=True)
        os.chdir(working_folder)

    def survey(self) -> Survey:
        """Plan the selection and open its backends, without running a case."""
        with shared_host_lock(), WorkerGroup() as workers:
            selection = wrap_functions(workers, self._manifest.selection, _ForwardedProgress())
            plan = PlannerClient(workers, selection).plan()
            if self._manifest.command == "tune":
                plan = tunable_part(plan)
            names = [name for name in BACKENDS if name in plan.backends]
            clients = [BackendClient(workers, selection, name) for name in names]
            backends = workers.run_concurrently(client.open for client in clients)
            require_device(clients)
            gpu_ids = [client.call(BackendWorker.gpu_id) for client in clients if client.is_gpu]
        shares = tuple(
            PlanShare(operation.record.name, operation.workloads[0].variant)
            for operation in plan.operations
        )
        return Survey(describe_environment(), tuple(backends), tuple(gpu_ids), shares, plan.notes)

    def run_share(self, share: PlanShare, gpu_ids: Sequence[str], budget_fraction: float) -> None:
        """Run one share, and keep `RUN_FILE` up to date with its cases."""
        selection, out = replace(self._manifest.selection, share=share), self._folder / RUN_FILE
        if selection.budget:
            selection = replace(selection, budget=selection.budget * budget_fraction)
        with shared_host_lock(gpu_ids):
            if self._manifest.command == "tune":
                tune(selection, out, _ForwardedProgress())
            else:
                execute_run(selection, self._manifest.command, out, _ForwardedProgress())
