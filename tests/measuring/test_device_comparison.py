"""A result that repeats one which has passed is not downloaded. No fault may hide behind that."""

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.verifier import Verifier, WrongResultError


@km.operation(inputs=lambda shape, rng: 1 + rng.random(shape, np.float32))
def same(x):
    return x.copy()


@pytest.fixture
def buffers(backend):
    if not backend.compare_on_device:
        pytest.skip(f"{backend.name} compares on the host")
    buffers = GuardedBuffers(backend, probes_for(same).ordinary)
    buffers.enable_device_comparison()
    Verifier(backend, backend.copy).check_once(buffers)
    return buffers


def test_only_new_bits_are_judged_on_the_host(backend, buffers, monkeypatch):
    reads, read = [], buffers.read
    monkeypatch.setattr(buffers, "read", lambda *args: reads.append(1) or read(*args))
    Verifier(backend, backend.copy).recheck(buffers)
    assert not reads
    near = np.nextafter(buffers.problem.arrays[0], np.float32(9))
    Verifier(backend, lambda out, x: backend.upload(out, near)).check_once(buffers)
    assert len(reads) == 1


@pytest.mark.parametrize(
    "fault", ["one wrong element", "left unwritten", "changed input", "wrote past the end"]
)
def test_a_fault_is_still_found(backend, buffers, fault):
    spoilt = buffers.problem.arrays[0].copy()
    spoilt[-1, -1] = 0

    def kernel(out, x):
        if fault != "left unwritten":
            backend.copy(out, x)
        if fault == "wrote past the end":
            guarded = buffers.guarded_arrays[-1]
            backend.views.write_bytes(guarded._block, guarded._end_offset, ~guarded.pattern[1][:4])
        elif fault != "left unwritten":
            backend.upload(x if fault == "changed input" else out, spoilt)

    with pytest.raises(WrongResultError, match=fault):
        Verifier(backend, kernel).check_once(buffers)
