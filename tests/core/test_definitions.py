"""The objects that the decorators return can be called like the functions that they replace."""

import numpy as np
import pytest

import kernelmatch as km


@km.operation(inputs=lambda shape, rng: rng.random(shape))
def scale(x, factor=2.0):
    return x * factor


def test_an_operation_calls_its_reference():
    assert scale(np.ones(2), factor=3).tolist() == [3, 3]


def test_a_dataset_calls_its_generator():
    @km.dataset(scale)
    def constant(shape, rng, *, level=1.0):
        return np.full(shape, level)

    assert constant((1, 2), np.random.default_rng(0), level=4).tolist() == [[4, 4]]


def test_an_implementation_builds_its_kernel_in_its_default_configuration():
    @km.implementation(scale, backend="numpy", tune={"group": [256, 64]})
    def tunable(device, group):
        return device.name, group

    assert tunable(km.Device("mine", is_gpu=False, multiprocessors=1)) == ("mine", 256)


def test_only_the_default_block_size_shrinks_to_fit():
    device = km.Device("small", is_gpu=True, multiprocessors=1, max_threads_per_block=128)
    assert device.block_size(256, default=256) == 128
    assert device.block_size(64, default=256) == 64
    with pytest.raises(km.Unsupported, match="allows 128 threads"):
        device.block_size(512, default=256)
