"""Applying a plain function, which is adopted in this process with its inputs as the examples."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.adopting.arguments import Arguments, arguments_without_default, bind_examples
from kernelmatch.adopting.examples import read_examples, stored_array
from kernelmatch.adopting.finding import Function, load_function
from kernelmatch.adopting.ports import ports_of
from kernelmatch.adopting.routes import definitions_for
from kernelmatch.adopting.study import FunctionStudy
from kernelmatch.adopting.trying import study_function
from kernelmatch.applying.batch import Request
from kernelmatch.applying.choice import Wish
from kernelmatch.base.arrays import Array
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.workdir import in_plugins_folder
from kernelmatch.formats.locate import open_sources
from kernelmatch.formats.views import with_holes
from kernelmatch.model.definitions import Definition, Implementation, Inputs, Operation
from kernelmatch.model.functions import PlainFunction, function_in
from kernelmatch.model.libraries import BASELINE
from kernelmatch.model.sources import Sources
from kernelmatch.operations.probes import probes_for
from kernelmatch.operations.problem import Problem, solve
from kernelmatch.plugins.carrying import is_plain_function, name_of
from kernelmatch.plugins.catalog import Catalog, load_catalog

_MOST_KEPT, _LONGEST_KEPT = 8, 256


@dataclass(frozen=True)
class _Remembered:
    definitions: list[Definition]
    lengths: tuple[str, ...]
    answer: Callable[[], Problem]
    """On a probe, now. A change shows that a global has changed since its ports were written."""
    first: Problem


_remembered: dict[object, _Remembered] = {}


def adopt_for_files(
    plain: PlainFunction, request: Request, sources: Sources
) -> tuple[Catalog, Request]:
    """Where the results go to a folder, the first file stands for all."""
    plain = replace(plain, path=str(Path(plain.path).resolve()))
    with in_plugins_folder():
        function = load_function(plain)
    required = arguments_without_default(plain.name, function)
    files = {k: v for k, v in request.settings.items() if k in required and _is_file(v)}
    named = dict(zip(files, read_examples([*files.values()], request.nodata, []), strict=True))
    if request.out.endswith(("/", os.sep)) or Path(request.out).is_dir():
        free = [each for each in required if each not in request.settings]
        opened = with_holes(open_sources(request.inputs, "plane", []), request.nodata)
        examples = [stored_array(each) for each in opened[: len(free) or None]]
    else:
        examples = read_examples(request.inputs, request.nodata, [])
    arguments = _bound(plain.name, function, examples, {**request.settings, **named})
    definitions, lengths = _adopted(plain.name, function, arguments, request.wish)
    with in_plugins_folder():
        catalog = load_catalog(sources, definitions)
    settings = {k: v for k, v in request.settings.items() if k not in lengths}
    return catalog, replace(request, operation=plain.name, settings=settings)


def adopt_for_arrays(
    what: str | Function, given: Sequence[Any], named: Mapping[str, Any], wish: Wish
) -> tuple[Operation, tuple[Definition, ...], list[Any], dict[str, Any]]:
    """Its operation, all its definitions, and the inputs and parameters for that operation."""
    if isinstance(what, str) and (plain := function_in(what)):
        name, function = plain.name, _in_file(Path(plain.path).resolve(), plain.name)
    elif callable(what) and is_plain_function(what):
        name, function = name_of(what), what
    else:
        raise KernelmatchError(f"{what!r} is no operation; give its name, or a NumPy function")
    given = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in given]
    nodata = named.get("nodata")
    examples = read_examples(given, None, [])
    arguments = _bound(name, function, examples, named)
    if nodata is not None and "nodata" not in arguments.values:
        examples = read_examples(given, nodata, [])
        arguments = _bound(name, function, examples, named)
    definitions, lengths = _adopted(name, function, arguments, wish)
    inputs = [each for each, a in zip(given, examples, strict=True) if isinstance(a, np.ndarray)]
    operation = next(each for each in definitions if isinstance(each, Operation))
    return operation, (*definitions,), inputs, {k: v for k, v in named.items() if k not in lengths}


@lru_cache(maxsize=_MOST_KEPT)
@in_plugins_folder()
def _in_file(path: Path, name: str) -> Function:
    """Once in a process, as a plug-in is."""
    return load_function(PlainFunction(name, str(path)))


def _is_file(text: str) -> bool:
    return os.path.lexists(text.partition("[")[0]) or os.path.lexists(text)


def _bound(
    name: str, function: Function, examples: Sequence[Any], named: Mapping[str, Any]
) -> Arguments:
    arguments = bind_examples(name, function, examples, named, {})
    if arguments.are_random:
        raise KernelmatchError(f"{name} got no input; give {', '.join(arguments.arrays)}")
    return arguments


@in_plugins_folder()
def _adopted(
    name: str, function: Function, arguments: Arguments, wish: Wish
) -> tuple[list[Definition], tuple[str, ...]]:
    """Kept, because compiled kernels are found by the objects that an adoption makes."""
    is_asked = wish != Wish()
    kinds = [(key, each.shape, each.dtype) for key, each in arguments.arrays.items()]
    key = id(function), repr(kinds), repr(arguments.parameters), wish.device, is_asked
    if known := _remembered.get(key):
        with suppress(Exception):  # Adopting it again will say what is wrong.
            now = [each.wanted for each in known.answer().expectations]
            then = [each.wanted for each in known.first.expectations]
            if all(map(partial(np.array_equal, equal_nan=True), now, then)):
                return known.definitions, known.lengths
    study, _ = study_function(name, function, arguments)
    ports = ports_of(study, function, name) if is_asked else None
    study = study if study.known_layout else _with_small_examples(study)
    operation, *others = definitions_for(
        study, function, ports.refused if ports else {}, wish.device
    )
    assert isinstance(operation, Operation)
    if study.lengths and arguments.arrays:
        operation = replace(operation, derive=partial(_lengths_in, study))
    routes = [each for each in others if isinstance(each, Implementation)]
    if ports:
        definitions: list[Definition] = [operation, *ports.implementations, *routes]
    else:  # The function is held to itself, so the costly tolerance would add nothing.
        operation = replace(operation, is_measured=False)
        definitions = [operation, *(each for each in routes if each.backend == BASELINE)]
    if not study.known_layout:
        exact = replace(operation, is_measured=False)
        probe = probes_for(exact).ordinary
        answer = partial(solve, exact, probe.label, Inputs(probe.arrays, probe.parameters))
        _remembered[key] = _Remembered(definitions, study.lengths, answer, probe)
        for stale in [*_remembered][:-_MOST_KEPT]:
            del _remembered[stale]
    return definitions, study.lengths


def _with_small_examples(study: FunctionStudy) -> FunctionStudy:
    """Copies of a part, so that the caller's arrays are neither held nor watched."""
    size = tuple(min(each, _LONGEST_KEPT) for each in study.ties.size)
    arrays = study.arguments.arrays
    if not arrays:
        return study
    rng = np.random.default_rng(0) if study.values == "moved" else None
    parts = map(np.array, study.ties.resized([*arrays.values()], size, rng))
    values = {**study.arguments.values, **dict(zip(arrays, parts, strict=True))}
    return replace(
        study,
        arguments=replace(study.arguments, values=values),
        ties=replace(study.ties, size=size),
    )


def _lengths_in(study: FunctionStudy, *arrays: Array) -> dict[str, Any]:
    told = {
        tie.place: length - tie.extra
        for array, axes in zip(arrays, study.ties.axes, strict=True)
        for length, tie in zip(array.shape, axes, strict=True)
        if tie
    }
    return study.lengths_at(tuple(told[place] for place in sorted(told)))
