"""Decides where each stage of a chain gets its arguments, and refuses stages that do not fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelmatch.core.definitions import ChainStage, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.shape_rule import ArrayShapeRule, ShapeRule
from kernelmatch.verification.derived_parameters import derive_parameters_lazily
from kernelmatch.verification.shape_inference import shape_rule_of, small_inputs


@dataclass
class ChainWiring:
    """A chain's stages, and the inputs and parameters of the chain as a whole."""

    stages: list[ChainStage] = field(default_factory=list)
    input_names: list[str] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)
    sharing_keys: dict[str, str | None] = field(default_factory=dict)
    """For each parameter, what a later stage's must match to share it. None is never shared."""

    def add_input(self, operation: Operation, name: str) -> int:
        """Add a stage's input to the chain's, and return its index there."""
        self.input_names.append(self._free_name(operation, name))
        return len(self.input_names) - 1

    def add_parameter(self, operation: Operation, name: str, is_shareable: bool) -> str:
        """Add a stage's parameter, and return the chain's name for it.

        Stages share a parameter that has the same name and default. A plain function shares only
        with other plain functions, since a file's header may set an operation's parameter.
        """
        key = None
        if is_shareable:
            key = repr((bool(operation.plain_function), operation.defaults[name]))
            if self.sharing_keys.get(name) == key:
                return name
        chain_name = self._free_name(operation, name)
        self.sharing_keys[chain_name] = key
        if name in operation.defaults:
            self.defaults[chain_name] = operation.defaults[name]
        return chain_name

    def _free_name(self, operation: Operation, name: str) -> str:
        while name in self.input_names or name in self.sharing_keys:
            name = f"{operation.name}_{name}"
        return name


def wire_stages(operations: Sequence[Operation]) -> ChainWiring:
    """Raise KernelmatchError if an operation cannot take the results of the one before it."""
    wiring = ChainWiring()
    for operation, per_frame in zip(operations, _runs_per_frame(operations), strict=True):
        previous = wiring.stages[-1] if wiring.stages else None
        piped_count, takes_planes = 0, False
        if previous:
            piped_count, takes_planes = _connect(previous, operation, per_frame)
        extra_names = operation.input_names[piped_count:]
        extra_indices = tuple(wiring.add_input(operation, name) for name in extra_names)
        sample = small_inputs(operation)
        derived = operation.derive(*sample.arrays) if operation.derive else {}
        parameter_names = {}
        for name in {**operation.defaults, **sample.parameters, **derived}:
            is_shareable = name in operation.defaults and name not in derived
            parameter_names[name] = wiring.add_parameter(operation, name, is_shareable)
        # Piped inputs and single frames do not exist before the chain runs. A `derive` that looks
        # at one of them must wait for each call.
        late_count = max(piped_count, 1 if per_frame else 0)
        early_inputs = [*[None] * late_count, *sample.arrays[late_count:]]
        early = derive_parameters_lazily(operation, early_inputs.__getitem__, sample.parameters)
        piped_rules = shape_rule_of(operation).inputs[:piped_count]
        wiring.stages.append(
            ChainStage(
                operation,
                tuple(rule.dtype for rule in piped_rules),
                takes_planes,
                extra_indices,
                parameter_names,
                per_frame,
                derives_each_call=early is None,
                piped_nodata=previous.operation.nodata if previous else None,
            )
        )
    return wiring


def _runs_per_frame(operations: Sequence[Operation]) -> list[bool]:
    """Return, for each stage, whether it is called for each frame of a stack.

    That holds for an image-to-image stage which leads up to a stage that takes a stack, or which
    follows a stage that gives one.
    """
    rules = [shape_rule_of(operation) for operation in operations]
    leading = next((index for index, rule in enumerate(rules) if not _is_image_to_image(rule)), 0)
    takes_stack = bool(rules[leading].inputs) and rules[leading].inputs[0].kind == "stack"
    per_frame = [True] * leading if takes_stack and leading else [False]
    for index in range(len(per_frame), len(rules)):
        previous, rule = rules[index - 1], rules[index]
        if per_frame[-1]:
            gets_frames = True
        else:
            gives_stack = len(previous.results) == 1 and previous.output.kind == "stack"
            gets_frames = gives_stack and not _takes_planes(*operations[index - 1 : index + 1])
        per_frame.append(gets_frames and _is_image_to_image(rule))
    return per_frame


def _is_image_to_image(rule: ShapeRule) -> bool:
    return [array.kind for array in (*rule.inputs[:1], *rule.results)] == ["plane", "plane"]


def _takes_planes(producer: Operation, consumer: Operation) -> bool:
    """Return whether the consumer's inputs are the leading planes of the producer's one result,
    as hue and saturation are of `hsv`'s."""
    if consumer.via == producer.name:
        return True
    producer_rule, inputs = shape_rule_of(producer), shape_rule_of(consumer).inputs
    plane_count, *plane_axes = producer_rule.output.axes or (0,)
    has_planes = isinstance(plane_count, int) and 1 < len(inputs) <= plane_count
    ranks_match = all(len(array.axes) == len(plane_axes) for array in inputs)
    # A stack that is computed from a stack holds frames, not planes.
    has_frames = any(array.kind == "stack" for array in producer_rule.inputs)
    return len(producer_rule.results) == 1 and has_planes and ranks_match and not has_frames


def _connect(previous: ChainStage, consumer: Operation, per_frame: bool) -> tuple[int, bool]:
    """Return how many inputs the consumer gets from the stage before, and whether as planes."""
    producer = previous.operation
    producer_rule, inputs = shape_rule_of(producer), shape_rule_of(consumer).inputs
    is_via = consumer.via == producer.name and not previous.runs_per_frame
    takes_planes = not previous.runs_per_frame and _takes_planes(producer, consumer)
    if takes_planes:
        piped = [(producer_rule.output.axes[1:], producer_rule.output.dtype)] * len(inputs)
    else:
        piped = [(result.axes, result.dtype) for result in producer_rule.results]
    axes, dtype = piped[0]
    if previous.runs_per_frame and not per_frame:
        piped[0] = ("N", *axes), dtype
    elif per_frame and not previous.runs_per_frame:
        piped[0] = axes[1:], dtype
    if len(piped) > len(inputs):
        raise KernelmatchError(
            f"{consumer.name} cannot follow {producer.name}: it takes {len(inputs)} input(s), "
            f"and {producer.name} gives {len(piped)}; put a stage between them that picks some"
        )
    for name, (axes, dtype), wanted in zip(consumer.input_names, piped, inputs, strict=False):
        if not (_axes_fit(axes, wanted) and (is_via or _can_cast(dtype, wanted.dtype))):
            raise KernelmatchError(
                f"{consumer.name} cannot follow {producer.name}: its input {name} is "
                f"{_describe_array(wanted.axes, wanted.dtype)}, and it would get "
                f"{_describe_array(axes, dtype)}; change the order, or put a stage between them"
            )
    return len(piped), takes_planes


def _can_cast(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """A float may lose precision on the way, but an integer must not lose range."""
    return bool(np.can_cast(source, target, "safe" if target.kind in "iu" else "same_kind"))


def _axes_fit(axes: Sequence[int | str], wanted: ArrayShapeRule) -> bool:
    """A fixed length must match, since kernels rely on it. Only a stack's frame count may vary."""
    if len(axes) != len(wanted.axes):
        return False
    first = 1 if wanted.kind == "stack" else 0
    pairs = zip(axes[first:], wanted.axes[first:], strict=True)
    return all(length == required for length, required in pairs if isinstance(required, int))


def _describe_array(axes: Sequence[int | str], dtype: np.dtype[Any]) -> str:
    return f"{dtype} ({', '.join(map(str, axes))})"
