"""Adding results to a run, and keeping its file up to date so that an interruption loses none."""

from __future__ import annotations

import dataclasses
import hashlib
import time
from pathlib import Path

from kernelmatch.bench.bench import Checked
from kernelmatch.model.failure import Failure
from kernelmatch.runs.records import Case, ImplementationRecord, Run, Workload
from kernelmatch.runs.runfile import RunWriter


class Recorder:
    def __init__(self, run: Run, path: Path | None) -> None:
        self.run = run
        self._writer = RunWriter(path) if path else None
        self._began = time.monotonic()

    def add_workload(self, workload: Workload) -> None:
        self.run.workloads.append(
            dataclasses.replace(
                workload,
                input_picture=self._keep(workload.input_picture),
                reference_picture=self._keep(workload.reference_picture),
            )
        )

    def add_case(
        self, implementation: ImplementationRecord, workload: Workload, outcome: Checked | Failure
    ) -> Case:
        """Replaces an earlier record of the same case."""
        case = Case(
            workload.operation,
            implementation.backend,
            implementation.name,
            workload.dataset,
            workload.size,
            "ok",
            result_picture=self._keep(outcome.result_png),
        )
        if isinstance(outcome, Checked):
            case = dataclasses.replace(
                case, timings=dict(outcome.timings), result_text=outcome.result_text
            )
        else:
            case = dataclasses.replace(
                case,
                status=outcome.status,
                reason="; ".join(filter(None, [outcome.reason, outcome.fix])),
                detail=outcome.detail,
                difference_picture=self._keep(outcome.difference_png),
            )
        cases = self.run.cases
        keys = [(each.full_name, each.workload_key) for each in cases]
        place = keys.index(key) if (key := (case.full_name, workload.key)) in keys else len(cases)
        cases[place : place + 1] = [case]
        self.save()
        return case

    def save(self) -> None:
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
