"""Defines the `photo` dataset from the portrait of Grace Hopper that comes with matplotlib."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

FILE_NAME = "grace_hopper.jpg"
ORIGINAL_SHAPE = (600, 512)
CHUNK_PIXELS = 1 << 16

Bytes = NDArray[np.uint8]


@km.dataset("hsv", name="photo")
def colours(shape: tuple[int, int], rng: np.random.Generator) -> km.Inputs:
    """A portrait photograph, resized to fit."""
    from PIL import Image

    height, width = shape
    with Image.open(_sample_file()) as original:
        rgb = np.array(original.convert("RGB").resize((width, height), Image.Resampling.BICUBIC))
        if original.size == (width, height):
            return km.Inputs((rgb,))
        note = f"matplotlib's {FILE_NAME}, resized from {original.height}x{original.width}"
    return km.Inputs((rgb,), notes=(note,))


@km.dataset("histogram2d", "most_saturated", name="photo")
def planes(shape: tuple[int, int], rng: np.random.Generator) -> km.Inputs:
    """The hue and saturation of a portrait photograph, resized to fit."""
    photo = colours(shape, rng)
    pixels = photo.arrays[0].reshape(-1, 3)
    hue, saturation = np.empty((2, len(pixels)), np.uint8)
    for start in range(0, len(pixels), CHUNK_PIXELS):
        chunk = slice(start, start + CHUNK_PIXELS)
        hue[chunk], saturation[chunk] = _hue_and_saturation(pixels[chunk])
    return km.Inputs((hue.reshape(shape), saturation.reshape(shape)), notes=photo.notes)


@km.dataset("peak_hue", name="photo")
def histogram(shape: tuple[int, int], rng: np.random.Generator) -> NDArray[np.uint32]:
    """The colours of a portrait photograph, counted in so many bins of hue and of saturation."""
    hue, saturation = (
        plane.ravel().astype(np.intp) for plane in planes(ORIGINAL_SHAPE, rng).arrays
    )
    bins = hue * shape[0] // 180 * shape[1] + saturation * shape[1] // 256
    return np.bincount(bins, minlength=shape[0] * shape[1]).astype(np.uint32).reshape(shape)


def _sample_file() -> Path:
    # Importing matplotlib would cost more time than everything else here.
    package = find_spec("matplotlib")
    for folder in (package and package.submodule_search_locations) or ():
        path = Path(folder, "mpl-data", "sample_data", FILE_NAME)
        if path.is_file():
            return path
    raise km.KernelmatchError(
        f"the photo dataset needs matplotlib's sample file {FILE_NAME}, which is not installed; "
        "install matplotlib with pip, or give --dataset noise or --input FILE"
    )


def _hue_and_saturation(pixels: Bytes) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return what the hsv operation would. Pillow's conversion has other scales and rounding."""
    red, green, blue = pixels.T.astype(np.int32, order="C")
    value = np.maximum(np.maximum(red, green), blue)
    spread = value - np.minimum(np.minimum(red, green), blue)
    sixths = np.select(
        [value == red, value == green],
        [green - blue, blue - red + 2 * spread],
        red - green + 4 * spread,
    )
    return _scaled_ratio(30, sixths, spread) % 180, _scaled_ratio(255, spread, value)


def _scaled_ratio(
    scale: int, numerator: NDArray[np.int32], denominator: NDArray[np.int32]
) -> NDArray[np.int32]:
    # A zero denominator only comes with a zero numerator.
    factor = np.rint(scale * 4096 / np.maximum(denominator, 1)).astype(np.int32)
    return (numerator * factor + 2048) >> 12
