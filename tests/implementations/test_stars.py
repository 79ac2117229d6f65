"""Tests the stars dataset and its model of a camera."""

import os

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.verification.evaluate import generate, kernel_parameters, reference_result

SERVED = ["log10", "calibrate", "stack_mean", "stack_median"]


@pytest.fixture
def stars(catalog):
    def make(name, shape, seed=0, **settings):
        generator = catalog.generators_of(name)["stars"]
        return generate(catalog.operation(name), generator, shape, seed, settings)

    return make


@pytest.mark.parametrize("name", SERVED)
@pytest.mark.parametrize("shape", [(1, 1), (1, 263), (263, 1), (75, 131)])
def test_any_shape_gives_finite_float32_frames(stars, name, shape):
    for array in stars(name, shape).arrays:
        assert array.shape[-2:] == shape
        assert array.dtype == np.float32
        assert np.isfinite(array).all()


def test_the_seed_decides_the_frame_and_the_core_count_does_not(stars, monkeypatch):
    def frame(seed, cores):
        for name in ("cpu_count", "process_cpu_count"):
            monkeypatch.setattr(os, name, lambda: cores, raising=False)
        return stars("log10", (2048, 2048), seed).arrays[0]

    first = frame(seed=0, cores=1)
    assert np.array_equal(first, frame(seed=0, cores=16))
    assert not np.array_equal(first, frame(seed=1, cores=1))


def test_a_raw_frame_holds_whole_16_bit_counts_and_bright_stars(stars):
    (frame,) = stars("log10", (1024, 1024)).arrays
    assert np.array_equal(frame, frame.astype(np.uint16))
    assert frame.max() > 10 * np.median(frame)


def test_the_masters_remove_vignetting_and_hot_pixels(catalog, stars):
    calibrate, inputs = catalog.operation("calibrate"), stars("calibrate", (512, 512))
    raw, bias, dark, _ = inputs.arrays
    result = reference_result(calibrate, inputs.arrays, kernel_parameters(calibrate, inputs))

    def corner_over_centre(image):
        return np.median(image[:64, :64]) / np.median(image[224:288, 224:288])

    assert corner_over_centre(raw - bias) < 0.85
    assert corner_over_centre(result) == pytest.approx(1, abs=0.01)
    hot = dark > 1000
    assert hot.sum() > 20
    assert np.median(result[hot]) == pytest.approx(np.median(result), rel=0.1)


def test_frames_of_a_stack_differ_by_shot_and_read_noise(stars):
    (frames,) = stars("stack_median", (64, 64), count=100).arrays
    assert len(frames) == 100
    electrons = frames.mean(axis=0) - 1000
    assert np.mean(frames.var(axis=0, ddof=1) / (electrons + 8**2)) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("count", [0, -3, 2.5])
def test_a_count_that_is_no_number_of_frames_is_refused(stars, count):
    with pytest.raises(km.KernelmatchError, match="number of frames"):
        stars("stack_mean", (4, 4), count=count)
