"""The worker that inspects, calls and traces a function, once, and hands on a plug-in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from kernelmatch.backends import backend_class
from kernelmatch.core.definitions import ChainStage
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.parameter_values import require_known_parameters
from kernelmatch.core.plain_functions import ExampleFiles, PlainFunction, WrappedFunction
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.selection import Selection
from kernelmatch.core.tracebacks import DEFINITIONS_GLOBAL
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.functions.analysis import analyse_function
from kernelmatch.functions.definitions import PORTED, StoredFunction, unported_implementation_ids
from kernelmatch.functions.examples import dataset_name, is_data
from kernelmatch.functions.export import ExportedPlugin, export_plugin
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function, load_function, source_location
from kernelmatch.functions.ports import HEADER, generate_ports, with_by_rows_if_true
from kernelmatch.functions.user_arguments import (
    UserArguments,
    bind_first_call,
    consumed_settings,
    open_function_calls,
    require_usable_as_stage,
)
from kernelmatch.plugins.catalog import Catalog, load_catalog
from kernelmatch.plugins.chains.implementations import BEST_CHAIN_NAME, SERIAL
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.file_headers import merge_notes
from kernelmatch.workloads.problem_store import save_mapped

_OPENING = f"""{HEADER}from kernelmatch.functions.definitions import load_stored_definitions

{DEFINITIONS_GLOBAL} = load_stored_definitions(__file__)

"""


class FunctionWorker:
    def __init__(self, step: ReportStep, selection: Selection) -> None:
        self._step, self._selection = step, selection
        self._catalog = Catalog()
        if any(each.is_stage for each in selection.functions):
            step("loading plug-ins")
            with in_plugin_cwd():
                awaited = [each.name for each in selection.functions]
                self._catalog = load_catalog(selection.sources, awaited)
        elif selection.sources.base_tree:
            from kernelmatch.plugins.base_imports import redirect_imports

            redirect_imports(selection.sources.base_tree)

    def wrap(self, plain: PlainFunction, folder: Path) -> WrappedFunction:
        plain, selection = _located(plain), self._selection
        function, study, notes = self._study(plain)
        require_usable_as_stage(plain, study, self._catalog)
        with in_plugin_cwd():
            self._step(f"tracing {plain.name}")
            ports = generate_ports(study, function, plain.name)
        study = with_by_rows_if_true(study, function, ports)
        if plain.is_stage:
            is_fed_files = bool(study.arguments.arrays and selection.inputs)
            study = replace(study, derives_lengths=is_fed_files and selection.is_resized)
            self._catalog = self._catalog.with_function([study.operation(function)])
        save_mapped(StoredFunction(plain, study, ports.refused, selection.device), folder)
        plugin = folder / f"{plain.name}_ported.py"
        plugin.write_text(_OPENING + ports.text, encoding="utf-8")
        routes = [
            each
            for each in unported_implementation_ids(plain.name)
            if each.backend != BASELINE_BACKEND
        ]
        automatic = dict.fromkeys([*routes, *(each.id for each in ports.implementations)], "")
        automatic |= {ImplementationId(plain.name, b, PORTED): w for b, w in ports.refused.items()}
        if not study.is_resizable and selection.is_resized:
            notes.append(f"{plain.name} runs at the size of its examples, not at those asked for")
        return WrappedFunction(
            plain.name,
            str(plugin),
            source_location(plain.name, function),
            automatic,
            None if study.arguments.are_random else study.dims.example_size,
            study.is_resizable,
            study.known_layout is None,
            consumed_settings(plain, study)
            + (() if plain.is_stage else (*study.arguments.arrays,)),
            tuple(notes),
            None if plain.is_stage or study.known_layout else self._files(study),
        )

    def wrap_chain(self, name: str, functions: Sequence[WrappedFunction]) -> WrappedFunction:
        """A library's chain counts as automatic unless the user wrote a kernel of it."""
        self._step(f"joining {name}")
        links = self._catalog.operation(name).stages
        owners = {name, *(link.operation.name for link in links)}
        by_hand = {
            each.backend for each in self._catalog.user_implementations if each.operation in owners
        }
        backends = {each.backend for function in functions for each in function.automatic}
        rows = [(backend, BEST_CHAIN_NAME) for backend in backends - by_hand]
        rows += [(b, SERIAL) for b in backends - by_hand if backend_class(b).serial_name]
        automatic = {ImplementationId(name, *row): "" for row in rows}
        place = " or ".join(each.location for each in functions)
        return WrappedFunction(
            name, "", place, automatic, None, True, True, (), (*_narrowings(links),)
        )

    def _files(self, study: FunctionInfo) -> ExampleFiles | None:
        selection = self._selection
        inputs = tuple(filter(is_data, selection.inputs))
        if not inputs or not all(isinstance(each, str) for each in inputs):
            return None
        named = {k: v for k, v in selection.settings.items() if k in study.arguments.arrays}
        return ExampleFiles(inputs, named, selection.nodata)

    def export(self, plain: PlainFunction, operation: str, file: str) -> ExportedPlugin:
        plain = _located(plain)
        home = Path(file).resolve()
        function, study, _ = self._study(plain)
        with in_plugin_cwd():
            require_known_parameters(self._selection.settings, study.arguments.values, plain.name)
            self._step(f"tracing {plain.name}")
            return export_plugin(study, function, Path(plain.path), operation, home)

    def _study(self, plain: PlainFunction) -> tuple[Function, FunctionInfo, list[str]]:
        selection = self._selection
        self._step(f"loading {plain.name}")
        with in_plugin_cwd():
            function = load_function(plain)
        self._step("reading the examples")
        read: list[str] = []
        given = UserArguments(
            selection.inputs, selection.settings, selection.varied, selection.nodata
        )
        calls = open_function_calls(plain, function, given, self._catalog, read)
        arguments = bind_first_call(plain, function, given, self._catalog, calls).as_examples()
        for stored in (*calls[0].positional, *calls[0].named.values()) if calls else ():
            if stored.is_video:
                stored.sources[0].add_note("only its first frame is used")
            read += [note for source in stored.sources for note in source.notes]
        self._step(f"calling {plain.name}")
        with in_plugin_cwd():
            study, notes = analyse_function(plain.name, function, arguments, selection.tolerance)
        files = [Path(each).name for each in selection.inputs if isinstance(each, str)]
        roles = []
        if len(set(files)) > 1 and len(files) == len(arguments.arrays):
            roles = [", ".join(map("{} is {}".format, arguments.arrays, files))]
        input_notes = merge_notes([*roles, *read])
        study = replace(study, dataset_name=dataset_name(selection.inputs), input_notes=input_notes)
        return function, study, notes


def _narrowings(links: Sequence[ChainStage]) -> Iterator[str]:
    """NumPy code often returns float64 unasked, and no device has a kernel for that cast."""
    for giver, taker in pairwise(links):
        results = shape_rule_of(giver.operation).results
        for result, dtype in zip(results, taker.piped_dtypes, strict=False):
            if not np.can_cast(result.dtype, dtype):
                yield (
                    f"{giver.operation.name} gives {result.dtype}, which is cast for "
                    f"{taker.operation.name} on the host, within the times; make it return {dtype}"
                )


def _located(plain: PlainFunction) -> PlainFunction:
    """Before its file has had a chance to change the working folder."""
    return replace(plain, path=plain.path and str(Path(plain.path).resolve()))
