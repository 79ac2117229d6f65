"""Tests the references, tolerances and kernels of stack_mean and stack_median."""

import math
from dataclasses import replace

import numpy as np
import pytest
from backend_names import opened
from builtin_kernels import assert_right, kernels_on, tuned_implementation

import kernelmatch as km
from kernelmatch.core.ids import ImplementationId
from kernelmatch.verification.compare import find_mismatch
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.problem import solve

STACKS = ["stack_mean", "stack_median"]
FLOAT32 = np.dtype(np.float32)
NAN, INF = np.nan, np.inf


def problem_of(catalog, name, frames):
    inputs = km.Inputs((np.ascontiguousarray(frames, np.float32),))
    return solve(catalog.operation(name), f"{len(frames)} frames", inputs)


def frames_with_gaps(count, shape=(5, 29)):
    """Each pixel has its own share of NaN, from none to all; every other row is full of ties."""
    rng = np.random.default_rng(count)
    frames = rng.normal(rng.normal(0, 3, shape), 3, (count, *shape)).astype(np.float32)
    frames[:, ::2] = frames[:, ::2].round()
    frames[rng.random(frames.shape) < np.linspace(-0.2, 1.2, shape[1])] = NAN
    return frames


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "method"), [("stack_mean", "average"), ("stack_median", "median")]
)
@pytest.mark.parametrize("count", [2, 5, 32])
def test_the_references_agree_with_ccdproc(catalog, name, method, count):
    ccdproc = pytest.importorskip("ccdproc")
    frames = frames_with_gaps(count)
    images = [ccdproc.CCDData(frame.astype(float), unit="adu") for frame in frames]
    wanted = ccdproc.combine(images, method=method).data
    assert np.isnan(wanted).any()
    np.testing.assert_allclose(catalog.operation(name)(frames), wanted, rtol=1e-7)


@pytest.mark.parametrize(
    ("values", "mean", "median"),
    [
        ([7], 7, 7),
        ([9, 1, 2, 4], 4, 3),
        ([NAN, 9, 1, NAN, 2], 4, 2),
        ([NAN, NAN], NAN, NAN),
        ([INF, 1, 2], INF, 2),
        ([INF, NAN, 1], INF, INF),
        ([-INF, INF], NAN, NAN),
        ([3e38, 3e38], 3e38, 3e38),
    ],
)
def test_the_meaning_at_one_pixel(catalog, values, mean, median):
    frames = np.array(values, np.float32).reshape(-1, 1, 1)
    found = [problem_of(catalog, name, frames).expectation.wanted.item() for name in STACKS]
    np.testing.assert_array_equal(found, np.float32([mean, median]))


def test_the_mean_s_tolerance_rejects_a_running_float32_sum_but_not_a_pairwise_one(catalog):
    mean = catalog.operation("stack_mean")
    (frames,) = generate(mean, mean.edge_cases["1,003 bright frames"], (1, 1)).arrays
    expectation = problem_of(catalog, "stack_mean", frames).expectation
    running = frames.cumsum(axis=0)[-1] / len(frames)
    pairwise = np.moveaxis(frames, 0, -1).copy().sum(axis=-1) / len(frames)
    assert find_mismatch(running, expectation).count > running.size / 10
    assert find_mismatch(pairwise, expectation) is None


def test_the_median_s_tolerance_rejects_the_lower_of_the_middle_two(catalog):
    median = catalog.operation("stack_median")
    (frames,) = generate(median, median.inputs, (8, 8)).arrays
    expectation = problem_of(catalog, "stack_median", frames).expectation
    assert find_mismatch(np.sort(frames, axis=0)[15], expectation).count == 64


@pytest.fixture(scope="module")
def network_median(catalog):
    """Return the NumPy kernel, which runs the same networks as the others and compiles nothing."""
    kernel = catalog.implementation(ImplementationId("stack_median", "numpy", "network"))(
        km.Device("CPU", False, 1)
    )

    def median(frames):
        out = np.empty(frames.shape[1:], np.float32)
        with np.errstate(invalid="ignore"):
            kernel(out, frames)
        return out

    return median


@pytest.mark.parametrize("count", range(1, 19))
def test_small_networks_are_right_for_all_zeros_and_ones(network_median, count):
    # By the zero-one principle, that proves them right for all values.
    bits = (np.arange(1 << count) >> np.arange(count).reshape(-1, 1, 1)) & 1
    wanted = (1 + np.sign(2 * bits.sum(axis=0) - count)) / 2
    np.testing.assert_array_equal(network_median(bits.astype(np.float32)), wanted)


def test_the_network_is_right_for_every_count_to_130(catalog, network_median):
    for count in range(1, 131):
        frames = frames_with_gaps(count)
        wanted = catalog.operation("stack_median")(frames)
        np.testing.assert_array_equal(network_median(frames), wanted, f"{count} frames")


@pytest.mark.parametrize("name", STACKS)
def test_counts_at_which_the_kernels_change_method(catalog, backend, name):
    problems = [
        problem_of(catalog, name, frames_with_gaps(n)) for n in (9, 16, 121, 128, 129, 2050)
    ]
    for kernel in kernels_on(catalog, name, backend).values():
        for problem in problems:
            assert_right(backend, kernel, problem)


@pytest.mark.parametrize("is_gpu", [False, True])
@pytest.mark.parametrize(
    ("name", "count"), [("stack_median", 121), ("stack_median", 128), ("stack_clipped", 72)]
)
def test_opencl_compiles_a_long_network_only_for_a_gpu(catalog, monkeypatch, name, count, is_gpu):
    backend, sources = opened("pyopencl"), []
    import pyopencl as cl

    class Program(cl.Program):
        def __init__(self, context, source):
            sources.append(source)
            super().__init__(context, source)

    monkeypatch.setattr(cl, "Program", Program)
    tuned = tuned_implementation(catalog, name, backend)
    kernel = tuned(replace(backend.device, is_gpu=is_gpu))
    problem = problem_of(catalog, name, frames_with_gaps(count))
    assert_right(backend, kernel, problem)
    assert any("#define NETWORK" in source for source in sources) == is_gpu


@pytest.mark.parametrize("name", STACKS)
@pytest.mark.parametrize("shape", [(33, 8193, 8195), (131, 4099, 4101)], ids=["network", "radix"])
def test_a_stack_of_more_than_2_to_the_31_elements(catalog, backend, name, shape):
    """The stack is one constant, but for a strip of other values at each end of each frame."""
    count, pixels, strip, byte = shape[0], math.prod(shape[1:]), 500, 0x40
    assert (count - 1) * pixels > 2**31
    nbytes = 4 * count * pixels
    if not backend.device.is_gpu:
        pytest.skip(f"{backend.record.name} has no GPU here")
    kernels = kernels_on(catalog, name, backend)
    if backend.memory.max_allocation_bytes() < nbytes or backend.free_memory() < 1.1 * nbytes:
        pytest.skip(f"{backend.device.name} has no room for {nbytes / 1e9:.1f} GB")

    ends = problem_of(catalog, name, frames_with_gaps(count, (2, strip)))
    block = backend.views.allocate_block(nbytes)
    backend.fill(block, byte)
    for index, (first, last) in enumerate(ends.arrays[0].view(np.uint8)):
        backend.views.write_bytes(block, 4 * index * pixels, first)
        backend.views.write_bytes(block, 4 * ((index + 1) * pixels - strip), last)
    frames, out = backend.views.view(block, 0, shape, FLOAT32), backend.empty(shape[1:], FLOAT32)
    constant = np.full(4, byte, np.uint8).view(np.float32).item()
    result = np.empty(shape[1:], np.float32)

    # CuPy's own median needs several copies of the stack.
    for implementation in ("plain", "tuned"):
        backend.fill(out, 0x7E)
        kernels[implementation](out, frames)
        backend.download(result, out)
        first, middle, last = np.split(result.ravel(), [strip, pixels - strip])
        assert find_mismatch(np.stack([first, last]), ends.expectation) is None, implementation
        assert [middle.min(), middle.max()] == pytest.approx([constant] * 2), implementation
    del block, frames, out
    backend.memory.release_unused()
