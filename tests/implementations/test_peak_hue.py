"""Tests the reference and test inputs of peak_hue."""

import numpy as np
import pytest
from PIL import Image

from kernelmatch.verification.evaluate import generate


@pytest.fixture
def peak_hue(catalog):
    return catalog.operation("peak_hue")


def test_reference_finds_the_known_bin_of_a_real_photograph(catalog, peak_hue, real_data):
    with Image.open(real_data / "photo" / "coffee.png") as picture:
        hue, saturation, _ = catalog.operation("hsv")(np.asarray(picture.convert("RGB")))
    assert peak_hue(catalog.operation("histogram2d")(hue, saturation)).tolist() == [4, 255, 554]


@pytest.mark.parametrize(
    ("histogram", "wanted"),
    [
        ([[90, 1, 0], [0, 4, 0], [0, 4, 0]], [1, 1, 4]),
        ([[0, 0], [0, 0]], [0, 0, 0]),
        ([[2, 0], [3, 0]], [1, 0, 3]),
        ([[0, 2**31], [0, 2**31 + 1]], [1, 1, 2**31 - 1]),
    ],
    ids=["a tie", "empty", "grey", "beyond int32"],
)
def test_the_meaning(peak_hue, histogram, wanted):
    answer = peak_hue(np.array(histogram, np.uint32))
    assert (answer.dtype, answer.tolist()) == (np.int32, wanted)


def test_generated_answers_lie_all_over_the_histogram(peak_hue):
    samples = [generate(peak_hue, peak_hue.inputs, (180, 256), seed) for seed in range(40)]
    hues, saturations, _ = np.array([peak_hue(*sample.arrays) for sample in samples]).T
    assert np.ptp(hues) > 120 and np.ptp(saturations) > 180


def test_the_photo_dataset_is_the_histogram_of_the_photograph(catalog):
    def photo(name, shape):
        return generate(catalog.operation(name), catalog.generators_of(name)["photo"], shape).arrays

    wanted = catalog.operation("histogram2d")(*photo("histogram2d", (600, 512)))
    np.testing.assert_array_equal(photo("peak_hue", (180, 256))[0], wanted)
    np.testing.assert_array_equal(
        photo("peak_hue", (45, 64))[0], wanted.reshape(45, 4, 64, 4).sum(axis=(1, 3))
    )


def test_a_grey_picture_is_doubted_and_a_histogram_is_not(peak_hue):
    assert not any(peak_hue.doubts(np.ones((180, 256), np.uint32)))
    ((_, remark),) = peak_hue.doubts(np.ones((400, 600), np.uint32))
    assert "hsv+histogram2d+peak_hue" in remark
