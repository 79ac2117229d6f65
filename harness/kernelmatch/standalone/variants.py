"""Analyses the function for each combination of the varied values, as a module's variants."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelmatch.core.arrays import NUMERIC_KINDS, Array
from kernelmatch.core.definitions import InputGenerator, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parameter_values import describe_settings, require_known_parameters
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.selection import Selection
from kernelmatch.core.sizes import Size
from kernelmatch.core.structure import Flattener, is_container, rebuild
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.functions.arguments import declared_arguments
from kernelmatch.functions.flattening import flattened_arguments
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.function_worker import FunctionWorker
from kernelmatch.functions.loading import Function, load_functions
from kernelmatch.functions.made_analysis import made_operation
from kernelmatch.functions.maker import MadeExamples
from kernelmatch.functions.ports import GeneratedPorts
from kernelmatch.functions.wrapping import analyse_and_port
from kernelmatch.standalone.observed_call import ObservedCall

_DTYPE = "dtype"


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
    casts = _DTYPE in {*selection.varied, *selection.settings} and not _takes_dtype(selection)
    for values in itertools.product(*selection.varied.values()):
        varied = dict(zip(selection.varied, values, strict=True))
        settings = {**selection.settings, **varied}
        cast = _parse_dtype(settings.pop(_DTYPE)) if casts else None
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
    made = FunctionWorker(report_step, selection).load_with_maker(plain, selection.maker)
    if cast:
        made.maker = replace(made.maker, function=_casting(made.maker.function, cast))
    ((examples, function, info, ports, _),) = made.analyse_and_port(
        selection.tolerance, plain.name, report_step
    )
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
        examples = examples.with_arrays(cast_arrays([*examples.arrays.values()], cast))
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
def _takes_dtype(selection: Selection) -> bool:
    plains = [*selection.functions, *filter(None, [selection.maker])]
    pairs = zip(plains, load_functions(*plains), strict=True)
    declared = (arg for plain, own in pairs for arg in declared_arguments(plain.name, own, 0))
    return any(arg.name == _DTYPE for arg in declared)


def _parse_dtype(name: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(name)
    except TypeError:
        dtype = np.dtype(object)
    if dtype.kind not in NUMERIC_KINDS:
        raise KernelmatchError(f"dtype={name} is no type of number; give one such as float32")
    return dtype


def cast_arrays(arrays: Sequence[Array], dtype: np.dtype[Any]) -> list[Array]:
    """Cast the arrays of floats, or all if there are none. Complex ones stay complex."""
    kinds = "fc" if any(array.dtype.kind in "fc" for array in arrays) else "biu"
    targets = dict.fromkeys(kinds, dtype) | {"c": np.result_type(dtype, np.complex64)}
    return [array.astype(targets.get(array.dtype.kind, array.dtype)) for array in arrays]


def _casting(make: Function, dtype: np.dtype[Any]) -> Callable[..., Any]:
    def is_array(value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def make_and_cast(*args: Any, **kwargs: Any) -> Any:
        flattener = Flattener(lambda value: not is_container(value), is_array)
        root = flattener.add(make(*args, **kwargs), "made")
        arrays = {name: leaf for name, leaf in flattener.leaves.items() if is_array(leaf)}
        cast = dict(zip(arrays, cast_arrays([*arrays.values()], dtype), strict=True))
        return rebuild(root, tuple(flattener.nodes), flattener.leaves | cast, {}, {})

    return make_and_cast
