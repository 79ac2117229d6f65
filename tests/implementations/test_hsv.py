"""Tests the reference and kernels of hsv, against OpenCV."""

import dataclasses

import numpy as np
import pytest
from builtin_kernels import assert_right, kernels_on, on_gpu_libraries, tuned_implementation

import kernelmatch as km
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.compare import Expectation
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.problem import Problem, solve
from kernelmatch.verification.verifier import verify_probes


@pytest.fixture
def hsv(catalog):
    return catalog.operation("hsv")


@pytest.fixture(scope="module")
def every_colour():
    """Return a problem of all 2^24 colours, with OpenCV's result for them."""
    cv2 = pytest.importorskip("cv2")
    rgb = np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3].copy()
    planes = np.array(cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV)))
    exactly = Expectation(planes, atol=0.0, rtol=0.0, ulps=0.0)
    signature = CallSignature(
        (ArraySpec("rgb", rgb.shape, rgb.dtype),), (ArraySpec("out", planes.shape, planes.dtype),)
    )
    return Problem("every colour", signature, (rgb,), {"min_value": 0}, (exactly,))


def test_reference_equals_opencv_for_every_colour(hsv, every_colour):
    [rgb], wanted = every_colour.arrays, every_colour.expectation.wanted
    for top in range(0, len(rgb), 32):
        np.testing.assert_array_equal(hsv(rgb[top : top + 32]), wanted[:, top : top + 32])


@pytest.mark.slow
def test_implementations_equal_opencv_for_every_colour(catalog, backend, every_colour):
    kernels = kernels_on(catalog, "hsv", backend)
    buffers = GuardedBuffers(backend, every_colour)
    for name, kernel in kernels.items():
        backend.fill(buffers.outputs(buffers.signature)[0], 0xFF)
        call = buffers.bind_problem(CompiledKernel(kernel))
        call.run()
        assert np.array_equal(buffers.read(call)[0], every_colour.expectation.wanted), name


def test_min_value_clears_the_saturation_below_it_and_nothing_else(hsv):
    rgb = np.uint8([[[0, 39, 0], [0, 40, 0]]])
    assert hsv(rgb).tolist() == [[[60, 60]], [[255, 255]], [[39, 40]]]
    assert hsv(rgb, min_value=40).tolist() == [[[60, 60]], [[0, 255]], [[39, 40]]]


@pytest.mark.parametrize("min_value", [-1, 256, 0.5])
def test_min_value_must_be_a_byte(hsv, min_value):
    with pytest.raises(km.KernelmatchError, match="from 0 to 255"):
        hsv(np.zeros((1, 1, 3), np.uint8), min_value=min_value)


@pytest.mark.parametrize("scale", [30, 255])
def test_no_table_entry_is_near_a_rounding_boundary(scale):
    """The GPU kernels rely on this to make their tables with an inexact float32 division."""
    quotients = scale * 4096 / np.arange(1, 256)
    assert (abs(quotients % 1 - 0.5) >= 4 * np.spacing(quotients.astype(np.float32))).all()


@on_gpu_libraries
def test_tuned_is_right_at_every_alignment_of_the_planes(catalog, hsv, backend):
    kernel = tuned_implementation(catalog, "hsv", backend)(backend.device)
    # The last tile grows from nothing to more than one sector.
    for pixels in range(8192, 8192 + 66):
        problem = solve(hsv, f"1x{pixels}", generate(hsv, hsv.inputs, (1, pixels)))
        assert_right(backend, kernel, problem)


@pytest.mark.parametrize("backend", ["pyopencl"], indirect=True)
def test_tuned_is_right_in_small_work_groups(catalog, hsv, backend):
    device = dataclasses.replace(backend.device, max_threads_per_block=8)
    verify_probes(backend, hsv, tuned_implementation(catalog, "hsv", backend)(device))
