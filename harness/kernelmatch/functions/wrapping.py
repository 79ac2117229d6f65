"""Analyse a plain function and generate its ports. `run`, `apply` and `new` all start here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kernelmatch.core.parameter_values import describe_value
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.functions.analysis import analyse_function
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.functions.ports import GeneratedPorts, generate_ports
from kernelmatch.functions.trace_facts import TraceFacts
from kernelmatch.verification.halo import require_true_halo
from kernelmatch.verification.shape_inference import infer_shape_rule


class PortedFunction(NamedTuple):
    """A function's analysis and its ports, from which all of its definitions can be built."""

    info: FunctionInfo
    ports: GeneratedPorts
    notes: list[str]


@dataclass(frozen=True)
class PortedVariant:
    """The analysis and the ports for one combination of a maker's options, or for one dtype."""

    options: Mapping[str, Any]
    function: Function
    info: FunctionInfo
    ports: GeneratedPorts
    notes: list[str]

    @property
    def option_texts(self) -> dict[str, str]:
        return {name: describe_value(value) for name, value in self.options.items()}


class PortGenerator:
    """Generates the ports when the analysis asks for what only a trace shows."""

    ports: GeneratedPorts

    def __init__(self, operation: str, report_step: Callable[[str], object]) -> None:
        self._operation, self._report_step = operation, report_step

    def __call__(self, info: FunctionInfo, function: Function) -> TraceFacts:
        self._report_step(f"tracing {info.name}")
        self.ports = generate_ports(info, info.with_flat_results(function), self._operation)
        self._report_step(f"calling {info.name} on small inputs")
        return self.ports.facts


@in_plugin_cwd()
def analyse_and_port(
    name: str,
    function: Function,
    examples: BoundArguments,
    tolerance: StatedTolerance | None = None,
    operation_name: str | None = None,
    report_step: Callable[[str], object] = lambda step: None,
) -> PortedFunction:
    """Call and trace the function. Its ports implement `operation_name`, by default its own."""
    examples = examples.with_native_arrays()
    port_generator = PortGenerator(operation_name or name, report_step)
    report_step(f"calling {name}")
    info, notes = analyse_function(name, function, examples, tolerance, port_generator)
    if port_generator.ports.by_rows and _rows_are_independent(info, function):
        info = replace(info, by_rows=True)
    return PortedFunction(info, port_generator.ports, notes)


def _rows_are_independent(info: FunctionInfo, function: Function) -> bool:
    """Test on the function what its trace shows, since the user could not fix a false `by_rows`."""
    if not (info.dims.is_image and info.has_probes):
        return False
    operation = replace(info, by_rows=True).operation(function)
    try:
        require_true_halo(operation, infer_shape_rule(operation), {})
    except Exception:
        return False
    return True
