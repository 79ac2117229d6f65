"""A plug-in that uses every released argument of the three decorators."""

import numpy as np

import kernelmatch as km


def pair(shape, rng):
    return rng.random(shape, np.float32), rng.random(shape, np.float32)


@km.operation(
    name="mix",
    inputs=pair,
    rtol=1e-6,
    atol=lambda x, y, weight, peak: 1e-6 * (np.abs(x) + np.abs(weight * y) + abs(peak)),
    ulps=2,
    edge_cases={"zeros": lambda shape, rng: (np.zeros(shape, np.float32),) * 2},
    derive=lambda x, y: {"peak": float(y.max())},
    bytes_moved=lambda out, x, y: 7 * out.size,
    datasets=["natural", "other"],
    reference_size=(24, 40),
    by_rows=True,
    file_parameters=lambda x, y: {"weight": x.exposure / y.exposure} if y.exposure else {},
)
def reference(x, y, weight=0.5, *, peak):
    return (x.astype(float) + weight * y.astype(float) + peak).astype(np.float32)


@km.implementation(reference, backend="numpy", name="plain")
def mix_in_numpy(device: km.Device) -> km.Kernel:
    assert isinstance(device, km.Device)
    return lambda out, x, y, weight, peak: np.add(x + weight * y, peak, out=out)


@km.dataset(reference, name="natural")
def with_notes(shape, rng, *, level=1.0):
    return km.Inputs(pair(shape, rng), {"weight": 3.0}, (f"level {level}",))


@km.operation(inputs=lambda shape, rng: rng.random(shape, np.float32))
def planes(image):
    return np.stack([image, -image])


@km.implementation("planes", backend="numpy", name="plain")
def planes_in_numpy(device):
    return lambda out, image: np.stack([image, -image], out=out)


@km.operation(inputs=pair, via="planes", columns=["first", "second"])
def peaks(x, y):
    return np.array([x.max(), y.max()])


@km.implementation("peaks", backend="numpy", name="plain")
def peaks_in_numpy(device):
    return lambda out, x, y: np.copyto(out, [x.max(), y.max()])


@km.dataset("mix", peaks)
def other(shape, rng):
    return pair(shape, rng)


@km.operation(inputs=lambda shape, rng: rng.integers(0, 4, shape, np.int16), atol=1, nodata=0)
def levels(x):
    return x.copy()


@km.implementation("levels", backend="numpy")
def one_higher(device):
    return lambda out, x: np.add(x, x != 0, out=out)


@km.implementation("levels", backend="numpy")
def loses_nodata(device):
    return lambda out, x: np.add(x, 1, out=out)
