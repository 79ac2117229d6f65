"""The process that a Dask worker starts for a command. It stands where the user's shell would.

Being a process, it has a working folder of its own, and can be stopped in the middle of a kernel.
"""

import os
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelmatch.cluster.job_bundle import ORDER, BundleManifest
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
from kernelmatch.measuring.runner import execute
from kernelmatch.measuring.tuning.tuner import tunable_part, tune
from kernelmatch.results.environment import describe_environment
from kernelmatch.results.records import BackendRecord, Environment

RUN_FILE = "run.json"


@dataclass(frozen=True)
class Survey:
    """What a worker has, and what the selection comes to there."""

    environment: Environment
    backends: tuple[BackendRecord, ...]
    cards: tuple[str, ...]
    shares: tuple[PlanShare, ...]
    notes: tuple[str, ...]

    @property
    def kind(self) -> object:
        """Equal where one worker's results may stand for another's. The CPU is a rival too."""
        devices = tuple((each.name, each.label) for each in self.backends)
        return self.environment.cpu, self.environment.cores, devices, self.shares

    @property
    def device(self) -> str:
        cards = dict.fromkeys(b.label for b in self.backends if b.device and b.device.is_gpu)
        return " + ".join(cards) or f"{self.environment.cpu} (CPU)"


class _Relayed(Progress):
    def start_phase(self, phase: str) -> None:
        notify_parent(phase)

    def count_items(self, done: int, total: int, what: str) -> None:
        notify_parent(f"{done} of {total} {what}")

    def finish_case(self, done: int, total: int, outcome: str) -> None:
        notify_parent(outcome)


class RemoteRunner:
    def __init__(self, step: ReportStep, folder: Path, unwanted: Sequence[str]) -> None:
        """`unwanted` are variables that the workers of this process must not inherit."""
        step("unpacking")
        for name in unwanted:
            os.environ.pop(name, None)
        # An old copy of a plug-in's neighbour where the Dask worker started must not hide ours.
        if (started_in := Path.cwd()) != Path(__file__).resolve().parents[2]:
            sys.path[:] = [each for each in sys.path if Path(each) != started_in]
        self._folder = folder
        self._order: BundleManifest = pickle.loads((folder / ORDER).read_bytes())
        sys.path += [str(folder / each) for each in self._order.import_roots]
        (folder / self._order.working_folder).mkdir(parents=True, exist_ok=True)
        os.chdir(folder / self._order.working_folder)

    def survey(self) -> Survey:
        with shared_host_lock(), WorkerGroup() as crew:
            selection = wrap_functions(crew, self._order.selection, _Relayed())
            plan = PlannerClient(crew, selection).plan()
            plan = tunable_part(plan) if self._order.command == "tune" else plan
            stations = [BackendClient(crew, selection, b) for b in BACKENDS if b in plan.backends]
            backends = crew.run_concurrently(each.open for each in stations)
            require_device(stations)
            cards = [each.call(BackendWorker.gpu_id) for each in stations if each.is_gpu]
        shares = [
            PlanShare(each.record.name, each.workloads[0].variant) for each in plan.operations
        ]
        return Survey(
            describe_environment(), tuple(backends), tuple(cards), tuple(shares), plan.notes
        )

    def carry_out(self, share: PlanShare, cards: Sequence[str], budget_fraction: float) -> None:
        whole, out = self._order.selection, self._folder / RUN_FILE
        budget = whole.budget and whole.budget * budget_fraction
        selection = replace(whole, share=share, budget=budget)
        with shared_host_lock(cards):
            if self._order.command == "tune":
                tune(selection, out, _Relayed())
            else:
                execute(selection, self._order.command, out, _Relayed())
