"""What a verdict claims is true of the route that it tells the user to take."""

import runpy
import time

import numpy as np
import pytest
from made_up_runs import case, timing, with_job
from real_command import kernelmatch
from test_next_step import X, paste, run_with, text

import kernelmatch as km
from kernelmatch.reports.machines import group_by_machine
from kernelmatch.reports.verdict.build import build_verdicts
from kernelmatch.results.invocation import Argument, Invocation
from kernelmatch.results.records import CallRecord, CommandRecord

ON_ARRAYS = Invocation((Argument("variable", "f"),), (Argument("variable", "image"),))
ON_FILES = Invocation(text("mine.py:f"), text("my data.npy"), {"k": Argument("text", "3")})


def verdict_of(run):
    return build_verdicts(group_by_machine([run])[0])[0]


def from_python(later_s, name="numba-cpu/ported", invocation=ON_ARRAYS):
    fast = case(name, 1e-4)
    run = run_with(invocation, case("numpy/plain", 3e-3), fast, gpu=None)
    run.calls += [CallRecord(fast.id, fast.workload_id, 1.004, later_s)] if later_s else []
    return verdict_of(run)


def from_files(job, invocation=ON_FILES):
    cases = case("numpy/plain", 3e-3, job=0.03), case("numba-cpu/ported", 1e-4, job=job)
    run = with_job(run_with(invocation, *cases, gpu=None), 0.01, 1, 1)
    for one, seconds in zip(cases, (0.5, 1.505), strict=True):
        run.commands.append(CommandRecord(one.id, one.workload_id, seconds, seconds, 1))
    return verdict_of(run)


def test_km_apply_is_repaid_at_its_own_rate_and_not_the_kernels():
    verdict = from_python(1e-3)
    assert verdict.reasons[1:3] == [
        "Through km.apply it takes 1.00 ms: 3.0x as fast as NumPy (3.00 ms).",
        "Its first call in a process takes 1.00 s, repaid from 502 calls.",
    ]
    assert verdict.next_step.command == "km.apply(f, image, implementation='numba-cpu/ported')"


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("numba-cpu/ported", "kernelmatch new kernels --from FILE.py:f --input image.npy"),
        ("numba-cpu/as_is", "f(image)"),
    ],
)
def test_km_apply_is_not_advised_where_it_loses_the_gain(name, command):
    verdict = from_python(6e-3, name)
    assert name in verdict.headline and "repaid" not in " ".join(verdict.reasons)
    assert "loses the gain, since it takes 6.00 ms: 2.0x as slow as NumPy" in verdict.reasons[1]
    assert verdict.next_step.command == command


def test_an_operation_on_arrays_must_beat_numpy_called_directly():
    verdict = from_python(6e-3, invocation=Invocation(text("log10"), ON_ARRAYS.inputs))
    assert "2.0x as slow as NumPy (3.00 ms)" in verdict.reasons[1]
    assert verdict.next_step.command == "km.run('log10', inputs=[image], preset='sweep')"


def test_an_untimed_km_apply_is_called_untimed():
    assert from_python(None).reasons[1].endswith("to each call, which was not timed.")


def test_further_files_repay_the_start_up_at_the_rate_of_the_job():
    assert "repaid from about 102 such inputs" in from_files(0.02).reasons[2]
    assert "repaid" not in " ".join(from_files(0.04).reasons)


def test_an_operation_whose_gain_is_lost_is_applied_with_numpy():
    verdict = from_files(0.03, Invocation(text("log10"), text("a.npy")))
    assert verdict.next_step.command.endswith("--implementation numpy/plain")


def test_the_kernel_that_the_next_step_writes_can_be_called_directly(tmp_path):
    pytest.importorskip("numba")
    (tmp_path / "mine.py").write_text("def f(x, k=1):\n    return k * x + 1\n")
    np.save(tmp_path / "my data.npy", X)
    paste(from_files(0.03).next_step.command, tmp_path)
    kernel = runpy.run_path(str(tmp_path / "kernels.py"))["kernels_numba_cpu"](None)
    kernel(out := np.empty_like(X), X, k=3)
    np.testing.assert_allclose(out, 3 * X + 1, 1e-6)


def test_a_run_from_python_times_km_apply(tmp_path):
    def dozing(x, gain):
        time.sleep(0.005)
        return gain * x

    @km.implementation("dozing", backend="numpy", returns=True)
    def awake(device):
        return lambda x, gain: gain * x

    run = km.run(dozing, awake, inputs=(X, 2.0), backends="numpy", out=tmp_path / "run.json")
    assert [call.implementation.short_name for call in run.calls] == ["numpy/awake"], run.notes
    assert km.load(tmp_path / "run.json").calls == run.calls


def test_a_flag_on_numpys_time_is_a_caution():
    noisy = case("numpy/plain", timing(3e-3, flags=("noisy",)))
    verdict = verdict_of(run_with(ON_FILES, noisy, case("numba-cpu/ported", 1e-4), gpu=None))
    assert verdict.reasons[-1] == 'Caution: "noisy" flag on numpy/plain.'


def test_a_second_backend_after_one_option_is_named_as_a_backend(tmp_path):
    given = "mine.py:f", "--input", "a.npy", "--backend", "numpy", "numba-cpu"
    done = kernelmatch("run", *given, cwd=tmp_path)
    assert done.returncode and "say --backend numba-cpu" in done.stderr
