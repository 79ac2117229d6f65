"""How each stage of a chain takes its arguments, and why some cannot follow others."""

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
class Wiring:
    links: list[ChainStage] = field(default_factory=list)
    input_names: list[str] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    """Each name, with its default or else a mark of its own, so that it is never shared."""
    defaults: dict[str, Any] = field(default_factory=dict)

    def new_name(self, stage: Operation, name: str) -> str:
        """Its own if that is free, and otherwise with its stage's in front."""
        while name in self.input_names or name in self.parameters:
            name = f"{stage.name}_{name}"
        return name

    def add_parameter(self, stage: Operation, name: str, is_shareable: bool) -> str:
        """Stages share one that has the same name and the same default.

        A plain function shares only with other functions, since a header may set an operation's.
        """
        default = (bool(stage.plain_function), stage.defaults[name]) if is_shareable else object()
        if name in self.parameters and repr(self.parameters[name]) == repr(default):
            return name
        self.parameters[shared := self.new_name(stage, name)] = default
        if name in stage.defaults:
            self.defaults[shared] = stage.defaults[name]
        return shared


def wire(stages: Sequence[Operation]) -> Wiring:
    wiring, layouts = Wiring(), [shape_rule_of(each) for each in stages]
    mapped = _mapped(stages, layouts)
    for number, (stage, layout) in enumerate(zip(stages, layouts, strict=True)):
        taken, takes_planes = 0, False
        if number:
            taken, takes_planes = _joint(stages, layouts, mapped, number)
        first = len(wiring.input_names)
        for name in stage.input_names[taken:]:
            wiring.input_names.append(wiring.new_name(stage, name))
        sample = small_inputs(stage)
        derived = stage.derive(*sample.arrays) if stage.derive else {}
        names = {
            name: wiring.add_parameter(stage, name, name in stage.defaults and name not in derived)
            for name in {**stage.defaults, **sample.parameters, **derived}
        }
        unseen = max(taken, mapped[number])
        seen = [*[None] * unseen, *sample.arrays[unseen:]]
        early = derive_parameters_lazily(stage, seen.__getitem__, sample.parameters)
        wiring.links.append(
            ChainStage(
                stage,
                tuple(each.dtype for each in layout.inputs[:taken]),
                takes_planes,
                tuple(range(first, len(wiring.input_names))),
                names,
                mapped[number],
                derives_each_call=early is None,
                piped_nodata=stages[number - 1].nodata if number else None,
            )
        )
    return wiring


def _mapped(stages: Sequence[Operation], layouts: Sequence[ShapeRule]) -> list[bool]:
    """One-image stages that come before a stack's stage, or after a stage that gives a stack."""

    def is_one_image(layout: ShapeRule) -> bool:
        kinds = [each.kind for each in (*layout.inputs[:1], *layout.results)]
        return kinds == ["plane", "plane"]

    leading = next((n for n, each in enumerate(layouts) if not is_one_image(each)), 0)
    is_stacked = bool(layouts[leading].inputs) and layouts[leading].inputs[0].kind == "stack"
    mapped = [True] * leading if is_stacked and leading else [False]
    for number in range(len(mapped), len(layouts)):
        before, layout = layouts[number - 1], layouts[number]
        gives_stack = mapped[-1] or (len(before.results) == 1 and before.output.kind == "stack")
        is_via = stages[number].via == stages[number - 1].name
        is_split = not mapped[-1] and (is_via or _takes_planes(before, layout))
        mapped.append(gives_stack and is_one_image(layout) and not is_split)
    return mapped


def _takes_planes(before: ShapeRule, layout: ShapeRule) -> bool:
    """As hue and saturation are taken from hsv. A stack that is fed from a stack has frames."""
    count, *plane = before.output.axes or (0,)
    has_planes = isinstance(count, int) and 1 < len(layout.inputs) <= count
    is_alike = all(len(each.axes) == len(plane) for each in layout.inputs)
    has_frames = any(each.kind == "stack" for each in before.inputs)
    return len(before.results) == 1 and has_planes and is_alike and not has_frames


def _joint(
    stages: Sequence[Operation], layouts: Sequence[ShapeRule], mapped: Sequence[bool], number: int
) -> tuple[int, bool]:
    """How many inputs a stage gets from the one before, and whether they are planes."""
    giver, taker = stages[number - 1 : number + 1]
    before, layout = layouts[number - 1 : number + 1]
    is_via = taker.via == giver.name and not mapped[number - 1]
    takes_planes = is_via or (not mapped[number - 1] and _takes_planes(before, layout))
    if takes_planes:
        given = [(before.output.axes[1:], before.output.dtype)] * len(layout.inputs)
    else:
        given = [(each.axes, each.dtype) for each in before.results]
    if mapped[number - 1] != mapped[number]:
        axes, dtype = given[0]
        given[0] = (("N", *axes) if mapped[number - 1] else axes[1:]), dtype
    if len(given) > len(layout.inputs):
        raise KernelmatchError(
            f"{taker.name} cannot follow {giver.name}: it takes {len(layout.inputs)} input(s), "
            f"and {giver.name} gives {len(given)}; put a stage between them that picks some"
        )
    for name, (axes, dtype), wanted in zip(taker.input_names, given, layout.inputs, strict=False):
        is_castable = is_via or np.can_cast(dtype, wanted.dtype, "same_kind")
        is_narrowed = wanted.dtype.kind in "iu" and not np.can_cast(dtype, wanted.dtype)
        if not _axes_fit(axes, wanted) or not is_castable or (is_narrowed and not is_via):
            raise KernelmatchError(
                f"{taker.name} cannot follow {giver.name}: its input {name} is "
                f"{_described(wanted.axes, wanted.dtype)}, and it would get "
                f"{_described(axes, dtype)}; change the order, or put a stage between them"
            )
    return len(given), takes_planes


def _axes_fit(axes: Sequence[int | str], wanted: ArrayShapeRule) -> bool:
    """A kernel trusts a fixed length, but for the number of a stack's frames."""
    if len(axes) != len(wanted.axes):
        return False
    pairs = [*zip(axes, wanted.axes, strict=True)][wanted.kind == "stack" :]
    return all(got == want for got, want in pairs if isinstance(want, int))


def _described(axes: Sequence[int | str], dtype: np.dtype[Any]) -> str:
    return f"{dtype} ({', '.join(map(str, axes))})"
