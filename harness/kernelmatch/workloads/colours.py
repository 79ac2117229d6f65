"""Colour frames given to an operation that combines single bands: it runs once for each colour."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.convert import is_grey
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import ColourPlane
from kernelmatch.verification.shape_inference import cached_layout
from kernelmatch.workloads.binding import Feed


def by_colour(operation: Operation, feeds: Sequence[Feed], leading: int = 0) -> list[list[Feed]]:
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
        for source in feed.sources if feed.layout.kind == "stack" else ():
            if source.rgb_planes:
                raise KernelmatchError(
                    f"{source.name} holds red, green and blue planes, which a stack would mix; "
                    "split the channels and stack each one"
                )
            doubtful = source.may_be_rgb or (len(feed.sources) > 1 and source.path)
            if source.count == 3 and not source.colour and doubtful:
                source.remark("its three planes are taken as frames, not colours")
    return [list(feeds)]


def _combines_bands(operation: Operation) -> bool:
    layout = cached_layout(operation)
    kinds = [each.kind for each in layout.inputs]
    several = len(kinds) > 1 or kinds == ["stack"]
    bands = {*kinds} <= {"plane", "stack"} and layout.output.kind == "plane"
    return several and bands and not operation.via


def _is_in_colour(lead: Feed, feeds: Sequence[Feed]) -> bool:
    if any(source.rgb_planes or _is_painted(source) for source in lead.sources):
        return True
    if not all(_has_planes(source, lead) and not source.colour for source in lead.sources):
        return False
    if lead.layout.kind == "stack":
        return len(lead.sources) > 1
    return any(_has_planes(feed.first, feed) for feed in feeds if feed is not lead)


def _has_planes(source: Source, feed: Feed) -> bool:
    if source.colour or source.rgb_planes or source.may_be_rgb:
        return True
    return feed.layout.kind == "plane" and source.count == 3 and not source.is_video


def _is_painted(source: Source) -> bool:
    """Grey is often saved as colour, and a film may start in black."""
    if not source.colour:
        return False
    if not source.streams_rows:
        return not all(map(is_grey, source.frames()))
    with closing(source.bands(0, source.pieces(source.size[0]))) as pieces:
        return not all(map(is_grey, pieces))


def _plane(feed: Feed, index: int) -> Feed:
    """A single band, such as a grey master, serves every colour."""
    planes = (ColourPlane(s, index) if _has_planes(s, feed) else s for s in feed.sources)
    return replace(feed, sources=tuple(planes))
