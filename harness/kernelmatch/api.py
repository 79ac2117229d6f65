"""`km.run`, `km.tune`, `km.verify` and `km.load`, and the run that they return."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Unpack, overload

from kernelmatch.cluster.entry_point import execute_on_cluster
from kernelmatch.core.definitions import Definition
from kernelmatch.core.notebook import DisplayText, add_png_repr, notebook_progress
from kernelmatch.measuring.runner import execute
from kernelmatch.measuring.tuning import tuner
from kernelmatch.results import runfile
from kernelmatch.results.csv_rows import to_frame
from kernelmatch.results.records import RunRecord
from kernelmatch.workloads.run_options import Options, PathLike, selection_from_options

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

Subject = str | Definition | Callable[..., Any]
Subjects = Subject | Iterable[Subject]


class Client(Protocol):
    """Dask's, which may not be installed."""

    def scheduler_info(self) -> Any: ...


Scheduler = str | Client


class Run(RunRecord):
    """A run of `kernelmatch run` or `verify`. Its public part is `ok` and these methods."""

    def to_frame(self) -> pandas.DataFrame:
        """One row for each case and scope, with the CSV's columns."""
        return to_frame(self)

    def summary(self, *, verbose: bool = False) -> str:
        """The tables and the verdict, as the command prints them; `verbose` adds the findings."""
        from kernelmatch.reports.notebook import as_text

        return DisplayText(as_text(self, verbose))

    def plot(self) -> Figure:
        """The speed-ups, or the times against size if there are several sizes."""
        from kernelmatch.reports.notebook import as_figure

        add_png_repr(figure := as_figure(self))
        return figure

    def report(self, folder: PathLike) -> Path:
        """Write the page, the charts and the CSV. Returns the page's path."""
        from kernelmatch.reports.build import write_report

        return write_report([self], Path(folder))

    def _repr_html_(self) -> str:
        from kernelmatch.reports.notebook import as_html

        return as_html(self)


class Runs(dict[str, Run]):
    """A cluster's runs, by the names of its workers."""

    def __init__(self, runs: Mapping[str, RunRecord], missing: Sequence[str]) -> None:
        super().__init__({name: Run(**vars(each)) for name, each in runs.items()})
        self.missing = list(missing)
        """What was not done, on which device, and why."""

    @property
    def ok(self) -> bool:
        """Whether something ran, and nothing was wrong, failed or missing."""
        is_spoilt = self.missing or any(each.has_faults for each in self.values())
        return any(each.ok for each in self.values()) and not is_spoilt

    def to_frame(self) -> pandas.DataFrame:
        """The rows of all, with a last column, `worker`."""
        import pandas

        frames = [each.to_frame().assign(worker=name) for name, each in self.items()]
        return pandas.concat(frames, ignore_index=True)

    def summary(self) -> str:
        """Each worker's tables and verdicts, as the command prints them."""
        return DisplayText("\n".join(f"Worker {name}\n\n{e.summary()}" for name, e in self.items()))

    def report(self, folder: PathLike) -> Path:
        """Write one page with the devices side by side. Returns its path."""
        from kernelmatch.reports.build import write_report

        return write_report(list(self.values()), Path(folder))


def load(path: PathLike) -> Run:
    """Read a run file."""
    return Run(**vars(runfile.load(path)))


@overload
def run(*what: Subjects, scheduler: None = None, **options: Unpack[Options]) -> Run: ...
@overload
def run(*what: Subjects, scheduler: Scheduler, **options: Unpack[Options]) -> Runs: ...
def run(
    *what: Subjects, scheduler: Scheduler | None = None, **options: Unpack[Options]
) -> Run | Runs:
    """Verify implementations, and time those that are right, in worker processes.

    `what` holds operation names; decorated operations, implementations and datasets; and plain
    NumPy functions, whose `inputs` are example arguments in order.
    The options are backends, implementations, plugins, inputs (paths or arrays), sizes, preset,
    datasets, parameters, vary, nodata, device, scopes, threads, timeout, rtol, atol, from_run and
    out, as on the command line. Nothing is written unless `out` is given.
    With a Dask `scheduler`, as an address or a client, `out` is a folder and the result is a dict
    of runs by worker.
    """
    return _execute("run", what, options, scheduler)


@overload
def verify(*what: Subjects, scheduler: None = None, **options: Unpack[Options]) -> Run: ...
@overload
def verify(*what: Subjects, scheduler: Scheduler, **options: Unpack[Options]) -> Runs: ...
def verify(
    *what: Subjects, scheduler: Scheduler | None = None, **options: Unpack[Options]
) -> Run | Runs:
    """As `run`, without timing."""
    return _execute("verify", what, options, scheduler)


@overload
def tune(
    *what: Subjects, budget: float | None = None, scheduler: None = None, **options: Unpack[Options]
) -> Run: ...
@overload
def tune(
    *what: Subjects, budget: float | None = None, scheduler: Scheduler, **options: Unpack[Options]
) -> Runs: ...
def tune(
    *what: Subjects,
    budget: float | None = None,
    scheduler: Scheduler | None = None,
    **options: Unpack[Options],
) -> Run | Runs:
    """As `run`, with each implementation that declares `tune=` in its best configuration.

    budget: the seconds to spend on trying configurations; by default, all are tried.
    Give the result to `run` or `apply` as `from_run`.
    """
    if options.get("from_run") is not None:
        raise TypeError("tune starts from the declared defaults; give from_run to run or apply")
    return _execute("tune", what, options, scheduler, budget)


def _execute(
    command: Literal["run", "verify", "tune"],
    what: Iterable[Any],
    options: Options,
    scheduler: Scheduler | None,
    budget: float | None = None,
) -> Run | Runs:
    selection, out = (
        replace(selection_from_options(what, options), budget=budget),
        options.get("out"),
    )
    path = Path(out) if out else None
    with notebook_progress() as progress:
        result: Run | Runs
        if scheduler is not None:
            outcome = execute_on_cluster(command, selection, scheduler, path, progress)
            result = Runs(outcome.runs, outcome.missing)
        elif command == "tune":
            result = Run(**vars(tuner.tune(selection, path, progress)))
        else:
            result = Run(**vars(execute(selection, command, path, progress)))
    for line in result.missing if isinstance(result, Runs) else ():
        warnings.warn(f"missing: {line}", stacklevel=3)
    runs = result.values() if isinstance(result, Runs) else [result]
    for backend in (each for own in runs for each in own.backends):
        if backend.name in selection.backends and backend.device is None:
            message = f"{backend.name} is unavailable: {backend.reason}; {backend.fix}"
            warnings.warn(message, stacklevel=3)
    return result
