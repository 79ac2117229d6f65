"""The Python interface: `km.run`, `km.tune`, `km.verify`, `km.load`, `km.port`, and their runs."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Unpack, cast, overload

from kernelmatch.core.definitions import Definition
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.notebook import DisplayText, LinkedPath, add_png_repr, interactive_progress
from kernelmatch.core.text import suggest_names
from kernelmatch.measuring.runner import execute_run
from kernelmatch.measuring.tuning import tuner
from kernelmatch.plugins.pickling import is_plain_function, pickling_by_value
from kernelmatch.results import runfile
from kernelmatch.results.csv_rows import to_frame
from kernelmatch.results.records import RunRecord
from kernelmatch.results.tuned_configurations import load_earlier_run
from kernelmatch.workloads.run_options import Options, PathLike, PortOptions, selection_from_options

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

Subject = str | Definition | Callable[..., Any]
Subjects = Subject | Iterable[Subject]


class DaskClient(Protocol):
    """Stands for Dask's client in annotations, since Dask may not be installed."""

    def scheduler_info(self) -> Any: ...


Scheduler = str | DaskClient
_PORT_OPTIONS = PortOptions.__annotations__.keys()


class Run(RunRecord):
    """The result of `run`, `verify` or `tune`. Its public part is `ok` and the methods below."""

    # This is a slot, since everything in a run's `vars` goes into its file.
    __slots__ = ("_source",)
    _source: tuple[Sequence[Any], Options]
    """The functions that it was given, and its options."""

    def to_frame(self) -> pandas.DataFrame:
        """Return one row for each case and scope, with the CSV's columns."""
        return to_frame(self)

    def summary(self, *, verbose: bool = False) -> str:
        """Return the tables and verdict that the command prints. `verbose` adds the findings."""
        from kernelmatch.reports.notebook import as_text

        return DisplayText(as_text(self, verbose))

    def plot(self) -> Figure:
        """Plot the speed-ups, or the times against size if there are several sizes."""
        from kernelmatch.reports.notebook import as_figure

        figure = as_figure(self)
        add_png_repr(figure)
        return figure

    def report(self, folder: PathLike | None = None) -> Path:
        """Write the page, the charts and the CSV, and return the page's path.

        By default the folder is in reports/, and is named after the time of the run.
        """
        return _write_report([self], folder)

    def port(
        self, backend: str | None = None, *, out: PathLike | None = None, overwrite: bool = False
    ) -> Callable[..., Any]:
        """Return the fastest port of the run's function, as tuned, or that of `backend`.

        It is verified and written as by `km.port`.
        """
        if not hasattr(self, "_source"):
            raise KernelmatchError(
                "a run that was loaded or made on a cluster does not hold its function; call "
                "km.port(function, from_run=run)"
            )
        what, options = self._source
        kept = {name: value for name, value in options.items() if name in _PORT_OPTIONS}
        return _port(what, {**kept, "backends": backend}, self, out, overwrite, is_smallest=True)

    def __getstate__(self) -> dict[str, Any]:
        """A pickled run holds what a run file does, and none of the user's objects."""
        return vars(self)

    def _repr_html_(self) -> str:
        from kernelmatch.reports.notebook import as_html

        return as_html(self)


class Runs(dict[str, Run]):
    """A cluster's runs, by the names of its workers."""

    def __init__(self, runs: Mapping[str, RunRecord], missing: Sequence[str]) -> None:
        super().__init__({name: Run(**vars(record)) for name, record in runs.items()})
        self.missing = list(missing)
        """What was not done, on which device, and why."""

    @property
    def ok(self) -> bool:
        """Whether something ran, and nothing was wrong, failed or missing."""
        if self.missing or any(run.has_faults for run in self.values()):
            return False
        return any(run.ok for run in self.values())

    def to_frame(self) -> pandas.DataFrame:
        """Return the rows of all the runs, with a last column, `worker`."""
        import pandas

        frames = [run.to_frame().assign(worker=name) for name, run in self.items()]
        return pandas.concat(frames, ignore_index=True)

    def summary(self) -> str:
        """Return each worker's tables and verdicts, as the command prints them."""
        sections = (f"Worker {name}\n\n{run.summary()}" for name, run in self.items())
        return DisplayText("\n".join(sections))

    def report(self, folder: PathLike | None = None) -> Path:
        """Write one page with the devices side by side, and return its path."""
        return _write_report(list(self.values()), folder)


def _write_report(runs: Sequence[RunRecord], folder: PathLike | None) -> Path:
    from kernelmatch.reports.build import write_report

    if folder is None:
        created = max((run.created for run in runs), default="")
        folder = Path("reports", re.sub(r"[-:]|\+.*", "", created).replace("T", "-"))
    return LinkedPath(write_report(runs, Path(folder)))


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
    `rivals` are other versions of one plain function: a list, or a dict by library.
    The other options are backends, implementations, plugins, inputs (paths or arrays), sizes,
    preset, datasets, parameters, vary, nodata, device, scopes, threads, timeout, rtol, atol,
    from_run and out, as on the command line. Nothing is written unless `out` is given.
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
    """Verify implementations without timing them. The arguments are those of `run`."""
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
    """Find the best configuration of each implementation that declares `tune=`, and then `run`.

    budget: the seconds to spend on trying configurations; by default, all are tried.
    Give the result to `run` or `apply` as `from_run`.
    """
    if options.get("from_run") is not None:
        raise TypeError("tune starts from the declared defaults; give from_run to run or apply")
    return _execute("tune", what, options, scheduler, budget)


def port(
    function: str | Callable[..., Any],
    *,
    backend: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    from_run: RunRecord | PathLike | None = None,
    **options: Unpack[PortOptions],
) -> Callable[..., Any]:
    """Return a verified drop-in replacement for a plain function, which runs in one library.

    backend: the library. By default it is that of the fastest port in `from_run`, as tuned.
    out: a .py file to keep it in, which needs no kernelmatch. Without `overwrite` it must be new.
    The options are inputs, sizes, parameters, vary, device, timeout, rtol and atol, as for `run`.
    """
    if unknown := options.keys() - _PORT_OPTIONS:
        name = min(unknown)
        raise TypeError(f"there is no option {name!r}; {suggest_names(name, _PORT_OPTIONS)}")
    run = None if from_run is None else load_earlier_run(from_run)
    return _port([function], {**options, "backends": backend}, run, out, overwrite)


def _port(
    what: Sequence[Any],
    options: Mapping[str, Any],
    run: RunRecord | None,
    out: PathLike | None,
    overwrite: bool,
    is_smallest: bool = False,
) -> Callable[..., Any]:
    """With `is_smallest`, the sizes are a run's, and only the smallest of a maker's is verified."""
    from kernelmatch.standalone.in_process import port_and_import
    from kernelmatch.standalone.porting import PortRequest

    inputs = options.get("inputs")
    examples = inputs if isinstance(inputs, list | tuple) else [inputs]
    with pickling_by_value([*what, *examples]), interactive_progress() as progress:
        selection = selection_from_options(what, cast(Options, options))
        if is_smallest:
            sizes = sorted(selection.sizes, key=math.prod)[:1] if selection.maker else []
            selection = replace(selection, sizes=tuple(sizes))
        request = PortRequest(selection, run, Path(out) if out else None, overwrite)
        ported, notes = port_and_import(request, what[0] if what else None, progress)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return ported


def _execute(
    command: Literal["run", "verify", "tune"],
    what: Iterable[Any],
    options: Options,
    scheduler: Scheduler | None,
    budget: float | None = None,
) -> Run | Runs:
    selection = replace(selection_from_options(what, options), budget=budget)
    out = options.get("out")
    path = Path(out) if out else None
    with interactive_progress() as progress:
        result: Run | Runs
        if scheduler is not None:
            from kernelmatch.cluster.entry_point import execute_on_cluster

            outcome = execute_on_cluster(command, selection, scheduler, path, progress)
            result = Runs(outcome.runs, outcome.missing)
        elif command == "tune":
            result = Run(**vars(tuner.tune(selection, path, progress)))
        else:
            result = Run(**vars(execute_run(selection, command, path, progress)))
    if isinstance(result, Run):
        items = [
            own for item in what for own in (item if isinstance(item, list | tuple) else [item])
        ]
        plain = [item for item in items if isinstance(item, str) or is_plain_function(item)]
        result._source = plain, options
    for message in _warnings_for(result, selection.backends):
        warnings.warn(message, stacklevel=3)
    return result


def _warnings_for(result: Run | Runs, named_backends: Sequence[str]) -> Iterator[str]:
    """Yield a message for each part of the work that the user asked for and did not get."""
    if isinstance(result, Runs):
        yield from (f"missing: {line}" for line in result.missing)
    for run in result.values() if isinstance(result, Runs) else [result]:
        for backend in run.backends:
            if backend.name in named_backends and backend.device is None:
                yield f"{backend.name} is unavailable: {backend.reason}; {backend.fix}"
