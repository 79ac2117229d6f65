"""`apply` compares the user's own code with its reference on the user's own data."""

import numpy as np
import pytest
from backend_names import opened
from numpy.testing import assert_allclose, assert_array_equal

import kernelmatch as km

IMAGE = np.random.default_rng(0).random((300, 320), np.float32) + 1
WRONG_ON_TALL_IMAGES = """
import kernelmatch as km

@km.operation(inputs=lambda shape, rng: rng.random(shape, "f4"))
def scaled(x):
    return x * 2

@km.implementation("scaled", backend="numpy", returns=True)
def mine(device):
    return lambda x: x * 2 if len(x) < 2000 else x * 2 + 1
"""


def neighbours_mean(x):
    """The sum of two uint8 values wraps in NumPy, and is widened in Numba."""
    out = np.empty_like(x)
    for n in range(x.size):
        out[n] = (x[n] + x[n - 1]) // 2
    return out


def middle(x):
    return np.median(x) + x[:1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "dtype", "odd_value"), [(neighbours_mean, "u1", 200), (middle, "f8", np.nan)]
)
def test_unchanged_code_is_checked_again_on_new_kinds_of_values(function, dtype, odd_value):
    x = np.random.default_rng(0).integers(60, 120, 50).astype(dtype)
    serial = {"implementation": "numba-cpu/serial"}
    assert_array_equal(km.apply(function, x, **serial), function(x))
    x[7] = odd_value
    with pytest.raises(km.KernelmatchError, match=r"is wrong: .* on your data"):
        km.apply(function, x, **serial)


@pytest.mark.parametrize("chain", ["scaled", "log10+scaled"])
def test_a_kernel_that_is_wrong_only_on_the_real_data_is_refused(tmp_path, chain):
    (tmp_path / "p.py").write_text(WRONG_ON_TALL_IMAGES)
    assert km.apply(chain, IMAGE, plugins=tmp_path / "p.py").shape == IMAGE.shape
    with pytest.raises(km.KernelmatchError, match=r"scaled/numpy/mine is wrong: .* on your data"):
        km.apply(chain, np.tile(IMAGE, (7, 1)), plugins=tmp_path / "p.py")


def summed(x):
    """Numba adds the terms one by one, so float32 loses the small ones."""
    return x.ravel().sum() + x[:1, :1]


@pytest.mark.slow
def test_a_stated_tolerance_replaces_the_measured_one():
    x = np.full((2048, 2048), 0.1, np.float32)
    serial = {"implementation": "numba-cpu/serial"}
    with pytest.raises(km.KernelmatchError, match="serial is wrong"):
        km.apply(summed, x, **serial)
    assert_allclose(km.apply(summed, x, rtol=0.1, **serial), summed(x), rtol=0.1)
    run = km.verify(summed, inputs=IMAGE, rtol=0.01, atol=2, backends="numpy")
    assert run.ok and run.operations[0].tolerance == "2 + 0.01 of the value"


def test_a_tolerance_needs_a_function_and_a_number():
    with pytest.raises(km.KernelmatchError, match="rtol and atol are for plain functions"):
        km.verify("log10", rtol=0.1)
    with pytest.raises(km.KernelmatchError, match="atol=-1 is not a tolerance"):
        km.apply(summed, IMAGE, atol=-1)


@pytest.mark.slow
def test_a_subnormal_in_a_later_call_is_not_flushed_unseen():
    opened("jax")
    tiny = IMAGE.copy()
    tiny[0, 0] = 1e-40

    def log(x):
        return np.log(x)

    assert_allclose(km.apply(log, IMAGE, backend="jax", device="cpu"), np.log(IMAGE), atol=1e-6)
    with pytest.raises(km.KernelmatchError, match="-inf"):
        km.apply(log, tiny, backend="jax", device="cpu")


def test_true_stored_as_255_counts_once(backend):
    if backend.name == "opencv":
        pytest.skip("OpenCV takes no NumPy code")
    mask = IMAGE > 1.5

    def as_bytes(mask):
        return mask.astype(np.uint8) * 2

    for given in (mask, (mask * np.uint8(255)).view(bool)):
        assert_array_equal(km.apply(as_bytes, given, backend=backend.name), mask * np.uint8(2))
