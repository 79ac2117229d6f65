"""Generated code that is far too slow is cut short, with the reason, and gets no time."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import kernelmatch as km
from kernelmatch.backends import backend_class
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.time_limit import TimeLimit
from kernelmatch.measuring import hopeless
from kernelmatch.measuring.trial import Trial

PORT = "pyopencl/ported"


def trial(name, *seconds, is_gpu=False, reference_seconds=20, has_probes=True):
    """Return a stand-in whose trial calls take these times, and which keeps their limits."""
    fake = SimpleNamespace(
        implementation=ImplementationId("f", *name.split("/")),
        client=SimpleNamespace(is_gpu=is_gpu),
        workload=SimpleNamespace(reference_seconds=reference_seconds),
        has_probes=has_probes,
        trial_seconds=None,
        failure=None,
        limits=[],
    )

    def make_trial_call(limit=None):
        fake.trial_seconds = seconds[len(fake.limits)]
        fake.limits.append(limit and limit.seconds)

    fake.make_trial_call = make_trial_call
    return fake


def called(port):
    port.make_trial_call()
    return port


def test_only_a_port_on_the_same_kind_of_device_sets_the_limit():
    ports = [called(trial("cupy/ported", 0.001, is_gpu=True)), called(trial(PORT, 0.5))]
    on_cpu = hopeless.call_limit(trial("numba-cpu/serial"), ports)
    on_gpu = hopeless.call_limit(trial("jax/jit", is_gpu=True), ports)
    alone = hopeless.call_limit(trial("numba-cpu/serial"), ports[:1])
    assert [limit.seconds for limit in (on_cpu, on_gpu, alone)] == [1.5, 1, 60]
    assert (on_cpu.reason, alone.reason) == (f"{PORT} is far faster", "NumPy is far faster")


@pytest.mark.parametrize(
    ("name", "has_probes", "seconds", "limits"),
    [
        ("jax/jit", True, (1,), [13]),
        ("jax/jit", True, (9, 1), [13, 3]),
        ("numba-cpu/serial", True, (1,), [3]),
        ("numba-cpu/serial", False, (1,), [33]),
    ],
)
def test_only_a_first_call_that_may_compile_gets_time_for_that(name, has_probes, seconds, limits):
    as_is = trial(name, *seconds, has_probes=has_probes)
    hopeless.cut_short_if_slow(as_is, [called(trial(PORT, 1))])
    assert as_is.limits == limits


@pytest.mark.parametrize("seconds", [(0.1,), (3, 0.1), (21,)])
def test_a_port_is_called_again_only_if_that_may_lower_the_limit(seconds):
    hopeless.time_port(port := trial(PORT, *seconds))
    assert port.trial_seconds == seconds[-1]


@pytest.mark.slow
def test_a_long_loop_is_not_given_to_a_library_that_is_slow_to_unroll_it(monkeypatch):
    def decay(x, steps):
        for _ in range(steps):
            x = 0.99 * x
        return x

    # Numba stands in for PyTorch, which may not be installed.
    monkeypatch.setattr(backend_class("numba-cpu"), "compile_seconds_per_step", 0.1)
    options = {"backends": "numba-cpu", "scopes": "resident", "vary": {"steps": [3, 200]}}
    run = km.run(decay, inputs=np.ones((8, 8)), **options)
    cut = {(case.implementation, case.variant): case for case in run.cases if not case.timings}
    assert cut.keys() == {("as_is", "steps=200"), ("serial", "steps=200")}
    assert cut["serial", "steps=200"].reason == (
        "cut short before compiling, since the library would unroll a loop of 200 steps; "
        "to wait for it, name it with --implementation numba-cpu/serial"
    )


@pytest.mark.slow
def test_a_route_is_cut_short_before_its_neighbours_are_verified(monkeypatch):
    def sums(x):
        out = np.zeros_like(x)
        for i in range(len(x)):
            out[i] = x[i] + 1
        return out

    steps, make_trial_call, verify = [], Trial.make_trial_call, Trial.verify

    def slow_if_serial(self, limit=None):
        make_trial_call(self, limit)
        if self.implementation.name == "serial":
            steps.append("cut")
            self.failure = limit.failure("making a trial call")
            self.client.stop()

    def logged(self):
        verify(self)
        steps.append(self.implementation.name)

    monkeypatch.setattr(Trial, "make_trial_call", slow_if_serial)
    monkeypatch.setattr(Trial, "verify", logged)
    run = km.run(sums, inputs=np.arange(99.0), backends="numba-cpu", scopes="resident")
    assert [step for step in steps if step != "plain"] == ["cut", "as_is", "ported"]
    assert {"as_is", "ported"} <= {case.implementation for case in run.cases if case.timings}


@pytest.mark.slow
def test_a_limit_spans_all_steps_and_counts_no_waiting():
    def work(step, is_busy):
        for _ in range(100_000 if is_busy else 5):
            step("working")
            time.sleep(0 if is_busy else 0.1)
            sum(range(100_000 * is_busy))
        return "done"

    with WorkerGroup() as workers:
        worker = workers.spawn()
        worker.build(lambda step: step)
        worker.time_limit = TimeLimit(0.2, "it is slow", "wait")
        assert worker.call(work, False) == "done"
        with pytest.raises(WorkerError, match=r"cut short after 0\.2 s while working") as raised:
            worker.call(work, True)
        assert (raised.value.failure.status, worker.alive) == ("unavailable", False)


@pytest.mark.slow
def test_a_long_compile_is_cut_short_unless_the_user_names_it(monkeypatch, tmp_path):
    def double(x):
        return 2 * x

    monkeypatch.setenv("KERNELMATCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(hopeless, "COMPILE_SECONDS", 0.05)
    options = {"inputs": np.ones((8, 8), np.float32), "scopes": "resident"}
    run = km.run(double, backends="numba-cpu", **options)
    cases = {case.implementation: case for case in run.cases}
    assert (cases["serial"].status, cases["serial"].timings) == ("unavailable", {})
    assert cases["serial"].reason.startswith("cut short after 0.05 s")
    assert cases["serial"].reason.endswith("--implementation numba-cpu/serial")
    assert cases["ported"].timings
    (named,) = km.run(double, implementations="numba-cpu/serial", **options).cases
    assert named.timings
