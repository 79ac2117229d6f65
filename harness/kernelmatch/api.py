"""`km.run`, `km.verify` and `km.load`, and the run that they return."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from kernelmatch.model.definitions import Definition
from kernelmatch.running.runner import execute
from kernelmatch.runs import runfile
from kernelmatch.runs.records import RunRecord
from kernelmatch.runs.rows import to_frame
from kernelmatch.workloads.options import Options, PathLike, select

if TYPE_CHECKING:
    import pandas


class Run(RunRecord):
    """A run of `kernelmatch run` or `verify`. Its public part is `to_frame()` and `ok`."""

    def to_frame(self) -> pandas.DataFrame:
        """One row for each case and scope, with the CSV's columns."""
        return to_frame(self)


def load(path: PathLike) -> Run:
    """Read a run file."""
    return Run(**vars(runfile.load(path)))


def run(*what: str | Definition | Iterable[str | Definition], **options: Unpack[Options]) -> Run:
    """Verify implementations, and time those that are right, in worker processes.

    `what` holds operation names and decorated operations, implementations and datasets.
    The options are backends, implementations, plugins, inputs (paths or arrays), sizes, preset,
    datasets, parameters, vary, nodata, device, scopes, timeout and out, as on the command line.
    Nothing is written unless `out` is given.
    """
    return _execute("run", what, options)


def verify(*what: str | Definition | Iterable[str | Definition], **options: Unpack[Options]) -> Run:
    """As `run`, without timing."""
    return _execute("verify", what, options)


def _execute(command: Literal["run", "verify"], what: Iterable[Any], options: Options) -> Run:
    selection, out = select(what, options), options.get("out")
    result = execute(selection, command, Path(out) if out else None)
    for backend in result.backends:
        if backend.name in selection.backends and backend.device is None:
            message = f"{backend.name} is unavailable: {backend.reason}; {backend.fix}"
            warnings.warn(message, stacklevel=3)
    return Run(**vars(result))
