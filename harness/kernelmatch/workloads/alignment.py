"""Makes sure that images which are combined cell by cell really line up."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.units import format_size
from kernelmatch.formats.source import Source
from kernelmatch.formats.views import FlippedView

_MAX_SHIFT_IN_CELLS = 0.25
"""This allows for the rounded coordinates in text headers, but not for a half-cell shift."""


def require_one_size(images: Sequence[Source]) -> None:
    for image in images:
        if image.size != images[0].size:
            raise KernelmatchError(
                f"{image.name} is {format_size(image.size)} but {images[0].name} is "
                f"{format_size(images[0].size)}; give frames of one shape"
            )


def require_one_grid(images: Sequence[Source]) -> None:
    """Raise unless all the images that have coordinates cover the same ground."""
    located = [
        (image, image.georeference.transform)
        for image in images
        if image.georeference and image.georeference.transform
    ]
    for (previous, previous_transform), (image, transform) in pairwise(located):
        height, width = image.size
        corners = [[0, width, 0], [0, 0, height], [1, 1, 1]]
        shifts = np.subtract(transform[:6], previous_transform[:6]).reshape(2, 3) @ corners
        cell_size = math.sqrt(abs(previous_transform.determinant))
        if np.abs(shifts).max() > _MAX_SHIFT_IN_CELLS * cell_size:
            raise KernelmatchError(
                f"{image.name} and {previous.name} lie on different grids; put them on one with "
                "gdalwarp, or join neighbouring tiles with gdal_merge"
            )


def in_row_order_of(model: Source | None, source: Source) -> Source:
    """Return the source, flipped if its header states another row order than the model's."""
    if model is None or source.row_order == model.row_order:
        return source
    if source.row_order:
        source.add_note(
            f"its ROWORDER is {source.row_order}, so it is flipped to {model.row_order}"
        )
        return FlippedView(source)
    if source.header is not None and model.row_order == "TOP-DOWN":
        source.add_note("it has no ROWORDER, and is taken as TOP-DOWN like the others")
    return source
