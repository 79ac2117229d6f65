"""Host steps are timed and named, and slow calls are made as few times as they can be."""

import io
import itertools
import textwrap
from collections import Counter

import numpy as np
import pytest
from rich.console import Console
from test_clocks import Clock, FakeDevice

import kernelmatch as km
from kernelmatch.core.call_log import observe_calls
from kernelmatch.measuring.clocks import DeviceSampler
from kernelmatch.measuring.host_step_shares import host_step_shares
from kernelmatch.reports.terminal import print_run

SORT = "np.sort, mine.py line 12"


def test_host_steps_are_summed_by_name_and_nested_ones_count_once():
    clock = Clock()

    def call():
        for _ in range(3):
            clock.time += 1
            with km.host_step("outer"):
                clock.time += 1
                with km.host_step("inner"):
                    clock.time += 1
        with km.host_step("last"):
            clock.time += 0.5

    def pass_time(seconds):
        return lambda: setattr(clock, "time", clock.time + seconds)

    shares = host_step_shares(call, wait=pass_time(0.5), reset=pass_time(99), now=clock)
    assert shares == pytest.approx({"outer": 0.6, "last": 0.05})


def test_a_host_step_lets_errors_through_and_needs_a_name():
    with observe_calls() as log, pytest.raises(ZeroDivisionError), km.host_step("divide"):
        _ = 1 / 0
    with km.host_step("unobserved"):
        assert list(log.host_seconds) == ["divide"]
    with pytest.raises(km.KernelmatchError, match="needs a name"):
        km.host_step("")
    for declare in km.borrowed, km.serial_loop:
        declare("unobserved")
        with pytest.raises(km.KernelmatchError, match="needs a name"):
            declare(None)


def test_a_host_step_cannot_hide_behind_the_blocked_stream():
    device = FakeDevice()
    launch = device.kernel(itertools.repeat(10e-6), 40e-6)

    def call():
        with km.host_step("before any launch"):
            device.clock.time += 100e-6
        launch()

    sampler = DeviceSampler(call, device, device.clock)
    assert (sampler(), sampler.flags) == (pytest.approx(150e-6), ("includes_host_time",))


@pytest.mark.parametrize("reads_back_every", [1, 1024], ids=["a while loop", "a full queue"])
def test_thousands_of_launches_that_wait_are_flagged_after_a_few_calls(reads_back_every):
    device, calls = FakeDevice(), []
    launch = device.kernel(itertools.repeat(10e-6), 1e-3)

    def call():
        calls.append(None)
        for number in range(1, 3001):
            launch()
            if number % reads_back_every == 0:
                device.synchronise()

    sampler = DeviceSampler(call, device, device.clock)
    assert (sampler(), sampler.flags) == (pytest.approx(3, rel=0.02), ("includes_host_time",))
    assert len(calls) == 4


PLUGIN = f'''
import numpy as np
import kernelmatch as km

@km.operation(inputs=lambda shape, rng: rng.random(shape), tolerance="measured",
              step_counts="steps", updates="x", reference_size=500)
def logistic(x, steps=150):
    for _ in range(steps):
        x *= 3.9 * (1 - x)

@km.implementation("logistic", backend="numpy")
def hosted(device):
    def kernel(x, steps):
        km.borrowed("BLAS for the square")
        km.serial_loop("the steps run in one thread")
        for _ in range(steps):
            with km.host_step("{SORT}"):
                square = x * x
            x[...] = 3.9 * (x - square)
    return kernel

@km.implementation("logistic", backend="numpy")
def plain(device):
    return logistic.reference
'''


def printed(run):
    text = io.StringIO()
    print_run(run, Console(file=text, width=100))
    return " ".join(text.getvalue().split())


@pytest.mark.slow
def test_a_run_names_host_steps_and_what_it_could_not_check(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    out = tmp_path / "run.json"
    km.run(plugins=tmp_path / "mine.py", sizes="500", scopes="kernel", out=out)
    run = km.load(out)
    cases = {case.implementation: case for case in run.cases}
    (step,) = cases["hosted"].host_steps
    assert run.ok
    assert (step.name, 0 < step.share < 1, cases["plain"].host_steps) == (SORT, True, ())
    assert dict(run.to_frame()[["implementation", "on_host"]].values) == {
        "hosted": SORT,
        "plain": "",
    }
    run.report(tmp_path / "report")
    page = (tmp_path / "report" / "index.html").read_text().replace("&#39;", "'")
    for text in (printed(run), page):
        assert f"{SORT}, runs on the host: {step.share:.0%} of this port's time." in text
        assert "numpy/hosted borrows BLAS for the square." in text
        assert "In numpy/hosted, the steps run in one thread." in text
        assert "The full count, steps=150, could not be checked" in text
    assert "not bandwidth" not in page, "each step moves the array again"

    verified = km.verify(plugins=tmp_path / "mine.py", sizes="500")
    assert set(map(tuple, verified.to_frame()[["on_host", "borrowed", "serial"]].values)) == {
        (SORT, "BLAS for the square", "the steps run in one thread"),
        ("", "", ""),
    }
    assert f"In numpy/hosted, {SORT}, runs on the host." in printed(verified)


COUNTING = """
import numpy as np
import kernelmatch as km
from kernelmatch.verification import problem

class Clock:
    \"""Only a full-size call moves it, in each process that loads this file.\"""
    now = 0.0
    perf_counter = staticmethod(lambda: Clock.now)

problem.time = Clock

def record(x, steps):
    if x.size == 70_001:
        Clock.now += 12 * steps / 40
        with open({log!r}, "a") as log:
            print(steps, file=log)
"""


@pytest.mark.slow
def test_a_slow_function_is_called_once_for_its_result_and_once_for_its_time(tmp_path):
    log = tmp_path / "calls"
    source = COUNTING.format(log=str(log)) + textwrap.dedent("""
        def smooth(x):
            record(x, 40)
            return np.sqrt(x) + np.roll(x, 1)
    """)
    (tmp_path / "mine.py").write_text(source)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random(80_000))
    run = km.run(
        f"{tmp_path}/mine.py:smooth",
        inputs=str(tmp_path / "x.npy"),
        sizes="70001",
        backends="numpy",
    )
    (case,) = run.cases
    assert Counter(log.read_text().split()) == {"40": 2}
    assert case.status == "ok"
    assert {(len(t.samples), t.flags) for t in case.timings.values()} == {(1, ("one_sample",))}
    assert {"kernel", "resident", "roundtrip"} <= case.timings.keys()
    assert "the tolerance was estimated from calls of size" in printed(run)


@pytest.mark.slow
def test_a_slow_loop_is_called_twice_in_full_and_otherwise_with_few_steps(tmp_path):
    log = tmp_path / "calls"
    source = COUNTING.format(log=str(log)) + textwrap.dedent("""
        def decay(x, steps):
            record(x, steps)
            for _ in range(steps):
                x = 0.9 * x + 0.1 * np.roll(x, 1)
            return x
    """)
    (tmp_path / "mine.py").write_text(source)
    run = km.run(
        f"{tmp_path}/mine.py:decay",
        inputs=lambda n: (np.random.default_rng(0).random(n), 40),
        sizes="70001",
        backends="numpy",
    )
    assert run.ok
    # Five steps would take 1.5 s on the fake clock, and so are left out.
    assert Counter(log.read_text().split()) == {"40": 2, "1": 2, "2": 2}
