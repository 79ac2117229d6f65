"""The keyword options of `km.run`, which the pytest marker takes too."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from kernelmatch.core.chain import Chain
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plain_functions import name_stages
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.sizes import Size, parse_size
from kernelmatch.core.stated_tolerance import parse_tolerance
from kernelmatch.core.text import suggest_names
from kernelmatch.plugins.pickling import (
    chain_stages_of,
    is_plain_function,
    pickle_definitions,
    pickle_function,
)
from kernelmatch.results.records import RunRecord
from kernelmatch.results.tuned_configurations import require_tuned_configurations

PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The command line's options. One value may stand for a list of one."""

    backends: str | Sequence[str]
    implementations: str | Sequence[str]
    plugins: PathLike | Sequence[PathLike]
    inputs: Any
    sizes: str | int | Size | Sequence[str | int | Size]
    preset: str
    datasets: str | Sequence[str]
    parameters: Mapping[str, Any]
    vary: Mapping[str, Any]
    device: str | int | None
    scopes: str | Sequence[str]
    timeout: float
    nodata: float | None
    from_run: RunRecord | PathLike | None
    threads: int | None
    rtol: float | None
    atol: float | None
    out: PathLike | None


def selection_from_options(
    what: Iterable[Any], options: Options, folder: Path = Path()
) -> Selection:
    """The selection that the arguments of `run` describe. Their paths start at `folder`."""
    for name in options:
        if name not in Options.__annotations__:
            raise TypeError(
                f"there is no option {name!r}; {suggest_names(name, Options.__annotations__)}"
            )
    items = [given for each in what for given in _several(each)]
    subjects = [e for e in items if isinstance(e, str | Chain) or is_plain_function(e)]
    operations, functions = name_stages(
        [chain_stages_of(each, pickle_function, folder) for each in subjects]
    )
    parts = [part for e in items for part in (e.stages if isinstance(e, Chain) else [e])]
    definitions = [e for e in parts if not isinstance(e, str) and not is_plain_function(e)]
    are_examples = any(not each.earlier_stages for each in functions)
    paths = tuple(os.fspath(each) for each in _several(options.get("plugins")))
    sizes: Any = options.get("sizes", ())
    one_size = isinstance(sizes, tuple) and sizes and isinstance(sizes[0], int | np.integer)
    device = options.get("device")
    sizes = tuple(map(parse_size, [sizes] if one_size else _several(sizes)))
    earlier = options.get("from_run")
    tuned = () if earlier is None else require_tuned_configurations(earlier, sizes)
    return Selection(
        sources=PluginSources(
            paths, pickle_definitions(definitions) if definitions else b"", tuned=tuned
        ),
        operations=operations,
        backends=_several(options.get("backends")),
        implementations=_several(options.get("implementations")),
        inputs=(_examples if are_examples else _inputs)(options.get("inputs")),
        sizes=sizes,
        preset=options.get("preset", "quick"),
        datasets=_several(options.get("datasets")),
        settings=dict(options.get("parameters") or {}),
        varied={
            name: _several(list(values) if isinstance(values, range | np.ndarray) else values)
            for name, values in (options.get("vary") or {}).items()
        },
        device=None if device is None else str(device),
        scopes=_several(options.get("scopes")),
        timeout=options.get("timeout", DEFAULT_TIMEOUT),
        nodata=options.get("nodata"),
        threads=options.get("threads"),
        functions=functions,
        tolerance=parse_tolerance(options.get("rtol"), options.get("atol"), bool(functions)),
    )


def _several(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple | set) else (value,)


def _examples(value: Any) -> tuple[Any, ...]:
    return tuple(os.fspath(e) if isinstance(e, os.PathLike) else e for e in _several(value))


def _inputs(value: Any) -> tuple[Any, ...]:
    given = _several(value)
    are_paths = [isinstance(each, str | os.PathLike) for each in given]
    if all(are_paths):
        return tuple(map(os.fspath, given))
    if any(are_paths):
        raise KernelmatchError("inputs holds both paths and arrays; give all as one or the other")
    return tuple(np.asanyarray(each) for each in given)
