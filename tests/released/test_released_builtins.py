"""The built-in operations: the names that select them, their inputs, defaults and results."""

import re

import numpy as np
import pytest
from as_released import SCALE, words
from real_command import kernelmatch

import kernelmatch as km

# The released manual and the released run files name all of these.
EVERYWHERE = words(
    "numpy/plain numba-cpu/parallel pycuda/plain pycuda/tuned pyopencl/plain pyopencl/tuned "
    "cupy/plain cupy/tuned numba-cuda/plain numba-cuda/tuned "
    "datasets/generated datasets/noise datasets/constant"
)
BESIDES = {
    "log10": "datasets/stars numba-cpu/vectorised opencv/library cupy/library",
    "calibrate": "datasets/stars numpy/chunked cupy/fused",
    "stack_mean": "datasets/stars numpy/chunked cupy/library",
    "stack_median": "datasets/stars numpy/network cupy/library",
    "hsv": "datasets/photo numpy/tuned opencv/library",
    "histogram2d": "datasets/photo numpy/bincount opencv/library cupy/library",
    "most_saturated": "datasets/photo opencv/library cupy/library",
    "slope": "datasets/terrain numpy/banded cupy/fused",
    "hillshade": "datasets/terrain numpy/banded cupy/fused",
}

ONES = np.ones((1, 2), np.float32)
FRAMES = [ONES, 2 * ONES, 9 * ONES]
RGB = np.array([[[0, 200, 0], [0, 0, 50]]], np.uint8)
PLANES = {"hue": np.array([[3, 5]], np.uint8), "saturation": np.array([[7, 9]], np.uint8)}
COUNTS = np.zeros((180, 256))
COUNTS[[3, 5], [7, 9]] = 1
RAMP = np.tile(np.arange(3, dtype=np.float32), (3, 1))


def framed(centre, border):
    return np.pad([[float(centre)]], 1, constant_values=border)


@pytest.mark.slow
def test_list_shows_every_released_implementation_and_dataset(tmp_path):
    done = kernelmatch("list", "--plugin", SCALE, cwd=tmp_path, env={"COLUMNS": "200"})
    assert done.returncode == 0
    shown, operation = set(), None
    for line in done.stdout.splitlines():
        if found := re.findall(r"[\w-]+", line):
            operation = operation if line.startswith(" ") else found[0]
            shown |= {f"{operation}/{found[0]}/{name}" for name in found[1:]}
    wanted = {f"{op}/{name}" for op, more in BESIDES.items() for name in EVERYWHERE + words(more)}
    assert (wanted | {"scale/numpy/for_small"}) - shown == set()


@pytest.mark.parametrize(
    ("operation", "keywords", "dtype", "wanted"),
    [
        ("log10", {"image": 100 * ONES}, "f4", 2 * ONES),
        ("calibrate", {"raw": 9 * ONES, "bias": 1, "dark": 2, "flat": 4}, "f4", 6 * ONES),
        ("stack_mean", {"frames": FRAMES}, "f4", 4 * ONES),
        ("stack_median", {"frames": np.stack(FRAMES)}, "f4", 2 * ONES),
        ("hsv", {"rgb": RGB}, "u1", [[[60, 120]], [[255, 255]], [[200, 50]]]),
        ("hsv", {"rgb": RGB, "min_value": 51}, "u1", [[[60, 120]], [[255, 0]], [[200, 50]]]),
        ("histogram2d", PLANES, "u4", COUNTS),
        ("most_saturated", PLANES, "i4", [5, 9, 0, 1]),
        ("slope", {"elevation": RAMP}, "f4", framed(45, np.nan)),
        ("slope", {"elevation": RAMP, "dx": 2, "dy": 5, "z_factor": 2}, "f4", framed(45, np.nan)),
        ("hillshade", {"elevation": RAMP}, "u1", framed(218, 0)),
        (
            "hillshade",
            {"elevation": RAMP, "dx": 2, "dy": 5, "z_factor": 2, "azimuth": 270, "altitude": 15},
            "u1",
            framed(221, 0),
        ),
    ],
)
def test_results(operation, keywords, dtype, wanted):
    result = km.apply(operation, backend="numpy", **keywords)
    assert (result.dtype, result.shape) == (dtype, np.shape(wanted))
    np.testing.assert_allclose(result, wanted, rtol=1e-4)


def test_the_order_of_inputs():
    flat = np.array([[1, 3]], np.float32)
    result = km.apply("calibrate", 9 * ONES, ONES, 4 * ONES, flat, dark_scale=0.5)
    np.testing.assert_allclose(result, [[12, 4]], rtol=1e-6)
    hue, saturation = PLANES.values()
    assert km.apply("most_saturated", hue, saturation, backend="numpy").tolist() == [5, 9, 0, 1]
    assert km.apply("histogram2d", hue, saturation, backend="numpy")[3, 7] == 1
