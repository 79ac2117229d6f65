"""Defines calibrate: the bias, dark and flat correction of a CCD frame, as ccdproc does it."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Image = NDArray[np.float32]
DARK_SCALE = 0.7  # With 1, a kernel that ignored the scale would pass.
MAX_SAMPLED_PIXELS = 100_000
# A frame whose median is above this is in a camera's counts, and not scaled to 0..1.
MIN_MEDIAN_IN_COUNTS = 20
# These words in a file's IMAGETYP suit each master frame. A dark of the flat's exposure often
# serves as its bias.
FRAME_TYPES = {"bias": ("bias", "zero", "offset", "dark"), "dark": ("dark",), "flat": ("flat",)}


def uniform_frames(shape: tuple[int, int], rng: np.random.Generator) -> km.Inputs:
    ranges = {"raw": (0, 65535), "bias": (950, 1050), "dark": (0, 200), "flat": (20000, 40000)}
    arrays = (low + (high - low) * rng.random(shape, np.float32) for low, high in ranges.values())
    return km.Inputs(tuple(arrays), {"dark_scale": DARK_SCALE})


def no_light(shape: tuple[int, int], rng: np.random.Generator) -> km.Inputs:
    """Return frames whose large terms cancel, leaving results of either sign near zero."""
    _, bias, dark, flat = uniform_frames(shape, rng).arrays
    dark *= 100
    raw = (bias + DARK_SCALE * dark + rng.normal(0, 0.1, shape)).astype(np.float32)
    return km.Inputs((raw, bias, dark, flat), {"dark_scale": DARK_SCALE})


def bad_pixels(shape: tuple[int, int], rng: np.random.Generator) -> km.Inputs:
    inputs = uniform_frames(shape, rng)
    for array in inputs.arrays:
        bad = rng.random(shape) < 0.2
        bad[0, 0] = False  # The flat needs a good pixel to have a mean.
        array[bad] = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, -1.0], bad.sum())
    return inputs


def mean_of_flat(raw: Image, bias: Image, dark: Image, flat: Image) -> dict[str, float]:
    """Return the mean of the flat's finite pixels. In ccdproc, one NaN spoils the whole frame."""
    with np.errstate(invalid="ignore"):
        total, count = float(flat.sum(dtype=np.float64)), flat.size
    if not math.isfinite(total):
        finite = np.isfinite(flat)
        total, count = float(flat.sum(dtype=np.float64, where=finite)), int(finite.sum())
    if total == 0:
        raise km.KernelmatchError(
            "the flat has no finite pixels or their mean is 0, so nothing can be divided by it; "
            "give the inputs in the order raw, bias, dark, flat"
        )
    return {"flat_mean": total / count}


def exposure_ratio(
    raw: km.FileInfo, bias: km.FileInfo, dark: km.FileInfo, flat: km.FileInfo
) -> dict[str, float]:
    # A dark of 0 seconds has no rate to scale; its exposure counts as unknown.
    if raw.exposure is None or not dark.exposure:
        return {}
    return {"dark_scale": raw.exposure / dark.exposure}


def finite_sample(image: Image) -> Image:
    values = image.ravel()[:: 1 + image.size // MAX_SAMPLED_PIXELS]
    finite: Image = values[np.isfinite(values)]
    return finite if finite.size else np.zeros(1, np.float32)


def mismatched_levels(raw: Image, bias: Image, dark: Image) -> Iterator[tuple[str, str]]:
    """Yield (input name, warning) for a master frame whose values do not suit the raw frame."""
    samples = {"bias": finite_sample(bias), "dark": finite_sample(dark)}
    light = finite_sample(raw)
    level = float(np.median(light))
    medians = {name: float(np.median(values)) for name, values in samples.items()}
    for name, values in samples.items():
        median = medians[name]
        if level > MIN_MEDIAN_IN_COUNTS and median > 0 and values.min() >= 0 and values.max() <= 1:
            yield name, "it seems scaled to 0..1, unlike the frames; multiply it by 65535"
        elif 0 < light.max() <= 1 and median > 1:
            yield name, "it is in counts, but the frames seem scaled to 0..1; divide it by 65535"
        elif name == "bias" and median > 2 * level > 0:
            yield name, "it is far above the frames' level; check that both are on one scale"
    # Dark current seldom reaches the bias level, and a dark that holds the bias always does.
    bias_level, dark_level = medians["bias"], medians["dark"]
    if 0 < 0.95 * bias_level <= dark_level and (bias_level > 1 or dark_level <= 1):
        fix = "calibrate it first with dark=0 flat=1, or give bias=0 if the exposures are equal"
        yield "dark", f"this dark seems to hold the bias, which is then subtracted twice; {fix}"


def mismatched_headers(files: Mapping[str, km.FileInfo]) -> Iterator[tuple[str, str]]:
    """Yield (input name, warning) for a master frame of the wrong filter or frame type."""
    light, flat = files["raw"].filter, files["flat"].filter
    if light and flat and light.casefold() != flat.casefold():
        yield "flat", f"its FILTER is {flat}, but a frame's is {light}; use that filter's flat"
    known = {"light", "object"}.union(*FRAME_TYPES.values())
    for name, words in FRAME_TYPES.items():
        stated = files[name].frame_type or ""
        found = {word for word in known if word in stated.lower()}
        if found and found.isdisjoint(words):
            yield name, f"its IMAGETYP is {stated}, but it is used as the {name}; check the order"


def mismatched_masters(
    raw: Image, bias: Image, dark: Image, flat: Image, files: Mapping[str, km.FileInfo]
) -> list[tuple[str, str]]:
    return [*mismatched_levels(raw, bias, dark), *mismatched_headers(files)]


def cancellation_error(
    raw: Image, bias: Image, dark: Image, flat: Image, dark_scale: float = 1.0, *, flat_mean: float
) -> Image:
    """Return what float32 can lose in the subtractions, whichever of them comes first.

    The loss follows the size of the terms, not of the result. The dark counts twice because its
    scale and the product are rounded too.
    """
    terms = np.abs(raw) + np.abs(bias) + np.abs(2 * dark_scale * dark)
    bound: Image = np.finfo(np.float32).eps * terms * np.abs(flat_mean / flat)
    return bound


@km.operation(
    inputs=uniform_frames,
    atol=cancellation_error,
    ulps=8,  # The mean is rounded, and OpenCL allows each of two divisions 2.5.
    edge_cases={"results near zero": no_light, "dead pixels, NaN and infinity": bad_pixels},
    derive=mean_of_flat,
    file_parameters=exposure_ratio,
    doubts=mismatched_masters,
    datasets=["stars"],
    by_rows=True,
)
def calibrate(
    raw: Image,
    bias: Image,
    dark: Image,
    flat: Image,
    dark_scale: float = 1.0,
    *,
    flat_mean: float | None = None,
) -> Image:
    """(raw - bias - dark_scale * dark) / (flat / its mean); the dark must be free of bias.

    flat_mean takes the place of the flat's own mean: 1 for a flat that is already normalised.
    """
    if flat_mean is None:
        flat_mean = mean_of_flat(raw, bias, dark, flat)["flat_mean"]
    if not isinstance(flat_mean, Real) or not math.isfinite(flat_mean) or flat_mean == 0:
        raise km.KernelmatchError(
            f"flat_mean={flat_mean} cannot be used; set it to a finite number other than 0"
        )
    signal = np.subtract(raw, bias, dtype=np.float64)
    signal -= np.multiply(dark, dark_scale, dtype=np.float64)
    signal /= np.divide(flat, flat_mean, dtype=np.float64)
    result: Image = signal.astype(np.float32)
    return result
