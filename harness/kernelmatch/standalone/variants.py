"""Analyses the function for each combination of the varied values, as a module's variants."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelmatch.core.definitions import InputGenerator, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parameter_values import describe_settings, require_known_parameters
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.selection import Selection
from kernelmatch.core.sizes import Size
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.functions.casting import DTYPE, cast_examples, casts_examples, parse_dtype
from kernelmatch.functions.flattening import flattened_arguments
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.function_worker import FunctionWorker
from kernelmatch.functions.loading import Function, FunctionLoader
from kernelmatch.functions.made_analysis import made_operation
from kernelmatch.functions.maker import ExampleMaker, MadeExamples
from kernelmatch.functions.ports import GeneratedPorts
from kernelmatch.functions.wrapping import analyse_and_port
from kernelmatch.standalone.observed_call import ObservedCall


@dataclass(frozen=True)
class PortVariant:
    """The function with one kind of arguments, and the data that its port is verified on."""

    label: str
    function: Function
    info: FunctionInfo
    operation: Operation
    generator: InputGenerator
    sizes: Sequence[Size]
    settings: Mapping[str, Any]
    """What the user set or varied, apart from `cast`."""
    cast: np.dtype[Any] | None
    """The dtype that the examples were cast to, if nothing else took `dtype`."""
    made: MadeExamples | None
    takes_size: bool = False
    """Whether its maker is given the size's lengths."""


def analyse_variants(selection: Selection, report_step: ReportStep) -> Iterator[PortVariant]:
    """Raise if the function has no port in the selection's one backend."""
    casts = _casts_examples(selection)
    for values in itertools.product(*selection.varied.values()):
        varied = dict(zip(selection.varied, values, strict=True))
        settings = {**selection.settings, **varied}
        cast = parse_dtype(settings.pop(DTYPE)) if casts else None
        own = replace(selection, settings=settings, varied={})
        first = replace(_analyse(own, cast, report_step), label=describe_settings(varied))
        yield first
        # A second call on the same object must work too.
        with in_plugin_cwd():
            numbers = ObservedCall(first.info, first.function).new_numbers()
        if numbers:
            later = _analyse(replace(own, settings=settings | numbers), cast, report_step)
            yield replace(later, label=describe_settings(varied | numbers))


def _analyse(
    selection: Selection, cast: np.dtype[Any] | None, report_step: ReportStep
) -> PortVariant:
    analyse = _with_maker if selection.maker else _with_examples
    variant, ports = analyse(selection, cast, report_step)
    if reason := ports.refused.get(selection.backends[0]):
        raise KernelmatchError(reason)
    return variant


def _with_maker(
    selection: Selection, cast: np.dtype[Any] | None, report_step: ReportStep
) -> tuple[PortVariant, GeneratedPorts]:
    (plain,) = selection.functions
    assert selection.maker
    settings = {**selection.settings, **({DTYPE: cast.name} if cast else {})}
    worker = FunctionWorker(report_step, replace(selection, settings=settings))
    made = worker.load_with_maker(plain, selection.maker)
    (ported,) = made.analyse_and_port(selection.tolerance, plain.name, report_step)
    examples, function, info, ports = ported.examples, ported.function, ported.info, ported.ports
    _require_known(examples.settings, info, function)
    if made.default_size:
        sizes = made.sizes
        operation = made_operation(examples, info, function, max(sizes, key=np.prod))
        generator = operation.inputs
    else:
        operation, sizes = info.operation(function), (info.dims.example_size,)
        generator = info.datasets()[0].generate
    details = generator, sizes, selection.settings, cast, examples
    return PortVariant("", function, info, operation, *details, bool(made.default_size)), ports


def _with_examples(
    selection: Selection, cast: np.dtype[Any] | None, report_step: ReportStep
) -> tuple[PortVariant, GeneratedPorts]:
    (plain,) = selection.functions
    function, examples, _ = FunctionWorker(report_step, selection).load_with_examples(plain)
    if cast:
        examples = cast_examples(examples, cast)
    info, ports, _ = analyse_and_port(
        plain.name, function, examples, selection.tolerance, report_step=report_step
    )
    _require_known(selection.settings, info, function)
    operation = info.operation(function)
    generator = next((dataset.generate for dataset in info.datasets()), operation.inputs)
    sizes = selection.sizes if info.is_resizable else ()
    details = generator, sizes or (info.dims.example_size,), selection.settings, cast, None
    return PortVariant("", function, info, operation, *details), ports


def _require_known(settings: Mapping[str, Any], info: FunctionInfo, function: Function) -> None:
    known = dict.fromkeys([*info.arguments.values, *flattened_arguments(function)])
    require_known_parameters(settings, known, info.name)


@in_plugin_cwd()
def _casts_examples(selection: Selection) -> bool:
    (plain,), loader = selection.functions, FunctionLoader()
    names = [*selection.settings, *selection.varied]
    if DTYPE not in names or not casts_examples(names, plain.name, loader.load(plain)):
        return False
    maker = selection.maker
    return not (
        maker and ExampleMaker.from_function(maker.name, loader.load(maker), [DTYPE]).options
    )
