"""One worker's part in a command: its files, its shares, and its run as far as it has come."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kernelmatch.cluster.job_bundle import JobBundle
from kernelmatch.cluster.remote import Remote, StoppedError
from kernelmatch.cluster.remote_runner import RemoteRunner, Survey
from kernelmatch.cluster.shares import Pile
from kernelmatch.cluster.visit import LostError, News, Visit
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import PlanShare
from kernelmatch.results import runfile
from kernelmatch.results.invocation import Argument
from kernelmatch.results.merge import merge_runs
from kernelmatch.results.records import RunRecord, Workload


class UnsavedError(KernelmatchError):
    """Trouble on this machine, which ends the command and not just one share."""


class Member:
    def __init__(
        self, name: str, remote: Remote, path: Path | None, commit: str, tell: Callable[[str], None]
    ) -> None:
        self.name, self.remote, self.path, self._commit = name, remote, path, commit
        self._show = tell
        self.survey: Survey | None = None
        self.refusal = ""
        """Why it has no survey."""
        self.loss = ""
        """How it was lost after that."""
        self.run: RunRecord | None = None
        """None until it has a case."""
        self._before: RunRecord | None = None
        """Of its earlier shares."""

    def arrive(self, luggage: JobBundle) -> None:
        try:
            self.remote.begin()
            for parcel in luggage.parcels():
                self.remote.call(Visit.receive, parcel)
            self.survey = self.remote.call(
                Visit.run_errand, RemoteRunner.survey, on_news=self._hear
            )
        except KernelmatchError as error:
            self.refusal = str(error)
        except LostError as error:
            self.refusal = f"it was lost before it began ({error}); start it again"

    def work_through(self, pile: Pile) -> None:
        is_whole = True
        while not self.loss and (share := pile.take()):
            try:
                self._carry_out(share, pile.budget_fraction)
            except LostError as error:
                self.loss = f"lost during {share} ({error})"
                self._tell(self.loss)
                pile.give_back(share, f"its worker was lost ({error})")
            except (UnsavedError, StoppedError):
                pile.give_back(share, "the command ended")  # It wakes those that are waiting.
                raise
            except KernelmatchError as error:
                is_whole = False
                pile.settle(share, str(error))
            else:
                pile.settle(share)
                self._tell(f"finished {share}")
        if self.run:
            self.run.complete = is_whole and not self.loss

    def save(self) -> None:
        if self.run and self.path:
            try:
                runfile.save(self.run, self.path)
            except KernelmatchError as error:
                raise UnsavedError(str(error)) from None

    def _carry_out(self, share: PlanShare, budget_fraction: float) -> None:
        assert self.survey is not None
        self._before, terms = self.run, (share, self.survey.cards, budget_fraction)
        self.remote.call(Visit.run_errand, RemoteRunner.carry_out, *terms, on_news=self._hear)

    def _hear(self, news: News) -> None:
        """A case is saved before it is shown as finished."""
        if news.run_file:
            part = runfile.parse(news.run_file, f"the run file of worker {self.name}")
            if part.cases:
                part.workloads = [*map(self._naming_our_file, part.workloads)]
                self.run = merge_runs(self._before or self._opening(part), part)
                self.run.complete = False
                self.save()
        for line in news.lines:
            self._tell(line)

    def _naming_our_file(self, workload: Workload) -> Workload:
        """A tuned run names its own file in the command to run next. The worker's is temporary."""
        invocation = workload.invocation
        if invocation is None or "from_run" not in invocation.options:
            return workload
        run = Argument("text", str(self.path)) if self.path else Argument("variable", "run")
        options = invocation.options | {"from_run": run}
        return replace(workload, invocation=replace(invocation, options=options))

    def _tell(self, line: str) -> None:
        self._show(f"{self.name}: {line}")

    def _opening(self, first: RunRecord) -> RunRecord:
        """With every library: a report tells machines apart by their cards, used or not."""
        assert self.survey is not None
        environment = replace(first.environment, commit=self._commit)
        run = RunRecord(first.created, first.command, first.preset, environment)
        return replace(run, backends=[*self.survey.backends], notes=[*self.survey.notes])
