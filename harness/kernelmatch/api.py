"""`km.run`, `km.tune`, `km.verify` and `km.load`, and the run that they return."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from kernelmatch.base.notebook import Shown, progress_in_notebook, show_as_picture
from kernelmatch.model.definitions import Definition
from kernelmatch.running.runner import execute
from kernelmatch.runs import runfile
from kernelmatch.runs.records import RunRecord
from kernelmatch.runs.rows import to_frame
from kernelmatch.tuning import tuner
from kernelmatch.workloads.options import Options, PathLike, select

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

Subject = str | Definition | Callable[..., Any]


class Run(RunRecord):
    """A run of `kernelmatch run` or `verify`. Its public part is `ok` and these methods."""

    def to_frame(self) -> pandas.DataFrame:
        """One row for each case and scope, with the CSV's columns."""
        return to_frame(self)

    def summary(self, *, verbose: bool = False) -> str:
        """The tables and the verdict, as the command prints them; `verbose` adds the findings."""
        from kernelmatch.reports.notebook import as_text

        return Shown(as_text(self, verbose))

    def plot(self) -> Figure:
        """The speed-ups, or the times against size if there are several sizes."""
        from kernelmatch.reports.notebook import as_figure

        show_as_picture(figure := as_figure(self))
        return figure

    def report(self, folder: PathLike) -> Path:
        """Write the page, the charts and the CSV. Returns the page's path."""
        from kernelmatch.reports.build import write_report

        return write_report([self], Path(folder))

    def _repr_html_(self) -> str:
        from kernelmatch.reports.notebook import as_html

        return as_html(self)


def load(path: PathLike) -> Run:
    """Read a run file."""
    return Run(**vars(runfile.load(path)))


def run(*what: Subject | Iterable[Subject], **options: Unpack[Options]) -> Run:
    """Verify implementations, and time those that are right, in worker processes.

    `what` holds operation names; decorated operations, implementations and datasets; and plain
    NumPy functions, whose `inputs` are example arguments in order.
    The options are backends, implementations, plugins, inputs (paths or arrays), sizes, preset,
    datasets, parameters, vary, nodata, device, scopes, threads, timeout, from_run and out, as on
    the command line. Nothing is written unless `out` is given.
    """
    return _execute("run", what, options)


def verify(*what: Subject | Iterable[Subject], **options: Unpack[Options]) -> Run:
    """As `run`, without timing."""
    return _execute("verify", what, options)


def tune(
    *what: Subject | Iterable[Subject], budget: float | None = None, **options: Unpack[Options]
) -> Run:
    """As `run`, with each implementation that declares `tune=` in its best configuration.

    budget: the seconds to spend on trying configurations; by default, all are tried.
    Give the result to `run` or `apply` as `from_run`.
    """
    return _execute("tune", what, options, budget)


def _execute(
    command: Literal["run", "verify", "tune"],
    what: Iterable[Any],
    options: Options,
    budget: float | None = None,
) -> Run:
    selection, out = replace(select(what, options), budget=budget), options.get("out")
    path = Path(out) if out else None
    with progress_in_notebook() as progress:
        if command == "tune":
            result = tuner.tune(selection, path, progress)
        else:
            result = execute(selection, command, path, progress)
    for backend in result.backends:
        if backend.name in selection.backends and backend.device is None:
            message = f"{backend.name} is unavailable: {backend.reason}; {backend.fix}"
            warnings.warn(message, stacklevel=3)
    return Run(**vars(result))
