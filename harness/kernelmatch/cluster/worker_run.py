"""Assembles one Dask worker's run on the client, from the run files of its shares."""

from dataclasses import replace
from pathlib import Path

from kernelmatch.cluster.remote_runner import Survey
from kernelmatch.results import runfile
from kernelmatch.results.invocation import Argument
from kernelmatch.results.merge import merge_runs
from kernelmatch.results.records import RunRecord, Workload


class WorkerRun:
    """One Dask worker's run so far, which is saved whenever it grows."""

    def __init__(self, worker_name: str, path: Path | None, commit: str) -> None:
        self._worker_name, self._path, self._commit = worker_name, path, commit
        self.record: RunRecord | None = None
        """The run, or None until the worker has a case."""
        self._earlier_shares: RunRecord | None = None

    def start_share(self) -> None:
        self._earlier_shares = self.record

    def update_share(self, run_file: bytes, survey: Survey) -> None:
        """Replace the current share's cases with those of its latest run file."""
        share = runfile.parse(run_file, f"the run file of worker {self._worker_name}")
        if share.cases:
            share.workloads = [self._with_local_path(workload) for workload in share.workloads]
            self.record = merge_runs(self._earlier_shares or self._empty_run(share, survey), share)
            self.record.complete = False
            self.save()

    def save(self) -> None:
        if self.record and self._path:
            runfile.save(self.record, self._path)

    def _with_local_path(self, workload: Workload) -> Workload:
        """Make a tuned run's `--from` name the file here, and not the worker's temporary one."""
        invocation = workload.invocation
        if invocation is None or "from_run" not in invocation.options:
            return workload
        run = Argument("text", str(self._path)) if self._path else Argument("variable", "run")
        options = invocation.options | {"from_run": run}
        return replace(workload, invocation=replace(invocation, options=options))

    def _empty_run(self, first_share: RunRecord, survey: Survey) -> RunRecord:
        """Start a run that lists every backend, as a report tells machines apart by all GPUs."""
        environment = replace(first_share.environment, commit=self._commit)
        run = RunRecord(first_share.created, first_share.command, first_share.preset, environment)
        return replace(run, backends=[*survey.backends], notes=[*survey.notes])
