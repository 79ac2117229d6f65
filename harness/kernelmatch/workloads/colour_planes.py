"""Splits colour frames into red, green and blue, for an operation that combines grey images.

Such an operation, like `calibrate` or `stack_mean`, then runs once for each colour.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.convert import is_grey
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import ColourPlaneView
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.binding import BoundInput


def split_by_colour(
    operation: Operation, inputs: Sequence[BoundInput], leading_index: int = 0
) -> list[list[BoundInput]]:
    """Return the inputs for red, for green and for blue, or just one set if there is no colour."""
    leading = inputs[leading_index]
    if _combines_grey_images(operation) and _is_in_colour(leading, inputs):
        for source in leading.sources:
            if not _has_colour_planes(source, leading):
                raise KernelmatchError(
                    f"{source.name} is a single band, and other frames are in colour; "
                    "stack the two kinds apart"
                )
        return [[_colour_plane(bound, colour) for bound in inputs] for colour in range(3)]
    for bound in inputs:
        if bound.rule.kind == "stack":
            _require_grey_frames(bound)
    return [list(inputs)]


def _combines_grey_images(operation: Operation) -> bool:
    rule = shape_rule_of(operation)
    kinds = [input_rule.kind for input_rule in rule.inputs]
    takes_several = len(kinds) > 1 or kinds == ["stack"]
    are_grey = {*kinds} <= {"plane", "stack"} and rule.output.kind == "plane"
    return takes_several and are_grey and not operation.via


def _is_in_colour(leading: BoundInput, inputs: Sequence[BoundInput]) -> bool:
    sources = leading.sources
    if any(source.has_rgb_planes or _has_coloured_pixels(source) for source in sources):
        return True
    # Unlabelled cubes of three planes count as colour only if there is more than one of them.
    if not all(_has_colour_planes(source, leading) and not source.is_colour for source in sources):
        return False
    if leading.rule.kind == "stack":
        return len(sources) > 1
    others = (bound for bound in inputs if bound is not leading)
    return any(_has_colour_planes(bound.first_source, bound) for bound in others)


def _has_colour_planes(source: Source, bound: BoundInput) -> bool:
    if source.is_colour or source.has_rgb_planes or source.may_be_rgb:
        return True
    return bound.rule.kind == "plane" and source.frame_count == 3 and not source.is_video


def _has_coloured_pixels(source: Source) -> bool:
    """This may read every frame: grey is often saved as colour, and a film may start in black."""
    if not source.is_colour:
        return False
    if not source.can_stream_rows:
        return not all(map(is_grey, source.frames()))
    with closing(source.read_bands(0, source.split_rows(source.size[0]))) as bands:
        return not all(map(is_grey, bands))


def _colour_plane(bound: BoundInput, colour: int) -> BoundInput:
    """A grey source, such as a master dark, serves every colour."""
    planes = (
        ColourPlaneView(source, colour) if _has_colour_planes(source, bound) else source
        for source in bound.sources
    )
    return replace(bound, sources=tuple(planes))


def _require_grey_frames(stack: BoundInput) -> None:
    """Raise if the stack would mix colour planes, and add a note where it might."""
    for source in stack.sources:
        if source.has_rgb_planes:
            raise KernelmatchError(
                f"{source.name} holds red, green and blue planes, which a stack would mix; "
                "split the channels and stack each one"
            )
        is_ambiguous = source.may_be_rgb or (len(stack.sources) > 1 and source.path)
        if source.frame_count == 3 and not source.is_colour and is_ambiguous:
            source.add_note("its three planes are taken as frames, not colours")
