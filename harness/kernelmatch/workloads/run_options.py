"""Turns the arguments of `km.run`, which the pytest marker takes too, into a selection."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from kernelmatch.core.chain import Chain
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.plain_functions import PlainFunction, Rival, name_stages, parse_rival_function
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
from kernelmatch.workloads.object_inputs import is_method_of, unbind_if_shared, with_source_lines

PathLike = str | os.PathLike[str]
RivalFunctions = str | Callable[..., Any] | Sequence[str | Callable[..., Any]]

_pickle = partial(pickle_function, with_globals=True)


class PortOptions(TypedDict, total=False):
    """The keyword arguments that `km.port` shares with `km.run`."""

    inputs: Any
    sizes: str | int | Size | Sequence[str | int | Size]
    parameters: Mapping[str, Any]
    vary: Mapping[str, Any]
    device: str | int | None
    timeout: float
    rtol: float | None
    atol: float | None


class Options(PortOptions, total=False):
    """The keyword arguments, which mirror the command's options. One value may stand for a list."""

    backends: str | Sequence[str]
    implementations: str | Sequence[str]
    rivals: RivalFunctions | Mapping[str, RivalFunctions]
    plugins: PathLike | Sequence[PathLike]
    preset: str
    datasets: str | Sequence[str]
    scopes: str | Sequence[str]
    nodata: float | None
    from_run: RunRecord | PathLike | None
    threads: int | None
    out: PathLike | None


def selection_from_options(
    args: Iterable[Any], options: Options, folder: Path = Path()
) -> Selection:
    """Return the selection that these arguments describe. Relative paths start at `folder`."""
    known = Options.__annotations__
    for name in options:
        if name not in known:
            raise TypeError(f"there is no option {name!r}; {suggest_names(name, known)}")
    items = [item for arg in args for item in _as_tuple(arg)]
    inputs, maker = options.get("inputs", ()), None
    rivals = _rivals_with_backends(options.get("rivals"))
    if callable(inputs) and not hasattr(inputs, "__array__"):
        maker, inputs = _pickle(inputs), ()
    elif len(items) == 1:
        owner = getattr(items[0], "__self__", None)
        has_sibling = any(is_method_of(owner, rival) for rival, _ in rivals)
        items[0], inputs = unbind_if_shared(items[0], _as_tuple(inputs), has_sibling)
        rivals = [(own.__func__ if is_method_of(owner, own) else own, b) for own, b in rivals]
    to_run = [item for item in items if isinstance(item, Chain) or not _is_definition(item)]
    operations, functions = name_stages([chain_stages_of(item, _pickle, folder) for item in to_run])
    stages = [s for item in items for s in (item.stages if isinstance(item, Chain) else [item])]
    definitions = [*filter(_is_definition, stages)]
    plugin_paths = tuple(map(os.fspath, _as_tuple(options.get("plugins"))))
    sizes = _parse_sizes(options.get("sizes", ()))
    from_run, device = options.get("from_run"), options.get("device")
    tuned = () if from_run is None else require_tuned_configurations(from_run, sizes)
    pickled = pickle_definitions(definitions) if definitions else b""
    starts_with_function = any(not function.earlier_stages for function in functions)
    read_inputs = _function_arguments if starts_with_function else _paths_or_arrays
    return Selection(
        sources=PluginSources(plugin_paths, pickled, tuned=tuned),
        operations=operations,
        backends=_as_tuple(options.get("backends")),
        implementations=_implementation_names(options.get("implementations")),
        inputs=read_inputs(_as_tuple(inputs)),
        sizes=sizes,
        preset=options.get("preset", "quick"),
        datasets=_as_tuple(options.get("datasets")),
        settings=dict(options.get("parameters") or {}),
        varied={
            name: tuple(values) if isinstance(values, range | np.ndarray) else _as_tuple(values)
            for name, values in (options.get("vary") or {}).items()
        },
        device=None if device is None else str(device),
        scopes=_as_tuple(options.get("scopes")),
        timeout=options.get("timeout", DEFAULT_TIMEOUT),
        nodata=options.get("nodata"),
        threads=options.get("threads"),
        functions=functions,
        tolerance=parse_tolerance(options.get("rtol"), options.get("atol"), bool(functions)),
        maker=maker,
        rivals=tuple(Rival(_rival_function(rival), backend) for rival, backend in rivals),
    )


def _rivals_with_backends(rivals: Any) -> list[tuple[Any, str]]:
    by_backend = rivals if isinstance(rivals, Mapping) else {BASELINE_BACKEND: rivals}
    return [(rival, backend) for backend, own in by_backend.items() for rival in _as_tuple(own)]


def _rival_function(rival: Any) -> PlainFunction:
    if isinstance(rival, str):
        return parse_rival_function(rival)
    if not is_plain_function(rival):
        raise KernelmatchError(
            f"a rival is a plain function, not {type(rival).__name__!r}; write rivals=[faster], "
            'or rivals={"numpy": faster, "cupy": on_gpu}'
        )
    plain = _pickle(rival)
    # Under the name of what it wraps, a partial would pass for that.
    return replace(plain, name=f"{plain.name}_partial") if isinstance(rival, partial) else plain


def _implementation_names(value: Any) -> tuple[str, ...]:
    names = _as_tuple(value)
    if not all(isinstance(name, str) for name in names):
        raise KernelmatchError(
            'implementations takes names, such as "cupy/ported"; to compare other functions of '
            "yours with this one, give them as rivals=[...]"
        )
    return names


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple | set) else (value,)


def _is_definition(item: Any) -> bool:
    """Anything but a name or a plain function is taken as an operation, dataset or the like."""
    return not (isinstance(item, str) or is_plain_function(item))


def _parse_sizes(value: Any) -> tuple[Size, ...]:
    """A tuple of numbers is one size, while a list of numbers is several."""
    is_one_size = isinstance(value, tuple) and value and isinstance(value[0], int | np.integer)
    return tuple(map(parse_size, [value] if is_one_size else _as_tuple(value)))


def _function_arguments(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """A plain function may take any mix of files, arrays and numbers."""
    with_text_paths = (os.fspath(v) if isinstance(v, os.PathLike) else v for v in values)
    return with_source_lines(tuple(with_text_paths))


def _paths_or_arrays(values: tuple[Any, ...]) -> tuple[Any, ...]:
    are_paths = [isinstance(value, str | os.PathLike) for value in values]
    if all(are_paths):
        return tuple(map(os.fspath, values))
    if any(are_paths):
        raise KernelmatchError("inputs holds both paths and arrays; give all as one or the other")
    return tuple(map(np.asanyarray, values))
