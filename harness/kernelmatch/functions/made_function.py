"""Analyse and port a function whose examples come from a maker, for each of its options."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.flat_function import FlatFunction
from kernelmatch.core.parameter_values import coerce_settings, describe_settings
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.sizes import Size
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.core.text import join_names
from kernelmatch.core.units import format_size
from kernelmatch.functions.arguments import parse_setting
from kernelmatch.functions.casting import casts_examples
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function, FunctionLoader
from kernelmatch.functions.made_analysis import analyse_made_examples, small_calls
from kernelmatch.functions.maker import ExampleMaker, MadeExamples, differing_constants
from kernelmatch.functions.wrapping import PortedVariant, PortGenerator, analyse_and_port

_DEFAULT_LENGTHS = {1: 256, 2: 256, 3: 64}
"""These are by rank. One length often stands for two axes, so it is no longer than two are."""
_DEFAULT_LENGTH_AT_HIGHER_RANK = 16
_SWEEP_FACTORS = {1: 16, 2: 16, 3: 4}
_GENERATED_METHODS = frozenset(
    {"__init__", "__post_init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"}
    | {"__getnewargs__", "__replace__", "_replace", "_asdict"}
)
"""A dataclass or a named tuple has these without holding any of the work that is timed."""


@dataclass(frozen=True)
class MakerRequest:
    """A function, its maker and what the user asked of them, which any process can load."""

    plain: PlainFunction
    maker: PlainFunction
    settings: Mapping[str, Any]
    varied: Mapping[str, Sequence[Any]]
    sizes: tuple[Size, ...]
    is_sweep: bool


@dataclass(frozen=True)
class MadeVariant(PortedVariant):
    """A variant whose options go to a maker."""

    examples: MadeExamples


class MadeFunction:
    """A request's function and maker, loaded."""

    def __init__(self, request: MakerRequest, loader: FunctionLoader) -> None:
        self.request = request
        with in_plugin_cwd():
            make, self.function = loader.load(request.maker), loader.load(request.plain)
        names = [*request.settings, *request.varied]
        self.maker = ExampleMaker.from_function(request.maker.name, make, names)
        if casts_examples(names, request.plain.name, self.function):
            self.maker = self.maker.with_cast()
        rank = len(self.maker.axes_for(request.sizes))
        self.default_size = (_DEFAULT_LENGTHS.get(rank, _DEFAULT_LENGTH_AT_HIGHER_RANK),) * rank
        """The size if the user gives none. It is empty if the maker is given no lengths."""
        self.sweep_size = tuple(n * _SWEEP_FACTORS.get(rank, 1) for n in self.default_size)

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The smallest and the largest size at which the maker will be called are among these."""
        default = self.sweep_size if self.request.is_sweep else self.default_size
        return self.request.sizes or (default,)

    def examples_by_variant(self) -> list[MadeExamples]:
        request, options = self.request, self.maker.options
        choices = {k: request.varied.get(k) or [request.settings[k]] for k in options}
        typed = {name: parse_setting(options[name], values) for name, values in choices.items()}
        combinations = (
            coerce_settings(dict(zip(choices, values, strict=True)), typed)
            for values in itertools.product(*choices.values())
        )
        settings = {k: v for k, v in request.settings.items() if k not in options}
        varied = {k: v for k, v in request.varied.items() if k not in options}
        return [
            MadeExamples(request.plain.name, self.function, self.maker, chosen, settings, varied)
            for chosen in {describe_settings(chosen): chosen for chosen in combinations}.values()
        ]

    def analyse_and_port(
        self,
        tolerance: StatedTolerance | None,
        operation: str,
        report_step: Callable[[str], object],
    ) -> list[MadeVariant]:
        report_step(f"calling {self.maker.name}")
        as_parameters, variants = self._changing_constants(), []
        for examples in self.examples_by_variant():
            examples = replace(examples, as_parameters=as_parameters)
            report_step(f"calling {self.maker.name}")
            if self.default_size:
                port_generator = PortGenerator(operation, report_step)
                with in_plugin_cwd():
                    function, info, notes = analyse_made_examples(
                        examples, self.sizes, tolerance, port_generator
                    )
                ports = port_generator.ports
            else:
                _, function, arguments, _ = examples.bind(())
                info, ports, notes = analyse_and_port(
                    examples.name, function, arguments, tolerance, operation, report_step
                )
            variants.append(MadeVariant(examples.options, function, info, ports, notes, examples))
        _require_one_signature(variants)
        if self.request.maker.is_newer:
            self._require_no_new_methods(variants[0].function)
        return variants

    def _require_no_new_methods(self, function: Function) -> None:
        """The gate's old side would run them, and a change in them would go unseen."""
        nodes = function.structure.nodes if isinstance(function, FlatFunction) else ()
        for kind in (base for node in nodes for base in node.kind.__mro__):
            has_code = any(
                isinstance(member, FunctionType | property) and name not in _GENERATED_METHODS
                for name, member in vars(kind).items()
            )
            if has_code and kind.__module__ == self.maker.function.__module__:
                raise KernelmatchError(
                    f"it has no {self.maker.name}, and today's would give it today's "
                    f"{kind.__name__}; put {self.maker.name} in a file of its own, which imports "
                    f"{kind.__name__}"
                )

    def _changing_constants(self) -> frozenset[str]:
        """Return the leaves that must be parameters, such as an object's dtype that is varied."""
        by_variant, smallest = self.examples_by_variant(), min(self.sizes, key=math.prod)
        if not self.default_size and len(by_variant) == 1:
            return frozenset()
        functions: list[Function] = []
        for examples in by_variant:
            calls = small_calls(examples, smallest) if self.default_size else iter(())
            # These two stand for all sizes. Where they are missing, the user's own must do.
            found = [call.function for call in itertools.islice(calls, 2)]
            for size in self.sizes[: 2 - len(found)]:
                found.append(examples.bind(size).function)
            if not isinstance(found[0], FlatFunction):
                break
            functions += found
        return frozenset().union(*(differing_constants(functions[0], f) for f in functions[1:]))

    def size_of(self, info: FunctionInfo) -> Size:
        """Return the size at which a variant runs if the user gives none."""
        return self.default_size or info.dims.example_size

    def notes(self) -> list[str]:
        if self.request.sizes or self.request.is_sweep or not self.default_size:
            return []
        size = format_size(self.default_size)
        return [f"{self.maker.name} was given the size {size}; choose your own with --size"]


def _require_one_signature(variants: Sequence[MadeVariant]) -> None:
    """The variants are one operation, so they may differ only in dtypes, shapes and values."""

    def outline(variant: MadeVariant) -> dict[str, object]:
        info, function = variant.info, variant.function
        flat = function if isinstance(function, FlatFunction) else None
        return {
            "its objects": flat and flat.structure.outline,
            "what it assigns to": flat and flat.layout.slots,
            "its arrays": list(info.arguments.arrays),
            "its parameters": list(info.arguments.parameters),
            "the inputs that it writes to": info.behaviour.updates,
            "the number of lengths in its size": len(info.dims.example_size),
        }

    first = outline(variants[0])
    for variant in variants[1:]:
        info = variant.info
        if differing := [what for what, value in outline(variant).items() if value != first[what]]:
            raise KernelmatchError(
                f"{info.name} differs in {join_names(differing)} between "
                f"{variants[0].info.arguments.made_by} and {info.arguments.made_by}; "
                "run them one at a time, with --param"
            )
