"""A verdict says how much of a call's gain is left in `apply` and `km.apply`."""

import pytest
from made_up_runs import case, with_job
from verdict_helpers import (
    findings_on,
    lines_of,
    reason_with,
    run_with,
    text_arguments,
    verdict_of_run,
    verdict_on_files,
)

from kernelmatch.results.invocation import Argument, Invocation
from kernelmatch.results.records import CallRecord, CommandRecord

ON_ARRAYS = Invocation((Argument("variable", "f"),), (Argument("variable", "image"),))
ON_FILES = Invocation(
    text_arguments("mine.py:f"), text_arguments("my data.npy"), {"k": Argument("text", "3")}
)


def from_python(later_s, name="numba-cpu/ported", invocation=ON_ARRAYS):
    fast = case(name, 1e-4)
    run = run_with(invocation, case("numpy/plain", 3e-3), fast, gpu=None)
    run.calls += [CallRecord(fast.id, fast.workload_id, 1.004, later_s)] if later_s else []
    return verdict_of_run(run)


def from_files(job, invocation=ON_FILES):
    cases = case("numpy/plain", 3e-3, job=0.03), case("numba-cpu/ported", 1e-4, job=job)
    run = with_job(run_with(invocation, *cases, gpu=None), 0.01, 1, 1)
    for timed, seconds in zip(cases, (0.5, 1.505), strict=True):
        run.commands.append(CommandRecord(timed.id, timed.workload_id, seconds, seconds, 1))
    return verdict_of_run(run)


def test_with_files_the_call_still_decides_and_the_whole_command_follows():
    assert lines_of(verdict_on_files(commands=[(0.5, 0.5), (4.0, 1.123)])) == [
        "log10: No GPU was timed; on the CPU, use numba-cpu/ported (16 threads): 32x as fast as "
        "NumPy.",
        "At 1024x1024, a call takes 200 µs: 32x as fast as NumPy (6.40 ms).",
        "The whole command takes 1.12 s, start-up included: 2.2x as slow as NumPy (500 ms).",
        "So apply loses the gain; even without start-up it is level with NumPy.",
        "A bound, not measured: with transfer on PCIe 5, no GPU can be over 96x as fast as NumPy.",
    ]


def test_a_run_that_did_not_time_start_up_does_not_claim_to():
    verdict = verdict_on_files()
    assert reason_with(verdict, "start-up") == (
        "From files to files it is level with NumPy, without start-up, which was not timed."
    )


def test_the_inputs_after_the_first_are_added_at_the_rate_of_the_job():
    verdict = verdict_on_files(commands=[(0.5, 0.5), (1.0, 1.0)], calls=2, all_calls=10_001)
    assert reason_with(verdict, "takes about 151 s on 10,001 inputs").endswith("NumPy (160 s).")
    assert "2 of 10,001" in findings_on(verdict, "Reading")


def test_a_gpu_is_told_from_the_best_cpu_code_in_the_whole_command_too():
    verdict = verdict_on_files(commands=[(0.5, 0.5), (1.0, 1.0), (2.0, 2.0)], with_gpu=True)
    assert reason_with(verdict, "takes 2.00 s, start-up included: 4.0x as slow as NumPy")
    assert reason_with(verdict, "With numba-cpu/ported, the command takes 1.00 s.")
    assert reason_with(verdict, "repays its transfer in the first call")


def test_km_apply_is_repaid_at_its_own_rate_and_not_the_kernels():
    verdict = from_python(1e-3)
    assert verdict.reasons[1:3] == [
        "Through km.apply it takes 1.00 ms: 3.0x as fast as NumPy (3.00 ms).",
        "Its first call in a process takes 1.00 s, repaid from 502 calls.",
    ]
    assert verdict.next_step.command == "fast = km.port(f, inputs=[image], backend='numba-cpu')"


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("numba-cpu/ported", "fast = km.port(f, inputs=[image], backend='numba-cpu')"),
        ("numba-cpu/as_is", "fast = numba.njit(parallel=True)(f)"),
    ],
)
def test_km_apply_is_not_advised_where_it_loses_the_gain(name, command):
    verdict = from_python(6e-3, name)
    assert name in verdict.headline and "repaid" not in " ".join(verdict.reasons)
    assert "loses the gain, since it takes 6.00 ms: 2.0x as slow as NumPy" in verdict.reasons[1]
    assert verdict.next_step.command == command


def test_an_operation_on_arrays_must_beat_numpy_called_directly():
    verdict = from_python(6e-3, invocation=Invocation(text_arguments("log10"), ON_ARRAYS.inputs))
    assert "2.0x as slow as NumPy (3.00 ms)" in verdict.reasons[1]
    assert verdict.next_step.command == "km.run('log10', inputs=[image], preset='sweep')"


def test_an_untimed_km_apply_is_called_untimed():
    assert from_python(None).reasons[1].endswith("to each call, which was not timed.")


def test_further_files_repay_the_start_up_at_the_rate_of_the_job():
    assert "repaid from about 102 such inputs" in from_files(0.02).reasons[2]
    assert "repaid" not in " ".join(from_files(0.04).reasons)


def test_an_operation_whose_gain_is_lost_is_applied_with_numpy():
    verdict = from_files(0.03, Invocation(text_arguments("log10"), text_arguments("a.npy")))
    assert verdict.next_step.command.endswith("--implementation numpy/plain")
