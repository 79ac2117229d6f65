"""Copies through the pinned staging buffers move every byte once, and no other."""

import numpy as np
import pytest
from backend_names import opened

from kernelmatch.verification.transfers import copy_threads, staged


@pytest.mark.parametrize("nbytes", [1, 15, 17, 5000, 3_000_001])
def test_the_threads_copy_each_byte_and_none_beyond(nbytes):
    source = np.random.default_rng(0).integers(1, 256, nbytes, np.uint8)
    padded = np.zeros(nbytes + 2, np.uint8)
    copy_threads.copy([(padded[1:-1], source)])
    assert np.array_equal(padded, np.pad(source, 1)) and source.flags.writeable


def test_more_frames_than_the_queue_holds_are_copied_in_one_call():
    frames = np.random.default_rng(0).integers(1, 256, (2500, 1001), np.uint8)
    copies = np.zeros_like(frames)
    copy_threads.copy(zip(copies, frames, strict=True))
    assert np.array_equal(copies, frames)


def test_prefaulting_writes_to_each_page_of_the_array_and_nowhere_else():
    padded = np.ones((5 << 20) + 1, np.uint8)
    copy_threads.prefault(padded[1:-1])
    assert np.array_equal(np.flatnonzero(padded == 0), np.arange(1, 5 << 20, 4096))


@pytest.mark.parametrize("library", ["pyopencl", "pycuda", "cupy", "numba-cuda"])
@pytest.mark.parametrize("step", [1, -1], ids=["contiguous", "strided"])
def test_an_array_larger_than_all_the_staging_buffers(library, step):
    backend = opened(library)
    picture = np.random.default_rng(0).integers(0, 256, (3500, 4900, 3), np.uint8)[::step]
    assert picture.nbytes > staged.STAGING_BUFFERS * staged.STAGING_BUFFER_BYTES
    transfers = staged.staged_transfers(backend)
    on_device = backend.empty(picture.shape, picture.dtype)
    back = np.zeros(picture.shape, picture.dtype)[::step]
    transfers.upload(on_device, picture, picture.dtype)
    transfers.download(back, on_device)
    transfers.finish_downloads(transfers.downloads_started)
    assert np.array_equal(back, picture)
