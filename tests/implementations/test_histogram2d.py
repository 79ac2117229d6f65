"""Tests the reference and kernels of histogram2d, and the photo dataset."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from builtin_kernels import assert_right, kernels_on, on_gpu_libraries, tuned_implementation

import kernelmatch as km
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.problem import solve


@pytest.fixture
def histogram2d(catalog):
    return catalog.operation("histogram2d")


def photo(catalog, operation, shape):
    return generate(catalog.operation(operation), catalog.generators_of(operation)["photo"], shape)


def test_reference_equals_calchist(histogram2d):
    cv2 = pytest.importorskip("cv2")
    planes = list(np.random.default_rng(0).integers(0, 256, (2, 500, 700), np.uint8))
    counts = histogram2d(*planes)
    assert counts.dtype == np.uint32
    wanted = cv2.calcHist(planes, [0, 1], None, [180, 256], [0, 180, 0, 256])
    np.testing.assert_array_equal(counts, wanted)


def test_hue_180_is_dropped_and_not_put_in_the_last_bin(histogram2d):
    counts = histogram2d(np.uint8([[179, 180, 255, 0]]), np.uint8([[255, 255, 255, 7]]))
    assert counts.shape == (180, 256)
    assert (counts[179, 255], counts[0, 7], counts.sum()) == (1, 1, 2)


def test_a_count_that_float32_cannot_hold_is_exact(catalog, histogram2d, backend):
    pixels = (1 << 24) + 3
    planes = np.full((1, pixels), 9, np.uint8), np.full((1, pixels), 200, np.uint8)
    problem = solve(histogram2d, "one colour", km.Inputs(planes))
    assert problem.expectation.wanted[9, 200] == pixels
    # The plain kernels take seconds on this input.
    names = {found.name for found in catalog.implementations_of("histogram2d")} - {"plain"}
    for kernel in kernels_on(catalog, "histogram2d", backend, names).values():
        assert_right(backend, kernel, problem)


@on_gpu_libraries
@pytest.mark.parametrize("kilobytes", [32, 48, 99])
def test_tuned_is_right_with_less_shared_memory(catalog, histogram2d, backend, kilobytes):
    if backend.device.shared_memory < kilobytes << 10:
        pytest.skip(f"the device has less than {kilobytes} KB of shared memory")
    # Few multiprocessors give several slices, and each thread several loads, on a small image.
    device = dataclasses.replace(backend.device, shared_memory=kilobytes << 10, multiprocessors=17)
    kernel = tuned_implementation(catalog, "histogram2d", backend)(device)
    generators = {**histogram2d.edge_cases, "photo": catalog.generators_of("histogram2d")["photo"]}
    for name, generator in generators.items():
        problem = solve(histogram2d, name, generate(histogram2d, generator, (509, 601)))
        assert_right(backend, kernel, problem)


@on_gpu_libraries
def test_tuned_refuses_a_device_without_room_for_its_bins(catalog, backend):
    device = dataclasses.replace(backend.device, shared_memory=1024)
    with pytest.raises(km.KernelmatchError, match="only 1024 bytes of shared memory"):
        tuned_implementation(catalog, "histogram2d", backend)(device)


@pytest.mark.parametrize("shape", [(600, 512), (301, 703), (1, 1)])
def test_photo_planes_are_opencvs_conversion_of_the_photo(catalog, shape):
    cv2 = pytest.importorskip("cv2")
    [rgb] = catalog.datasets["hsv", "photo"](shape, np.random.default_rng(0)).arrays
    assert rgb.shape == (*shape, 3)
    hue, saturation, _ = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV))
    np.testing.assert_array_equal(photo(catalog, "histogram2d", shape).arrays, [hue, saturation])


def test_photo_says_when_it_was_resized(catalog):
    assert photo(catalog, "histogram2d", (600, 512)).notes == ()
    [note] = photo(catalog, "histogram2d", (64, 64)).notes
    assert "resized from 600x512" in note


@pytest.mark.slow
def test_photo_imports_neither_matplotlib_nor_opencv():
    script = """
import sys
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.core.plugin_sources import PluginSources
load_catalog(PluginSources()).datasets["histogram2d", "photo"]((8, 8), None)
print(sorted({"PIL", "cv2", "matplotlib"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "['PIL']"


@on_gpu_libraries
def test_tuned_refuses_bands_that_do_not_fit_and_does_not_take_others(catalog, backend):
    tuned = tuned_implementation(catalog, "histogram2d", backend)
    one_band = dataclasses.replace(tuned, configuration={**tuned.configuration, "bands": 1})
    with pytest.raises(km.Unsupported, match="only 49152 bytes"):
        one_band(dataclasses.replace(backend.device, shared_memory=48 << 10))
