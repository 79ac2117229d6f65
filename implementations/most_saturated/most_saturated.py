"""Defines most_saturated, a reduction to one pixel that needs no histogram."""

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Plane = NDArray[np.uint8]
Planes = tuple[Plane, Plane]

# This shape takes several blocks in any kernel, and no vector width divides its pixel count.
LARGE = (367, 419)


def with_peaks(rng: np.random.Generator, shape: tuple[int, int], *peak_indices: int) -> Planes:
    """Return random colours, of which those at the flat `peak_indices` are the most saturated."""
    peak = int(rng.integers(200, 256))
    saturation = rng.integers(0, peak, shape, np.uint8)
    saturation.flat[list(peak_indices)] = peak
    return rng.integers(0, 180, shape, np.uint8), saturation


def a_few_peaks(shape: tuple[int, int], rng: np.random.Generator) -> Planes:
    # In uniform noise the answer would be a 255 among the first few hundred pixels.
    return with_peaks(rng, shape, *rng.integers(0, shape[0] * shape[1], 3))


def many_ties(shape: tuple[int, int], rng: np.random.Generator) -> Planes:
    hue, saturation = with_peaks(rng, LARGE)
    later = saturation.reshape(-1)[70001:]
    later[rng.random(later.size) < 0.2] = 255
    return hue, saturation


def grey(shape: tuple[int, int], rng: np.random.Generator) -> Planes:
    return rng.integers(1, 180, LARGE, np.uint8), np.zeros(LARGE, np.uint8)


@km.operation(
    inputs=a_few_peaks,
    edge_cases={
        "no saturation anywhere": grey,
        "many ties": many_ties,
        "a tie between the first and last pixels": lambda _, rng: with_peaks(rng, LARGE, 0, -1),
        "a tie between neighbours": lambda _, rng: with_peaks(rng, LARGE, 99997, 99998, 100000),
        "a tie near the end": lambda _, rng: with_peaks(rng, LARGE, -20, -2),
        "the maximum in the last pixel": lambda _, rng: with_peaks(rng, LARGE, -1),
    },
    bytes_moved=lambda out, hue, saturation: saturation.nbytes,
    datasets=["photo"],
    reference_size=(2095, 3143),
    via="hsv",
    columns=["hue", "saturation", "row", "column"],
)
def most_saturated(hue: Plane, saturation: Plane) -> NDArray[np.int32]:
    """Hue, saturation, row and column of the most saturated pixel; of ties, the first by rows."""
    row = np.flatnonzero(saturation.max(axis=1) == saturation.max())[0]
    column = np.flatnonzero(saturation[row] == saturation[row].max())[0]
    return np.array([hue[row, column], saturation[row, column], row, column], np.int32)
