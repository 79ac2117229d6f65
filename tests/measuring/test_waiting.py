"""A run repeats no work, starts what it can ahead, and shows each result when it is known."""

import io
import sys
import threading

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.core.progress import Progress
from kernelmatch.core.workers.worker import Worker
from kernelmatch.measuring import runner
from kernelmatch.verification.probes import probes_for
from kernelmatch.workloads.problem_store import load_probes, save_probes
from kernelmatch.workloads.run_options import selection_from_options

X = np.arange(64, dtype=np.float32).reshape(8, 8)


def double(x):
    return 2 * x


def test_stored_probes_need_no_call_of_the_reference(tmp_path):
    calls = []

    @km.operation(inputs=lambda shape, rng: rng.random(shape), step_counts="steps")
    def halve(x, steps=5):
        calls.append(steps)
        for _ in range(steps):
            x = x / 2
        return x

    save_probes(made := probes_for(halve), tmp_path)
    calls.clear()
    loaded = load_probes(tmp_path, halve, {})
    loaded.make_all()
    assert not calls
    assert [p.label for p in loaded.awkward_shapes] == [p.label for p in made.awkward_shapes]
    handing_back = [p.parameters for p in loaded.other_step_counts if p.hands_back_an_input]
    assert handing_back == [{"steps": 0}]


@pytest.fixture
def requests(monkeypatch):
    """The worker, the name and the first argument of each request, in order."""
    log, request = [], Worker._request

    def logged(worker, function, args, kwargs):
        log.append((worker.pid, function.__name__, args[0] if args else None))
        return request(worker, function, args, kwargs)

    monkeypatch.setattr(Worker, "_request", logged)
    return log


@pytest.mark.slow
def test_results_come_as_they_are_known_and_a_finished_backend_frees_its_buffers(requests):
    class Logged(Progress):
        def show_result(self, done, total, result):
            requests.append((None, "result", result))

    @km.implementation("log10", backend="numpy")
    def zeros(device):
        return lambda out, x: out.fill(0)

    options = {"implementations": ["zeros", "numpy/plain", "pyopencl/plain"], "sizes": "32x32"}
    options["scopes"] = ["kernel", "upload"]
    runner.execute_run(selection_from_options(["log10", zeros], options), "run", None, Logged())
    names = [name for _, name, _ in requests]
    wrong, *right = (index for index, name in enumerate(names) if name == "result")
    samples = [index for index, name in enumerate(names) if name == "sample"]
    assert "zeros stars 32x32: wrong, " in requests[wrong][2]
    assert wrong < samples[0] < names.index("release_workload") < samples[-1]
    last_check = len(names) - names[::-1].index("verify_after_timing") - 1
    assert last_check < right[0] < right[1] < names.index("time_ceiling")
    assert all(requests[index][2].endswith("s without transfer") for index in right)


@pytest.mark.slow
def test_a_backend_that_still_compiles_holds_up_timing_but_not_verifying(requests, monkeypatch):
    is_numpy_verified, request = threading.Event(), Worker._request

    def held_back(worker, function, args, kwargs):
        if function.__name__ == "verify_probes" and args[0].backend == "pyopencl":
            assert is_numpy_verified.wait(60)
        result = request(worker, function, args, kwargs)
        if function.__name__ == "verify_workload":
            is_numpy_verified.set()
        return result

    monkeypatch.setattr(Worker, "_request", held_back)
    run = km.run(double, inputs=X, backends=["numpy", "pyopencl"], scopes="resident")
    assert all(case.timings for case in run.cases)
    steps = [name for _, name, _ in requests if name in ("verify_workload", "sample")]
    assert steps[:3] == ["verify_workload", "verify_workload", "sample"]


@pytest.mark.slow
def test_with_spare_cores_unchanged_code_compiles_apart_and_keeps_its_outcome(
    requests, monkeypatch
):
    def not_for_numba(x):
        return np.add.accumulate(x, axis=0)

    monkeypatch.setattr(runner, "core_count", lambda: 8)
    for function, status in ((not_for_numba, "unavailable"), (double, "ok")):
        requests.clear()
        run = km.verify(function, inputs=X, backends="numba-cpu")
        statuses = {case.implementation: case.status for case in run.cases}
        assert statuses == {"as_is": status, "serial": status, "ported": "ok"}
        probing = {first.name: pid for pid, name, first in requests if name == "verify_probes"}
        verifying = {pid for pid, name, _ in requests if name == "verify_workload"}
        assert len(set(probing.values())) == 3
        assert verifying == {probing["ported"]}


@pytest.mark.slow
def test_a_run_keeps_generated_code_but_its_first_calls_compile(monkeypatch, tmp_path):
    monkeypatch.setenv("KERNELMATCH_CACHE_DIR", str(tmp_path))
    cached, request = [], Worker._request

    def logged(worker, function, args, kwargs):
        if function.__name__ == "load_plugins":
            cached.append("serial" in {name.name for name in args[1]})
        return request(worker, function, args, kwargs)

    monkeypatch.setattr(Worker, "_request", logged)
    run = km.run(double, inputs=X, implementations="numba-cpu/serial", scopes="first_call")
    assert run.cases[0].timings.keys() == {"first_call"}
    assert cached == [True, False]
    assert len(list(tmp_path.glob("*.kept"))) == 1


@pytest.mark.slow
def test_only_cpu_code_that_takes_outputs_is_sampled_again_with_fresh_ones():
    run = km.run(double, inputs=X, backends="numba-cpu", scopes=["resident", "roundtrip_fresh"])
    is_shared = {
        case.implementation: case.timings["resident"] == case.timings["roundtrip_fresh"]
        for case in run.cases
    }
    assert is_shared == {"as_is": True, "serial": True, "ported": False}


@pytest.mark.slow
@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_script_shows_results_only_on_a_terminal(is_terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    stream.isatty = lambda: is_terminal
    km.verify(double, inputs=X, backends="numpy")
    assert ("8x8: ok" in stream.getvalue()) == is_terminal
    assert bool(stream.getvalue()) == is_terminal
