"""Applying a plain function, which is adopted in this process with its inputs as the examples."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.adopting.arguments import Arguments, declared_arguments
from kernelmatch.adopting.examples import is_data
from kernelmatch.adopting.finding import Function, load_function
from kernelmatch.adopting.given import (
    Given,
    arguments_for,
    require_fit_for_its_place,
    spent_settings,
)
from kernelmatch.adopting.ports import ports_of, with_reach
from kernelmatch.adopting.routes import definitions_for
from kernelmatch.adopting.study import FunctionStudy
from kernelmatch.adopting.trying import study_function
from kernelmatch.applying.batch import Request
from kernelmatch.applying.choice import Wish
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.workdir import in_plugins_folder
from kernelmatch.model.definitions import Definition, Implementation, Inputs, Operation
from kernelmatch.model.functions import PlainFunction
from kernelmatch.model.libraries import BASELINE
from kernelmatch.model.sources import Sources
from kernelmatch.operations.probes import probes_for
from kernelmatch.operations.problem import Problem, solve
from kernelmatch.plugins.catalog import Catalog, load_catalog

_MOST_KEPT, _LONGEST_KEPT = 8, 256


@dataclass(frozen=True)
class _Remembered:
    definitions: list[Definition]
    study: FunctionStudy
    answer: Callable[[], Problem]
    """On a probe, now. A change shows that a global has changed since its ports were written."""
    first: Problem


_remembered: dict[object, _Remembered] = {}


def adopt_for_files(
    stages: Sequence[PlainFunction], request: Request, sources: Sources
) -> tuple[Catalog, Request]:
    """Where the results go to a folder, the first file stands for all."""
    stages = [replace(each, path=str(Path(each.path).resolve())) for each in stages]
    with in_plugins_folder():
        functions = {each: load_function(each) for each in stages}
        catalog = load_catalog(sources, [each.name for each in stages])
    is_series = request.out.endswith(("/", os.sep)) or Path(request.out).is_dir()
    given = Given(request.inputs, request.settings, nodata=request.nodata, is_series=is_series)
    catalog, settings = _adopt_all(functions, given, catalog, request.wish)
    return catalog, replace(request, operation=stages[0].chain, settings=settings)


def adopt_for_arrays(
    stages: Sequence[PlainFunction],
    passed: Iterable[Function],
    catalog: Catalog,
    arrays: Sequence[Any],
    named: Mapping[str, Any],
    wish: Wish,
) -> tuple[Catalog, list[Any], dict[str, Any]]:
    """`passed` are those that are in no file. Also returns the operation's inputs and settings."""
    passed = iter(passed)
    functions = {
        each: _in_file(Path(each.path).resolve(), each.name_in_file or each.name)
        if each.path
        else next(passed)
        for each in stages
    }
    inputs = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in arrays]
    declared = (a.name for s, f in functions.items() for a in declared_arguments(s.name, f, 0))
    nodata = None if "nodata" in declared else named.get("nodata")
    catalog, settings = _adopt_all(functions, Given(inputs, named, nodata=nodata), catalog, wish)
    return catalog, inputs if stages[0].before else [*filter(is_data, inputs)], settings


def _adopt_all(
    functions: Mapping[PlainFunction, Function], given: Given, catalog: Catalog, wish: Wish
) -> tuple[Catalog, dict[str, Any]]:
    """Also returns the settings that are left."""
    spent: list[str] = []
    for plain, function in functions.items():
        arguments = arguments_for(plain, function, given, catalog, [])
        if arguments.are_random:
            names = ", ".join(arguments.arrays)
            raise KernelmatchError(f"{plain.name} got no input; give {names}")
        definitions, study = _adopted(plain, function, arguments, wish)
        require_fit_for_its_place(plain, study)
        catalog = catalog.with_function(definitions)
        spent += spent_settings(plain, study)
    return catalog, {k: v for k, v in given.settings.items() if k not in spent}


@lru_cache(maxsize=_MOST_KEPT)
@in_plugins_folder()
def _in_file(path: Path, name: str) -> Function:
    """Once in a process, as a plug-in is."""
    return load_function(PlainFunction(name, str(path)))


@in_plugins_folder()
def _adopted(
    plain: PlainFunction, function: Function, arguments: Arguments, wish: Wish
) -> tuple[list[Definition], FunctionStudy]:
    """Kept, because compiled kernels are found by the objects that an adoption makes."""
    name, is_asked = plain.name, wish != Wish()
    kinds = [(key, each.shape, each.dtype) for key, each in arguments.arrays.items()]
    key = plain, id(function), repr(kinds), repr(arguments.parameters), wish.device, is_asked
    if known := _remembered.get(key):
        with suppress(Exception):  # Adopting it again will say what is wrong.
            now = [each.wanted for each in known.answer().expectations]
            then = [each.wanted for each in known.first.expectations]
            if all(map(partial(np.array_equal, equal_nan=True), now, then)):
                return known.definitions, known.study
    study, _ = study_function(name, function, arguments)
    # A stage is always traced, since only that shows whether its chain can go in bands.
    ports = ports_of(study, function, name) if is_asked or plain.is_stage else None
    study = study if study.known_layout else _with_small_examples(study)
    study = with_reach(study, function, ports) if ports else study
    operation, *others = definitions_for(
        study, function, ports.refused if ports else {}, wish.device
    )
    assert isinstance(operation, Operation)
    routes = [each for each in others if isinstance(each, Implementation)]
    if ports and is_asked:
        definitions: list[Definition] = [operation, *ports.implementations, *routes]
    else:  # The function is held to itself, so the costly tolerance would add nothing.
        operation = replace(operation, is_measured=False)
        definitions = [operation, *(each for each in routes if each.backend == BASELINE)]
    if not study.known_layout:
        exact = replace(operation, is_measured=False)
        probe = probes_for(exact).ordinary
        answer = partial(solve, exact, probe.label, Inputs(probe.arrays, probe.parameters))
        _remembered[key] = _Remembered(definitions, study, answer, probe)
        for stale in [*_remembered][:-_MOST_KEPT]:
            del _remembered[stale]
    return definitions, study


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
