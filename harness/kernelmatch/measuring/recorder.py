"""Adds results to a run, and keeps its file up to date so that an interruption loses none."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from kernelmatch.core.ids import ImplementationId, WorkloadId
from kernelmatch.measuring.trial import Trial
from kernelmatch.results.records import Case, HostStepRecord, RunRecord, Workload
from kernelmatch.results.runfile import RunWriter


class Recorder:
    """Turns trials into the cases of a run. `with_data` leaves the user's data in the file."""

    def __init__(self, run: RunRecord, path: Path | None, with_data: bool = False) -> None:
        self.run, self.path = run, path
        self._writer = RunWriter(path, with_data) if path else None
        self.keeps_old_file = False
        """Whether the file holds earlier work that the run has yet to take over."""
        self._start_time = time.monotonic()
        self._cases: dict[tuple[ImplementationId, WorkloadId], Case | None] = {}
        """Each case's place is reserved with None, so that they stay in the plan's order."""

    def add_workload(self, workload: Workload, implementations: Iterable[ImplementationId]) -> None:
        self._cases |= {(implementation, workload.id): None for implementation in implementations}
        self.run.workloads.append(
            replace(
                workload,
                input_picture=self._store_picture(workload.input_picture),
                reference_picture=self._store_picture(workload.reference_picture),
            )
        )

    def add_case(self, trial: Trial, scopes: Iterable[str], passed_over: bool = False) -> Case:
        """Record the trial as it stands, in place of any earlier record of the same case."""
        implementation, workload = trial.implementation, trial.workload.record.id
        case = Case(
            implementation.operation,
            implementation.backend,
            implementation.name,
            workload.dataset,
            workload.size,
            "ok",
            variant=workload.variant,
            configuration=self._configuration(implementation),
            passed_over=passed_over,
        )
        if failure := trial.failure:
            case = replace(
                case,
                status=failure.status,
                reason=failure.reason,
                detail=failure.detail,
                automatic=failure.automatic,
                result_picture=self._store_picture(failure.result_png),
                difference_picture=self._store_picture(failure.difference_png),
            )
        else:
            case = replace(
                case,
                timings=trial.timings_for(scopes),
                result_picture=self._store_picture(trial.result.result_png),
                result_text=trial.result.result_text,
                threads=trial.threads,
                stages=trial.stages,
                excused=trial.result.excused,
                host_steps=tuple(
                    HostStepRecord(name, trial.host_step_shares.get(name))
                    for name in dict.fromkeys([*trial.result.host_steps, *trial.host_step_shares])
                ),
                borrowed=trial.result.borrowed,
                serial_loops=trial.result.serial_loops,
                casts=trial.result.casts,
            )
        self._cases[implementation, workload] = case
        return case

    def save(self) -> None:
        self.run.cases = [case for case in self._cases.values() if case]
        self.run.elapsed_s = round(time.monotonic() - self._start_time, 1)
        if self._writer and (self.run.complete or not self.keeps_old_file):
            self._writer.save(self.run)

    def _configuration(self, implementation: ImplementationId) -> str:
        """Return the configuration that the id names, or else the one that the run builds."""
        planned = (r.configuration for r in self.run.implementations if r.id == implementation)
        return implementation.configuration or next(planned, "")

    def _store_picture(self, png: str) -> str:
        """Return the picture's key. Correct results mostly look alike, and share one copy."""
        if not png:
            return ""
        key = hashlib.sha256(png.encode()).hexdigest()[:12]
        self.run.pictures[key] = png
        return key
