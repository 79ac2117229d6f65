"""Tests the reference of log10, and the kernels that need special care."""

import math
from decimal import Decimal

import numpy as np
import pytest
from backend_names import opened

import kernelmatch as km
from kernelmatch.backends import open_backend
from kernelmatch.core.ids import ImplementationId
from kernelmatch.verification.evaluate import generate, reference_result

SPECIAL = {0.0: -np.inf, -1.0: np.nan, np.nan: np.nan, np.inf: np.inf, -np.inf: np.nan, 1.0: 0.0}


def reference(catalog, image):
    return reference_result(catalog.operation("log10"), [image], {})


@pytest.fixture
def opencv_log10(catalog):
    pytest.importorskip("cv2")
    kernel = catalog.implementation(ImplementationId("log10", "opencv", "library"))(
        open_backend("opencv").device
    )

    def call(image):
        out = np.full_like(image, 12345)
        with np.errstate(all="ignore"):
            kernel(out, image)
        return out

    return call


@pytest.mark.parametrize("case", ["values near one", "every magnitude"])
def test_the_reference_is_correctly_rounded(catalog, case):
    operation = catalog.operation("log10")
    (image,) = generate(operation, operation.edge_cases[case], (20, 25)).arrays
    exact = [float(Decimal(float(pixel)).log10()) for pixel in image.flat]
    np.testing.assert_array_equal(reference(catalog, image).ravel(), np.float32(exact))


def test_the_reference_on_special_values(catalog):
    got = reference(catalog, np.float32([[*SPECIAL, -0.0]]))
    np.testing.assert_array_equal(got, [[*SPECIAL.values(), -np.inf]])


def test_opencv_holds_the_tolerance_where_its_logarithm_is_weakest(catalog, opencv_log10):
    """Some builds are off at a handful of values only, which random inputs would miss."""
    low, high = np.float32([0.5, 8]).view(np.int32)
    for start in range(low, high, 1 << 22):
        image = np.arange(start, start + (1 << 22), dtype=np.int32).view(np.float32)[None]
        wanted = reference(catalog, image)
        assert (abs(opencv_log10(image) - wanted) <= 6 * abs(np.spacing(wanted))).all()


@pytest.mark.parametrize("value", SPECIAL)
def test_opencv_finds_a_lone_special_value_whatever_its_build_returns(
    opencv_log10, monkeypatch, value
):
    def log_without_special_values(source, target):
        return np.log(np.nan_to_num(abs(source), nan=7, posinf=7).clip(1e-30), out=target)

    monkeypatch.setattr("cv2.log", log_without_special_values)
    image = np.full((601, 499), 100, np.float32)
    wanted = np.full_like(image, math.log10(100))
    image[-1, -1], wanted[-1, -1] = value, SPECIAL[value]
    np.testing.assert_allclose(opencv_log10(image), wanted, rtol=1e-6)


def test_the_tuned_cupy_kernel_keeps_subnormal_numbers():
    opened("cupy")
    image = np.full((8, 8), 1e-40, np.float32)
    got = km.apply("log10", image, backend="cupy", implementation="tuned")
    np.testing.assert_allclose(got, np.log10(image.astype(float)), rtol=1e-6)
