"""The worker that inspects, calls and traces a function, once, and hands on a plug-in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from kernelmatch.backends import backend_class
from kernelmatch.core.definitions import Link
from kernelmatch.core.identity import ImplementationId
from kernelmatch.core.libraries import BASELINE
from kernelmatch.core.parameter_values import require_known
from kernelmatch.core.plain_functions import Adopted, Files, PlainFunction
from kernelmatch.core.selection import Selection
from kernelmatch.core.tracebacks import SHADOWED
from kernelmatch.core.workdir import in_plugins_folder
from kernelmatch.core.workers.worker import Step
from kernelmatch.functions.examples import is_data, label_of
from kernelmatch.functions.finding import Function, load_function, place_of
from kernelmatch.functions.given import (
    Given,
    arguments_for,
    calls_for,
    require_fit_for_its_place,
    spent_settings,
)
from kernelmatch.functions.keeping import Kept, kept_plugin
from kernelmatch.functions.ports import HEADER, ports_of, with_reach
from kernelmatch.functions.routes import PORTED, Handover, routes_of
from kernelmatch.functions.study import FunctionStudy
from kernelmatch.functions.trying import study_function
from kernelmatch.plugins.catalog import Catalog, load_catalog
from kernelmatch.plugins.chains.implementations import COMPOSED, SERIAL
from kernelmatch.verification.shape_inference import cached_layout
from kernelmatch.workloads.metadata import condensed
from kernelmatch.workloads.storage import store

_OPENING = f"""{HEADER}from kernelmatch.functions.routes import definitions_beside

{SHADOWED} = definitions_beside(__file__)

"""


class Adopter:
    def __init__(self, step: Step, selection: Selection) -> None:
        self._step, self._selection = step, selection
        self._catalog = Catalog()
        if any(each.is_stage for each in selection.functions):
            step("loading plug-ins")
            with in_plugins_folder():
                awaited = [each.name for each in selection.functions]
                self._catalog = load_catalog(selection.sources, awaited)
        elif selection.sources.past:
            from kernelmatch.plugins.base_imports import import_from

            import_from(selection.sources.past)

    def adopt(self, plain: PlainFunction, folder: Path) -> Adopted:
        plain, selection = _located(plain), self._selection
        function, study, notes = self._study(plain)
        require_fit_for_its_place(plain, study, self._catalog)
        with in_plugins_folder():
            self._step(f"tracing {plain.name}")
            ports = ports_of(study, function, plain.name)
        study = with_reach(study, function, ports)
        if plain.is_stage:
            is_fed_files = bool(study.arguments.arrays and selection.inputs)
            study = replace(study, derives_lengths=is_fed_files and selection.is_resized)
            self._catalog = self._catalog.with_function([study.operation(function)])
        store(Handover(plain, study, ports.refused, selection.device), folder)
        plugin = folder / f"{plain.name}_ported.py"
        plugin.write_text(_OPENING + ports.text, encoding="utf-8")
        routes = [each for each in routes_of(plain.name) if each.backend != BASELINE]
        automatic = dict.fromkeys([*routes, *(each.id for each in ports.implementations)], "")
        automatic |= {ImplementationId(plain.name, b, PORTED): w for b, w in ports.refused.items()}
        if not study.is_resizable and selection.is_resized:
            notes.append(f"{plain.name} runs at the size of its examples, not at those asked for")
        return Adopted(
            plain.name,
            str(plugin),
            place_of(plain.name, function),
            automatic,
            None if study.arguments.are_random else study.ties.size,
            study.is_resizable,
            study.known_layout is None,
            spent_settings(plain, study) + (() if plain.is_stage else (*study.arguments.arrays,)),
            tuple(notes),
            None if plain.is_stage or study.known_layout else self._files(study),
        )

    def adopt_chain(self, name: str, functions: Sequence[Adopted]) -> Adopted:
        """A library's chain counts as automatic unless the user wrote a kernel of it."""
        self._step(f"joining {name}")
        links = self._catalog.operation(name).links
        owners = {name, *(link.operation.name for link in links)}
        by_hand = {each.backend for each in self._catalog.own if each.operation in owners}
        backends = {each.backend for function in functions for each in function.automatic}
        rows = [(backend, COMPOSED) for backend in backends - by_hand]
        rows += [(b, SERIAL) for b in backends - by_hand if backend_class(b).serial_route]
        automatic = {ImplementationId(name, *row): "" for row in rows}
        place = " or ".join(each.place for each in functions)
        return Adopted(name, "", place, automatic, None, True, True, (), (*_narrowings(links),))

    def _files(self, study: FunctionStudy) -> Files | None:
        selection = self._selection
        inputs = tuple(filter(is_data, selection.inputs))
        if not inputs or not all(isinstance(each, str) for each in inputs):
            return None
        named = {k: v for k, v in selection.settings.items() if k in study.arguments.arrays}
        return Files(inputs, named, selection.nodata)

    def keep(self, plain: PlainFunction, operation: str, file: str) -> Kept:
        plain = _located(plain)
        home = Path(file).resolve()
        function, study, _ = self._study(plain)
        with in_plugins_folder():
            require_known(self._selection.settings, study.arguments.values, plain.name)
            self._step(f"tracing {plain.name}")
            return kept_plugin(study, function, Path(plain.path), operation, home)

    def _study(self, plain: PlainFunction) -> tuple[Function, FunctionStudy, list[str]]:
        selection = self._selection
        self._step(f"loading {plain.name}")
        with in_plugins_folder():
            function = load_function(plain)
        self._step("reading the examples")
        read: list[str] = []
        given = Given(selection.inputs, selection.settings, selection.varied, selection.nodata)
        calls = calls_for(plain, function, given, self._catalog, read)
        arguments = arguments_for(plain, function, given, self._catalog, calls).as_examples()
        for stored in (*calls[0].positional, *calls[0].named.values()) if calls else ():
            if stored.is_video:
                stored.sources[0].remark("only its first frame is used")
            read += [note for source in stored.sources for note in source.notes]
        self._step(f"calling {plain.name}")
        with in_plugins_folder():
            study, notes = study_function(plain.name, function, arguments, selection.tolerance)
        files = [Path(each).name for each in selection.inputs if isinstance(each, str)]
        roles = []
        if len(set(files)) > 1 and len(files) == len(arguments.arrays):
            roles = [", ".join(map("{} is {}".format, arguments.arrays, files))]
        input_notes = condensed([*roles, *read])
        study = replace(study, label=label_of(selection.inputs), input_notes=input_notes)
        return function, study, notes


def _narrowings(links: Sequence[Link]) -> Iterator[str]:
    """NumPy code often returns float64 unasked, and no device has a kernel for that cast."""
    for giver, taker in pairwise(links):
        results = cached_layout(giver.operation).results
        for result, dtype in zip(results, taker.dtypes, strict=False):
            if not np.can_cast(result.dtype, dtype):
                yield (
                    f"{giver.operation.name} gives {result.dtype}, which is cast for "
                    f"{taker.operation.name} on the host, within the times; make it return {dtype}"
                )


def _located(plain: PlainFunction) -> PlainFunction:
    """Before its file has had a chance to change the working folder."""
    return replace(plain, path=plain.path and str(Path(plain.path).resolve()))
