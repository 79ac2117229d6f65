"""Turns a matplotlib figure into the contents of an SVG or a PNG file."""

from __future__ import annotations

import io

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from PIL import Image

DPI = 144
# Without a date and a version in them, the same runs always give the same files.
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def to_svg(figure: Figure) -> str:
    stream = io.StringIO()
    FigureCanvasSVG(figure).print_svg(stream, metadata=_NO_METADATA)  # type: ignore[no-untyped-call]
    return stream.getvalue()


def to_png(figure: Figure) -> bytes:
    figure.set_dpi(DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    pixels = canvas.buffer_rgba()  # type: ignore[no-untyped-call]
    image = Image.frombuffer("RGBA", canvas.get_width_height(), pixels).convert("RGB")
    stream = io.BytesIO()
    _reduce_to_palette(image).save(stream, "PNG", dpi=(DPI, DPI))
    return stream.getvalue()


def _reduce_to_palette(image: Image.Image) -> Image.Image:
    """Keep only 128 colours, which makes the file much smaller."""
    reduced = image.quantize(128, Image.Quantize.FASTOCTREE)
    # The octree averages similar colours, which would leave the background slightly grey.
    palette = reduced.getpalette() or []
    background_index = reduced.tobytes()[0]
    palette[3 * background_index : 3 * background_index + 3] = 255, 255, 255
    reduced.putpalette(palette)
    return reduced
