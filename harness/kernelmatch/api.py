"""`km.run` and `km.verify`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from kernelmatch.base.errors import KernelmatchError
from kernelmatch.model.definitions import Definition
from kernelmatch.model.names import suggest
from kernelmatch.model.selection import DEFAULT_TIMEOUT, Selection, Size, read_size
from kernelmatch.model.sources import Sources
from kernelmatch.plugins.carrying import pickled
from kernelmatch.running.runner import execute
from kernelmatch.runs.records import Run

PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The command line's options. One value may stand for a list of one."""

    backends: str | Sequence[str]
    implementations: str | Sequence[str]
    plugins: PathLike | Sequence[PathLike]
    inputs: Any
    sizes: str | Size | Sequence[str | Size]
    preset: str
    datasets: str | Sequence[str]
    parameters: Mapping[str, Any]
    device: str | int | None
    scopes: str | Sequence[str]
    timeout: float
    out: PathLike | None


def run(*what: str | Definition | Iterable[str | Definition], **options: Unpack[Options]) -> Run:
    """Verify implementations, and time those that are right, in worker processes.

    `what` holds operation names and decorated operations, implementations and datasets.
    The options are backends, implementations, plugins, inputs (paths or arrays), sizes, preset,
    datasets, parameters, device, scopes, timeout and out, as on the command line. Nothing is
    written unless `out` is given.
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
    return result


def select(what: Iterable[Any], options: Options) -> Selection:
    """The selection that the arguments of `run` describe."""
    for name in options:
        if name not in Options.__annotations__:
            raise TypeError(
                f"there is no option {name!r}; {suggest(name, Options.__annotations__)}"
            )
    items = [item for each in what for item in _several(each)]
    definitions = [each for each in items if not isinstance(each, str)]
    paths = tuple(os.fspath(each) for each in _several(options.get("plugins")))
    sizes: Any = options.get("sizes", ())
    one_size = isinstance(sizes, tuple) and sizes and isinstance(sizes[0], int | np.integer)
    device = options.get("device")
    return Selection(
        sources=Sources(paths, pickled(definitions) if definitions else b""),
        operations=tuple(each for each in items if isinstance(each, str)),
        backends=_several(options.get("backends")),
        implementations=_several(options.get("implementations")),
        inputs=_inputs(options.get("inputs")),
        sizes=tuple(map(read_size, [sizes] if one_size else _several(sizes))),
        preset=options.get("preset", "quick"),
        datasets=_several(options.get("datasets")),
        settings=dict(options.get("parameters") or {}),
        device=None if device is None else str(device),
        scopes=_several(options.get("scopes")),
        timeout=options.get("timeout", DEFAULT_TIMEOUT),
    )


def _several(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple | set) else (value,)


def _inputs(value: Any) -> tuple[Any, ...]:
    given = _several(value)
    are_paths = [isinstance(each, str | os.PathLike) for each in given]
    if all(are_paths):
        return tuple(map(os.fspath, given))
    if any(are_paths):
        raise KernelmatchError("inputs holds both paths and arrays; give all as one or the other")
    return tuple(np.asanyarray(each) for each in given)
