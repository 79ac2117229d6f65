"""CPU code is timed with a settled allocator. Page faults show that without a clock."""

import os
import platform
import resource
import statistics

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.core.workers.group import WorkerGroup

pytestmark = [
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it needs glibc's malloc"),
    pytest.mark.fresh_processes,
]


@pytest.fixture(autouse=True)
def _default_allocator(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GLIBC_TUNABLES", "MALLOC_"))]:
        monkeypatch.delenv(name)


def fault_counter(count, nbytes):
    """Return a function that fills `count` temporary arrays, and returns its page faults."""

    def count_faults(_=None):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        temporaries = [np.ones(nbytes, np.uint8) for _ in range(count)]
        del temporaries
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    return count_faults


def median_faults_in_a_worker(count, nbytes):
    with WorkerGroup() as workers:
        worker = workers.spawn()
        worker.build(lambda report_step: object())
        return statistics.median(worker.call(fault_counter(count, nbytes)) for _ in range(5))


@pytest.mark.slow
def test_a_timed_kernels_temporary_arrays_are_not_faulted_in_again(tmp_path):
    log, size = tmp_path / "faults", 12_345
    count_faults = fault_counter(count=40, nbytes=1 << 20)

    @km.operation(inputs=lambda shape, rng: rng.random(shape), reference_size=size)
    def negated(x):
        return -x

    def kernel(out, x):
        np.negative(x, out=out)
        if x.size == size:
            with log.open("a") as stream:
                print(count_faults(), file=stream)

    plain = km.implementation(negated, backend="numpy", name="plain")(lambda device: kernel)
    run = km.run(negated, plain, sizes=[size], scopes="resident")
    assert run.ok, run.summary()
    assert statistics.median(map(int, log.read_text().split())) == 0


@pytest.mark.slow
def test_an_array_too_large_for_any_programs_heap_is_faulted_in_every_time():
    # It has 20 pages even if they are huge ones.
    assert median_faults_in_a_worker(count=1, nbytes=40 << 20) >= 20


@pytest.mark.slow
def test_the_users_own_allocator_setting_stays_in_force(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    assert median_faults_in_a_worker(count=8, nbytes=1 << 20) >= 8
