"""Finds what an interrupted `tune` has tried already, in the run file that it left."""

from contextlib import suppress
from pathlib import Path

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import Failure, FailureKind, Status
from kernelmatch.core.scopes import KERNEL
from kernelmatch.measuring.trial import Trial
from kernelmatch.results.records import Case, RunRecord, SearchRecord
from kernelmatch.results.redaction import Redactor
from kernelmatch.results.runfile import load

_KIND_BY_STATUS: dict[Status, FailureKind] = {
    "wrong": "wrong",
    "failed": "error",
    "unavailable": "unsupported",
}


def load_interrupted(path: Path | None) -> RunRecord | None:
    """Return the run in this file, if it was interrupted after it began a search."""
    with suppress(KernelmatchError):  # There is no file, or it holds no run.
        if path and not (run := load(path)).complete and run.searches:
            return run
    return None


def earlier_cases(earlier: RunRecord, run: RunRecord, search: SearchRecord) -> list[Case]:
    """Return the configurations that `earlier` tried, if nothing that it records has changed."""
    if _conditions(earlier, search) != _conditions(Redactor().redacted(run), search):
        return []
    return [
        case
        for case in earlier.cases
        if (case.id, case.workload_id) == (search.implementation, search.workload)
        and (case.status != "ok" or KERNEL in case.timings)
    ]


def restore(trial: Trial, case: Case) -> None:
    """Give a trial its earlier result. It can reach the shortlist so, and is timed again there."""
    if case.status == "ok":
        trial.timings[KERNEL] = case.timings[KERNEL]
    else:
        kind = _KIND_BY_STATUS[case.status]
        trial.failure = Failure(kind, case.reason, case.detail, automatic=case.automatic)


def _conditions(run: RunRecord, search: SearchRecord) -> object:
    name = search.implementation
    return (
        [(r.hash, r.space) for r in run.implementations if r.id == name][:1],
        [(b.device, b.threads, b.versions) for b in run.backends if b.name == name.backend],
        [(w.inputs, w.parameters, w.settings) for w in run.workloads if w.id == search.workload],
    )
