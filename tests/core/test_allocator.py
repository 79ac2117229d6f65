"""CPU code is timed with a settled allocator. Page faults show that without a clock."""

import os
import platform
import statistics

import numpy as np
import pytest

import kernelmatch as km

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it needs glibc's malloc")


@pytest.fixture(autouse=True)
def _default_allocator(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GLIBC_TUNABLES", "MALLOC_"))]:
        monkeypatch.delenv(name)


def faults_per_call(tmp_path, count, nbytes):
    """The median over the timed calls of a kernel that fills `count` temporary arrays."""
    log, size = tmp_path / "faults", 12_345

    @km.operation(inputs=lambda shape, rng: rng.random(shape), reference_size=size)
    def negated(x):
        return -x

    def kernel(out, x):
        np.negative(x, out=out)
        if x.size == size:
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            temporaries = [np.ones(nbytes, np.uint8) for _ in range(count)]
            del temporaries
            with log.open("a") as stream:
                print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before, file=stream)

    plain = km.implementation(negated, backend="numpy", name="plain")(lambda device: kernel)
    run = km.run(negated, plain, sizes=[size], scopes="resident")
    assert run.ok, run.summary()
    return statistics.median(map(int, log.read_text().split()))


def test_temporary_arrays_are_not_faulted_in_again(tmp_path):
    assert faults_per_call(tmp_path, count=40, nbytes=1 << 20) == 0


def test_an_array_too_large_for_any_programs_heap_still_is(tmp_path):
    # It has 20 pages even if they are huge ones.
    assert faults_per_call(tmp_path, count=1, nbytes=40 << 20) >= 20


def test_the_users_own_allocator_setting_stays_in_force(tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    assert faults_per_call(tmp_path, count=8, nbytes=1 << 20) >= 8
