"""A figure as SVG and PNG."""

from __future__ import annotations

import io

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from PIL import Image

DPI = 144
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
    return stream.getvalue()
