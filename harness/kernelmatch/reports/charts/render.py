"""A figure as SVG and PNG, both kept small: a report holds each SVG twice."""

from __future__ import annotations

import io
import re

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from PIL import Image

DPI = 144
# Verdana is about as wide as DejaVu Sans, for which the margins were computed.
FONTS = "DejaVu Sans,Verdana,sans-serif"
NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def to_png(figure: Figure) -> bytes:
    figure.set_dpi(DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    pixels = canvas.buffer_rgba()  # type: ignore[no-untyped-call]
    image = Image.frombuffer("RGBA", canvas.get_width_height(), pixels).convert("RGB")
    stream = io.BytesIO()
    _with_palette(image).save(stream, "PNG", dpi=(DPI, DPI))
    return stream.getvalue()


def _with_palette(image: Image.Image) -> Image.Image:
    small = image.quantize(128, Image.Quantize.FASTOCTREE)
    # The octree averages near colours, which would leave the paper slightly grey.
    palette, paper = small.getpalette() or [], small.tobytes()[0]
    palette[3 * paper : 3 * paper + 3] = 255, 255, 255
    small.putpalette(palette)
    return small


def to_svg(figure: Figure) -> str:
    stream = io.StringIO()
    FigureCanvasSVG(figure).print_svg(stream, metadata=NO_METADATA)  # type: ignore[no-untyped-call]
    svg = stream.getvalue()
    # Users' text is escaped, so it holds no "<", and only tags are rewritten.
    svg = re.sub(r"<[^>]*>", lambda tag: _compact(tag[0]), svg[svg.index("<svg") :])
    svg = re.sub(r">\s+<", "><", svg).replace("<g/>", "")
    svg = svg.replace("<svg ", f'<svg font-family="{FONTS}" ', 1)
    while (flatter := re.sub(r"<g>((?:(?!<g[ >]).)*?)</g>", r"\1", svg)) != svg:
        svg = flatter
    # Neighbours of one style share it. Plain inheritance works in editors that ignore classes.
    return re.sub(_RUN_OF_ONE_STYLE, _grouped, svg)


_RUN_OF_ONE_STYLE = (
    r'<(?:text|use|path)[^>]*?( style="[^"]*")[^>]*>(?:[^<]*</text>)?'
    r"(?:<(?:text|use|path)[^>]*?\1[^>]*>(?:[^<]*</text>)?)+"
)


def _grouped(run: re.Match[str]) -> str:
    style = run[1]
    if "opacity" in style:
        return run[0]
    return f"<g{style}>{re.sub(r'<[^>]*>', lambda tag: tag[0].replace(style, ''), run[0])}</g>"


def _compact(tag: str) -> str:
    tag = " ".join(tag.split())
    if tag.startswith("<g id="):
        return re.sub(r' id="[^"]*"', "", tag)
    if tag.startswith("<text"):
        tag = re.sub(r' transform="rotate\(-?0 [^)]*\)"|; text-anchor: start', "", tag)
        tag = re.sub(r"font-family: [^;\"]*;? ?", "", tag)
    # Every chart's limits hold all of its data, so nothing needs clipping.
    tag = re.sub(r' clip-path="[^"]*"', "", tag)
    tag = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(?<!^) ?([MLCz]) ?", r"\1", path[0]), tag)
    return re.sub(r"(\.\d\d)\d+", r"\1", tag).replace(": ", ":").replace("; ", ";")
