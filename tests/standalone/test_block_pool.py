"""A module's pool reuses a block only once its arrays have gone, and never a freed one."""

import gc
from ctypes import c_void_p

import pytest

from kernelmatch.standalone.runtime.block_pool import BlockPool


def test_a_block_is_reused_for_its_own_size_once_it_is_given_back():
    pool = BlockPool(bytearray)
    first = pool.take(8)
    block = first.block
    assert pool.take(8).block is not block
    del first
    assert len(pool.take(16).block) == 16
    again = [pool.take(8), pool.take(8)]
    assert sum(own.block is block for own in again) == 1


@pytest.mark.slow
def test_numba_does_not_free_a_block_whose_array_dies_in_a_reference_cycle():
    driver = pytest.importorskip("numba.cuda.cudadrv.driver")
    pytest.importorskip("cuda.bindings")
    allocations, freed = [], []

    def allocate(nbytes):
        finalizer = lambda: freed.append(nbytes)  # noqa: E731
        allocations.append(driver.AutoFreePointer(None, c_void_p(256), nbytes, finalizer=finalizer))
        return allocations[-1].own()

    pool = BlockPool(allocate)
    cycle = [pool.take(8)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    pool.take(8)
    assert (len(allocations), freed) == (1, [])
