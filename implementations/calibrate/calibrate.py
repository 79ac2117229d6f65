"""calibrate: the bias, dark and flat correction of a CCD frame, as ccdproc does it."""

import numpy as np
from numpy.typing import NDArray

import kernelmatch as km

Image = NDArray[np.float32]
DARK_SCALE = 0.7  # Not 1, or a kernel that ignored it would pass.


def uniform_frames(shape: tuple[int, int], rng: np.random.Generator) -> km.Inputs:
    ranges = {"raw": (0, 65535), "bias": (950, 1050), "dark": (0, 200), "flat": (20000, 40000)}
    arrays = (low + (high - low) * rng.random(shape, np.float32) for low, high in ranges.values())
    return km.Inputs(tuple(arrays), {"dark_scale": DARK_SCALE})


def no_light(shape: tuple[int, int], rng: np.random.Generator) -> km.Inputs:
    """Results of either sign near zero, which are what is left of large terms that cancel."""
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
    """Over finite pixels: in ccdproc, one NaN in the flat spoils the whole frame."""
    finite = np.isfinite(flat)
    total = float(flat.sum(dtype=np.float64, where=finite))
    if total == 0:
        raise km.KernelmatchError(
            "the flat has no finite pixels or their mean is 0, so nothing can be divided by it; "
            "give the inputs in the order raw, bias, dark, flat"
        )
    return {"flat_mean": total / int(np.count_nonzero(finite))}


def exposure_ratio(
    raw: km.FileInfo, bias: km.FileInfo, dark: km.FileInfo, flat: km.FileInfo
) -> dict[str, float]:
    # A dark of 0 seconds has no rate to scale; its header is taken as silent.
    if raw.exposure is None or not dark.exposure:
        return {}
    return {"dark_scale": raw.exposure / dark.exposure}


def cancellation_error(
    raw: Image, bias: Image, dark: Image, flat: Image, dark_scale: float = 1.0, *, flat_mean: float
) -> Image:
    """What float32 can lose in the subtractions, whichever of them comes first.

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
    datasets=["stars"],
    by_rows=True,
)
def calibrate(
    raw: Image, bias: Image, dark: Image, flat: Image, dark_scale: float = 1.0, *, flat_mean: float
) -> Image:
    """(raw - bias - dark_scale * dark) / (flat / its mean); the dark must be free of bias."""
    signal = np.subtract(raw, bias, dtype=np.float64)
    signal -= np.multiply(dark, dark_scale, dtype=np.float64)
    signal /= np.divide(flat, flat_mean, dtype=np.float64)
    result: Image = signal.astype(np.float32)
    return result
