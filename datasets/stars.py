"""Defines the `stars` dataset from a seeded model of a 16-bit CCD camera.

The model has stars, sky, vignetting, hot pixels, shot noise and read noise.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Image = NDArray[np.float32]

# Levels are in counts, at a gain of one electron a count.
BIAS_LEVEL = 1000.0
READ_NOISE = 8.0
SKY_LEVEL = 400.0
FLAT_LEVEL = 30000.0
SATURATION = 65535.0
DARK_CURRENT = 0.1  # An ordinary pixel gains this many counts a second.
EXPOSURE_SECONDS, DARK_EXPOSURE_SECONDS = 90.0, 120.0
PIXELS_PER_STAR, PIXELS_PER_HOT_PIXEL = 5000, 2000
SEEING = 1.6  # This is the standard deviation of a star's image, in pixels.
STAR_RADIUS = 8
PIXELS_PER_COSMIC_RAY, MAX_TRACK_PIXELS = 10000, 8
TRAIL_PEAK = 600.0
BAND_PIXELS = 1 << 18


def fill_in_bands(
    shape: tuple[int, int],
    rng: np.random.Generator,
    fill: Callable[[slice, np.random.Generator], None],
) -> None:
    """Call `fill` on bands of rows, in threads. The shape alone decides each band's numbers."""
    height, width = shape
    rows = max(1, BAND_PIXELS // width)
    bands = [slice(top, top + rows) for top in range(0, height, rows)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, bands, rng.spawn(len(bands))))


def sky_with_stars(shape: tuple[int, int], rng: np.random.Generator) -> Image:
    height, width = shape
    count = 1 + height * width // PIXELS_PER_STAR
    y, x = (rng.uniform(0, length, (count, 1, 1)) for length in shape)
    peak = 40 * (1 + rng.pareto(0.7, (count, 1, 1)))  # Many faint stars; a few saturate.
    offsets = np.arange(-STAR_RADIUS, STAR_RADIUS + 1)
    row, column = y.astype(np.intp) + offsets[:, None], x.astype(np.intp) + offsets
    # Folding the frame's edges into the two one-dimensional profiles keeps the stamps whole.
    down = np.exp(-0.5 * ((row - y) / SEEING) ** 2) * (row >= 0) * (row < height)
    across = np.exp(-0.5 * ((column - x) / SEEING) ** 2) * (column >= 0) * (column < width)
    stamps = (np.minimum(peak, 10 * SATURATION) * down * across).astype(np.float32)
    pixels = row.clip(0, height - 1) * width + column.clip(0, width - 1)
    sky = np.full(shape, SKY_LEVEL, np.float32)
    np.add.at(sky.ravel(), pixels.ravel(), stamps.ravel())
    return sky


def add_cosmic_rays(frame: Image, rng: np.random.Generator) -> None:
    """Add short straight tracks, from barely above the noise to far above it."""
    count = rng.poisson(frame.size / PIXELS_PER_COSMIC_RAY)
    y, x = (rng.uniform(0, length, (count, 1)) for length in frame.shape)
    angle, steps = rng.uniform(0, 2 * np.pi, (count, 1)), np.arange(MAX_TRACK_PIXELS)
    charge = 10 ** rng.uniform(2, 4, (count, 1)) * rng.uniform(0.5, 1, (count, MAX_TRACK_PIXELS))
    charge *= steps <= rng.integers(0, MAX_TRACK_PIXELS, (count, 1))
    add_counts(frame, y + steps * np.sin(angle), x + steps * np.cos(angle), charge)


def add_satellite_trail(frame: Image, rng: np.random.Generator) -> None:
    """Add a line from the left edge to the right one, as wide as a star."""
    height, width = frame.shape
    centre = np.linspace(rng.uniform(0, height), rng.uniform(0, height), width)
    rows = np.floor(centre) + np.arange(-STAR_RADIUS, STAR_RADIUS + 1)[:, None]
    light = TRAIL_PEAK * np.exp(-0.5 * ((rows - centre) / SEEING) ** 2)
    add_counts(frame, rows, np.broadcast_to(np.arange(width), rows.shape), light)


def add_counts(frame: Image, y: NDArray[Any], x: NDArray[Any], counts: NDArray[Any]) -> None:
    inside = (y >= 0) & (y < frame.shape[0]) & (x >= 0) & (x < frame.shape[1])
    pixels = y[inside].astype(np.intp), x[inside].astype(np.intp)
    frame[pixels] = np.minimum(frame[pixels] + np.rint(counts[inside]), SATURATION)


class Camera:
    """A simulated detector with fixed patterns, whose master frames are free of noise."""

    def __init__(self, shape: tuple[int, int], rng: np.random.Generator) -> None:
        height, width = self.shape = shape
        self.column_bias = rng.normal(BIAS_LEVEL, 3, width).astype(np.float32)
        self.row_response, self.column_response = (self._response(n, rng) for n in shape)
        hot_count = height * width // PIXELS_PER_HOT_PIXEL
        self.hot_pixels = np.unique(rng.integers(0, height * width, hot_count))
        self.hot_current = 10 ** rng.uniform(0, 2.5, self.hot_pixels.size)

    @staticmethod
    def _response(length: int, rng: np.random.Generator) -> Image:
        vignetting = 1 - 0.15 * np.linspace(-1, 1, length) ** 2
        return (vignetting * rng.normal(1, 0.004, length)).astype(np.float32)

    def bias(self) -> Image:
        return np.broadcast_to(self.column_bias, self.shape).copy()

    def dark(self) -> Image:
        return self._add_dark_current(np.zeros(self.shape, np.float32), DARK_EXPOSURE_SECONDS)

    def flat(self) -> Image:
        return np.outer(self.row_response * np.float32(FLAT_LEVEL), self.column_response)

    def expose(self, count: int, rng: np.random.Generator) -> Image:
        """Return `count` raw frames of one star field, in whole counts, each with its own noise."""
        signal = sky_with_stars(self.shape, rng)
        signal *= self.row_response[:, None]
        signal *= self.column_response
        self._add_dark_current(signal, EXPOSURE_SECONDS)
        frames = np.empty((count, *self.shape), np.float32)

        def read_out(rows: slice, rng: np.random.Generator) -> None:
            # At hundreds of electrons, shot noise is as good as Gaussian, and far cheaper to draw.
            noise = np.sqrt(signal[rows] + np.float32(READ_NOISE**2))
            level = signal[rows] + self.column_bias
            for band in frames[:, rows]:
                rng.standard_normal(dtype=np.float32, out=band)
                band *= noise
                band += level
                np.rint(band, out=band).clip(0, SATURATION, out=band)

        fill_in_bands(self.shape, rng, read_out)
        return frames

    def _add_dark_current(self, image: Image, seconds: float) -> Image:
        image += np.float32(DARK_CURRENT * seconds)
        image.ravel()[self.hot_pixels] += self.hot_current * seconds
        return image


@km.dataset("log10", name="stars")
def frame(shape: tuple[int, int], rng: np.random.Generator) -> Image:
    """One raw frame."""
    return Camera(shape, rng).expose(1, rng).reshape(shape)


@km.dataset("calibrate", name="stars")
def frame_with_masters(shape: tuple[int, int], rng: np.random.Generator) -> km.Inputs:
    """A raw frame with its camera's master bias, dark and flat."""
    camera = Camera(shape, rng)
    arrays = camera.expose(1, rng)[0], camera.bias(), camera.dark(), camera.flat()
    return km.Inputs(arrays, {"dark_scale": EXPOSURE_SECONDS / DARK_EXPOSURE_SECONDS})


@km.dataset("stack_mean", "stack_median", name="stars")
def frames(shape: tuple[int, int], rng: np.random.Generator, *, count: int = 32) -> Image:
    """Aligned raw frames of one field."""
    if count < 1 or count != int(count):
        raise km.KernelmatchError(f"count={count} is no number of frames; give 1, 2, 3 or more")
    return Camera(shape, rng).expose(int(count), rng)


@km.dataset("stack_clipped", name="stars")
def frames_with_outliers(
    shape: tuple[int, int], rng: np.random.Generator, *, count: int = 32
) -> Image:
    """Aligned raw frames of one field, with cosmic rays in each and a satellite's trail in one."""
    stack: Image = frames(shape, rng, count=count)
    for image in stack:
        add_cosmic_rays(image, rng)
    add_satellite_trail(stack[len(stack) // 2], rng)
    return stack
