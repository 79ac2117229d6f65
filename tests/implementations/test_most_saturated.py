"""Tests the reference and kernels of most_saturated."""

import numpy as np
import pytest
from builtin_kernels import kernels_on
from PIL import Image

import kernelmatch as km
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.problem import solve


@pytest.fixture
def most_saturated(catalog):
    return catalog.operation("most_saturated")


def test_reference_finds_the_known_pixel_of_a_real_photograph(catalog, most_saturated, real_data):
    with Image.open(real_data / "photo" / "coffee.png") as picture:
        hue, saturation, _ = catalog.operation("hsv")(np.asarray(picture.convert("RGB")))
    assert np.count_nonzero(saturation == 255) == 2897
    assert most_saturated(hue, saturation).tolist() == [9, 255, 109, 225]


def test_a_tie_goes_to_the_earlier_row_and_then_the_earlier_column(most_saturated):
    hue = np.arange(9, dtype=np.uint8).reshape(3, 3)
    answer = most_saturated(hue, np.uint8([[1, 2, 3], [4, 9, 9], [9, 5, 9]]))
    assert answer.dtype == np.int32
    assert answer.tolist() == [4, 9, 1, 1]


def test_generated_answers_lie_all_over_the_image(most_saturated):
    samples = [generate(most_saturated, most_saturated.inputs, (100, 100), s) for s in range(40)]
    _, saturations, rows, _ = np.array([most_saturated(*sample.arrays) for sample in samples]).T
    assert rows.min() < 10 and rows.max() > 50
    assert len(set(saturations)) > 10


def test_only_the_saturation_counts_as_bytes_moved(most_saturated):
    planes = generate(most_saturated, most_saturated.inputs, (30, 50)).arrays
    assert most_saturated.bytes_moved(most_saturated(*planes), *planes) == 1500


def test_implementations_find_the_first_maximum_wherever_it_is(catalog, most_saturated, backend):
    """An image has one answer, so a pixel that a kernel skips shows only when it is that answer."""
    kernels = kernels_on(catalog, "most_saturated", backend)
    rng = np.random.default_rng(0)
    hue, background = rng.integers(0, 180, (2, 251, 277), np.uint8)
    seams = [edge + step for edge in range(8192, hue.size, 8192) for step in (-1, 0)]
    for place in [*range(17), *seams, *range(hue.size - 24, hue.size)]:
        saturation = background.copy()
        saturation.flat[[place, *rng.integers(place, hue.size, 3)]] = 200
        buffers = GuardedBuffers(
            backend, solve(most_saturated, "a tie", km.Inputs((hue, saturation)))
        )
        for name, kernel in kernels.items():
            backend.fill(buffers.outputs(buffers.signature)[0], 0xFF)
            call = buffers.bind_problem(CompiledKernel(kernel))
            call.run()
            wanted = [hue.flat[place], 200, *divmod(place, 277)]
            assert buffers.read(call)[0].tolist() == wanted, name
