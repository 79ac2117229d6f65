"""A verdict bounds what any GPU could gain, by the bus or by reading the files."""

import dataclasses

import pytest
from made_up_runs import case, made_up_run
from verdict_helpers import (
    NUMBA,
    NUMPY,
    findings_on,
    on_gpu,
    reason_with,
    verdict_of,
    verdict_of_run,
    verdict_on_files,
)


def test_without_a_gpu_the_bytes_give_a_bound():
    # The busier direction carries 4.19 MB, which takes 66.6 µs.
    run = made_up_run([NUMPY, NUMBA], gpu=None)
    verdict = verdict_of_run(run)
    assert reason_with(verdict, "bound").endswith("no GPU can be over 240x as fast as NumPy.")
    assert findings_on(verdict, "Bound").startswith("Not a measurement.")
    quick = verdict_of(NUMPY, case("numba-cpu/plain", 60e-6), gpu=None)
    assert reason_with(quick, "bound").endswith("240x as fast as NumPy, so none wins.")

    (workload,) = run.workloads
    frames = dataclasses.replace(workload.inputs[0], nbytes=2**25, stored_nbytes=2**24)
    master = dataclasses.replace(workload.inputs[0], nbytes=2**30, is_setup=True)
    run.workloads = [dataclasses.replace(workload, inputs=(frames, master))]
    assert reason_with(verdict_of_run(run), "over 60x as fast")
    assert not findings_on(verdict_of(NUMPY, on_gpu()), "Bound")


@pytest.mark.parametrize(("reading", "bound"), [(0.008, "4.0x"), (0.04, "1.1x")])
def test_beside_a_gpu_reading_gives_the_bound(reading, bound):
    assert reason_with(verdict_on_files(with_gpu=True, reading=reading), "no GPU can").endswith(
        f"from files to files no GPU can be over {bound} as fast as NumPy."
    )
