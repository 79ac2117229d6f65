"""Adding results to a run, and keeping its file up to date so that an interruption loses none."""

import dataclasses
import hashlib
import time
from collections.abc import Iterable
from pathlib import Path

from kernelmatch.core.ids import ImplementationId, WorkloadId
from kernelmatch.measuring.trial import Trial
from kernelmatch.results.records import Case, RunRecord, Workload
from kernelmatch.results.runfile import RunWriter


class Recorder:
    def __init__(self, run: RunRecord, path: Path | None, with_data: bool = False) -> None:
        self.run, self.path = run, path
        self._writer = RunWriter(path, with_data) if path else None
        self._began = time.monotonic()
        self._cases: dict[tuple[ImplementationId, WorkloadId], Case | None] = {}
        """In the plan's order, whichever finishes first."""

    def add_workload(self, workload: Workload, names: Iterable[ImplementationId]) -> None:
        self._cases |= {(name, workload.id): None for name in names}
        self.run.workloads.append(
            dataclasses.replace(
                workload,
                input_picture=self._keep(workload.input_picture),
                reference_picture=self._keep(workload.reference_picture),
            )
        )

    def add_case(self, trial: Trial, scopes: Iterable[str], passed_over: bool = False) -> Case:
        """Replaces an earlier record of the same case."""
        key, failure = trial.workload.record.id, trial.failure
        usual = (
            each.configuration
            for each in self.run.implementations
            if each.id == trial.implementation
        )
        case = Case(
            *trial.implementation[:3],
            key.dataset,
            key.size,
            "ok",
            variant=key.variant,
            configuration=trial.implementation.configuration or next(usual, ""),
            passed_over=passed_over,
        )
        if failure is None:
            case = dataclasses.replace(
                case,
                timings=trial.timings_in(scopes),
                result_picture=self._keep(trial.result.result_png),
                result_text=trial.result.result_text,
                threads=trial.threads,
                stages=trial.stages,
                excused=trial.result.excused,
            )
        else:
            case = dataclasses.replace(
                case,
                status=failure.status,
                reason=failure.reason,
                detail=failure.detail,
                automatic=failure.automatic,
                result_picture=self._keep(failure.result_png),
                difference_picture=self._keep(failure.difference_png),
            )
        self._cases[trial.implementation, key] = case
        return case

    def save(self) -> None:
        self.run.cases = [each for each in self._cases.values() if each]
        self.run.elapsed_s = round(time.monotonic() - self._began, 1)
        if self._writer:
            self._writer.save(self.run)

    def _keep(self, png: str) -> str:
        """Right results mostly look alike, so each distinct picture is stored once."""
        if not png:
            return ""
        key = hashlib.sha256(png.encode()).hexdigest()[:12]
        self.run.pictures[key] = png
        return key
