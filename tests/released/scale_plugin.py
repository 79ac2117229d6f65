"""The frozen runs' operation. Each right kernel adds its own offset, which shows that it ran."""

import numpy as np

import kernelmatch as km

OFFSETS = {"plain": 0.0, "for_small": 0.001, "for_large": 0.002, "wrong_when_large": 0.003}


@km.operation(
    inputs=lambda shape, rng: rng.random(shape, np.float32),
    rtol=1e-6,
    atol=0.005,
    reference_size=(64, 128),
)
def scale(x, factor=2.0):
    return x * np.float32(factor)


@km.dataset("scale")
def ramp(shape, rng, *, top=1.0):
    return np.linspace(0, top, shape[0] * shape[1], dtype=np.float32).reshape(shape)


def adding(offset):
    return lambda out, x, factor: np.add(x * factor, offset, out=out)


@km.implementation("scale", backend="numpy")
def plain(device):
    return adding(OFFSETS["plain"])


@km.implementation("scale", backend="numpy")
def for_small(device):
    return adding(OFFSETS["for_small"])


@km.implementation("scale", backend="numpy")
def for_large(device):
    return adding(OFFSETS["for_large"])


# Right here, so that only the stored run can speak against it.
@km.implementation("scale", backend="numpy")
def wrong_when_large(device):
    return adding(OFFSETS["wrong_when_large"])


@km.implementation("scale", backend="numpy")
def wrong(device):
    return adding(1.0)


@km.implementation("scale", backend="numpy")
def raises(device):
    raise ValueError("no")


@km.implementation("scale", backend="cupy")
def library(device):
    import a_library_that_is_absent

    return a_library_that_is_absent.kernel


def author_of(result, wanted):
    offset = np.mean(result - wanted)
    return next(name for name, own in OFFSETS.items() if abs(offset - own) < 1e-4)
