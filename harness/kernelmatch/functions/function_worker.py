"""Turn plain functions into plug-in files, inside a worker so that user code cannot stop a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.backends import backend_class
from kernelmatch.core.definitions import ChainStage
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.parameter_values import describe_value, require_known_parameters
from kernelmatch.core.plain_functions import (
    ExampleFiles,
    PlainFunction,
    WrappedFunction,
    without_text_arguments,
)
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.randomness.generators import GENERATORS_GLOBAL
from kernelmatch.core.selection import Selection
from kernelmatch.core.sizes import Size
from kernelmatch.core.tracebacks import DEFINITIONS_GLOBAL
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.casting import DTYPE, cast_examples, casts_examples, parse_dtype
from kernelmatch.functions.chain_stage import require_usable_as_stage
from kernelmatch.functions.definitions import StoredFunction, as_is_ids, generated_ids
from kernelmatch.functions.examples import dataset_name, is_data
from kernelmatch.functions.export import ExportedMaker, ExportedPlugin, export_plugin
from kernelmatch.functions.first_call import bind_first_call, consumed_settings, open_function_calls
from kernelmatch.functions.flattening import FlatteningRules, flatten_call, flattened_arguments
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import (
    Function,
    FunctionLoader,
    pickle_if_flat,
    source_location,
    with_absolute_path,
)
from kernelmatch.functions.made_function import MadeFunction, MakerRequest
from kernelmatch.functions.ports import PORT_IMPORTS, PORTED, GeneratedPorts, generate_ports
from kernelmatch.functions.rivals import NamedRival, name_rivals
from kernelmatch.functions.stored_variants import VariedFunction, save_variants
from kernelmatch.functions.user_arguments import UserArguments
from kernelmatch.functions.wrapping import PortedFunction, PortedVariant, analyse_and_port
from kernelmatch.plugins.catalog import GENERATED_DATASET, Catalog, load_catalog
from kernelmatch.plugins.chains.implementations import BEST_CHAIN_NAME, SERIAL
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.file_headers import merge_notes
from kernelmatch.workloads.problem_store import save_mapped
from kernelmatch.workloads.raw_inputs import RawCallInputs

_PLUGIN_HEADER = f"""{PORT_IMPORTS}\
from kernelmatch.functions.definitions import load_stored_definitions

{DEFINITIONS_GLOBAL} = load_stored_definitions(__file__)
{GENERATORS_GLOBAL} = {DEFINITIONS_GLOBAL}[0].generators

"""


class FunctionWorker:
    """The object in a worker process that loads, calls and traces a selection's plain functions."""

    def __init__(self, report_step: ReportStep, selection: Selection) -> None:
        self._report_step, self._selection = report_step, selection
        self._catalog, self._loader = Catalog(), FunctionLoader()
        # Only a stage of a chain needs the other operations.
        if any(plain.is_stage for plain in selection.functions):
            report_step("loading plug-ins")
            with in_plugin_cwd():
                names = [plain.name for plain in selection.functions]
                self._catalog = load_catalog(selection.sources, names)
        elif selection.sources.base_tree:
            from kernelmatch.plugins.base_imports import redirect_imports

            redirect_imports(selection.sources.base_tree)

    def wrap(self, plain: PlainFunction, folder: Path) -> WrappedFunction:
        """Write the function's plug-in into the folder. A chain's stages must come in order."""
        plain, selection = with_absolute_path(plain), self._selection
        plugin = folder / f"{plain.name}_ported.py"
        if selection.maker:
            return self._wrap_with_maker(plain, selection.maker, plugin)
        names = [*selection.settings, *selection.varied]
        if not plain.is_stage and casts_examples(names, plain.name, self._load(plain)):
            return self._wrap_cast(plain, plugin)
        function, examples, input_notes = self.load_with_examples(plain)
        rivals = self._load_rivals(plain.name)
        info, ports, notes = self._port(plain, plain.name, function, examples, input_notes)
        require_usable_as_stage(plain, info, self._catalog)
        consumed = consumed_settings(plain, info)
        if plain.is_stage:
            has_user_inputs = bool(info.arguments.arrays and selection.inputs)
            info = replace(info, derives_lengths=has_user_inputs and selection.is_resized)
            self._catalog = self._catalog.with_function([info.operation(function)])
        else:
            consumed += (*info.arguments.arrays, *flattened_arguments(function))
        if selection.is_resized and not info.is_resizable:
            notes.append(f"{plain.name} runs at the size of its examples, not at those asked for")

        has_job = info.has_probes and not plain.is_stage
        flat = pickle_if_flat(function)
        stored = StoredFunction(plain, info, ports.refused, selection.device, flat, rivals)
        save_mapped(stored, folder)
        ports.write(plugin, _PLUGIN_HEADER)
        return WrappedFunction(
            plain.name,
            str(plugin),
            source_location(plain.name, function),
            _automatic_implementations(plain.name, [ports]),
            example_size=None if info.arguments.are_random else info.dims.example_size,
            is_resizable=info.is_resizable,
            has_probes=info.has_probes,
            consumed_settings=consumed,
            notes=tuple(notes),
            files=self._example_files(info, function) if has_job else None,
            sweep_size=info.dims.example_size if info.probe_limit else None,
            rivals=tuple(rival.id for rival in rivals),
        )

    def _wrap_with_maker(
        self, plain: PlainFunction, maker: PlainFunction, plugin: Path
    ) -> WrappedFunction:
        made = self.load_with_maker(plain, maker)
        rivals = self._load_rivals(plain.name)
        variants = made.analyse_and_port(self._selection.tolerance, plain.name, self._report_step)
        varied = VariedFunction(plain, made.request, maker.name, self._selection.device, rivals)
        wrapped = self._wrap_variants(varied, variants, plugin, made.default_size)
        notes = (*made.notes(), *wrapped.notes)
        return replace(wrapped, notes=notes, sweep_size=made.sweep_size or wrapped.sweep_size)

    def _wrap_cast(self, plain: PlainFunction, plugin: Path) -> WrappedFunction:
        """Give each dtype an analysis and ports of its own, on the same examples."""
        selection, variants = self._selection, []
        function, examples, input_notes = self.load_with_examples(plain)
        rivals = self._load_rivals(plain.name)
        choices = selection.varied.get(DTYPE) or [selection.settings[DTYPE]]
        for choice in {describe_value(choice): choice for choice in choices}.values():
            cast = cast_examples(examples, parse_dtype(choice))
            ported = self._port(plain, plain.name, function, cast, input_notes)
            variants.append(PortedVariant({DTYPE: choice}, function, *ported))
        dataset = GENERATED_DATASET if examples.are_random else variants[0].info.dataset_name
        varied = VariedFunction(plain, None, dataset, selection.device, rivals)
        wrapped = self._wrap_variants(varied, variants, plugin)
        consumed = (*wrapped.consumed_settings, *examples.arrays)
        if examples.are_random:
            wrapped = replace(wrapped, example_size=None, sweep_size=None, variant_sizes=())
        return replace(wrapped, consumed_settings=consumed, is_cast=True)

    def _wrap_variants(
        self,
        varied: VariedFunction,
        variants: Sequence[PortedVariant],
        plugin: Path,
        made_size: Size = (),
    ) -> WrappedFunction:
        """`made_size` is the default size of a maker that takes lengths."""
        save_variants(varied, variants, plugin)
        name, first, infos = varied.plain.name, variants[0], [own.info for own in variants]
        is_resizable = bool(made_size) or all(info.is_resizable for info in infos)
        notes = [note for variant in variants for note in variant.notes]
        if self._selection.is_resized and not is_resizable:
            notes.append(f"{name} runs at the size of its examples, not at those asked for")
        consumed = (*first.info.length_names, *flattened_arguments(first.function))
        sizes = [(own.option_texts, made_size or own.info.dims.example_size) for own in variants]
        return WrappedFunction(
            name,
            str(plugin),
            source_location(name, first.function),
            _automatic_implementations(name, [variant.ports for variant in variants]),
            example_size=sizes[0][1],
            is_resizable=is_resizable,
            has_probes=all(info.has_probes for info in infos),
            consumed_settings=tuple(key for key in consumed if key not in first.options),
            notes=tuple(dict.fromkeys(notes)),
            sweep_size=first.info.dims.example_size,
            variant_sizes=sizes,
            rivals=tuple(rival.id for rival in varied.rivals),
        )

    def _load_rivals(self, operation: str) -> tuple[NamedRival, ...]:
        if self._selection.rivals:
            self._report_step(f"loading the rivals of {operation}")
        taken = generated_ids(operation)
        settings = [*self._selection.settings, *self._selection.varied]
        return name_rivals(self._selection.rivals, operation, taken, settings, self._loader)

    def _load(self, plain: PlainFunction) -> Function:
        self._report_step(f"loading {plain.name}")
        with in_plugin_cwd():
            return self._loader.load(plain)

    def load_with_maker(self, plain: PlainFunction, maker: PlainFunction) -> MadeFunction:
        selection = self._selection
        self._report_step(f"loading {plain.name} and {maker.name}")
        request = MakerRequest(
            plain,
            with_absolute_path(maker),
            selection.settings,
            selection.varied,
            selection.sizes,
            is_sweep=selection.preset == "sweep",
        )
        return MadeFunction(request, self._loader)

    def wrap_chain(self, name: str, functions: Sequence[WrappedFunction]) -> WrappedFunction:
        """Describe a chain that holds these functions, which have been wrapped already.

        A library's chain counts as automatic unless the user wrote one of its kernels.
        """
        self._report_step(f"joining {name}")
        stages = self._catalog.operation(name).stages
        operations = {name, *(stage.operation.name for stage in stages)}
        user_written = self._catalog.user_implementations
        backends = {automatic.backend for wrapped in functions for automatic in wrapped.automatic}
        backends -= {own.backend for own in user_written if own.operation in operations}
        ids = [ImplementationId(name, backend, BEST_CHAIN_NAME) for backend in backends]
        ids += [ImplementationId(name, b, SERIAL) for b in backends if backend_class(b).serial_name]
        return WrappedFunction(
            name,
            plugin="",
            location=" or ".join(wrapped.location for wrapped in functions),
            automatic=dict.fromkeys(ids, ""),
            example_size=None,
            is_resizable=True,
            has_probes=True,
            consumed_settings=(),
            notes=tuple(_host_cast_notes(stages)),
        )

    def export(self, plain: PlainFunction, operation: str, file: str) -> ExportedPlugin:
        """Return the source of a stand-alone plug-in, which the caller will write to `file`."""
        plain, target = with_absolute_path(plain), Path(file).resolve()
        selection, exported_maker = self._selection, None
        if selection.maker:
            made = self.load_with_maker(plain, selection.maker)
            (variant,) = made.analyse_and_port(None, operation, self._report_step)
            examples, function = variant.examples, variant.function
            info, ports = variant.info, variant.ports
            # The plug-in calls the maker itself, so it could not cast the examples.
            settings = selection.settings if made.maker.casts else examples.settings
            if made.default_size:
                size = selection.sizes[0] if selection.sizes else made.sweep_size
                exported_maker = ExportedMaker(
                    made.request.maker, examples, size, bool(made.request.sizes)
                )
        else:
            function, arguments, input_notes = self.load_with_examples(plain)
            info, ports, _ = self._port(plain, operation, function, arguments, input_notes)
            settings = selection.settings
        require_known_parameters(settings, info.arguments.values, plain.name)
        with in_plugin_cwd():
            if selection.backends:
                flat = info.with_flat_results(function)
                ports = generate_ports(info, flat, operation, selection.backends)
            return export_plugin(info, ports, function, plain, operation, target, exported_maker)

    def _port(
        self,
        plain: PlainFunction,
        operation: str,
        function: Function,
        examples: BoundArguments,
        input_notes: Sequence[str],
    ) -> PortedFunction:
        selection = self._selection
        info, ports, notes = analyse_and_port(
            plain.name, function, examples, selection.tolerance, operation, self._report_step
        )
        dataset = dataset_name(without_text_arguments(selection.inputs))
        info = replace(info, dataset_name=dataset, input_notes=merge_notes(input_notes))
        return PortedFunction(info, ports, notes)

    def load_with_examples(
        self, plain: PlainFunction
    ) -> tuple[Function, BoundArguments, list[str]]:
        """Return the function, flattened if need be, with its examples and any notes on those."""
        selection, function = self._selection, self._load(plain)
        inputs: Sequence[Any] = selection.inputs
        settings = selection.settings
        if not plain.is_stage:
            rules = FlatteningRules(varied=selection.varied)
            flat = flatten_call(plain.name, function, inputs, settings, rules)
            function, inputs, settings = flat.function, flat.args, flat.kwargs

        self._report_step("reading the examples")
        input_notes: list[str] = []
        user = UserArguments(inputs, settings, selection.varied, selection.nodata)
        calls = open_function_calls(plain, function, user, self._catalog, input_notes)
        examples = bind_first_call(plain, function, user, self._catalog, calls)
        if calls:
            input_notes += _source_notes(calls[0])
        given = without_text_arguments(selection.inputs)
        files = [Path(value).name for value in given if isinstance(value, str)]
        if len(set(files)) > 1 and len(files) == len(examples.arrays):
            roles = zip(examples.arrays, files, strict=True)
            input_notes.insert(0, ", ".join(f"{name} is {file}" for name, file in roles))
        return function, examples, input_notes

    def _example_files(self, info: FunctionInfo, function: Function) -> ExampleFiles | None:
        """Return the inputs for the `job` scope, or None if they are not all files."""
        selection = self._selection
        inputs = tuple(filter(is_data, without_text_arguments(selection.inputs)))
        if not inputs or not all(isinstance(value, str) for value in inputs):
            return None
        by_name = {k: v for k, v in selection.settings.items() if k in info.arguments.arrays}
        if len(inputs) + len(by_name) < len(info.arguments.arrays) and isinstance(
            function, FlatFunction
        ):
            return None  # The other arrays are in objects.
        return ExampleFiles(inputs, by_name, selection.nodata)


def _source_notes(call: RawCallInputs) -> list[str]:
    notes = []
    for raw_input in (*call.positional, *call.named.values()):
        if raw_input.is_video:
            raw_input.sources[0].add_note("only its first frame is used")
        notes += [note for source in raw_input.sources for note in source.notes]
    return notes


def _automatic_implementations(
    name: str, variants: Sequence[GeneratedPorts]
) -> dict[ImplementationId, str]:
    """Map each implementation that nobody wrote to why it was refused, or to an empty string."""
    as_is = [found for found in as_is_ids(name) if found.backend != BASELINE_BACKEND]
    ported = [port.id for ports in variants for port in ports.implementations]
    refused = {ImplementationId(name, b, PORTED): why for b, why in variants[0].refused.items()}
    return refused | dict.fromkeys(as_is + ported, "")


def _host_cast_notes(stages: Sequence[ChainStage]) -> Iterator[str]:
    """Warn of narrowing casts between stages, for which no device has a kernel.

    They are common, because NumPy code often returns float64 without meaning to.
    """
    for producer, consumer in pairwise(stages):
        results = shape_rule_of(producer.operation).results
        for result, dtype in zip(results, consumer.piped_dtypes, strict=False):
            if not np.can_cast(result.dtype, dtype):
                yield (
                    f"{producer.operation.name} gives {result.dtype}, which is cast for "
                    f"{consumer.operation.name} on the host, within the times; "
                    f"make it return {dtype}"
                )
