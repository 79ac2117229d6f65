"""Colour frames given to an operation that combines single bands: it runs once for each colour."""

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


def by_colour(
    operation: Operation, feeds: Sequence[BoundInput], leading: int = 0
) -> list[list[BoundInput]]:
    """The feeds for red, green and blue; or the feeds alone, if the frames are not in colour."""
    lead = feeds[leading]
    if _combines_bands(operation) and _is_in_colour(lead, feeds):
        for source in lead.sources:
            if not _has_planes(source, lead):
                raise KernelmatchError(
                    f"{source.name} is a single band, and other frames are in colour; "
                    "stack the two kinds apart"
                )
        return [[_plane(feed, index) for feed in feeds] for index in range(3)]
    for feed in feeds:
        for source in feed.sources if feed.rule.kind == "stack" else ():
            if source.has_rgb_planes:
                raise KernelmatchError(
                    f"{source.name} holds red, green and blue planes, which a stack would mix; "
                    "split the channels and stack each one"
                )
            doubtful = source.may_be_rgb or (len(feed.sources) > 1 and source.path)
            if source.frame_count == 3 and not source.is_colour and doubtful:
                source.add_note("its three planes are taken as frames, not colours")
    return [list(feeds)]


def _combines_bands(operation: Operation) -> bool:
    layout = shape_rule_of(operation)
    kinds = [each.kind for each in layout.inputs]
    several = len(kinds) > 1 or kinds == ["stack"]
    bands = {*kinds} <= {"plane", "stack"} and layout.output.kind == "plane"
    return several and bands and not operation.via


def _is_in_colour(lead: BoundInput, feeds: Sequence[BoundInput]) -> bool:
    if any(source.has_rgb_planes or _is_painted(source) for source in lead.sources):
        return True
    if not all(_has_planes(source, lead) and not source.is_colour for source in lead.sources):
        return False
    if lead.rule.kind == "stack":
        return len(lead.sources) > 1
    return any(_has_planes(feed.first_source, feed) for feed in feeds if feed is not lead)


def _has_planes(source: Source, feed: BoundInput) -> bool:
    if source.is_colour or source.has_rgb_planes or source.may_be_rgb:
        return True
    return feed.rule.kind == "plane" and source.frame_count == 3 and not source.is_video


def _is_painted(source: Source) -> bool:
    """Grey is often saved as colour, and a film may start in black."""
    if not source.is_colour:
        return False
    if not source.can_stream_rows:
        return not all(map(is_grey, source.frames()))
    with closing(source.read_bands(0, source.split_rows(source.size[0]))) as pieces:
        return not all(map(is_grey, pieces))


def _plane(feed: BoundInput, index: int) -> BoundInput:
    """A single band, such as a grey master, serves every colour."""
    planes = (ColourPlaneView(s, index) if _has_planes(s, feed) else s for s in feed.sources)
    return replace(feed, sources=tuple(planes))
